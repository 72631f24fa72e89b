"""The latest output of calls that are still open. It is only in memory: a call's end brings the lasting record."""

import threading
from typing import NamedTuple

from avfs_store.db.ids import WorkspaceId

TAIL_BYTES = 16 << 10
"""How much of the end of each stream is kept."""
_MAX_CALLS = 1000


class Tails(NamedTuple):
    stdout: bytes = b""
    stderr: bytes = b""


class RunningOutput:
    """Holds the output of the calls that reported last, so those that never end cannot fill the memory."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._tails: dict[tuple[WorkspaceId, int], Tails] = {}

    def put(self, workspace_id: WorkspaceId, call: int, tails: Tails) -> None:
        with self._lock:
            self._tails.pop((workspace_id, call), None)
            self._tails[workspace_id, call] = Tails(tails.stdout[-TAIL_BYTES:], tails.stderr[-TAIL_BYTES:])
            if len(self._tails) > _MAX_CALLS:
                del self._tails[next(iter(self._tails))]

    def get(self, workspace_id: WorkspaceId, call: int) -> Tails:
        with self._lock:
            return self._tails.get((workspace_id, call), Tails())

    def drop(self, workspace_id: WorkspaceId, call: int) -> None:
        with self._lock:
            self._tails.pop((workspace_id, call), None)
