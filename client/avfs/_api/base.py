"""The base classes that the method groups of `Client` and `Workspace` share, and `WorkspaceInfo`."""

import functools
import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from avfs import _wire
from avfs._api import revisions
from avfs._api.revisions import Revision
from avfs._transport.connection import Connection
from avfs_common import mountinfo
from avfs_common.errors import FailedPrecondition, InvalidArgument, Reason, Unreachable, daemon_too_old
from avfs_proto.v1 import workspaces_pb2 as pb

_MOUNT_WAIT_SECONDS = 60
_MOUNT_POLL_SECONDS = 0.1


@dataclass(frozen=True, slots=True)
class WorkspaceInfo:
    """A workspace's state and settings at the moment when the daemon was asked."""

    name: str
    path: Path | None
    """The mount point on the daemon's host. None if the workspace is not mounted."""
    head: str
    id: str
    """Unlike the name, never used again for another workspace."""
    created: datetime
    head_time: datetime
    labels: Mapping[str, str]
    files: int
    size: int
    """The bytes of its files when last saved."""
    calls: int
    xattrs: bool
    opaque: tuple[str, ...]
    """Patterns for the folders, such as `.git`, that diffs and merges treat as one piece."""
    source: str | None
    """The host folder that it, or an ancestor, was imported from."""
    known_paths: tuple[str, ...]
    """The source and mount paths of it and its ancestors. A sandbox shows the workspace at each."""
    forked_from: str | None
    fork_point: str | None
    """The commit that it was forked at."""
    mount_error: str | None
    """Why it is not mounted although it should be."""
    idle: bool
    """Whether it was unmounted for lack of use. `Workspace.path` mounts it again."""
    owner: str | None
    """`UID:GID` of the user whom its mount is given to."""
    quota: int | None
    """The most bytes that its files and keys may hold."""
    expires: datetime | None
    """When its time to live runs out, and the daemon deletes it."""
    audit: bool
    """Whether what programs do in its mount is logged."""
    adopted: Path | None = None
    """The folder whose place it has taken, from `adopt` until `release`."""
    history_limit: int | None = None
    """The stored bytes past which its oldest commits are pruned."""
    purged: tuple[str, ...] = ()
    """The paths whose contents a purge has taken out of it, or out of its history."""
    parent_id: str | None = None
    """The id of the workspace that it was forked from. The name in `forked_from` may be another's by now."""
    mounting: bool = False
    """Whether its mount is still coming back after a restart or a crash. `Workspace.path` waits for it."""


def info_from(message: pb.Workspace) -> WorkspaceInfo:
    return WorkspaceInfo(
        name=message.name,
        path=Path(message.path) if message.path else None,
        head=message.head,
        id=message.id,
        created=_wire.moment(message.created),
        head_time=_wire.moment(message.head_time),
        labels=dict(sorted(message.labels.items())),
        files=message.files,
        size=message.size,
        calls=message.calls,
        xattrs=message.xattrs,
        opaque=tuple(message.opaque),
        source=message.source or None,
        known_paths=tuple(message.known_paths),
        forked_from=message.forked_from or None,
        parent_id=message.parent_id or None,
        fork_point=message.fork_point or None,
        idle=message.idle,
        mounting=message.mounting,
        mount_error=message.mount_error or None,
        owner=message.owner or None,
        quota=message.quota or None,
        history_limit=message.history_limit or None,
        expires=_wire.moment(message.expires) if message.HasField("expires") else None,
        audit=message.audit,
        purged=tuple(map(os.fsdecode, message.purged)),
        adopted=Path(message.adopted) if message.adopted else None,
    )


def placement(at: _wire.PathLike | None, mount: bool) -> pb.Placement:
    if at is not None and not mount:
        raise InvalidArgument("a workspace that is not to be mounted cannot have a mount point")
    return pb.Placement(no_mount=not mount, at=_wire.mount_point(at))


def wait_for_restart(connection: Connection) -> None:
    """After a followed stream broke: return when the daemon is back, or raise if it has stopped for good."""
    if not connection.comes_back():
        raise Unreachable("the daemon has stopped", "run 'avfs daemon start'") from None


