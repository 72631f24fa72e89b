"""Snapshots: making, listing and restoring them."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime

from avfs import _wire
from avfs._api.base import WorkspaceHandle
from avfs._api.revisions import Revision
from avfs_common.errors import InvalidArgument, quoted
from avfs_proto.v1 import history_pb2 as pb


@dataclass(frozen=True, slots=True)
class Commit:
    """A saved state of a workspace. It never changes."""

    id: str
    parents: tuple[str, ...]
    time: datetime
    message: str
    names: tuple[str, ...]
    """The snapshot names that point to it."""
    cause: str
    """What made it, such as `create`, `snapshot`, `call` or `restore`."""
    workspace: str
    """The workspace that made it, which may be an ancestor."""
    call: int | None
    tool: str | None
    pruned: bool
    """Whether its files have been dropped to save space."""
    workspace_id: str | None = None
    """The id of the workspace that made it. Its name may be another's by now."""
    paths: tuple[str, ...] = ()
    """In a log of some paths: what this commit and its first parent call them, which differs across a rename."""


def _commit_from(message: pb.Commit) -> Commit:
    return Commit(
        id=message.id,
        parents=tuple(message.parents),
        time=_wire.moment(message.time),
        message=message.message,
        names=tuple(message.names),
        cause=message.cause,
        workspace=message.workspace,
        call=message.call or None,
        tool=message.tool or None,
        pruned=message.pruned,
        workspace_id=message.workspace_id or None,
        paths=tuple(map(os.fsdecode, message.paths)),
    )


class HistoryMethods(WorkspaceHandle):
    def snapshot(
        self,
        message: str = "",
        *,
        name: str | None = None,
        request_id: str | None = None,
        if_head: str | None = None,
        if_version: str | None = None,
    ) -> str:
        """Save the live state as a commit, unless the head holds that state already, and return the commit's id.

        `name` names the commit, so that it can be used as a revision.
        """
        request = pb.SnapshotRequest(
            workspace=self.name,
            message=_wire.text(message),
            name=_wire.text(name or ""),
            guard=_wire.guard(request_id, if_head),
            if_version=_wire.version(if_version),
        )
        answer = self._connection.unary("History/Snapshot", request, pb.SnapshotResponse)
        self._notices = tuple(answer.notices)
        return answer.commit

    def restore(
        self,
        revision: Revision,
        paths: Iterable[_wire.PathLike] = (),
        *,
        request_id: str | None = None,
        if_head: str | None = None,
        if_version: str | None = None,
    ) -> str:
        """Set the live state, or only `paths`, back to a revision. Return the commit that holds the state before."""
        target = self._revision(revision)
        # The daemon changes the workspace that the revision names, and that must be this one.
        if target.partition("@")[0] != self.name:
            raise InvalidArgument(f"{quoted(target)} is not a revision of {self.name}", "fork that revision instead")
        request = pb.RestoreRequest(
            revision=target,
            paths=_wire.paths(paths),
            guard=_wire.guard(request_id, if_head),
            if_version=_wire.version(if_version),
        )
        answer = self._connection.unary("History/Restore", request, pb.RestoreResponse)
        self._notices = tuple(answer.notices)
        return answer.before

    def log(
        self,
        revision: Revision | None = None,
        *,
        limit: int | None = None,
        paths: Iterable[_wire.PathLike] = (),
        first_parents: bool = False,
        within: int | None = None,
    ) -> list[Commit]:
        """List a commit, by default the head, and its ancestors, newest first.

        With `paths`, only the commits that changed one of those paths are listed, and `within` says how many commits
        back to look for them. `first_parents` leaves out the commits that merges brought in.
        """
        return list(self.iter_log(revision, limit=limit, paths=paths, first_parents=first_parents, within=within))

    def iter_log(
        self,
        revision: Revision | None = None,
        *,
        limit: int | None = None,
        paths: Iterable[_wire.PathLike] = (),
        first_parents: bool = False,
        within: int | None = None,
    ) -> Iterator[Commit]:
        """Yield the commits that `log` lists, one at a time."""
        if limit == 0:
            return
        request = pb.LogRequest(
            revision=self._revision(revision),
            limit=_wire.count("a limit", limit or 0),
            paths=_wire.paths(paths),
            first_parents=first_parents,
            within=_wire.count("within", within or 0),
        )
        for part in self._connection.stream("History/Log", request, pb.LogResponse):
            yield from map(_commit_from, part.commits)

    def snapshot_names(self) -> dict[str, str]:
        """Map each name that was given to a snapshot to its commit's id, in order of name."""
        request = pb.ListSnapshotNamesRequest(workspace=self.name)
        parts = self._connection.stream("History/ListSnapshotNames", request, pb.ListSnapshotNamesResponse)
        return {named.name: named.commit for part in parts for named in part.names}
