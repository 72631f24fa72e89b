"""Keeping the store within `evict.budget`, and releasing pins, in the background."""

import logging
import math
import threading
import time
from collections.abc import Callable

from avfs_common.errors import Error
from avfs_daemon.remotes.context import RemoteContext
from avfs_daemon.remotes.eviction import Evictor
from avfs_daemon.remotes.lazy_fetch import LazyFetch
from avfs_daemon.remotes.pin_release import PinRelease
from avfs_store.db import free_space
from avfs_store.db.pacing import Pace
from avfs_store.packs.remote_links import LINKS

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
_LONGEST_PAUSE = 60.0
_LOOK_AGAIN_SECONDS = 600.0
_SPARE_PINS = 8  # lazy pulls and forks may add this many before the pins are looked at


class AutomaticEviction:
    def __init__(self, context: RemoteContext, lazy_fetch: LazyFetch, evictor: Evictor, release: PinRelease) -> None:
        self._context = context
        self._lazy_fetch = lazy_fetch
        self._evictor = evictor
        self._release = release
        self._tried: object = None  # how things stood when an eviction last missed the budget
        self._look_again_at = 0.0
        self._collected_at = self._pin_count = 0
        self._retry_at, self._retry_pause = math.inf, _POLL_SECONDS

    def start(self) -> None:
        self._context.pins.doubted.set()  # An earlier daemon may have ended before it released them.
        threading.Thread(target=_repeat, args=(self._release_pins,), name="unpin", daemon=True).start()
        if self._context.config.evict.budget:
            threading.Thread(target=_repeat, args=(self._keep_budget,), name="evict", daemon=True).start()

    def _keep_budget(self) -> bool:
        """Evict if that is due, and return whether the store fits."""
        config = self._context.config
        with self._context.db.read() as txn:
            if (size := free_space.in_use(txn)) <= config.evict.budget:
                self._tried = None
                return True
            pushes = [link.number for _, link in LINKS.scan(txn)]
            # With less growth than that, a collection could not find enough garbage to spare an eviction.
            may_collect = config.gc.auto and size - txn.counter(free_space.COLLECTED_SIZE) > config.evict.budget // 20
        # Only a push or a fetch can give it more to evict.
        if (pushes, self._lazy_fetch.changes) == self._tried and time.monotonic() < self._look_again_at:
            return False
        done = self._evictor.run(None, config.evict.target, Pace(), collect=may_collect) if any(pushes) else None
        if (over := (done.stored if done else size) - config.evict.budget) <= 0:
            return True
        if self._tried is None:
            reasons = "".join(f"; {reason}" for reason in done.skipped) if done else ""
            log.warning("the store is %d bytes over evict.budget, and no remote holds more of it%s", over, reasons)
        self._tried, self._look_again_at = (pushes, self._lazy_fetch.changes), time.monotonic() + _LOOK_AGAIN_SECONDS
        return False

    def _release_pins(self) -> bool:
        """Look at the pins if fewer may be needed, as after a collection. That reads all their folders."""
        pins = self._context.pins
        with self._context.db.read() as txn:
            collected_at = txn.counter(free_space.COLLECTED_AT)
        has_changed = collected_at != self._collected_at or len(pins) > self._pin_count + _SPARE_PINS
        if has_changed or pins.doubted.is_set() or time.monotonic() >= self._retry_at:
            pins.doubted.clear()
            is_done = self._release.run(Pace())
            self._retry_pause = _POLL_SECONDS if is_done else min(self._retry_pause * 2, _LOOK_AGAIN_SECONDS)
            self._retry_at = math.inf if is_done else time.monotonic() + self._retry_pause
            self._collected_at, self._pin_count = collected_at, len(pins)
            self._lazy_fetch.wake()
        return True


def _repeat(task: Callable[[], bool]) -> None:
    """Run a task for ever, in a quarter of the time at most, and ever more rarely while it returns False."""
    pause = _POLL_SECONDS
    while True:
        time.sleep(pause)
        began, succeeded = time.monotonic(), False
        try:
            succeeded = task()
        except Error as error:
            log.error("cannot evict, or release pins: %s (%s)", error.message, error.hint)
        except Exception:
            log.exception("cannot evict, or release pins")
        pause = max(_POLL_SECONDS if succeeded else min(pause * 2, _LONGEST_PAUSE), 3 * (time.monotonic() - began))
