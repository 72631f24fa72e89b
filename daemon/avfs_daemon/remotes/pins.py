"""The states in remotes that this host has evicted or has yet to fetch. Its record keeps them from collection."""

import itertools
import logging
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec

from avfs_common.errors import Error
from avfs_daemon.remotes import host_records
from avfs_daemon.remotes.bucket import Bucket
from avfs_daemon.remotes.credentials import write_privately
from avfs_daemon.remotes.host_records import HostRecord
from avfs_daemon.remotes.pointers import Roots
from avfs_daemon.remotes.publishing import View
from avfs_store.packs.frames import decoded

log = logging.getLogger(__name__)

Taken = dict[Roots, int]
"""Pins, the oldest first, each with the moment at which it was last taken. Moments are counted, not timed."""


class Pins:
    """The pins for each URL, kept in a file, and the writing of this host's record."""

    def __init__(
        self,
        path: Path,
        holder: Callable[[], bytes],
        leased: Callable[[list[str]], frozenset[bytes]],
        urls_of: Callable[[Bucket], list[str]],
    ) -> None:
        """`leased` gives the owner ids of the workspaces whose leases this host renews at some URLs.

        `urls_of` gives all URLs of a remote. It has one record for this host, which must speak for them all.
        """
        self._path = path
        self._holder = holder
        self._leased = leased
        self._urls_of = urls_of
        self._lock = threading.Lock()
        self._writing: dict[bytes, threading.Lock] = {}
        saved = decoded(path.read_bytes(), dict[str, tuple[Roots, ...]], str(path)) if path.exists() else {}
        self._pins: dict[str, Taken] = {url: dict.fromkeys(pins, 0) for url, pins in saved.items()}
        self._proposed: list[tuple[str, Sequence[Roots]]] = []  # in the record, but a collection may have missed them
        self._moments = itertools.count(1)
        self._takers: set[int] = set()  # when each open block of `taking` began
        self.changed = threading.Event()
        """Set when a record is due to be written."""
        self.doubted = threading.Event()
        """Set when some pins may no longer be needed."""

    def __len__(self) -> int:
        return sum(map(len, self._pins.values()))

    def urls(self) -> list[str]:
        return list(self._pins)

    def at(self, url: str) -> tuple[Roots, ...]:
        return tuple(self._pins.get(url, ()))

    @contextmanager
    def taking(self) -> Iterator[None]:
        """Wrap work that takes pins before it stores the markers that need them, so that they are not released."""
        with self._lock:
            self._takers.add(began := next(self._moments))
        try:
            yield
        finally:
            with self._lock:
                self._takers.remove(began)

    def hold(self, view: View, roots: Roots) -> bool:
        """Pin a state that a view shows. False means that a collection may have missed the pin: look again."""
        bucket = view.finder.bucket
        if not bucket.is_old:
            try:
                return self.hold_surely(view, [roots])
            except Error as error:
                # A host that may only read can still pull.
                log.warning("cannot tell %s what this host needs: %s", bucket.url, error.message)
        self.hold_soon(bucket.url, roots)
        return bucket.is_old or view.has_lasted()

    def hold_surely(self, view: View, states: Sequence[Roots]) -> bool:
        """As `hold`, but raise if the remote cannot be told. Nothing stays pinned unless this returns True."""
        bucket = view.finder.bucket
        self._proposed.append(proposal := (bucket.url, states))
        try:
            self.write(bucket)
            if has_lasted := view.has_lasted():
                self.hold_soon(bucket.url, *states)
            return has_lasted
        finally:
            self._proposed.remove(proposal)

    def hold_soon(self, url: str, *states: Roots) -> None:
        """Pin states with the next renewal. That is enough while a workspace of this host keeps them."""
        with self._lock:
            self._save(self._pins | {url: self._pins.get(url, {}) | dict.fromkeys(states, next(self._moments))})

    def settled(self) -> dict[str, Taken]:
        """Return, by URL, the pins whose markers are all in the store by now."""
        with self._lock:
            limit = min(self._takers, default=next(self._moments))
            found = {url: {key: when for key, when in pins.items() if when < limit} for url, pins in self._pins.items()}
        return {url: pins for url, pins in found.items() if pins}

    def release(self, url: str, pins: Taken) -> None:
        """Release pins that `settled` gave, except those that have been taken again since."""
        with self._lock:
            kept = {roots: when for roots, when in self._pins.get(url, {}).items() if pins.get(roots) != when}
            self._save({key: left for key, left in (self._pins | {url: kept}).items() if left})

    def release_all(self) -> None:
        with self._lock:
            self._save({})

    def _record(self, urls: list[str]) -> HostRecord:
        # The proposals are read first, because one becomes a pin before it ends.
        proposed = [roots for at, states in self._proposed.copy() if at in urls for roots in states]
        pins = tuple(dict.fromkeys([*(roots for url in urls for roots in self.at(url)), *proposed]))
        return HostRecord(socket.gethostname(), time.time_ns(), self._leased(urls), pins)

    def write(self, bucket: Bucket) -> None:
        """Write this host's record, or delete it if it has nothing to say."""
        with self._writing.setdefault(bucket.id, threading.Lock()):
            host_records.write(bucket, self._holder(), self._record(self._urls_of(bucket)))

    def _save(self, pins: dict[str, Taken]) -> None:
        listed = {url: tuple(taken) for url, taken in pins.items()}
        is_news = listed != {url: self.at(url) for url in self._pins}
        if is_news:
            write_privately(self._path, msgspec.msgpack.encode(listed))
        self._pins = pins
        if is_news:
            self.changed.set()
