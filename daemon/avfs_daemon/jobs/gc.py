"""Running garbage collections and prunes, one at a time: on request, or when the config makes them due."""

import logging
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from avfs_common.errors import Error
from avfs_common.labels import ATOMIC_RUN
from avfs_daemon.config import Config
from avfs_daemon.jobs.history_limits import HistoryLimits
from avfs_daemon.lifecycle.create_and_delete import is_nearly_full
from avfs_daemon.system import heap
from avfs_store.db import free_space, gc_roots
from avfs_store.db.database import Database
from avfs_store.db.ids import WorkspaceId
from avfs_store.db.pacing import Pace
from avfs_store.history import deleted, workspaces
from avfs_store.maintenance.gc import Collected, Collection
from avfs_store.maintenance.prune import Candidate, Policy, Pruning
from avfs_store.maintenance.prune_events import prune_events

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
_AFTER_RELEASE_SECONDS = 60
_TRIM_SECONDS = 10
_POLICY_SECONDS = 3600
_FORGET_SECONDS = 60
_AT_LEAST_EVERY_NS = 86400 * 10**9


class Limits(NamedTuple):
    """Limits on the history to keep. Ages are in seconds. A field that is 0 sets no limit."""

    older_than: float
    keep: int
    budget: int
    events_older_than: float
    keep_events: int
    history: int = 0


class Dropped(NamedTuple):
    """What a prune dropped, and by how many bytes the store is still over its budget."""

    commits: list[Candidate]
    events: int
    freed: int
    over_budget: int


