"""The threads that came to write to a file that the API had just replaced, and were sent to look its path up again.

The kernel does that only once for each `open`. So appends wait until such a thread is back, or they could replace its
file a second time. Every method needs the tree's lock to be held.
"""

from time import monotonic

_PATIENCE = 0.5  # A thread may never come back. An edit waits for longer than this.


class Reopening:
    def __init__(self) -> None:
        self._deadlines: dict[int, float] = {}

    def expect(self, thread: int) -> None:
        self._drop_late()
        self._deadlines[thread] = monotonic() + _PATIENCE

    def arrive(self, thread: int) -> bool:
        """Stop waiting for a thread. Return whether appends have been waiting for it until now."""
        deadline = self._deadlines.pop(thread, None)
        return deadline is not None and monotonic() < deadline

    def is_under_way(self) -> bool:
        self._drop_late()
        return bool(self._deadlines)

    def _drop_late(self) -> None:
        now = monotonic()
        self._deadlines = {thread: deadline for thread, deadline in self._deadlines.items() if now < deadline}
