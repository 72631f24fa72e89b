"""The states in remotes that this host has yet to fetch. Its record in each remote keeps them from collection."""

import logging
import socket
import threading
import time
from collections.abc import Callable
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


class Pins:
    """The pins for each URL, kept in a file, and the writing of this host's record."""

    def __init__(self, path: Path, holder: Callable[[], bytes], leased: Callable[[str], frozenset[bytes]]) -> None:
        """`leased` gives the owner ids of the workspaces whose leases this host renews at a URL."""
        self._path = path
        self._holder = holder
        self._leased = leased
        self._lock = threading.Lock()
        self._writing: dict[str, threading.Lock] = {}
        self._pins = decoded(path.read_bytes(), dict[str, tuple[Roots, ...]], str(path)) if path.exists() else {}
        self.changed = threading.Event()
        """Set when a record is due to be written."""

    def urls(self) -> list[str]:
        return list(self._pins)

    def at(self, url: str) -> tuple[Roots, ...]:
        return self._pins.get(url, ())

    def hold(self, view: View, roots: Roots) -> bool:
        """Pin a state that a view shows. False means that a collection may have missed the pin: look again."""
        bucket = view.finder.bucket
        self.hold_soon(bucket.url, roots)
        if bucket.is_old:
            return True
        try:
            self.write(bucket)
        except Error as error:
            # A host that may only read can still pull.
            log.warning("cannot tell %s what this host needs: %s", bucket.url, error.message)
        return view.has_lasted()

    def hold_soon(self, url: str, roots: Roots) -> None:
        """Pin a state with the next renewal. That is enough while a workspace of this host keeps it."""
        with self._lock:
            if roots not in self.at(url):
                self._save(self._pins | {url: (*self.at(url), roots)})

    def release_all(self) -> None:
        with self._lock:
            if self._pins:
                self._save({})

    def record(self, url: str) -> HostRecord:
        return HostRecord(socket.gethostname(), time.time_ns(), self._leased(url), self.at(url))

    def write(self, bucket: Bucket) -> None:
        """Write this host's record, or delete it if it has nothing to say."""
        with self._writing.setdefault(bucket.url, threading.Lock()):
            host_records.write(bucket, self._holder(), self.record(bucket.url))

    def _save(self, pins: dict[str, tuple[Roots, ...]]) -> None:
        write_privately(self._path, msgspec.msgpack.encode(pins))
        self._pins = pins
        self.changed.set()
