"""Releasing the pins that this host no longer needs, so that a collection in the remote can free their space.

A pin is needed if it reaches an object for which the store has only a marker, and no newer pin reaches that object.
"""

import logging
import threading
from collections.abc import Callable

from avfs_common.errors import Error
from avfs_daemon.remotes import linked_states
from avfs_daemon.remotes.context import RemoteContext
from avfs_daemon.remotes.finder import Finder
from avfs_daemon.remotes.lazy_fetch import LazyFetch
from avfs_daemon.remotes.marking import Marking
from avfs_daemon.remotes.pins import Taken
from avfs_daemon.remotes.pointers import Roots
from avfs_daemon.remotes.storage import Meter
from avfs_store.db.ids import Kind, Reference
from avfs_store.db.tables import Table
from avfs_store.maintenance import eviction, unfetched

log = logging.getLogger(__name__)


class PinRelease:
    def __init__(self, context: RemoteContext, lazy_fetch: LazyFetch) -> None:
        self._lazy_fetch = lazy_fetch
        self._context, self._pins = context, context.pins
        self._lock = threading.Lock()

    def run(self, check_cancelled: Callable[[], None]) -> bool:
        """Release what can be, and return whether every pin was looked at. A remote that fails keeps its pins."""
        with self._lock:
            with self._context.db.read() as txn:
                # A restored backup has markers but no pins, and gets those of the present states.
                settled = {url: Taken() for url in eviction.remotes(txn)} | self._pins.settled()
            if not settled:
                return not self._pins.urls()
            # In one transaction, because fetching a folder turns its marker into those of its files.
            with self._context.db.read() as txn:
                markers = list(unfetched.markers(txn.scan(Table.OBJECTS), evicted=True))
            if any(kind in (Kind.COMMIT, Kind.NAMES) for kind, _ in markers):
                return False  # They are fetched from the logs of the pins.
            is_done = sum(map(len, settled.values())) == len(self._pins)
            for url, pins in settled.items():
                try:
                    is_done &= self._release(url, pins, markers, check_cancelled)
                except Error as error:
                    log.warning("cannot tell which pins are still needed at %s: %s", url, error.message)
                    is_done = False
            return is_done

    def _release(self, url: str, pins: Taken, markers: list[Reference], check_cancelled: Callable[[], None]) -> bool:
        if not markers:
            self._pins.release(url, pins)
        finder = self._context.finder(self._context.open(url, Meter()))
        if finder.bucket.is_old:
            return True
        if markers:
            # The present states come first. They keep nothing more than the remote does anyway.
            linked = [
                link for link in linked_states.links(self._context.db).get(url, []) if link.bucket == finder.bucket.id
            ]
            view, present = linked_states.confirmed(finder, linked) if linked else (None, [])
            needed = _needed(finder, [*present, *reversed(pins)], markers, check_cancelled)
            new = [roots for roots in needed if roots not in pins]
            if view and new and not self._pins.hold_surely(view, new):
                return False
            self._pins.release(url, {roots: when for roots, when in pins.items() if roots not in needed})
            if pins:
                self._lazy_fetch.forget_unless_pinned(url)
        self._pins.write(finder.bucket)
        return True


def _needed(
    finder: Finder, states: list[Roots], markers: list[Reference], check_cancelled: Callable[[], None]
) -> list[Roots]:
    """Return the states that reach a marker which no earlier state reaches. They are walked as a collection would."""
    chunks = {object_id for kind, object_id in markers if kind == Kind.CHUNK}
    pages = [object_id for kind, object_id in markers if kind != Kind.CHUNK]
    marking, needed = Marking(finder, check_cancelled), []
    marking.on_chunk = chunks.discard
    for roots in dict.fromkeys(states):
        if not (left := len(chunks) + len(pages)):
            break
        marking.mark(roots)
        pages = [page for page in pages if page not in marking]
        if len(chunks) + len(pages) < left:
            needed.append(roots)
    if marking.missing and (chunks or pages):
        raise finder.lack(*marking.missing[0])
    return needed
