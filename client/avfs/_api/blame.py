"""Finding the call that wrote each line of a file: `Workspace.blame`."""

import os
from dataclasses import dataclass, replace
from datetime import datetime
from io import BytesIO

from avfs import _wire
from avfs._api.base import WorkspaceHandle
from avfs._api.revisions import Revision
from avfs_proto.v1 import blames_pb2 as pb


@dataclass(frozen=True, slots=True)
class BlameLine:
    """A line, and what wrote it."""

    line: int
    """The line's number, counted from 1."""
    workspace: str
    """Where it was written, which may be an ancestor, a merged fork, or deleted."""
    call: int | None
    tool: str | None
    commit: str | None
    """None if no commit holds it yet."""
    cause: str | None
    time: datetime | None
    path: str
    """The file's path when the line was written."""
    boundary: bool
    """Whether the commits just before `commit` are pruned, so that one of those may have written the line."""
    text: str
    """The line without its line feed. Bytes that are not UTF-8 are replaced."""
    turn: int | None = None
    """The call's turn in `workspace`. None also if that workspace is gone for good, or the token cannot see it."""
    prompt: str | None = None
    """The first 1,000 characters of that turn's prompt."""
    agent: str | None = None
    subagent: str | None = None
    workspace_id: str | None = None
    """The id of `workspace`, whose name may be another's by now."""


class BlameMethods(WorkspaceHandle):
    def blame(
        self, path: _wire.PathLike, revision: Revision | None = None, *, within: int | None = None
    ) -> list[BlameLine]:
        """List each line of a text file with the call and prompt behind it, following forks, merges and renames.

        `within` says how many commits back to look. Lines that are older have `boundary` set.
        """
        back = _wire.count("within", within or 0)
        request = pb.BlameRequest(revision=self._revision(revision), path=os.fsencode(path), within=back)
        found: list[BlameLine] = []
        last = b"\n"
        for part in self._connection.stream("Blames/Blame", request, pb.BlameResponse):
            for run in part.runs:
                commit = run.commit
                origin = BlameLine(
                    line=0,
                    workspace=commit.workspace,
                    call=commit.call or None,
                    tool=commit.tool or None,
                    commit=commit.id or None,
                    cause=commit.cause or None,
                    time=_wire.moment(commit.time) if commit.id else None,
                    path=os.fsdecode(run.path),
                    boundary=run.boundary,
                    text="",
                    turn=run.turn or None,
                    prompt=run.prompt if run.HasField("prompt") else None,
                    agent=run.agent or None,
                    subagent=run.subagent or None,
                    workspace_id=commit.workspace_id or None,
                )
                for piece in BytesIO(run.text):
                    if last.endswith(b"\n"):
                        last = piece
                    else:
                        last += piece
                        found.pop()
                    text = last.removesuffix(b"\n").decode(errors="replace")
                    found.append(replace(origin, line=len(found) + 1, text=text))
        return found
