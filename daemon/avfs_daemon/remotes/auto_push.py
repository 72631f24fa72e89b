"""Automatic pushes, which follow soon after a change to a workspace's history, snapshot names or calls."""

import logging
import threading
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor, wait

from avfs_common.errors import Conflict, Error, FailedPrecondition, Reason
from avfs_daemon.remotes.context import RemoteContext
from avfs_daemon.remotes.push import Push
from avfs_daemon.remotes.storage import Meter
from avfs_store.db.ids import WorkspaceId
from avfs_store.db.tables import Table
from avfs_store.history import workspaces
from avfs_store.history.workspaces import Workspace
from avfs_store.packs import remote_links, replicated_tables
from avfs_store.packs.remote_links import LINKS

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
_LONGEST_PAUSE = 60.0
_AT_ONCE = 4
_FINISH_SECONDS = 10.0


class AutomaticPushes:
    """Polls the workspaces that push automatically, and retries a failed push with growing pauses."""

    def __init__(self, context: RemoteContext) -> None:
        self._context = context
        self._watching = threading.Event()
        self._pool = ThreadPoolExecutor(_AT_ONCE, thread_name_prefix="push")
        self._not_before: dict[WorkspaceId, float] = {}
        self._pauses: dict[WorkspaceId, float] = {}

    def start(self) -> None:
        self._watching.set()
        threading.Thread(target=self._run, name="pushes", daemon=True).start()

    def watch(self) -> None:
        """Resume polling, which stops while no workspace pushes automatically. Call after changing a link."""
        self._watching.set()

    def wait_for(self, name: str) -> None:
        """Return once the remote has all of a workspace's commits and calls, if the workspace is set to wait."""
        context = self._context
        with context.db.read() as txn:
            workspace_id = txn.get(Table.WORKSPACE_NAMES, name.encode())
            if not (workspace_id and (link := LINKS.get(txn, workspace_id)) and link.sync):
                return
            workspace = workspaces.by_id(txn, WorkspaceId(workspace_id))
        try:
            Push(context, workspace, Meter(), lambda: None).catch_up()
        except Error as error:
            again = f"'avfs push {workspace.name}' tries again, and with --no-sync stops the waiting"
            raise FailedPrecondition(
                f"the change is stored on this host, but has not been pushed: {error.message}",
                f"do not repeat it; {error.hint if isinstance(error, Conflict) else again}",
                Reason.NOT_PUSHED,
            ) from None

    def finish(self, chosen: Iterable[Workspace]) -> list[str]:
        """Make these workspaces' pending automatic pushes now, because a delete or a stop is about to end them.

        Waits for a few seconds at most, and returns the names of those whose remotes are still behind.
        """
        pending = [workspace for workspace in chosen if self._is_pending(workspace)]
        wait([self._pool.submit(self._push, workspace) for workspace in pending], _FINISH_SECONDS)
        return [workspace.name for workspace in pending if self._is_pending(workspace)]

    def _is_pending(self, workspace: Workspace) -> bool:
        with self._context.db.read() as txn:
            if not ((link := LINKS.get(txn, workspace.id)) and link.auto and link.owned):
                return False
            pointer = workspaces.pointer(txn, workspace)
            return remote_links.has_unpushed_work(link, pointer, replicated_tables.marks(txn, workspace, pointer))

    def _run(self) -> None:
        while True:
            self._watching.wait()
            time.sleep(_POLL_SECONDS)
            self._watching.clear()
            try:
                self._look()
            except Error as error:
                log.error("cannot look for workspaces to push: %s", error.message)
                time.sleep(_LONGEST_PAUSE)
                self._watching.set()

    def _look(self) -> None:
        with self._context.db.read() as txn:
            for key, link in LINKS.scan(txn):
                if not (link.auto and link.owned):
                    continue
                self._watching.set()
                workspace = workspaces.by_id(txn, WorkspaceId(key))
                pointer = workspaces.pointer(txn, workspace)
                is_due = self._not_before.get(workspace.id, 0) <= time.monotonic()
                if is_due and remote_links.has_unpushed_work(
                    link, pointer, replicated_tables.marks(txn, workspace, pointer)
                ):
                    self._not_before[workspace.id] = float("inf")
                    self._pool.submit(self._push, workspace)

    def _push(self, workspace: Workspace) -> None:
        pause = 2 * self._pauses.pop(workspace.id, _POLL_SECONDS)
        try:
            Push(self._context, workspace, Meter(), lambda: None).catch_up()
        except Exception as error:
            reason, unexpected = (error.message, None) if isinstance(error, Error) else (repr(error), error)
            log.error("cannot push %s: %s", workspace.name, reason, exc_info=unexpected)
            self._pauses[workspace.id] = min(pause, _LONGEST_PAUSE)
        self._not_before[workspace.id] = time.monotonic() + self._pauses.get(workspace.id, 0)
