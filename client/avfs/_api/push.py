"""Pushing a workspace to object storage, and asking how far behind its remote is."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from google.protobuf.message import Message

from avfs import _wire
from avfs._api.base import WorkspaceHandle
from avfs._api.remote_access import access
from avfs._progress import OnProgress, Progress
from avfs._transport.connection import Connection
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


class RemoteMethods(WorkspaceHandle):
    def push(
        self,
        url: str | None = None,
        *,
        auto: bool | None = None,
        depth: int | None = None,
        allow_secrets: bool = False,
        key: str | bytes | None = None,
        options: Mapping[str, str] | None = None,
        remote_name: str | None = None,
        progress: OnProgress | None = None,
        request_id: str | None = None,
        if_head: str | None = None,
    ) -> Pushed:
        """Take a snapshot and send what the remote lacks. Raises `Conflict` if another host owns the workspace.

        `auto` pushes again after each snapshot. `depth` sends the files of only that many of the newest commits, or
        of all if 0. `key` encrypts a new remote. `options` are the back end's, such as `endpoint`, and `remote_name`
        is the workspace's name there. These and `url` are remembered for later pushes. `allow_secrets`, which sends
        even what holds a secret, is not.
        """
        request = pb.PushRequest(
            workspace=self.name,
            remote=access(url, key, options, remote_name),
            auto=auto,
            allow_secrets=allow_secrets,
            depth=None if depth is None else _wire.count("the depth", depth),
            guard=_wire.guard(request_id, if_head),
        )
        last = transfer(self._connection, "Remotes/Push", request, progress)
        return Pushed(last.head, last.objects, last.size, last.requests)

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
        )

    def forget_remote(self, *, request_id: str | None = None, if_head: str | None = None) -> str | None:
        """Drop the workspace's link to its remote, and return the URL. Nothing is deleted there."""
        request = pb.ForgetRemoteRequest(workspace=self.name, guard=_wire.guard(request_id, if_head))
        return self._connection.unary("Remotes/ForgetRemote", request, pb.ForgetRemoteResponse).url or None


def transfer(connection: Connection, method: str, request: Message, progress: OnProgress | None) -> pb.TransferResponse:
    """Run a push or pull, reporting its progress, and return its last message."""
    last = pb.TransferResponse()
    for last in connection.stream(method, request, pb.TransferResponse):
        if progress:
            progress(Progress(last.objects, last.objects if last.head else None, last.size))
    return last
