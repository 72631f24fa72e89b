"""The page's history: commits, each described by the command or the action that made it."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import islice

import avfs
from avfs._escaping import escaped
from avfs.ui import call_text
from avfs.ui.request import PagePath, Request

_PAGE = 50
_SUGGESTED_NAMES = 1000
_RESTORED_ID = re.compile(r"\b[0-9a-f]{12}$")


@dataclass(frozen=True, slots=True)
class CommitView:
    id: str
    parents: tuple[str, ...]
    time: datetime
    names: tuple[str, ...]
    workspace: str
    workspace_id: str | None
    call: int | None
    tool: str
    """Set if `title` is a call's command or input, and not a message."""
    title: str
    pruned: bool
    files: list[PagePath]
    """In the history of a path, its names before and after this commit."""


class CommitTitles:
    """Describes the commits of one request's workspace. It looks up each name and workspace once."""

    def __init__(self, request: Request) -> None:
        self._client, self._workspace = request.state.client, request.workspace()

    def view(self, commit: avfs.Commit) -> CommitView:
        maker_id, call = self._call_of(commit)
        # A merge or a restore inside a call keeps its own words, as does an undo.
        by_command = call if commit.cause in ("call", "cut", "before-call") else None
        return CommitView(
            id=commit.id,
            parents=commit.parents,
            time=commit.time,
            names=commit.names,
            workspace=commit.workspace,
            workspace_id=maker_id,
            call=commit.call,
            tool=escaped(by_command.tool) if by_command else "",
            title=call_text.summary(by_command) if by_command else self._title(commit),
            pruned=commit.pruned,
            files=[PagePath.of(path) for path in commit.paths],
        )

    def message(self, commit: avfs.Commit) -> str:
        """Return a commit's message. A restore's says what was restored, in the place of its id."""
        text = commit.message
        if commit.cause in ("restore", "before-restore"):
            text = _RESTORED_ID.sub(lambda digits: self._restored(digits[0]), text)
        return call_text.brief(text)

    def _title(self, commit: avfs.Commit) -> str:
        if commit.cause in ("before-call", "cut", "edits") and not (commit.call or commit.tool):
            return "Outside edit"
        if commit.cause == "undo":
            return re.sub("^Call [0-9]+: undo", "Undo", self.message(commit))
        return self.message(commit) or commit.cause

    def _restored(self, digits: str) -> str:
        if names := [name for name, commit in self._names.items() if commit.startswith(digits)]:
            return f"@{names[0]}"
        with suppress(avfs.NotFound):
            (commit,) = self._workspace.log(digits, limit=1)
            if commit.cause == "call" and (call := self._call_of(commit)[1]):
                return f"the state after call {call.id} ({call.tool} {call_text.summary(call)})"
            return f"{digits} ({commit.message or commit.cause})"
        return digits

    def _call_of(self, commit: avfs.Commit) -> tuple[str | None, avfs.Call | None]:
        """Find the call that made a commit, with the id of the workspace that has its record."""
        if commit.call:
            with suppress(avfs.NotFound):
                if commit.workspace_id == self._own_id:
                    return self._own_id, self._workspace.get_call(commit.call)
                if maker := self._workspace_names.get(commit.workspace_id):
                    return commit.workspace_id, self._client.workspace(maker).get_call(commit.call)
                # A workspace that came in a bundle has another id than its commits name.
                if (call := self._workspace.get_call(commit.call)).after == commit.id:
                    return self._own_id, call
        return commit.workspace_id, None

    @cached_property
    def _names(self) -> dict[str, str]:
        return self._workspace.snapshot_names()

    @cached_property
    def _own_id(self) -> str:
        return self._workspace.info().id

    @cached_property
    def _workspace_names(self) -> dict[str | None, str]:
        return {info.id: info.name for info in self._client.list()}


def log(request: Request) -> object:
    offset, paths = request.number("offset"), [request.path()] if request.path() else []
    workspace, revision = request.workspace(), request.revision(request.text("rev"))
    within = request.within() if paths else None
    commits = workspace.iter_log(revision, limit=offset + _PAGE + 1, paths=paths, within=within)
    found, titles = list(islice(commits, offset, None)), CommitTitles(request)
    is_cut = within and len(found) <= _PAGE and _goes_further(workspace, revision, within)
    return {
        "commits": [titles.view(commit) for commit in found[:_PAGE]],
        "more": len(found) > _PAGE,
        "size": _PAGE,
        "followed": within if is_cut else None,
    }


def _goes_further(workspace: avfs.Workspace, revision: str | avfs.Workspace, commits: int) -> bool:
    return len(workspace.log(revision, limit=commits + 1)) > commits


def commit(request: Request) -> object:
    (found,) = request.workspace().log(request.revision(request.text("rev")), limit=1)
    return {"commit": CommitTitles(request).view(found)}


def snapshot_names(request: Request) -> object:
    return {"names": list(islice(request.workspace().snapshot_names(), _SUGGESTED_NAMES))}
