"""Forking: making new workspaces from a state of an existing one."""

from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Self

from avfs import _wire
from avfs._api.base import WorkspaceHandle, placement
from avfs._api.revisions import Revision
from avfs_common.errors import FailedPrecondition, Reason
from avfs_proto.v1 import workspaces_pb2 as pb


class ForkMethods(WorkspaceHandle):
    def fork(
        self,
        name: str,
        *,
        revision: Revision | None = None,
        at: _wire.PathLike | None = None,
        mount: bool = True,
        labels: Mapping[str, str] | None = None,
        quota: int | None = None,
        ttl: float | timedelta | None = None,
        request_id: str | None = None,
        if_head: str | None = None,
        if_version: str | None = None,
    ) -> Self:
        """Make a new workspace with this one's files and history, at `revision` or else at the live state.

        `at` is the mount point. `quota` is the most bytes that its files and keys may hold: by default the parent's,
        and 0 for no limit. After `ttl` seconds the daemon deletes the fork, whatever it holds. Labels and `ttl` are
        not inherited.
        """
        (fork,) = self.fork_many(
            [name],
            revision=revision,
            at=at,
            mount=mount,
            labels=labels,
            quota=quota,
            ttl=ttl,
            request_id=request_id,
            if_head=if_head,
            if_version=if_version,
        )
        return fork

    def fork_many(
        self,
        names: Iterable[str],
        *,
        revision: Revision | None = None,
        at: _wire.PathLike | None = None,
        mount: bool = True,
        labels: Mapping[str, str] | None = None,
        quota: int | None = None,
        ttl: float | timedelta | None = None,
        request_id: str | None = None,
        if_head: str | None = None,
        if_version: str | None = None,
    ) -> list[Self]:
        """Make a fork for each name, all of the same state. The options are those of `fork`; `at` needs one name."""
        request = pb.ForkRequest(
            revision=self._revision(revision),
            names=_wire.texts(names),
            placement=placement(at, mount),
            labels=_wire.labels(labels),
            quota=None if quota is None else _wire.count("a quota", quota),
            ttl=None if ttl is None else _wire.duration("a time to live", ttl),
            guard=_wire.guard(request_id, if_head),
            if_version=_wire.version(if_version),
        )
        answer = self._connection.unary("Workspaces/Fork", request, pb.ForkResponse)
        # An older daemon skips the fields that it does not know, and says nothing.
        if any((ttl and not made.HasField("expires")) or (quota and made.quota != quota) for made in answer.workspaces):
            if not request_id:  # Otherwise the forks may be an earlier attempt's, and in use.
                unwanted = pb.DeleteRequest(workspaces=request.names)
                self._connection.unary("Workspaces/Delete", unwanted, pb.DeleteResponse)
            raise FailedPrecondition(
                "the daemon is too old to give a fork a time to live or a quota",
                "run 'avfs daemon restart'",
                Reason.DAEMON_TOO_OLD,
            )
        return [type(self)(self._connection, message, answer.notices) for message in answer.workspaces]
