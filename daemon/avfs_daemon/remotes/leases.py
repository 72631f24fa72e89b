"""Renewing this host's record in each remote, and standing by to take over workspaces whose owners have gone silent."""

import logging
import threading
import time
from collections.abc import Callable, Hashable
from functools import partial

from avfs_common.errors import Conflict, Error
from avfs_daemon.lifecycle.placement import Placement
from avfs_daemon.remotes import host_records, takeover
from avfs_daemon.remotes.context import RemoteContext, RemoteSpec
from avfs_daemon.remotes.lazy_fetch import LazyFetch
from avfs_daemon.remotes.parallel import in_parallel
from avfs_daemon.remotes.pointers import Pointers
from avfs_daemon.remotes.pull import Pull, PullOptions
from avfs_daemon.remotes.storage import Meter
from avfs_store.db.ids import WorkspaceId
from avfs_store.history import workspaces
from avfs_store.history.workspaces import Workspace
from avfs_store.packs.remote_links import LINKS, Link
from avfs_store.records.receipts import Conditions

log = logging.getLogger(__name__)

_RENEWALS = 4  # in the time of one lease, so that it outlasts a few failures
_LONGEST_PAUSE = host_records.PIN_SECONDS / _RENEWALS
_STANDBYS_AT_ONCE = 8


class Leases:
    """Runs each remote's renewals, and its standbys, on threads of their own, so that none waits for another."""

    def __init__(self, context: RemoteContext, lazy_fetch: LazyFetch, on_takeover: Callable[[], None]) -> None:
        self._context = context
        self._lazy_fetch = lazy_fetch
        self._on_takeover = on_takeover
        self._wake = context.pins.changed
        self._due: dict[Hashable, float] = {}  # infinite while the task runs
        self._written: dict[str, object] = {}  # for each URL with a record of this host, what that says
        self._renewal_errors: dict[str, str] = {}  # by URL
        self._standby_errors: dict[WorkspaceId, str] = {}

    def start(self) -> None:
        self._wake.set()
        threading.Thread(target=self._run, name="leases", daemon=True).start()

    def watch(self) -> None:
        """Look again for what is due. Call after changing a link."""
        self._wake.set()

    def error(self, workspace: Workspace, link: Link) -> str:
        """Say why a workspace's lease could not be renewed, or why this host cannot stand by for it."""
        if link.owned:
            reason = self._renewal_errors.get(link.url, "") if link.lease else ""
            return reason and f"its lease cannot be renewed: {reason}"
        return self._standby_errors.get(workspace.id, "") if link.standby else ""

    def _run(self) -> None:
        pause = None
        while True:
            self._wake.wait(pause)
            self._wake.clear()
            try:
                pause = self._start_due_tasks()
            except Error as error:
                log.error("cannot look for leases to renew: %s", error.message)
                pause = _LONGEST_PAUSE

    def _start_due_tasks(self) -> float | None:
        """Return the seconds until the next task is due, or None if there is none."""
        pins = self._context.pins
        leases: dict[str, dict[bytes, float]] = {url: {} for url in [*pins.urls(), *self._written.copy()]}
        standbys: dict[str, list[tuple[Workspace, Link]]] = {}
        with self._context.db.read() as txn:
            for workspace_id, link in LINKS.scan(txn):
                if link.owned and link.lease:
                    leases.setdefault(link.url, {})[workspace_id] = link.lease
                if link.standby:  # Also as the owner, since nothing else tells an idle one of a takeover.
                    standbys.setdefault(link.url, []).append((workspaces.by_id(txn, WorkspaceId(workspace_id)), link))
        tasks: dict[Hashable, tuple[Callable[[], None], float]] = {}
        for url, held in leases.items():
            content = (held, pins.at(url))
            if content != self._written.get(url) and self._due.get(url) != float("inf"):
                self._due[url] = 0
            tasks[url] = (partial(self._renew, url, content), _pause(list(held.values())))
        for url, waiting in standbys.items():
            tasks["standby", url] = (partial(self._stand_by, waiting), _pause([link.lease for _, link in waiting]))
        for key, (task, pause) in tasks.items():
            if self._due.get(key, 0) <= time.monotonic():
                self._due[key] = float("inf")
                threading.Thread(target=self._perform, args=(key, task, pause), name="lease", daemon=True).start()
        soonest = min((self._due[key] for key in tasks), default=float("inf"))
        return None if soonest == float("inf") else max(soonest - time.monotonic(), 0)

    def _perform(self, key: Hashable, task: Callable[[], None], pause: float) -> None:
        began = time.monotonic()
        try:
            task()
        finally:
            self._due[key] = began + pause
            self._wake.set()

    def _renew(self, url: str, content: tuple[dict[bytes, float], object]) -> None:
        self._written[url] = content
        try:
            bucket = self._context.open(url, Meter())
            if not bucket.is_old:
                self._context.pins.write(bucket)
            self._renewal_errors.pop(url, None)
        except Error as error:
            if self._renewal_errors.get(url) != error.message:
                log.error("cannot renew this host's leases at %s: %s", url, error.message)
            self._renewal_errors[url] = error.message
        if not any(content):
            del self._written[url]
            self._renewal_errors.pop(url, None)

    def _stand_by(self, waiting: list[tuple[Workspace, Link]]) -> None:
        list(in_parallel(lambda each: self._follow(*each), waiting, _STANDBYS_AT_ONCE))

    def _follow(self, workspace: Workspace, link: Link) -> None:
        """Pull what the owner has pushed, and take over if its lease has lapsed."""
        context = self._context
        try:
            bucket = context.open(link.url, Meter())
            current = Pointers(bucket, link.name).current(link.number)
            if link.owned and current.owner == context.owner_id(workspace):
                self._standby_errors.pop(workspace.id, None)
                return
            has_lapsed = (left := takeover.lease_left(bucket, current)) is not None and left <= 0
            if has_lapsed or current.number != link.number:
                options = PullOptions(False, False, Placement(False, b""), if_lapsed=has_lapsed, only=workspace.id)
                Pull(context, self._lazy_fetch, options, Meter(), lambda: None).run(
                    workspace.name, RemoteSpec(), Conditions()
                )
            if has_lapsed:
                log.warning("took over %s, since the lease of host %s has lapsed", workspace.name, current.host)
                self._on_takeover()
            self._standby_errors.pop(workspace.id, None)
        except Conflict:
            pass  # The owner has come back, or another host was first.
        except Error as error:
            if self._standby_errors.get(workspace.id) != error.message:
                log.error("cannot stand by for %s: %s", workspace.name, error.message)
            self._standby_errors[workspace.id] = error.message


def _pause(leases: list[float]) -> float:
    return min([_LONGEST_PAUSE, *(lease / _RENEWALS for lease in leases if lease)])
