"""The owner of a workspace's live state: a worker while it is mounted, and the daemon for one operation otherwise.

Locks are taken in this order: operation, save, tree. The request loop takes the last two and never the first. So the
kernel's caches, whose invalidation waits for that loop, are touched only with none but the first held.
"""

import os
import threading
from collections.abc import Callable
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Protocol, Self, TypeVar, cast

from msgspec.structs import replace

from avfs_common import file_lock
from avfs_common.errors import Conflict, Error, FailedPrecondition, Reason, quoted
from avfs_daemon.secrets import scan, vault
from avfs_daemon.workspace.live_tree import LiveTree
from avfs_daemon.workspace.logged_saves import LoggedSaves
from avfs_daemon.workspace.nodes import User
from avfs_daemon.workspace.operation import Cut, Draft, Operation, ReadState, ReadUnsaved
from avfs_daemon.workspace.process_ancestry import Process
from avfs_daemon.workspace.root_switch import RootSwitch, Stale
from avfs_daemon.workspace.save import Save
from avfs_store.db import gc_roots
from avfs_store.db.ids import Reference, short
from avfs_store.db.objects import Reader
from avfs_store.db.tables import Table
from avfs_store.db.unstored import MemoryWriter
from avfs_store.db.writer import Writer
from avfs_store.diff import databases
from avfs_store.history import calls, owners, workspaces
from avfs_store.history.owners import Owners
from avfs_store.history.workspaces import Pointer, Workspace
from avfs_store.records import events, receipts
from avfs_store.records.receipts import Conditions
from avfs_store.tree.entries import Entry

R = TypeVar("R")

_SAVE_FIRST_BYTES = 1 << 20
_LOCK_WAIT = 10.0
_MAX_NOTICES = 10
_UNCONDITIONAL = Conditions()


class KernelCache(Protocol):
    """The caches between a mounted workspace and its programs. The front end provides this."""

    def write_back(self) -> None:
        """Return once all that was written to shared mappings has arrived as writes."""

    def invalidate(self, stale: Stale) -> None:
        """Drop what is stale, and whatever an earlier call failed to drop. Raises if any of it stays cached."""


