"""The page's file browser: a revision's folders, files and keys."""

from dataclasses import dataclass
from datetime import datetime

import avfs
from avfs._escaping import escaped
from avfs.ui import downloads
from avfs.ui.call_text import Field, brief
from avfs.ui.highlighting import Highlighter
from avfs.ui.request import PagePath, Request

_ENTRIES = 200
_LINES = 1000
_MAX_TEXT_BYTES = 16 << 20


@dataclass(frozen=True, slots=True)
class EntryView:
    file: PagePath
    kind: str
    size: int
    modified_ms: int
    link: str | None

    @classmethod
    def of(cls, entry: avfs.Entry) -> "EntryView":
        link = entry.target and escaped(entry.target)
        return cls(PagePath.of(entry.path), entry.kind, entry.size, entry.mtime_ns // 10**6, link)


@dataclass(frozen=True, slots=True)
class LineOrigin:
    workspace: str
    workspace_id: str | None
    call: int | None
    tool: str
    commit: str | None
    time: datetime | None
    prompt: str | None
    boundary: bool
    """The line was there at that commit, and may be older."""

    @classmethod
    def of(cls, line: avfs.BlameLine) -> "LineOrigin":
        tool = "outside edit" if line.cause in ("before-call", "cut", "edits") and not line.tool else line.tool
        prompt = line.prompt and brief(line.prompt)
        author = escaped(tool or line.cause or "")
        return cls(line.workspace, line.workspace_id, line.call, author, line.commit, line.time, prompt, line.boundary)


def browse(request: Request) -> object:
    path, offset = request.path().strip("/"), request.number("offset")
    workspace, revision = request.workspace(), request.revision(request.text("rev"))
    entries = workspace.ls(path, revision)
    # A listing follows a link to a folder, and would pass the link off as that folder.
    if path and (itself := workspace.stat(path, revision, follow_symlinks=False)).kind == avfs.Kind.SYMLINK:
        entries = [itself]
    if len(entries) == 1 and entries[0].path == path:
        return {"file": PagePath.of(path), "entry": EntryView.of(entries[0]), **_content(request, entries[0])}
    entries.sort(key=lambda entry: entry.kind != avfs.Kind.FOLDER)
    listed = [EntryView.of(entry) for entry in entries[offset : offset + _ENTRIES]]
    return {"file": PagePath.of(path), "entries": listed, "total": len(entries), "size": _ENTRIES}


def keys(request: Request) -> object:
    found, offset = (
        [*request.workspace().kv_list("", request.revision(request.text("rev"))).items()],
        request.number("offset"),
    )
    listed = [Field.of(key, value) for key, value in found[offset : offset + _ENTRIES]]
    return {"keys": listed, "total": len(found), "size": _ENTRIES}


def _content(request: Request, entry: avfs.Entry) -> dict[str, object]:
    if entry.kind != avfs.Kind.FILE:
        return {}
    workspace, revision, offset = request.workspace(), request.revision(request.text("rev")), request.number("offset")
    content: dict[str, object] = {
        "download": downloads.address(request, request.text("rev"), entry),
        "is_image": bool(downloads.image_type(entry.path)),
    }
    if entry.size > _MAX_TEXT_BYTES or b"\0" in (data := workspace.read(entry.path, revision)):
        return content
    if request.text("blame"):  # Its own text, because a live file can change between two reads.
        blamed = workspace.blame(entry.path, revision, within=request.within())
        lines = [line.text for line in blamed]
        content["origins"] = [LineOrigin.of(line) for line in blamed[offset : offset + _LINES]]
    else:
        lines = data.decode(errors="surrogateescape").removesuffix("\n").split("\n") if data else []
    tokens = Highlighter().lines(entry.path, lines[offset : offset + _LINES])
    return {**content, "lines": tokens, "total": len(lines), "size": _LINES}
