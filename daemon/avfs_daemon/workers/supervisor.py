"""Keeping a worker alive for each mounted workspace, and sending each operation to the workspace's owner.

The owner is the worker while the workspace is mounted, and otherwise the daemon, for one operation at a time.
"""

import logging
import math
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from avfs_common.errors import Error, FailedPrecondition, NotFound, Reason, Unavailable, quoted
from avfs_common.home import Home
from avfs_daemon.fuse import mountpoints
from avfs_daemon.system import users
from avfs_daemon.workers import adopted_folders, compatibility, control, stray_files
from avfs_daemon.workers.control import Start
from avfs_daemon.workers.handle import ForkServer, Worker, WorkerGone
from avfs_daemon.workspace.operation import Operation, ReadState
from avfs_daemon.workspace.owner import Owner
from avfs_store.db.ids import WorkspaceId
from avfs_store.db.objects import Reader
from avfs_store.history import workspaces
from avfs_store.history.commits import State
from avfs_store.history.workspaces import Workspace
from avfs_store.records import save_log
from avfs_store.records.receipts import Conditions

log = logging.getLogger(__name__)

R = TypeVar("R")

_UNCONDITIONAL = Conditions()
_SHORT_LIFE_SECONDS = 1.0
_PATIENCE_SECONDS = 3.0
_SHORT_PATIENCE_SECONDS = 0.2
_LONGEST_COMEBACK_SECONDS = 60.0
"""Requests wait for a mount to come back until it has taken this long."""


class _Comeback(NamedTuple):
    """A mount that is on its way back."""

    since: float
    waiting_for: str

    def seconds(self) -> float:
        return time.monotonic() - self.since

    def describe(self) -> str:
        return f"still waiting, after {self.seconds():.0f} s, for {self.waiting_for}"


@dataclass
class _Slot:
    """What the supervisor knows of one workspace."""

    lock: threading.RLock = field(default_factory=threading.RLock)
    worker: Worker | None = None
    mount_error: str = ""
    comeback: _Comeback | None = None
    short_lives: int = 0
    last_used: float = field(default_factory=time.monotonic)
    was_used: bool = False

    @contextmanager
    def coming_back(self, waiting_for: str) -> Iterator[None]:
        """Mark the mount as on its way back during the block. Call with the lock held."""
        outer = self.comeback
        self.comeback = _Comeback(outer.since if outer else time.monotonic(), waiting_for)
        try:
            yield
        finally:
            self.comeback = outer


