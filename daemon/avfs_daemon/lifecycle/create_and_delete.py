"""Creating, forking, expiring and deleting workspaces. Each happens whole, or leaves nothing behind."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from avfs_common.errors import Error, FailedPrecondition, InvalidArgument, PermissionDenied
from avfs_common.home import Home
from avfs_daemon.lifecycle import guards
from avfs_daemon.lifecycle.adoption import Adoptions, check_not_adopted
from avfs_daemon.lifecycle.mounting import Mounting
from avfs_daemon.lifecycle.placement import Placement, mount_path, mounted_at
from avfs_daemon.lifecycle.workspace_settings import expiry
from avfs_daemon.workers.supervisor import Supervisor
from avfs_daemon.workspace import owner
from avfs_daemon.workspace.operations.snapshots import Snapshot
from avfs_store.db import free_space, gc_roots
from avfs_store.db.database import Database, Txn
from avfs_store.db.ids import NOTHING, ObjectId, WorkspaceId
from avfs_store.db.objects import Reader
from avfs_store.db.writer import Writer
from avfs_store.diff import changes
from avfs_store.history import calls, commits, deleted, names, workspaces
from avfs_store.history.commits import Commit, State
from avfs_store.history.workspaces import Pointer, Workspace
from avfs_store.records import events, receipts, save_log
from avfs_store.records.events import Event
from avfs_store.records.receipts import Conditions

_LOW_SPACE_BYTES = 64 << 20
_MAX_FORKS = 1000


class Removed(NamedTuple):
    """A workspace that has just been deleted."""

    workspace: Workspace
    pointer: Pointer
    kept: bool  # whether it can be brought back
    saved: bool  # whether the pointer holds its last writes


def is_nearly_full(db: Database) -> bool:
    disk = free_space.measure(db)
    return disk.free < min(_LOW_SPACE_BYTES, disk.disk // 4)


class Lifecycle:
    def __init__(self, reader: Reader, supervisor: Supervisor, home: Home) -> None:
        self._reader = reader
        self._db = reader.db
        self._supervisor = supervisor
        self._home = home
        self.mounting = Mounting(reader.db, supervisor, home)
        self.adoptions = Adoptions(reader, supervisor, home)
        self.expiry_changed = threading.Event()

    def made_earlier(self, request: Conditions) -> list[Workspace] | None:
        """Return the workspaces that an earlier request with this id made, or None if this is the first."""
        with self._db.read() as txn:
            result = receipts.earlier_result(txn, request)
            if result is None:
                return None
            return [workspaces.by_id(txn, made) for made in msgspec.msgpack.decode(result, type=list[WorkspaceId])]

    def check_new(self, name: str, placement: Placement) -> None:
        """Check that the name and the mount point are free, so that a request fails before a long import, not after."""
        with self._db.read() as txn:
            workspaces.check_free(txn, name)
        mount_path(self._home, name, placement)

    def create(
        self,
        workspace: Workspace,
        writer: Writer,
        state: State,
        message: str,
        placement: Placement,
        request: Conditions,
        past: Sequence[calls.Call] = (),
    ) -> Workspace:
        """Add a workspace whose first commit holds `state`. One with a `message` counts as imported.

        `past` are calls that were made elsewhere, numbered from 1.
        """
        cause = "import" if message else "create"
        first = Commit(state, (), 0, time.time_ns(), message or "Create", cause, workspace.id, workspace.name)
        head = commits.store(writer, first)
        workspace = replace(workspace, origin=head)

        def record_past(txn: Txn) -> None:
            for call in past:
                calls.put(txn, workspace.id, replace(call, before=head, after=head))

        return self.add([workspace], writer, Pointer(head, state, calls=len(past)), placement, request, record_past)[0]

    def fork(
        self,
        parent: Workspace,
        commit_id: ObjectId | None,
        forks: Sequence[Workspace],
        placement: Placement,
        request: Conditions,
    ) -> list[Workspace]:
        """Add forks of a commit, or of the live state if there is none. Make each of `forks` with `new_fork`."""
        check_fork_names([fork.name for fork in forks], placement)
        for fork in forks:
            self.check_new(fork.name, placement)
        with self._supervisor.holding(parent):
            if request.if_version:
                self._supervisor.live_state(parent)  # So that the check sees every write.
            guards.check_head(self._db, parent, request)
            if commit_id is None:
                snapshot = Snapshot(f"Before forking {forks[0].name}", cause="before-fork")
                commit_id = self._supervisor.perform(parent, snapshot, Conditions(if_version=request.if_version)).commit
            with self._db.read() as txn:
                pointer = workspaces.pointer(txn, parent)
        # An older commit may have come by a merge, from a history with another start.
        origin = parent.origin if commit_id == pointer.head else NOTHING
        forks = [replace(fork, fork_point=commit_id, origin=origin) for fork in forks]

        def record_lineage(txn: Txn) -> None:
            for fork in forks:
                workspaces.record_fork(txn, fork.id, parent.id)

        with Writer(self._reader, gc_roots.DAEMON) as writer:
            state = commits.state_of(writer, commit_id)
            start = Pointer(commit_id, state, names_at(writer, writer, pointer.head, pointer.names, commit_id))
            return self.add(forks, writer, start, placement, request, record_lineage)

    def add(
        self,
        new: Sequence[Workspace],
        writer: Writer,
        start: Pointer,
        placement: Placement,
        request: Conditions,
        also: Callable[[Txn], None] | None = None,
    ) -> list[Workspace]:
        """Store new workspaces in one transaction with the writer's objects and `also`, and then mount them."""
        with (
            self.mounting.claiming([workspace.name for workspace in new], placement.at),
            self._supervisor.holding(*new),
        ):
            if (earlier := self.made_earlier(request)) is not None:
                return earlier
            new = [mounted_at(self._home, each, mount_path(self._home, each.name, placement)) for each in new]
            for workspace in new:
                free_space.check_quota(workspace.name, workspace.quota, start.state.used)
            with writer.commit() as txn:
                for workspace in new:
                    workspaces.add(txn, workspace, start)
                    kind = "fork" if workspace.forked_from else "create-workspace"
                    _log(txn, workspace, kind, start.head, workspace.forked_from)
                if also:
                    also(txn)
                receipts.record(txn, request, [workspace.id for workspace in new])
            try:
                for workspace in new:
                    if workspace.mount_path:
                        self._supervisor.mount(workspace, workspace.mount_path)
            except BaseException:
                for workspace in new:
                    self._supervisor.unmount(workspace, force=True, save=False)
                with self._removing(new) as txn:
                    receipts.forget(txn, request)
                raise
        if any(workspace.expires for workspace in new):
            self.expiry_changed.set()
        return new

    def set_expiry(self, chosen: Sequence[Workspace], ttl: int, scope: WorkspaceId | None, request: Conditions) -> None:
        """Have workspaces expire `ttl` nanoseconds from now, or with 0 never. `scope` is that of the caller's token."""
        if own := next((each for each in chosen if each.id == scope), None):
            raise PermissionDenied(
                f"this token was made for {own.name}, and cannot change when that expires", "use an admin token"
            )
        with self._supervisor.holding(*chosen), self._db.write() as txn:
            if receipts.earlier_result(txn, request) is not None:
                return
            for each in chosen:
                workspace = workspaces.by_id(txn, each.id)
                owner.check_head(workspace, workspaces.pointer(txn, workspace), request)
                if ttl:
                    check_not_adopted(workspace, "expire")
                expires = expiry(time.time_ns(), ttl)
                workspaces.WORKSPACES.put(txn, workspace.id, replace(workspace, expires=expires))
                _log(txn, workspace, "set-expiry", detail=str(expires))
            receipts.record(txn, request, None)
        self.expiry_changed.set()

    def delete_if_expired(self, workspace: Workspace) -> bool:
        """Delete a workspace, whatever it holds, unless its time to live has been renewed since it was read."""
        with self._supervisor.holding(workspace):
            with self._db.read() as txn:
                expired = 0 < workspaces.by_id(txn, workspace.id).expires <= time.time_ns()
            if expired:
                self.delete([workspace], True, Conditions(), reason="expired")
        return expired

    def deleted_earlier(self, request: Conditions) -> list[str] | None:
        """Return the names that an earlier request with this id deleted, or None if this is the first."""
        earlier = guards.earlier_result(self._db, request)
        return None if earlier is None else msgspec.msgpack.decode(earlier, type=list[str])

    def delete(
        self,
        doomed: Sequence[Workspace],
        force: bool,
        request: Conditions,
        reason: str = "",
        *,
        permanent: bool = False,
    ) -> list[Removed] | None:
        """Delete all of the workspaces or none. Without `force`, each must be unused and fully snapshotted.

        They can be brought back, unless the delete is `permanent` or the disk is nearly full. Returns None for a retry.
        """
        with self._supervisor.holding(*doomed):
            if self.deleted_earlier(request) is not None:
                return None
            with self._db.read() as txn:
                doomed = [workspaces.by_id(txn, workspace.id) for workspace in doomed]
            for workspace in doomed:
                guards.check_head(self._db, workspace, request)
                check_not_adopted(workspace, "be deleted")
                if not force:
                    self._check_snapshotted(workspace)
            keep, removed = not (permanent or is_nearly_full(self._db)), []
            try:
                for workspace in doomed:
                    saved = self._unmount_to_delete(workspace, force=force, keep=keep)
                    with self._db.read() as txn:
                        removed.append(Removed(workspace, workspaces.pointer(txn, workspace), keep, saved))
                with self._removing(doomed, reason, keep=keep) as txn:
                    receipts.record(txn, request, [workspace.name for workspace in doomed])
            except BaseException:
                for workspace in doomed:
                    if workspace.mount_path and not workspace.idle and self._supervisor.worker(workspace) is None:
                        self._supervisor.remount(workspace)
                raise
        return removed

    def _unmount_to_delete(self, workspace: Workspace, *, force: bool, keep: bool) -> bool:
        """Unmount a workspace. Returns False if it was to be saved, and `force` went on without that."""
        try:
            self._supervisor.unmount(workspace, force=force, save=keep or not force)
            if keep:
                self._supervisor.store_save_log(workspace)
        except Error:
            if not (force and keep):
                raise
            self._supervisor.unmount(workspace, force=True, save=False)
            return False
        if not force:
            self._check_snapshotted(workspace)
        return True

    @contextmanager
    def _removing(self, doomed: Sequence[Workspace], reason: str = "", *, keep: bool = False) -> Iterator[Txn]:
        with self._db.write() as txn:
            for workspace in doomed:
                if keep:
                    deleted.keep(txn, workspace, reason)
                else:
                    workspaces.remove(txn, workspace)
                _log(txn, workspace, "delete-workspace", detail=reason)
            yield txn
        for workspace in doomed:
            self._supervisor.forget(workspace)
            with suppress(FileNotFoundError):
                owner.lock_path(self._db.path, workspace).unlink()
            save_log.path_of(self._db.path, workspace.id).unlink(missing_ok=True)

    def _check_snapshotted(self, workspace: Workspace) -> None:
        live = self._supervisor.live_state(workspace)
        with self._db.read() as txn:
            head = commits.load(self._reader, workspaces.pointer(txn, workspace).head).state
        if any(changes.changes(self._reader, head.root, live.root)) or any(
            changes.changes(self._reader, head.kv, live.kv)
        ):
            raise FailedPrecondition(
                f"workspace {workspace.name} has work that no snapshot holds",
                f"'avfs status {workspace.name}' shows it; --force deletes it all the same",
            )


def check_fork_names(given: Sequence[str], placement: Placement) -> None:
    if not given or len(set(given)) < len(given):
        raise InvalidArgument("a fork needs one or more names, each of them once")
    if len(given) > _MAX_FORKS:
        raise InvalidArgument(f"one request can make up to {_MAX_FORKS} forks")
    if placement.at and len(given) > 1:
        raise InvalidArgument("one mount point cannot serve several forks", "leave out --at")


def names_at(writer: Writer, reader: Reader, head: ObjectId, root: ObjectId, commit_id: ObjectId) -> ObjectId:
    """Return the parent's snapshot names for a fork, without those of commits that came after the fork's."""
    if commit_id == head:
        return root
    generation = commits.load(reader, commit_id).generation
    later = {
        item.name: None
        for item in names.NAMES.items(reader, root)
        if item.commit != commit_id and commits.load(reader, item.commit).generation >= generation
    }
    return names.NAMES.update(writer, root, later)[0]


def _log(txn: Txn, workspace: Workspace, kind: str, commit: ObjectId = NOTHING, detail: str = "") -> None:
    events.append(txn, workspace, [Event(time.time_ns(), kind, commit=commit, detail=detail)])