class ClientHandle:
    """The state of a `Client`."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection


class WorkspaceHandle:
    """The state of a `Workspace`: its connection, and what the daemon last said about it."""

    def __init__(self, connection: Connection, message: pb.Workspace, notices: Iterable[str] = ()) -> None:
        self._connection = connection
        self._notices = tuple(notices)
        self._remember(message)

    @property
    def name(self) -> str:
        """The workspace's name."""
        return self._known.name

    @property
    def notices(self) -> tuple[str, ...]:
        """The warnings of the last snapshot, call, edit, mount or delete, or else of the method that gave this."""
        return self._notices

    @property
    def path(self) -> Path:
        """The folder where the workspace is mounted. A workspace that was unmounted for being idle is mounted again.

        A mount that is coming back after a restart or a crash is waited for, for up to a minute.

        Raises `FailedPrecondition` with the reason `NOT_MOUNTED`, or `MOUNT_NOT_VISIBLE` if the mount is on another
        host or in another mount namespace.
        """
        if (path := self._known.path) and os.path.ismount(path) and self._can_see(path):
            return path
        return self._mount_point(self.info())

    @property
    def head(self) -> str:
        """The id of the workspace's newest commit. Each use asks the daemon."""
        return self.info().head

    def info(self) -> WorkspaceInfo:
        """Ask the daemon for the workspace's current state and settings."""
        answer = self._connection.unary("Workspaces/Get", pb.GetRequest(workspace=self.name), pb.GetResponse)
        return self._remember(answer.workspace)

    def version(self) -> str:
        """Return a digest of the workspace's id, head, snapshot names and live state.

        Read it before you look at the workspace. A change with `if_version` then acts on what you saw, or not at all.
        """
        request = pb.GetRequest(workspace=self.name, with_version=True)
        answer = self._connection.unary("Workspaces/Get", request, pb.GetResponse)
        if not answer.version:
            raise daemon_too_old()
        self._remember(answer.workspace)
        return answer.version

    def __repr__(self) -> str:
        return f"<avfs.Workspace {self.name}>"

    def _remember(self, message: pb.Workspace) -> WorkspaceInfo:
        self._mount_id = message.mount_id
        self._known: WorkspaceInfo = info_from(message)
        return self._known

    def _mount_point(self, info: WorkspaceInfo) -> Path:
        """The path in `info`, once it is certain that this process finds the workspace there."""
        # A worker that has just died is away from the mount table for a moment.
        deadline = time.monotonic() + _MOUNT_WAIT_SECONDS
        for _ in range(3):
            while info.mounting and time.monotonic() < deadline:
                time.sleep(_MOUNT_POLL_SECONDS)
                info = self.info()
            if info.idle:
                request = pb.MountRequest(workspace=self.name)
                answer = self._connection.unary("Workspaces/Mount", request, pb.MountResponse, repeatable=True)
                info = self._remember(answer.workspace)
            if info.path is None or self._can_see(info.path):
                break
            info = self.info()
        else:
            raise self._not_visible(info)
        if info.path is None:
            cause = f": {info.mount_error}" if info.mount_error else ""
            hint = "try again, or look at the daemon's log" if info.mounting else f"run 'avfs mount {self.name}'"
            raise FailedPrecondition(f"{self.name} is not mounted{cause}", hint, Reason.NOT_MOUNTED)
        return info.path

    def _why_unseen(self) -> FailedPrecondition | None:
        """The error that says so, if the workspace is mounted where this process cannot see it."""
        try:
            _ = self.path
        except FailedPrecondition as error:
            return error if error.reason == Reason.MOUNT_NOT_VISIBLE else None
        return None

    def _reported_path(self) -> Path:
        """The path to report after mounting. Over TCP that is a path on the daemon's host, which need not be ours."""
        return self._known.path if self._known.path and self._is_over_tcp() else self._mount_point(self._known)

    def _can_see(self, path: Path) -> bool:
        """Whether the mount at `path` is this workspace's, and not that of another daemon's with the same name."""
        mount = mountinfo.mount_holding(str(path))
        if mount is None or mount.workspace != self.name:
            return False
        if not self._mount_id:  # An older daemon sends none.
            return True
        host, _, minor = self._mount_id.rpartition("/")
        # A socket file proves that the kernel is the same, even in a container that makes up its own boot id.
        return mount.device == f"0:{minor}" and (not self._is_over_tcp() or host == boot_id())

    def _not_visible(self, info: WorkspaceInfo) -> FailedPrecondition:
        if self._is_over_tcp():
            where = f"on the host of {self._connection.address}"
            hint = "work on that host, or use what needs no mount, such as 'avfs download' and 'avfs upload'"
        else:
            where = "in the daemon's mount namespace"
            hint = (
                "if the daemon was started in a sandbox, run 'avfs daemon stop' and start it outside (in a systemd "
                "unit, drop PrivateTmp=, ProtectSystem= and the like); if you are in one, bind that path into it"
            )
        message = f"{self.name} is mounted at {info.path}, but {where}, where you cannot see it"
        return FailedPrecondition(message, hint, Reason.MOUNT_NOT_VISIBLE)

    def _is_over_tcp(self) -> bool:
        return not os.path.isabs(self._connection.address)

    def _revision(self, revision: Revision | None) -> str:
        return revisions.full(self.name, revision)


@functools.cache
def boot_id() -> str:
    """The running kernel's random id, which tells one host from another. Empty where there is no /proc."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return ""
