"""The parts of a running daemon, and the reading of revisions, which every service needs."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from avfs_common.errors import FailedPrecondition, NoSpace
from avfs_common.home import Home
from avfs_daemon import config
from avfs_daemon.audit.queries import Queries
from avfs_daemon.auth import token_scope
from avfs_daemon.auth.open_requests import OpenRequests
from avfs_daemon.jobs.edit_snapshots import EditSnapshotsJob
from avfs_daemon.jobs.expiry import ExpiryJob
from avfs_daemon.jobs.gc import GcJob
from avfs_daemon.jobs.idle_unmount import IdleUnmountJob
from avfs_daemon.jobs.replace_workers import ReplaceWorkersJob
from avfs_daemon.jobs.stale_calls import StaleCallsJob
from avfs_daemon.jobs.upgrade_store import UpgradeStoreJob
from avfs_daemon.lifecycle.create_and_delete import Lifecycle
from avfs_daemon.remotes.auto_evict import AutomaticEviction
from avfs_daemon.remotes.auto_push import AutomaticPushes
from avfs_daemon.remotes.context import RemoteContext
from avfs_daemon.remotes.eviction import Evictor
from avfs_daemon.remotes.lazy_fetch import LazyFetch
from avfs_daemon.remotes.leases import Leases
from avfs_daemon.remotes.pin_release import PinRelease
from avfs_daemon.secrets import vault
from avfs_daemon.system.running_output import RunningOutput
from avfs_daemon.workers.supervisor import Supervisor
from avfs_daemon.workspace.operation import ReadUnsaved, Unsaved
from avfs_store.db import gc_roots
from avfs_store.db.database import Database
from avfs_store.db.ids import Kind, ObjectId
from avfs_store.db.objects import Reader
from avfs_store.db.writer import Writer
from avfs_store.history import commits, revisions, workspaces
from avfs_store.history.commits import State
from avfs_store.history.workspaces import Pointer, Workspace
from avfs_store.maintenance import compact


class Revision(NamedTuple):
    workspace: Workspace
    commit: ObjectId | None  # None for the live state


class Core:
    """The store, the supervisor and the background jobs, which all services share."""

    def __init__(self, home: Home, settings: config.Config | None = None, settings_error: str = "") -> None:
        self.home = home
        self.config = settings or config.load(home.config)
        self.settings_error = settings_error
        self.db = Database(Path(home.store))
        self.open_requests = OpenRequests(self.config.limits.streams, self.config.limits.streams_per_token)
        self.reader = Reader(self.db)
        self.queries = Queries(home.store)
        self.running_output = RunningOutput()
        self.supervisor = Supervisor(self.reader, home)
        self.lifecycle = Lifecycle(self.reader, self.supervisor, home)
        self.stale_calls = StaleCallsJob(self.db, self.supervisor, home)
        self.edit_snapshots = EditSnapshotsJob(self.db, self.supervisor)
        self.remotes = RemoteContext(self.reader, self.supervisor, self.lifecycle, self.config)
        self.lazy_fetch = LazyFetch(self.remotes)
        self.gc_job = GcJob(self.db, self.config, self.lazy_fetch.finish_history)
        self.evictor = Evictor(self.remotes, self.lazy_fetch, self.gc_job.turn, self.gc_job.collect)
        self.pin_release = PinRelease(self.remotes, self.lazy_fetch)
        self.pushes = AutomaticPushes(self.remotes)
        self.leases = Leases(self.remotes, self.lazy_fetch, self.pushes.watch)

    def start(self) -> None:
        """Take over the mounts and the work that an earlier daemon left, and start the jobs."""
        vault.contents(self.db)  # So that the log is masked from the start.
        with self.db.write() as txn:
            gc_roots.drop_all(txn, gc_roots.DAEMON)
        self.lazy_fetch.resume()
        ReplaceWorkersJob(self.db, self.supervisor).start()
        self.supervisor.resume(self.workspaces())
        UpgradeStoreJob(self.db, self.supervisor).start()
        self.stale_calls.start()
        self.remotes.remove_scratch()
        self.pushes.start()
        self.leases.start()
        for workspace in self.workspaces():
            self.edit_snapshots.watch(workspace)
        compact.remove_scratch(self.db.path)
        self.gc_job.start()
        AutomaticEviction(self.remotes, self.lazy_fetch, self.evictor, self.pin_release).start()
        ExpiryJob(self.db, self.lifecycle).start()
        IdleUnmountJob(self.db, self.supervisor, self.lifecycle, self.config.mounts.idle_timeout).start()

    def close(self, *, unmount: bool) -> None:
        self.supervisor.close(self.workspaces() if unmount else [])

    def writer(self) -> Writer:
        return Writer(self.reader, gc_roots.DAEMON)

    def workspaces(self) -> list[Workspace]:
        with self.db.read() as txn:
            return workspaces.every(txn)

    def workspace(self, name: str) -> Workspace:
        """Find a workspace that a request names, within the caller's scope. That counts as use of its mount."""
        if scoped := token_scope.scoped():
            workspace = scoped.workspace(name)
        else:
            with self.db.read() as txn:
                workspace = workspaces.named(txn, name)
        self.supervisor.note_use(workspace)
        return workspace

    def pointer(self, workspace: Workspace) -> Pointer:
        with self.db.read() as txn:
            return workspaces.pointer(txn, workspace)

    def resolve(self, revision: str) -> Revision:
        name, selector = revisions.parse(revision)
        workspace = self.workspace(name)
        return Revision(workspace, None if selector is None else revisions.resolve(self.reader, workspace, selector))

    def save_events(self, workspace: Workspace) -> None:
        """Have a worker store the events that it holds. On a full disk they wait, and the log is read as it is."""
        with suppress(NoSpace):
            self.supervisor.live_state(workspace)

    def save_writes(self, workspace: Workspace) -> None:
        """Make the workspace's pointer hold its live state. A full disk is no error if only events are waiting."""
        try:
            self.supervisor.live_state(workspace)
        except NoSpace:
            if self._live_state(workspace).state != self.pointer(workspace).state:
                raise

    @contextmanager
    def reading(self, revision: Revision) -> Iterator[State]:
        """Give a revision's state, and keep the collector from it until the block ends.

        On a full disk, parts of a live state are only in memory. So take a snapshot of one that is to be referred to.
        """
        # A state can be replaced or pruned, and collected, before it is pinned. What stays missing is damage.
        for last_try in (False, False, False, True):
            if revision.commit is None:
                found, held = self._live_state(revision.workspace), []
            else:
                state = commits.state_of(self.reader, revision.commit)
                found, held = Unsaved(state, state, {}), [(Kind.COMMIT, revision.commit)]
            with self.reader.pinning(held + found.saved.references()) as pinned, self.db.pins.lending(found.objects):
                if pinned or last_try:
                    yield found.state
                    return

    def _live_state(self, workspace: Workspace) -> Unsaved:
        try:
            state = self.supervisor.live_state(workspace)
        except NoSpace:
            with suppress(FailedPrecondition):  # from a worker that is too old for this
                return self.supervisor.perform(workspace, ReadUnsaved())
            raise
        return Unsaved(state, state, {})