class Owner:
    """Holds the workspace's lock and its live tree, and is alone in moving its pointer."""

    def __init__(self, reader: Reader, workspace: Workspace, *, accept_damage: bool = False) -> None:
        """Take the workspace over, with all that its save log holds. `accept_damage` gives up a log's damaged part."""
        self.workspace = workspace
        self.kernel: KernelCache | None = None
        self._reader = reader
        self._operation_lock = threading.Lock()
        self._save_lock = threading.Lock()
        self._leased: set[Reference] = set()
        self._closed = False
        self._log = LoggedSaves(reader.db, workspace)
        self._lock_file = take_lock(reader.db.path, workspace)
        try:
            reader.db.reveal_last_commit()  # The last owner may have been killed inside one.
            with reader.db.read() as txn:
                self._pointer = workspaces.pointer(txn, workspace)
                pending = calls.watched(txn, workspace.id)
                uncommitted = owners.uncommitted(txn, workspace.id, self._pointer.head)
            user = User(*(workspace.owner or (os.getuid(), os.getgid())))
            self.tree = LiveTree(reader, self._pointer.state.root, user)
            self.tree.claims.set_open_calls(pending)
            self.tree.claims.settle(uncommitted)
            self._log.replay(self.tree, self._pointer, accept_damage=accept_damage)
            self.tree.claims.rest()
            if self._log.is_ahead:
                # If this fails, as on a full disk, the log stays and its changes are served from memory.
                with suppress(Error):
                    self.save()
        except BaseException:
            self.close()
            raise

    @property
    def key_bytes(self) -> int:
        """The size of the keys' values."""
        return self._pointer.state.kv.used

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Give up ownership. It does not save."""
        with self._save_lock:
            if not self._closed:
                self._closed = True
                self._log.close()
                os.close(self._lock_file)

    def sync(self) -> None:
        """Make every change so far durable: in the save log if they are few, and otherwise as `save` does."""
        with self._save_lock:
            if not self._closed and self._log.append(self.tree, self._pointer):
                return
        self._run(ReadState(), _UNCONDITIONAL, reuse_log=True)

    def save(self) -> None:
        """Put every change so far into the store. Safe to call from the request loop, with the tree's lock not held."""
        self._run(ReadState(), _UNCONDITIONAL)

    def cut(self) -> None:
        """Commit every change so far. As `save`, it is safe to call from the request loop."""
        self._run(Cut(), _UNCONDITIONAL)

    def perform(self, operation: Operation[R], request: Conditions = _UNCONDITIONAL) -> R:
        """Save, and apply an operation in the same transaction. When this returns, the mount shows the result."""
        with self._operation_lock:
            if request.id:
                with self._reader.db.read() as txn:
                    earlier = receipts.earlier_result(txn, request)
                if earlier is not None:
                    # The first attempt may have failed after its commit, in invalidating.
                    self._invalidate(operation, None)
                    return operation.decode_result(earlier)
            check_head(self.workspace, self._pointer, request)
            if self.kernel is not None:
                self.kernel.write_back()
            if isinstance(operation, ReadUnsaved):
                return cast(R, self._run_in_memory(operation))
            if operation.changes_files:
                self._reader.forget_collected_pages()
            if operation.changes_files and self.tree.unsaved_bytes > _SAVE_FIRST_BYTES:
                self.save()
            result, stale = self._run(operation, request)
            self._invalidate(operation, stale)
            return result

    def _invalidate(self, operation: Operation[R], stale: Stale | None) -> None:
        """Drop what an operation has outdated from our own cache and the kernel's."""
        stale = stale or Stale()
        if operation.drops_caches:
            with self.tree.lock:
                self._reader.forget_chunks()
                stale.contents += self.tree.known
        if self.kernel is not None and (operation.changes_files or operation.drops_caches):
            self.kernel.invalidate(stale)
            self.tree.stale_names = {}

    def _run(self, operation: Operation[R], request: Conditions, *, reuse_log: bool = False) -> tuple[R, Stale | None]:
        tree = self.tree
        with self._save_lock, tree.lock if operation.changes_files else nullcontext():
            # A late save would raise the epoch, and so lock the next owner out of its own work.
            if self._closed:
                raise FailedPrecondition(f"this process no longer owns workspace '{self.workspace.name}'")
            if isinstance(operation, ReadState) and not (tree.unsaved.is_set() or self._leased or request.id):
                self._log.remove()
                return cast(R, self._pointer.state), None
            check_head(self.workspace, self._pointer, request)  # A cut may have moved it.
            with tree.lock:
                # If this opens a call, what is written after the freeze lies inside that call.
                tree.claims.wanted |= not isinstance(operation, ReadState)
                self._log.hand_back(tree)
                save = Save(tree)
            try:
                with Writer(self._reader, self.workspace.id) as writer:
                    root = save.write(writer)
                    state = replace(self._pointer.state, root=root)
                    # Only now is the live state known, with the writes that no save had taken yet.
                    check_head(self.workspace, replace(self._pointer, state=state), request)
                    draft = Draft(writer, self.workspace, self._pointer, state, tree.claims.frozen)
                    draft.owners_of = self._owner_finder(request.pid)
                    draft.events += save.events
                    result = draft.run(operation)
                    switch = None
                    if operation.changes_files:
                        self._check_appended(draft.appended)
                        own_events = draft.events[len(save.events) :]
                        moves = [(event.path, event.target) for event in own_events if event.kind == "rename"]
                        switch = RootSwitch(tree, writer, root, draft.state.root, moves)
                        if operation.spares_open_databases:
                            self._check_open_databases(switch, writer, root)
                        self._warn_of_open_files(switch, result)
                    orphans = save.orphan_references(switch.displaced() if switch else ())
                    self._commit(draft, orphans, request, result)
            except BaseException:
                save.fail()
                raise
            finally:
                with tree.lock:
                    tree.claims.rest()
            save.finish()
            self._log.restart(tree, reuse=reuse_log)
            return result, switch.apply() if switch else None

    def _run_in_memory(self, operation: Operation[R]) -> R:
        with self._save_lock:
            with self.tree.lock:
                self._log.hand_back(self.tree)
                save, writer = Save(self.tree), MemoryWriter(self._reader)
            try:
                state = replace(self._pointer.state, root=save.write(writer))
                return operation.apply(Draft(writer, self.workspace, self._pointer, state))
            finally:
                save.fail()
                with self.tree.lock:
                    self.tree.claims.rest()

    def _owner_finder(self, pid: int) -> Callable[[bytes], Owners]:
        """Return what says who owns a change that a client asks for. Its process is looked up only if there is one."""
        process: Process | None = None

        def owners_of(path: bytes) -> Owners:
            nonlocal process
            with self.tree.lock:
                process = process or (self.tree.claims.processes.of_thread(pid) if pid else Process(0))
                return self.tree.claims.evidence.owners(process, path)

        return owners_of

    def _replaced_while_open(self, switch: RootSwitch) -> list[tuple[bytes, int, str]]:
        """List the paths that are being replaced while a program has them open to write, with its pid and name."""
        replaced = switch.detached() if self.tree.writers else set()
        writers = (writer for writer in self.tree.writers.values() if writer.file in replaced)
        return sorted({(writer.file.path(), writer.actor.pid, writer.actor.name) for writer in writers})

    def _check_appended(self, inodes: set[int]) -> None:
        """Raise Conflict if a program has one of these files open to write. Its descriptor would keep the old file."""
        if not inodes:
            return
        if self.tree.reopening.is_under_way():
            raise Conflict("a program on the mount is opening a file for writing", "try again", Reason.FILE_OPEN)
        for writer in self.tree.writers.values():
            if writer.file.entry.inode in inodes and writer.file.names:
                raise Conflict(
                    f"{quoted(writer.file.path())} is open for writing in {quoted(writer.actor.name)} "
                    f"(pid {writer.actor.pid}), whose later writes an append would cut off",
                    "append through the mount, or stop that program first",
                    Reason.FILE_OPEN,
                )

    def _check_open_databases(self, switch: RootSwitch, reader: Reader, root: Entry) -> None:
        """Raise Conflict if a file of a database in `root` is being replaced while a program has it open to write."""
        for path, pid, name in self._replaced_while_open(switch):
            if databases.files_of(reader, path, root):
                raise Conflict(
                    f"the database {quoted(databases.main_file(path))} is open in {quoted(name)} (pid {pid}), "
                    "whose later commits would be lost; stop that program first"
                )

    def _warn_of_open_files(self, switch: RootSwitch, result: object) -> None:
        """If the result has `notices`, add the files that are being replaced while a program has them open to write."""
        notices = getattr(result, "notices", None)
        if notices is None:
            return
        found = self._replaced_while_open(switch)
        notices += [
            f"{quoted(path)} was replaced while {quoted(name)} (pid {pid}) has it open for writing; "
            "what that program writes there is lost until it opens the file again"
            for path, pid, name in found[:_MAX_NOTICES]
        ]
        if len(found) > _MAX_NOTICES:
            notices.append(f"so were {len(found) - _MAX_NOTICES} more files that are open for writing")

    def _commit(self, draft: Draft, orphans: set[Reference], request: Conditions, result: object) -> None:
        old = self._pointer
        new = replace(old, head=draft.head, state=draft.state, names=draft.names, calls=draft.calls)
        claims = self.tree.claims
        # Only a new epoch outdates the log's records.
        if (
            new == old
            and orphans == self._leased
            and not (draft.events or draft.deferred or request.id or self._log.is_ahead)
        ):
            return
        new = replace(new, epoch=old.epoch + 1)
        logged = scan.masked_events(vault.masker(self._reader.db), draft.events)
        with draft.writer.commit() as txn:
            if workspaces.pointer(txn, self.workspace).epoch != old.epoch:
                raise FailedPrecondition(
                    f"another process has taken over workspace '{self.workspace.name}'", "unmount it and mount it again"
                )
            workspaces.set_pointer(txn, self.workspace, new)
            # This also drops what an earlier owner left.
            gc_roots.drop_all(txn, self.workspace.id)
            gc_roots.Lease(self.workspace.id).keep(txn, orphans)
            for write in draft.deferred:
                write(txn)
            events.append(txn, self.workspace, logged)
            receipts.record(txn, request, result)
            committed = draft.claims is not claims.frozen
            if committed:
                txn.clear(Table.PATH_OWNERS, self.workspace.id)
            unstored = draft.own_claims if committed else claims.unstored + draft.own_claims
            if unstored and claims.evidence.open:
                owners.store(txn, self.workspace.id, new.head, new.epoch, unstored)
            pending = calls.watched(txn, self.workspace.id) if draft.deferred and self.kernel else None
        self._pointer, self._leased = new, orphans
        with self.tree.lock:
            draft.claims.update(draft.own_claims)
            claims.settle(draft.claims)
            if pending is not None:
                claims.set_open_calls(pending)


def check_head(workspace: Workspace, pointer: Pointer, request: Conditions) -> None:
    """Raise Conflict if the request expects another head, or another version than the pointer's."""
    if not pointer.head.hex().startswith(request.if_head):
        message = f"the head of {workspace.name} is {short(pointer.head)}, not {request.if_head[:12]}"
        raise Conflict(message, reason=Reason.HEAD_MOVED)
    if request.if_version and request.if_version != workspaces.version(workspace, pointer):
        raise Conflict(
            f"{workspace.name} has changed since its version was read, so nothing was done",
            "look at it again",
            Reason.VERSION_CHANGED,
        )


def lock_path(store: Path, workspace: Workspace) -> Path:
    return store / "owners" / workspace.id.hex()


def take_lock(store: Path, workspace: Workspace) -> int:
    """Take the workspace's flock and return its descriptor. It waits a little, for a worker that is ending."""
    path = lock_path(store, workspace)
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    except FileNotFoundError:
        path.parent.mkdir(exist_ok=True)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    if not file_lock.lock(descriptor, timeout=_LOCK_WAIT):
        os.close(descriptor)
        raise FailedPrecondition(f"another process owns workspace '{workspace.name}'", f"'fuser {path}' shows which")
    return descriptor