class GcJob:
    def __init__(self, db: Database, config: Config, fetch_history: Callable[[], None] = lambda: None) -> None:
        """`fetch_history` brings the commits that are still in a remote, without which nothing can be pruned."""
        self._db, self._gc = db, config.gc
        self._fetch_history = fetch_history
        kept = config.retention
        self.policy = Limits(kept.older_than, kept.keep, kept.budget, kept.events_older_than, kept.keep_events)
        self._epochs_when_nearly_full: list[int] = []
        self._history_limits = HistoryLimits(db)
        self.turn = threading.RLock()
        """Held by whatever collects, prunes, purges or measures."""

    def start(self) -> None:
        with self._db.write() as txn:
            gc_roots.end_collection(txn)
        threading.Thread(target=self._run, name="gc", daemon=True).start()

    def collect(self, pace: Pace) -> Collected:
        with self.turn:
            done = Collection(self._db, pace).run()
        if done.objects:
            log.info("collected %d objects of %d bytes", done.objects, done.freed)
        return done

    def prune(self, limits: Limits, only: set[WorkspaceId] | None, pace: Pace, *, dry_run: bool = False) -> Dropped:
        self._fetch_history()
        with self.turn:
            dropped, events_before = Dropped([], 0, 0, 0), _ago(limits.events_older_than)
            # The newest history is not stored as deltas yet, and may fit once it is.
            if not dry_run and self._is_over(limits.budget):
                self.collect(pace)
            # Deleted workspaces go before the history of living ones does.
            if not dry_run and self._is_over(limits.budget) and self._forget_deleted():
                self.collect(pace)
            if limits.older_than or limits.keep or limits.budget or limits.history:
                # The commit before the head is the way back from the last call or restore.
                keep = max(limits.keep, 2) if limits.history else limits.keep
                policy = Policy(_ago(limits.older_than), keep, limits.budget, limits.history)
                scope = only and only | _forks_of_atomic_runs(self._db, only)
                plan = Pruning(self._db, policy, scope, pace)
                if limits.history and plan.budget_reaches and not dry_run:
                    self.collect(pace)  # As for a budget: it may fit as deltas.
                    plan = Pruning(self._db, policy, scope, pace)
                if not dry_run:
                    plan.execute()
                dropped = Dropped(plan.doomed, 0, plan.freed, max(plan.size - limits.budget, 0) if limits.budget else 0)
                events_before = max(events_before, plan.budget_reaches)
            events = prune_events(self._db, events_before, limits.keep_events, only, pace, dry_run=dry_run).total()
            if not dry_run and (dropped.commits or events):
                log.info("pruned %d commits and %d file events", len(dropped.commits), events)
                self.collect(pace)
            return dropped._replace(events=events)

    def _run(self) -> None:
        last, policy_at, trim_at, forget_at = time.monotonic(), 0.0, 0.0, 0.0
        while True:
            time.sleep(_POLL_SECONDS)
            began = time.monotonic()
            if began >= trim_at:
                trim_at = began + _TRIM_SECONDS
                heap.release_freed_memory()
            try:
                if began >= forget_at:
                    forget_at = began + _FORGET_SECONDS
                    deleted.forget(self._db, only_overdue=True)
                short = self._changed_while_nearly_full()
                due = short or self._is_due(began - last)
                if any(self.policy) and (began >= policy_at or (due and self.policy.budget)):
                    policy_at = began + _POLICY_SECONDS
                    if over := self.prune(self.policy, None, Pace()).over_budget:
                        log.warning("the store is %d bytes over its budget, with nothing left to prune", over)
                for workspace in self._history_limits.due():
                    limits = Limits(0, 0, 0, 0, 0, workspace.history_limit)
                    if dropped := self.prune(limits, {workspace.id}, Pace()).commits:
                        log.info("%s passed its history limit, and lost %d old commits", workspace.name, len(dropped))
                if due and self._gc.auto and (short or self._is_due(began - last)):
                    self.collect(Pace())
                if due:
                    last = time.monotonic()
            except Error as error:
                log.error("cannot collect or prune: %s (%s)", error.message, error.hint)
                time.sleep(_AFTER_RELEASE_SECONDS)
            except Exception:
                log.exception("cannot collect or prune")
                time.sleep(_AFTER_RELEASE_SECONDS)
            # At most a quarter of one core, however fast the writers are.
            time.sleep(3 * (time.monotonic() - began))

    def _changed_while_nearly_full(self) -> bool:
        """Whether the disk is nearly full, and a workspace has been saved or deleted since the last look.

        Growth is what normally makes a collection due, and a store on a full disk cannot grow.
        """
        if not is_nearly_full(self._db):
            return False
        if self._forget_deleted():
            return True
        with self._db.read() as txn:
            saves = [pointer.epoch for _, pointer in workspaces.POINTERS.scan(txn)]
        before, self._epochs_when_nearly_full = self._epochs_when_nearly_full, saves
        return saves != before

    def _forget_deleted(self) -> bool:
        """Give up the deleted workspaces to make room. Returns whether there were any."""
        if count := deleted.forget(self._db):
            log.warning("gave up %d deleted workspaces for lack of room", count)
        return count > 0

    def _is_over(self, budget: int) -> bool:
        with self._db.read() as txn:
            return 0 < budget < free_space.in_use(txn)

    def _is_due(self, since_last: float) -> bool:
        with self._db.read() as txn:
            base, collected_at = txn.counter(free_space.COLLECTED_SIZE), txn.counter(free_space.COLLECTED_AT)
            if free_space.in_use(txn) - base >= max(self._gc.growth, base // 4):
                return True
            stale = txn.counter(free_space.RELEASED) or time.time_ns() - collected_at > _AT_LEAST_EVERY_NS
        return bool(stale) and since_last >= _AFTER_RELEASE_SECONDS


def _forks_of_atomic_runs(db: Database, parents: set[WorkspaceId]) -> set[WorkspaceId]:
    """Find the forks on which these workspaces' atomic runs are working. Such a fork needs no commit but its head."""
    with db.read() as txn:
        return {
            fork.id
            for fork in workspaces.every(txn)
            if ATOMIC_RUN in fork.labels
            and workspaces.pointer(txn, fork).head == fork.fork_point
            and (parent := workspaces.living_parent(txn, fork.id))
            and parent.id in parents
        }


def _ago(seconds: float) -> int:
    return max(time.time_ns() - int(seconds * 10**9), 1) if seconds else 0
