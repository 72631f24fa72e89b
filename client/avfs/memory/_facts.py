"""A fact is the file `.agents/memory/KEY.md`. Its front matter says where it came from."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

from avfs import Entry, InvalidArgument, Kind, Pruned, Purged, Workspace
from avfs._agent_files import front_matter, staging
from avfs._errors import quoted

FOLDER = ".agents/memory"
_MAX_BYTES = 64 << 10
_EPOCH = datetime.fromtimestamp(0, UTC)


@dataclass(frozen=True, slots=True)
class Fact:
    key: str
    text: str
    conversation: str | None
    call: int | None
    workspace: str | None
    """Where that call was made, which in a fork may be an ancestor."""
    also_from: tuple[str, ...]
    """The other conversations whose facts a compaction folded into it."""
    updated: datetime
    """When it last changed in this workspace."""

    @property
    def conversations(self) -> tuple[str, ...]:
        return (self.conversation, *self.also_from) if self.conversation else self.also_from


@dataclass(frozen=True, slots=True)
class FactChange:
    """A line of memory's log."""

    commit: str
    time: datetime
    kind: Literal["added", "changed", "removed"]
    fact: Fact
    """As it became; or as it was, if it was removed."""


def path_of(key: str) -> str:
    if not re.fullmatch(r"[^/\0.][^/\0]*", key) or len(key.encode(errors="replace")) > 200:
        raise InvalidArgument(f"{quoted(key)} is not a fact's key", "use up to 200 bytes, no '/', and no '.' first")
    return f"{FOLDER}/{key}.md"


def key_for(text: str) -> str:
    start = "-".join(re.findall(r"[a-z0-9]+", text.lower())[:5])[:40].strip("-") or "fact"
    return f"{start}-{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:6]}"


def cleaned(text: str) -> str:
    data = re.sub(r"\r\n?", "\n", text).strip().encode(errors="replace")
    if not data or len(data) > _MAX_BYTES:
        raise InvalidArgument(f"a fact cannot be {len(data)} bytes long", f"give it 1 to {_MAX_BYTES} bytes of text")
    return data.decode()


def write(
    workspace: Workspace, key: str, text: str, origin: tuple[str | None, int | None, str | None], also: Sequence[str]
) -> None:
    header: dict[str, object] = dict(zip(("conversation", "call", "workspace"), origin, strict=True))
    # Two writes always differ in this line, so that no merge can blend them into a fact that nobody stated.
    header |= {"also_from": list(also), "written": datetime.now(UTC).isoformat()}
    workspace.write(path_of(key), front_matter.document(header, text))


def find(workspace: Workspace, key: str, revision: str | None = None) -> Fact | None:
    found = staging.entries(workspace, path_of(key), revision)
    return _read(workspace, found[0], revision) if found and _is_fact(found[0]) else None


def every(workspace: Workspace) -> list[Fact]:
    return [_read(workspace, entry, None) for entry in staging.entries(workspace, FOLDER) if _is_fact(entry)]


def changes(workspace: Workspace, key: str | None) -> Iterator[FactChange]:
    """Newest first, along first parents. What was pruned or purged is left out."""
    place = FOLDER if key is None else path_of(key)
    commits = {commit.id: commit for commit in workspace.iter_log()}
    # A log by path names a fork's commit in place of the merge that brought it here.
    touching = {commit.id for commit in workspace.iter_log(paths=[place])}
    parent = next(iter(commits))
    while commit := commits.get(parent):
        parent = commit.parents[0] if commit.parents else ""
        if len(commit.parents) < 2 and commit.id not in touching:
            continue
        with suppress(Pruned, Purged):
            old = {it.path: it for it in staging.entries(workspace, place, parent) if _is_fact(it)} if parent else {}
            new = {it.path: it for it in staging.entries(workspace, place, commit.id) if _is_fact(it)}
            for path in sorted(path for path in {*old, *new} if old.get(path) != new.get(path)):
                if path not in new:
                    yield FactChange(commit.id, commit.time, "removed", _read(workspace, old[path], parent))
                elif path not in old or workspace.read(path, parent) != workspace.read(path, commit.id):
                    fact = _read(workspace, new[path], commit.id)
                    yield FactChange(commit.id, commit.time, "changed" if path in old else "added", fact)


def _is_fact(entry: Entry) -> bool:
    name = entry.name
    return entry.kind == Kind.FILE and entry.path == f"{FOLDER}/{name}" and name.endswith(".md") and name[0] != "."


def _read(workspace: Workspace, entry: Entry, revision: str | None) -> Fact:
    """A file that an agent wrote by hand is a fact too, with as much of an origin as it states."""
    text = front_matter.decoded(workspace.read(entry.path, revision))
    header, body = front_matter.split(text)
    fields: dict[str, Any] = {}
    with suppress(ValueError):
        fields, text = front_matter.fields(header or ""), body
    conversation, call, origin = (
        value if isinstance(value := fields.get(name), str) else "" for name in ("conversation", "call", "workspace")
    )
    also = fields.get("also_from")
    return Fact(
        key=entry.name.removesuffix(".md"),
        text=text.strip(),
        conversation=conversation or None,
        call=int(call) if re.fullmatch("[0-9]{1,18}", call) else None,
        workspace=origin or None,
        also_from=tuple(it for it in also if isinstance(it, str)) if isinstance(also, list) else (),
        updated=_EPOCH + timedelta(microseconds=entry.mtime_ns // 1000),
    )