class Supervisor:
    """Starts, watches and stops workers. Its callers record in the store the mounts that they ask for."""

    def __init__(self, reader: Reader, home: Home) -> None:
        self._reader = reader
        self._home = home
        self._default_mounts = os.fsencode(home.mounts)
        self._sockets = os.fsencode(os.path.join(home.run, "workers"))
        os.makedirs(self._sockets, exist_ok=True)
        self._slots: dict[WorkspaceId, _Slot] = {}
        self._fork_server = ForkServer()
        self._closed = False
        self.deaths = 0
        self.build = compatibility.build()
        self.on_outdated: Callable[[Workspace], None] = lambda _: None
        """Called for each worker that is found running another build."""
        self.on_too_old: Callable[[Workspace], None] = lambda _: None
        """Called before an operation is refused for such a worker's sake. It may call `replace_worker`."""

    def _slot(self, workspace: Workspace) -> _Slot:
        return self._slots.get(workspace.id) or self._slots.setdefault(workspace.id, _Slot())

    @contextmanager
    def _locked(self, workspace: Workspace) -> Iterator[_Slot]:
        """Hold the workspace's lock. Raises if the lock's holder has waited too long for the mount to come back."""
        slot = self._slot(workspace)
        while not slot.lock.acquire(timeout=_SHORT_PATIENCE_SECONDS):
            if (comeback := slot.comeback) and comeback.seconds() > _LONGEST_COMEBACK_SECONDS:
                raise FailedPrecondition(
                    f"{workspace.name} is not mounted: {comeback.describe()}",
                    "continue a stopped process with 'kill -CONT', and try again; 'ps x' shows its state as T",
                    Reason.NOT_MOUNTED,
                )
        try:
            yield slot
        finally:
            slot.lock.release()

    @contextmanager
    def holding(self, *held: Workspace) -> Iterator[None]:
        """Keep every other request away from these workspaces."""
        with ExitStack() as stack:
            for workspace in sorted(held, key=lambda workspace: workspace.id):
                stack.enter_context(self._locked(workspace))
            yield

    def perform(self, workspace: Workspace, operation: Operation[R], request: Conditions = _UNCONDITIONAL) -> R:
        """Run an operation in the workspace's worker, or in this process if the workspace is not mounted."""
        with self._locked(workspace) as slot:
            if slot.worker and slot.worker.outdated and slot.worker.refusal(workspace.name, operation, request):
                self.on_too_old(workspace)
            for _ in range(3):
                self._check_open()
                if slot.worker is None:
                    with Owner(self._reader, workspace) as owner:
                        return owner.perform(operation, request)
                if refusal := slot.worker.refusal(workspace.name, operation, request):
                    raise refusal
                try:
                    return slot.worker.perform(operation, request)
                except WorkerGone as gone:
                    self._recover(workspace, slot.worker)
                    if gone.heard and not (request.id or isinstance(operation, ReadState)):
                        break
        raise Unavailable(
            f"the worker of {workspace.name} ended during the request, which was done whole or not at all",
            "look at the log of the workspace; with a request id, a retry is always safe",
        )

    def live_state(self, workspace: Workspace) -> State:
        with self._locked(workspace) as slot:
            if slot.worker is not None:
                return self.perform(workspace, ReadState())
            self.store_save_log(workspace)
            with self._reader.db.read() as txn:
                return workspaces.pointer(txn, workspace).state

    def store_save_log(self, workspace: Workspace, *, accept_damage: bool = False) -> None:
        """Make the workspace's pointer hold every acknowledged `fsync`, by storing its save log if it has one."""
        if not save_log.path_of(self._reader.db.path, workspace.id).exists():
            return
        with self._locked(workspace) as slot:
            if slot.worker is not None:
                self.perform(workspace, ReadState())
            else:
                with Owner(self._reader, workspace, accept_damage=accept_damage) as owner:
                    owner.save()

    def _try_to_store_save_log(self, workspace: Workspace) -> None:
        try:
            self.store_save_log(workspace)
        except Error as error:
            log.error("cannot store the save log of %s: %s", workspace.name, error.message, extra=_about(workspace))

    def worker(self, workspace: Workspace) -> Worker | None:
        """Give the workspace's living worker, whose mount is in place. If it has just died, wait for its successor."""
        slot = self._slot(workspace)
        worker = slot.worker
        unsettled = not _is_in_place(worker) if worker else workspace.mount_path
        # A slow comeback is waited for once, and not again by each request that lists the workspaces.
        waited = comeback.seconds() if (comeback := slot.comeback) else 0
        if unsettled and slot.lock.acquire(timeout=max(_PATIENCE_SECONDS - waited, 0)):
            try:
                self._settle(workspace, slot)
            finally:
                slot.lock.release()
        return slot.worker

    def worker_or_delay(self, workspace: Workspace) -> tuple[Worker | None, str]:
        """Give the workspace's `worker`, or else say what its mount is still waiting for, if it is on its way back.

        Do not call while holding the workspace.
        """
        slot = self._slot(workspace)
        if (worker := slot.worker) is None:
            self.worker(workspace)
        elif _is_in_place(worker):
            return worker, ""
        else:
            # Whoever first notices a death mounts the workspace again, and that may take any time.
            settling = threading.Thread(target=self.worker, args=(workspace,), name="settle", daemon=True)
            settling.start()
            settling.join(_PATIENCE_SECONDS)
        # In this order, because a comeback sets the worker before it ends.
        comeback, worker = slot.comeback, slot.worker
        if worker or comeback is None:
            return worker, ""
        return None, comeback.describe()

    def _settle(self, workspace: Workspace, slot: _Slot) -> None:
        """Notice that the worker has died, or that someone else has unmounted or moved its mount."""
        worker = slot.worker
        if worker is None:
            return
        path = worker.locate()
        if path is None and not worker.has_ended():
            # Unmounted lazily. Writes to its path would now miss the workspace, so it must not pass for mounted.
            worker.stop(save=True)
        if worker.has_ended():
            self._recover(workspace, worker)
        elif path is not None and path != worker.mount_path:
            worker.mount_path = path
            self._record_mount_path(workspace, path)

    def worker_pid(self, workspace: Workspace) -> int | None:
        """Give the pid of the workspace's last known worker. Unlike `worker`, this never waits."""
        slot = self._slots.get(workspace.id)
        return worker.pid if slot and (worker := slot.worker) else None

    def note_use(self, workspace: Workspace) -> None:
        slot = self._slot(workspace)
        slot.last_used, slot.was_used = time.monotonic(), True

    def idle_seconds(self, workspace: Workspace) -> float:
        """The time since the workspace was last used, through its mount or the API. 0 if it has no worker."""
        return min(self.mount_idle_seconds(workspace), time.monotonic() - self._slot(workspace).last_used)

    def unused_seconds(self, workspace: Workspace) -> float:
        """The time since the last known use of a workspace, mounted or not. Infinite if none is known."""
        slot = self._slot(workspace)
        through_api = time.monotonic() - slot.last_used if slot.was_used else math.inf
        return min(through_api, self.mount_idle_seconds(workspace) if slot.worker else math.inf)

    def mount_idle_seconds(self, workspace: Workspace) -> float:
        """The time since a program last used the workspace's mount. 0 if it has no worker."""
        slot = self._slot(workspace)
        with slot.lock, suppress(WorkerGone):
            if slot.worker is not None and not self._closed:
                return slot.worker.idle_seconds()
        return 0

    def mount_error(self, workspace: Workspace) -> str:
        return self._slot(workspace).mount_error

    def mount(self, workspace: Workspace, path: bytes) -> None:
        slot = self._slot(workspace)
        with slot.lock:
            self._check_open()
            mountpoints.check_host()
            if workspace.owner:
                users.check_reach(workspace.owner, path)
            if workspace.adopted:
                mount_point = adopted_folders.mounting(workspace, path, self._home.folder)
            else:
                mountpoints.make(path)
                mount_point = stray_files.set_aside_after(path)
            start = Start(os.fsencode(self._reader.db.path), self._sockets, workspace.id, path)
            try:
                with mount_point:
                    self._adopt(workspace, self._fork_server.start(start))
            except Error:
                self._remove_leftovers(workspace, path)
                raise

    def unmount(self, workspace: Workspace, *, force: bool = False, save: bool = True) -> None:
        slot = self._slot(workspace)
        with slot.lock:
            slot.mount_error = ""
            if slot.worker is None:
                return
            located = slot.worker.locate()
            path = located or slot.worker.mount_path
            if not force:
                # While it is still mounted, so that a failure to save changes nothing.
                if slot.worker.usable:
                    self.perform(workspace, ReadState())
                if located and not mountpoints.unmount(path):
                    raise FailedPrecondition(
                        f"workspace {workspace.name} is in use",
                        f"leave {quoted(path)} and end what runs there ('fuser -vm' lists it; a lasting sandbox "
                        "counts), or use --force",
                        Reason.MOUNT_BUSY,
                    )
            if slot.worker is not None:
                slot.worker.stop(save)
                slot.worker.close()
                slot.worker = None
            mountpoints.clear_if_dead(path)
            self._remove_leftovers(workspace, path)

    def replace_worker(self, workspace: Workspace) -> None:
        """Save, and mount the workspace again with a new worker. Raises MOUNT_BUSY if a program holds the mount."""
        slot = self._slot(workspace)
        with slot.lock, slot.coming_back("its older worker to end"):
            self._check_open()
            self.unmount(workspace)
            self.remount(workspace, cleared=True)
            if slot.worker is not None:
                log.info("replaced the worker from before the upgrade", extra=_about(workspace))

    def forget(self, workspace: Workspace) -> None:
        self._slots.pop(workspace.id, None)

    def resume(self, known: Iterable[Workspace]) -> None:
        """Adopt an earlier daemon's workers, and mount what has none. A frozen worker holds up no other.

        A mount that is slow goes on in the background, and `worker_or_delay` says so meanwhile.
        """
        patience = _PATIENCE_SECONDS
        for workspace in known:
            if workspace.mount_path and not workspace.idle:
                held = threading.Event()
                thread = threading.Thread(target=self._resume, args=(workspace, held), name="resume", daemon=True)
                thread.start()
                held.wait(_PATIENCE_SECONDS)
                thread.join(patience)
                if thread.is_alive():
                    log.warning("the mount of %s is slow to come back", workspace.name, extra=_about(workspace))
                    patience = _SHORT_PATIENCE_SECONDS
            else:
                self._try_to_store_save_log(workspace)

    def _resume(self, workspace: Workspace, held: threading.Event) -> None:
        slot = self._slot(workspace)
        with slot.lock, slot.coming_back("its worker, which may be stopped or busy, to answer"):
            held.set()
            worker = Worker.find(self._sockets, workspace.id, workspace.mount_path)
            if worker is not None:
                self._adopt(workspace, worker)
                if worker.locate():
                    if worker.outdated:
                        _log_outdated(workspace, worker)
                        self.on_outdated(workspace)
                    return
                try:
                    self.unmount(workspace, force=True)
                except Error as error:
                    log.error("cannot replace the worker of %s: %s", workspace.name, error.message)
                    return
            self.remount(workspace)

    def remount(self, workspace: Workspace, cleared: bool = False) -> None:
        """Mount a workspace at its recorded path. If that fails, `mount_error` says why, and the API still works.

        `cleared` means that the workspace's own mount has only just left that path.
        """
        slot, path = self._slot(workspace), workspace.mount_path
        try:
            # The caller's record may be from before an adoption or a release.
            with self._reader.db.read() as txn:
                workspace = replace(workspace, adopted=workspaces.by_id(txn, workspace.id).adopted)
            with slot.lock, slot.coming_back("a new worker to mount it"):
                if not (mountpoints.clear_if_dead(path) or cleared or workspace.adopted):
                    self._set_strays_aside(path)
                    mountpoints.resolve(path)
                self.mount(workspace, path)
        except Error as error:
            log.error("cannot mount %s again: %s", workspace.name, error.message, extra=_about(workspace))
            slot.mount_error = error.message

    def _set_strays_aside(self, path: bytes) -> None:
        """Empty one of the daemon's own mount points of what programs wrote while nothing was mounted there."""
        if os.path.dirname(path) == self._default_mounts:
            stray_files.set_aside(path)

    def close(self, unmounting: Iterable[Workspace]) -> None:
        """Save and unmount these workspaces, and leave every other worker running."""
        self._closed = True
        for workspace in unmounting:
            try:
                self.unmount(workspace, force=True)
            except Error as error:
                log.error("%s stays mounted, with work that cannot be saved: %s", workspace.name, error.message)
        self._fork_server.close()

    def _check_open(self) -> None:
        if self._closed:
            raise Unavailable("the daemon is stopping")

    def _adopt(self, workspace: Workspace, worker: Worker) -> None:
        slot = self._slot(workspace)
        slot.worker, slot.mount_error = worker, ""
        threading.Thread(target=self._watch, args=(workspace, slot, worker), name="watch", daemon=True).start()

    def _watch(self, workspace: Workspace, slot: _Slot, worker: Worker) -> None:
        began = time.monotonic()
        worker.wait_for_end()
        if slot.worker is not worker:
            return
        slot.short_lives = slot.short_lives + 1 if time.monotonic() - began < _SHORT_LIFE_SECONDS else 0
        time.sleep(min(0.05 * max(slot.short_lives - 5, 0), 5))
        with slot.lock:
            if slot.worker is worker and not self._closed:
                self._recover(workspace, worker)

    def _recover(self, workspace: Workspace, ended: Worker) -> None:
        """After a worker has ended unasked: mount again if it died, or record that it was unmounted."""
        ended.close()
        self._slot(workspace).worker = None
        # If it died while reading, no page would be reused until its slot is cleared.
        self._reader.db.env.reader_check()
        if path := ended.mount_path if ended.aborted else ended.locate():
            self.deaths += 1
            log.warning("the worker of %s has died; mounting it again", workspace.name, extra=_about(workspace))
            if path != ended.mount_path:
                self._record_mount_path(workspace, path)
            self.remount(replace(workspace, mount_path=path), cleared=ended.aborted)
            return
        log.info("%s was unmounted from outside", workspace.name, extra=_about(workspace))
        self._remove_leftovers(workspace, ended.mount_path)
        self._record_mount_path(workspace, b"")
        self._try_to_store_save_log(workspace)

    def _record_mount_path(self, workspace: Workspace, path: bytes) -> None:
        with suppress(NotFound), self._reader.db.write() as txn:
            workspaces.WORKSPACES.put(txn, workspace.id, workspaces.by_id(txn, workspace.id).moved_to(path))

    def _remove_leftovers(self, workspace: Workspace, path: bytes) -> None:
        with suppress(OSError), control.address(self._sockets, workspace.id) as address:
            os.unlink(address)
        # An empty folder in its place would take writes that were meant for the workspace.
        if os.path.dirname(path) == self._default_mounts:
            with suppress(OSError):
                os.rmdir(path)


def _is_in_place(worker: Worker) -> bool:
    return not worker.has_ended() and worker.locate() == worker.mount_path


def _log_outdated(workspace: Workspace, worker: Worker) -> None:
    if problem := worker.problem(workspace.name):
        log.warning("%s", problem, extra=_about(workspace))
    else:
        log.info("keeping the worker from before the upgrade until the mount is unused", extra=_about(workspace))


def _about(workspace: Workspace) -> dict[str, str]:
    return {"workspace": workspace.name}
