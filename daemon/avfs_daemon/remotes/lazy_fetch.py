"""Fetching objects that are only in a remote: when a reader asks, and after a lazy pull also in the background."""

import logging
import math
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from avfs_common.errors import Damaged, Error
from avfs_daemon.remotes import past
from avfs_daemon.remotes.bucket import Bucket
from avfs_daemon.remotes.context import RemoteContext
from avfs_daemon.remotes.credentials import write_privately
from avfs_daemon.remotes.download import Download
from avfs_daemon.remotes.finder import Finder
from avfs_daemon.remotes.pointers import Roots
from avfs_daemon.remotes.remote_reader import RemoteReader
from avfs_daemon.remotes.storage import Meter
from avfs_store.db import fetching, free_space
from avfs_store.db.ids import ID_SIZE, Kind, ObjectId, Reference, short
from avfs_store.db.objects import Marker
from avfs_store.db.tables import Table
from avfs_store.history.names import named_commits
from avfs_store.history.workspaces import Pointer
from avfs_store.maintenance import eviction, unfetched
from avfs_store.packs import incoming
from avfs_store.packs.incoming import Receiver, VerifiedObject
from avfs_store.packs.object_frames import PackedObject

log = logging.getLogger(__name__)

_HEAD_START_SECONDS = 0.5  # the first reads have the link and the interpreter to themselves
_HEAD_STARTS = 6  # a reader that never pauses must not hold back the rest
_RETRY_SECONDS = 5.0
_FRAMES_AT_ONCE = 16
_HISTORY = (Kind.COMMIT, Kind.NAMES)


class _BudgetReached(Exception):
    """The background fill has used the room that it may."""


