"""Pacing long work: it steps aside for short requests, and can stop once its caller has left.

A request gives up the GIL at each system call and each read of the store. Beside a thread that computes, it would wait
for the GIL every time. So long loops call `pause`, which sleeps while another request is young.
"""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import TypeVar

from avfs_common.errors import Unavailable

T = TypeVar("T")

_YOUNG_SECONDS = 0.02  # how long others wait for a request at most
_SHORT_WORK_SECONDS = 0.003  # a request that still computes after this long is long work itself
_CHECK_SECONDS = 0.0001
_ASK_SECONDS = 0.02
_OWN_SHARE = 0.5  # of the time that long work has waited, it then runs undisturbed, so that it cannot starve
_AHEAD_SECONDS = 1.0  # how long upkeep waits for a search at most
_SLICE = 2048


class Pace:
    """A callable that sleeps while a request is young, and raises Unavailable once `wanted` returns False."""

    def __init__(self, wanted: Callable[[], bool] = lambda: True) -> None:
        self.wanted = wanted
        self.caller_waits: Callable[[], bool] = lambda: True
        self.is_upkeep = True
        """Whether the work belongs to no request, as a collection that is merely due does."""
        self._ask_at = self._check_at = time.monotonic() + _SHORT_WORK_SECONDS

    def __call__(self) -> None:
        """Pause if a pause is due. Call between small steps, outside any write transaction."""
        now = time.monotonic()
        if now < self._check_at:
            return
        if now >= self._ask_at:
            self._ask_at = now + _ASK_SECONDS
            if not self.wanted():
                raise Unavailable("the work was interrupted, and can be started again")
        _end_youth(CURRENT.get())
        for running, until in (*_young.copy().values(), *(_ahead.copy() if self.is_upkeep else ())):
            if (left := until - time.monotonic()) > 0 and running.acquire(timeout=left):
                running.release()
        later = time.monotonic()
        self._check_at = later + max(_CHECK_SECONDS, (later - now) * _OWN_SHARE)


CURRENT: ContextVar[Pace | None] = ContextVar("pace", default=None)
"""The pace of the request under way."""

# For each young request, a lock that it holds, and the time at which it stops being young.
_young: dict[Pace | None, tuple[threading.Lock, float]] = {}
# The same for each block of `ahead_of_upkeep`.
_ahead: set[tuple[threading.Lock, float]] = set()


@contextmanager
def request(caller_waits: Callable[[], bool]) -> Iterator[Pace]:
    """Make long work step aside for the start of a block. Set CURRENT to the result where the request's code runs."""
    pace, running = Pace(), threading.Lock()
    pace.caller_waits, pace.is_upkeep = caller_waits, False
    running.acquire()
    _young[pace] = (running, time.monotonic() + _YOUNG_SECONDS)
    try:
        yield pace
    finally:
        _end_youth(pace)


@contextmanager
def ahead_of_upkeep() -> Iterator[None]:
    """Make upkeep step aside for the first second of a block, which would take twice as long beside it.

    Other requests do not wait for the block.
    """
    running = threading.Lock()
    with running:
        _ahead.add(turn := (running, time.monotonic() + _AHEAD_SECONDS))
        try:
            yield
        finally:
            _ahead.discard(turn)


def _end_youth(pace: Pace | None) -> None:
    if found := _young.pop(pace, None):
        found[0].release()


def pause() -> None:
    """Keep the pace of the request under way, if there is one. It costs a tenth of a microsecond when none is due."""
    if pace := CURRENT.get():
        pace()


@contextmanager
def only_while(wanted: Callable[[], bool]) -> Iterator[None]:
    """Make `pause` raise Unavailable in a block once `wanted` returns False. Use it for work that changes nothing."""
    outer = CURRENT.get()
    pace = outer or Pace()
    earlier = pace.wanted
    pace.wanted = lambda: earlier() and wanted()
    CURRENT.set(pace)
    try:
        yield
    finally:
        pace.wanted = earlier
        CURRENT.set(outer)


def while_caller_waits() -> AbstractContextManager[None]:
    """Stop the work in a block, as `only_while` does, once the client of the request under way has left."""
    return only_while((CURRENT.get() or Pace()).caller_waits)


def slices(items: Sequence[T]) -> Iterator[Sequence[T]]:
    """Yield a long sequence in parts, with pauses, for a built-in that would hold the GIL through all of it."""
    for start in range(0, len(items), _SLICE):
        pause()
        yield items[start : start + _SLICE]
