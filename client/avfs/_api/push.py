"""Pushing a workspace to object storage, merging from there, and asking how far behind its remote is."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from google.protobuf.message import Message

from avfs import _wire
from avfs._api.base import WorkspaceHandle
from avfs._api.changes import Detail
from avfs._api.merges import Merged, Resolution, merged_from, reporting, resolution, streamed_guard
from avfs._api.remote_access import access
from avfs._api.revisions import Revision
from avfs._progress import OnProgress, Progress
from avfs._transport.connection import Connection
from avfs_common.errors import FailedPrecondition, Reason
from avfs_proto.v1 import merges_pb2
from avfs_proto.v1 import remotes_pb2 as pb


@dataclass(frozen=True, slots=True)
class Pushed:
    """What a `push` sent."""

    head: str
    """The commit that the remote has now."""
    objects: int
    size: int
    """Bytes sent."""
    requests: int
    repaired: bool = False
    """Whether the remote had lost something, which it now has again."""


@dataclass(frozen=True, slots=True)
class Remote:
    """A workspace's remote, as of the last push or pull."""

    url: str
    name: str
    """The workspace's name there."""
    owned: bool
    """Whether this host may push."""
    owner: str
    auto: bool
    depth: int | None
    encrypted: bool
    head: str
    behind: int
    """How many commits the remote lacks."""
    up_to_date: bool
    """Whether it has all commits, snapshot names and calls."""
    synced: datetime
    fetching: bool
    """Whether the files of a lazy pull are still coming."""
    error: str | None
    """Why the last push, or the fetching, failed."""
    sync: bool = False
    """Whether a snapshot or a call returns only once it has been pushed."""
    lease: float | None = None
    """For how many seconds the owner may be silent before another host may take over."""
    standby: bool = False
    """Whether this host takes over once that lease has lapsed."""
    remote_only: int = 0
    """About how many bytes of the live files are only in a remote. It is 0 while `fetching` is set."""


class RemoteMethods(WorkspaceHandle):
    def push(
        self,
        url: str | None = None,
        *,
        auto: bool | None = None,
        sync: bool | None = None,
        lease: float | timedelta | None = None,
        depth: int | None = None,
        repair: bool = False,
        allow_secrets: bool = False,
        key: str | bytes | None = None,
        options: Mapping[str, str] | None = None,
        remote_name: str | None = None,
        progress: OnProgress | None = None,
        request_id: str | None = None,
        if_head: str | None = None,
    ) -> Pushed:
        """Take a snapshot and send what the remote lacks. Raises `Conflict` if another host owns the workspace.

        `url` may also be a name from the daemon's config. `auto` pushes again after each snapshot and call, and with
        `sync` those return only once they are pushed. `lease` is how long this host may be silent before another may
        take over: 60 seconds with `auto`, and 0 for none. `depth` sends the files of only that many of the newest
        commits, or of all if 0. `key` encrypts a new remote. `options` are the back end's, such as `endpoint`, and
        `remote_name` is the workspace's name there. All of these are remembered for later pushes.

        `allow_secrets` sends even what holds a secret. `repair` verifies what the remote has, and mends it.
        """
        request = pb.PushRequest(
            workspace=self.name,
            remote=access(url, key, options, remote_name),
            auto=auto,
            sync=sync,
            lease=_wire.duration_or_zero("a lease", lease),
            repair=repair,
            allow_secrets=allow_secrets,
            depth=None if depth is None else _wire.count("the depth", depth),
            guard=_wire.guard(request_id, if_head),
        )
        last = transfer(self._connection, "Remotes/Push", request, progress)
        if (sync or lease or repair) and not last.HasField("remote"):
            raise too_old("wait for pushes, keep a lease or repair a remote")
        return Pushed(last.head, last.objects, last.size, last.requests, last.repaired)

    def merge_remote(
        self,
        revision: str,
        url: str | None = None,
        *,
        base: Revision | None = None,
        resolve: Resolution | None = None,
        dry_run: bool = False,
        detail: Detail | None = None,
        fold: bool = False,
        key: str | bytes | None = None,
        options: Mapping[str, str] | None = None,
        request_id: str | None = None,
        if_head: str | None = None,
    ) -> Merged:
        """Merge `WS` or `WS@X` of a remote, such as a fork that another host has pushed, into this workspace.

        Without `url`, the remote is this workspace's own. The rest is as for `merge` and `push`.
        """
        merge = merges_pb2.MergeRequest(
            revision=_wire.text(revision),
            into=self.name,
            base="" if base is None else self._revision(base),
            resolution=resolution(resolve),
            reporting=reporting(dry_run, detail, fold),
            guard=streamed_guard(request_id, if_head),
        )
        request = pb.MergeRemoteRequest(remote=access(url, key, options, None), merge=merge)
        return merged_from(self._connection.stream("Remotes/MergeRemote", request, merges_pb2.MergeResponse))

    def remote(self) -> Remote | None:
        """Tell how far behind the remote is, or return None if there is none. The remote itself is not asked."""
        request = pb.GetRemoteRequest(workspace=self.name)
        answer = self._connection.unary("Remotes/GetRemote", request, pb.GetRemoteResponse)
        if not answer.HasField("remote"):
            return None
        found = answer.remote
        return Remote(
            url=found.url,
            name=found.name,
            owned=found.owned,
            owner=found.owner,
            auto=found.auto,
            depth=found.depth or None,
            encrypted=found.encrypted,
            head=found.head,
            behind=found.behind,
            up_to_date=found.up_to_date,
            synced=_wire.moment(found.synced),
            fetching=found.fetching,
            error=found.error or None,
            sync=found.sync,
            lease=found.lease.ToTimedelta().total_seconds() or None,
            standby=found.standby,
            remote_only=found.remote_only,
        )

    def forget_remote(self, *, request_id: str | None = None, if_head: str | None = None) -> str | None:
        """Drop the workspace's link to its remote, and return the URL. Nothing is deleted there."""
        request = pb.ForgetRemoteRequest(workspace=self.name, guard=_wire.guard(request_id, if_head))
        return self._connection.unary("Remotes/ForgetRemote", request, pb.ForgetRemoteResponse).url or None


def too_old(action: str) -> FailedPrecondition:
    """Make the error for a daemon that has skipped a field which it does not know."""
    return FailedPrecondition(f"the daemon is too old to {action}", "run 'avfs daemon restart'", Reason.DAEMON_TOO_OLD)


def transfer(connection: Connection, method: str, request: Message, progress: OnProgress | None) -> pb.TransferResponse:
    """Run a push or pull, reporting its progress, and return its last message."""
    last = pb.TransferResponse()
    for last in connection.stream(method, request, pb.TransferResponse):
        if progress:
            progress(Progress(last.objects, last.objects if last.head else None, last.size))
    return last