class LazyFetch:
    """Serves the fetch socket, and downloads in the background whatever lazy pulls have left as markers.

    A marker does not say which remote has its object, so every remote that this host relies on is asked.
    """

    def __init__(self, context: RemoteContext) -> None:
        self._context = context
        self._list = fetching.sources(context.db.path)
        self._lock = threading.Lock()
        self._wake = threading.Event()
        self._sources: dict[str, Bucket | None] = {}
        self._filling: set[str] = set()  # the sources of the lazy pulls that the background fill has yet to finish
        self._waiting: list[ObjectId] = []  # what it has yet to fetch
        self._must_search = False  # whether an earlier daemon may have left markers
        self._busy = 0
        self._started = False
        self._measured = (-1, unfetched.RemoteOnly(context.db))
        self.changes = 0
        """Rises whenever markers may have come or gone."""
        self.errors: dict[str, str] = {}

    def resume(self) -> None:
        """Continue the lazy pulls that an earlier daemon left unfinished, and serve what it evicted."""
        with self._context.db.read() as txn:
            urls = eviction.remotes(txn)
        with suppress(FileNotFoundError):
            urls += self._list.read_text().splitlines()
        if urls:
            self._sources, self._filling, self._must_search = dict.fromkeys(urls), set(urls), True
            self._start()

    def is_fetching(self, url: str) -> bool:
        return url in self._filling

    def is_needed(self) -> bool:
        """Whether any object may be only in a remote."""
        return bool(self._sources)

    def remote_only(self, pointer: Pointer) -> int:
        """Return about how many bytes of a workspace's live files are only in a remote."""
        if not self._sources:
            return 0
        if self._measured[0] != self.changes:
            self._measured = (self.changes, unfetched.RemoteOnly(self._context.db))
        return self._measured[1].measure(pointer.state.root)

    def wake(self) -> None:
        """Look whether any marker is left. Call after markers may have been collected."""
        self._wake.set()

    def forget_unless_pinned(self, url: str) -> None:
        """Stop asking a remote for objects, because its last pin has turned out to reach no marker."""
        with self._lock:
            if not (self._busy or self._filling or self._context.pins.at(url)):
                self._sources.pop(url, None)
                self.errors.pop(url, None)
                self._save_sources()

    @contextmanager
    def relying_on(self, bucket: Bucket) -> Iterator[None]:
        """Register a remote as a source of objects, around work that pins them and then leaves markers for them."""
        with self._marking(), self._context.pins.taking():
            with self._lock:
                self._sources[bucket.url] = bucket
                self._save_sources()
                self._start()
            yield

    @contextmanager
    def expecting(self, bucket: Bucket) -> Iterator[None]:
        """As `relying_on`, for a pull or a fork whose objects are to come in the background."""
        with self.relying_on(bucket):
            self._filling.add(bucket.url)
            yield

    def finish(self, finder: Finder, roots: Roots, check_cancelled: Callable[[], None], *, search: bool) -> None:
        """Fetch what lazy pulls have left and a remote has, before a full pull of `roots`, unless a budget is set.

        A full pull stops at any folder that the store has, even if a lazy pull brought only the folder. With `search`,
        markers are looked for although no lazy pull is known of, as in a restored backup.
        """
        if not (search or self._filling) or (self._sources and self._context.config.evict.budget):
            return
        with self._marking():
            elsewhere: set[Reference] = set()
            while wanted := [reference for reference in self._left_by_pulls() if reference not in elsewhere]:
                wanted = _folders(wanted) or wanted
                self._fetch_from(finder, wanted, roots, check_cancelled)
                left = self._unfetched([object_id for _, object_id in wanted])
                if left and set(self._sources) <= {finder.bucket.url} and finder.damage:
                    raise finder.lack(*left[0])
                elsewhere.update(left)

    def bring_back(self, pointer: Pointer, check_cancelled: Callable[[], None], first: Finder | None = None) -> bool:
        """Fetch all of a workspace and its history that is only in a remote. Returns whether there was any."""
        if not self._sources:
            return False
        has_fetched = False
        with self._marking(), self._context.reader.pinning(pointer.references()):
            for level in unfetched.levels_below(self._context.db, pointer.references(), check_cancelled):
                has_fetched = True
                if first:
                    known = [each for each in level if first.catalog.locate(each[1])]
                    self._fetch_from(
                        first, known if first.bucket.url in self._sources else level, None, check_cancelled
                    )
                self._fetch(self._unfetched([object_id for _, object_id in level]), check_cancelled)
        if has_fetched:
            self._context.pins.doubted.set()
        return has_fetched

    def finish_history(self) -> None:
        """Fetch the commits that forks of a remote have left for later, for work that cannot wait for one."""
        if not self._filling:
            return
        with self._marking():
            while wanted := [each for each in self._left_by_pulls() if each[0] in _HISTORY]:
                self._fetch(wanted)

    @contextmanager
    def _marking(self) -> Iterator[None]:
        """Wrap work that may add markers, so that a search that overlaps it does not conclude that none are left."""
        with self._lock:
            self._busy += 1
        try:
            yield
        finally:
            with self._lock:
                self._busy -= 1
                self.changes += 1
            self._wake.set()

    def _start(self) -> None:
        self._wake.set()
        if self._started:
            return
        listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with fetching.address(self._context.db.path) as address:
            with suppress(FileNotFoundError):
                os.unlink(address)
            listener.bind(address)
        listener.listen(256)
        self._started = True
        threading.Thread(target=self._accept, args=(listener,), name="fetch", daemon=True).start()
        threading.Thread(target=self._fetch_in_background, name="fill", daemon=True).start()

    def _accept(self, listener: socket.socket) -> None:
        while True:
            with suppress(OSError):
                threading.Thread(target=self._answer, args=(listener.accept()[0],), name="fetch", daemon=True).start()

    def _answer(self, connection: socket.socket) -> None:
        with connection, suppress(OSError):
            object_id = ObjectId(connection.recv(ID_SIZE))
            try:
                with self._marking():
                    self._fetch(self._unfetched([object_id]))
                connection.send(fetching.DONE)
            except Error as error:
                status = fetching.DAMAGED if isinstance(error, Damaged) else fetching.FAILED
                connection.send(status + error.message.encode(errors="replace")[:2000])

    def _fetch_in_background(self) -> None:
        while True:
            self._wake.wait()
            self._yield_to_reads()
            self._wake.clear()
            try:
                while self._fetch_next_level():
                    pass
            except Error as error:
                log.warning("cannot fetch the rest of a lazy pull: %s", error.message)
                time.sleep(_RETRY_SECONDS)
                self._wake.set()

    def _yield_to_reads(self) -> None:
        """Delay the background download, so that neither the pull nor its first reads wait for the whole tree."""
        for _ in range(_HEAD_STARTS):
            changes = self.changes
            time.sleep(_HEAD_START_SECONDS)
            if not self._busy and changes == self.changes:
                return

    def _fetch_next_level(self) -> bool:
        """Fetch the markers that exist now, and return False if there were none."""
        changes, wanted = self.changes, self._next_level()
        if not wanted:
            self._come_to_rest(changes)
            return False
        # Folders first: they make browsing quick, and then each frame of chunks is needed only once.
        history = [reference for reference in wanted if reference[0] in _HISTORY]
        folders = [reference for reference in _folders(wanted) if reference[0] not in _HISTORY]
        chunks = [reference for reference in wanted if reference[0] == Kind.CHUNK]
        failure: Error | None = None
        for group in (history, folders, chunks):
            try:
                if group is not chunks or failure or not (history or folders):
                    self._fetch(group, fills=group is not history)
            except _BudgetReached:
                self._waiting = [object_id for _, object_id in history]
                break
            except Error as error:
                # A folder that cannot be had must not keep back the files that can, perhaps of another remote.
                failure = failure or error
        if failure:
            raise failure
        return True

    def _next_level(self) -> list[Reference]:
        """Return what the background fill has yet to fetch. The store is searched only once, after a restart."""
        db = self._context.db
        if self._must_search:
            self._waiting, self._must_search = [object_id for _, object_id in self._left_by_pulls()], False
        self._waiting += [db.newly_unfetched.popleft() for _ in range(len(db.newly_unfetched))]
        wanted = unfetched.among(db, self._waiting, evicted=False)
        self._waiting = [object_id for _, object_id in wanted]
        return wanted

    def _come_to_rest(self, changes: int) -> None:
        """End the fill unless markers have changed since `changes`. If none is left, forget the remotes too."""
        db = self._context.db
        if self._busy or not self._sources:
            return
        is_any_left = any(unfetched.markers(db.rows(Table.OBJECTS), evicted=True))
        with self._lock:
            if self._busy or changes != self.changes:
                return
            if not is_any_left:
                self._sources.clear()
                self._save_sources()
                self._context.pins.release_all()
            if self._filling or not is_any_left:
                self.errors.clear()
            self._filling.clear()

    def _save_sources(self) -> None:
        db = self._context.db
        with db.read() as txn:
            evicted_to = eviction.remotes(txn)
        if not self._sources.keys() >= set(evicted_to):
            with db.write() as txn:
                eviction.set_remotes(txn, [url for url in eviction.remotes(txn) if url in self._sources])
        if self._sources:
            write_privately(self._list, "\n".join(self._sources).encode())
        else:
            self._list.unlink(missing_ok=True)

    def _room(self) -> float:
        """Return how many more bytes the background fill may store. Raises `_BudgetReached` if there are none."""
        if not (target := self._context.config.evict.target):
            return math.inf
        with self._context.db.read() as txn:
            room = target - free_space.in_use(txn)
        if room <= 0:
            raise _BudgetReached
        return room

    def _left_by_pulls(self) -> list[Reference]:
        """Search the whole store for the markers of lazy pulls."""
        return list(unfetched.markers(self._context.db.rows(Table.OBJECTS), evicted=False))

    def _unfetched(self, object_ids: list[ObjectId]) -> list[Reference]:
        return unfetched.among(self._context.db, object_ids)

    def _fetch(
        self, wanted: list[Reference], check_cancelled: Callable[[], None] = lambda: None, *, fills: bool = False
    ) -> None:
        """Fetch objects from whichever source has them. `fills` keeps to the budget, and stores no evicted chunk."""
        failures: dict[str, Error] = {}
        # One that has failed may hang, so it is asked last.
        urls = sorted(self._sources.copy(), key=self.errors.__contains__)
        for search, url in [(search, url) for search in (False, True) for url in urls]:
            if not wanted or url in failures:
                continue
            try:
                # Opened anew for a search, since it may have been upgraded and collected.
                bucket = (None if search else self._sources.get(url)) or self._context.open(url, Meter())
                self._remember(url, bucket)
                finder = self._context.finder(bucket)
                known = [each for each in wanted if search or each[0] == Kind.COMMIT or finder.catalog.locate(each[1])]
                self._fetch_from(finder, known, None, check_cancelled, fills=fills)
                self.errors.pop(url, None)
            except Error as error:
                check_cancelled()
                # The next attempt reads its keys again, which may have been renewed.
                self._remember(url, None)
                self.errors[url], failures[url] = error.message, error
            wanted = self._unfetched([object_id for _, object_id in wanted])
        if wanted:
            lack = Damaged(f"no remote has {wanted[0][0].name.lower()} {short(wanted[0][1])}")
            for url in list(self._sources) if not self.errors else []:
                self.errors[url] = lack.message
            raise next(reversed(failures.values()), lack)

    def _remember(self, url: str, bucket: Bucket | None) -> None:
        with self._lock:
            if url in self._sources:
                self._sources[url] = bucket

    def _fetch_from(
        self,
        finder: Finder,
        wanted: list[Reference],
        roots: Roots | None = None,
        check_cancelled: Callable[[], None] = lambda: None,
        *,
        fills: bool = False,
    ) -> None:
        for pin in [*self._context.pins.at(finder.bucket.url)[::-1], *([roots] if roots else [])]:
            if not (left := self._unfetched([key for kind, key in wanted if kind == Kind.COMMIT])):
                break
            self._fetch_history(finder, pin, [key for _, key in left], check_cancelled)
        batch: list[PackedObject] = []
        room = self._room() if fills else math.inf
        for count, frame in enumerate(finder.frames(key for kind, key in wanted if kind != Kind.COMMIT), 1):
            check_cancelled()
            batch += frame
            room -= sum(len(value) for _, value in frame)
            if count % _FRAMES_AT_ONCE == 0 or room <= 0:
                self._store(batch, evicted=not fills)
                batch, room = [], self._room() if fills else math.inf
        self._store(batch, evicted=not fills)
        left = self._unfetched([key for kind, key in wanted if kind == Kind.CHUNK])
        with Receiver(self._context.reader) as receiver:
            receiver.mark([each for each in left if finder.catalog.is_purged(each[1])], Marker.PURGED)

    def _fetch_history(
        self, finder: Finder, pin: Roots, wanted: list[ObjectId], check_cancelled: Callable[[], None]
    ) -> None:
        """Fetch commits with all their ancestors, from the log that also says which of them are pruned."""
        history = past.read_history(finder, pin.history)
        if history.pruned:
            history.pruned -= {pin.head, *named_commits(RemoteReader(self._context.reader, finder), pin.names)}
        with Receiver(self._context.reader) as receiver:
            listed = [commit_id for commit_id in wanted if commit_id in history.commits]
            Download(receiver, finder, check_cancelled).fill_history(listed, history)
            with receiver.commit():
                pass

    def _store(self, packed: list[PackedObject], *, evicted: bool) -> None:
        """Store the objects that markers wait for. What they refer to is stored too if it came, and marked if not."""
        values = {key: value for key, value in packed if value and value[0] != Kind.COMMIT and len(key) == ID_SIZE}
        taken: dict[ObjectId, VerifiedObject] = {}
        ahead = unfetched.among(self._context.db, list(values), evicted=evicted) if values else []
        for kind, object_id in ahead:
            if object_id in values and object_id not in taken:
                taken[object_id] = incoming.verified(kind, object_id, values[object_id])
                ahead += taken[object_id].references()
        if not taken:
            return
        with Receiver(self._context.reader) as receiver:
            # With a marker for each, the order in which they are stored does not matter.
            receiver.mark(ahead, Marker.UNFETCHED)
            for received in taken.values():
                receiver.take(received, check_references=False)
            with receiver.commit():
                pass


def _folders(references: list[Reference]) -> list[Reference]:
    """Keep the pages of folders and of large files, and drop the chunks."""
    return [reference for reference in references if reference[0] != Kind.CHUNK]
