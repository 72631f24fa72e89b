"""The rest of a lazy pull: fetching objects when a reader asks for them, and all the others in the background."""

import logging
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
from avfs_store.db import fetching
from avfs_store.db.ids import ID_SIZE, Kind, ObjectId, Reference, short
from avfs_store.db.objects import Marker, marker_in
from avfs_store.db.tables import Table
from avfs_store.history.names import NAMES
from avfs_store.packs import incoming
from avfs_store.packs.incoming import Receiver, VerifiedObject
from avfs_store.packs.object_frames import PackedObject

log = logging.getLogger(__name__)

_HEAD_START_SECONDS = 0.5  # the first reads have the link and the interpreter to themselves
_HEAD_STARTS = 6  # a reader that never pauses must not hold back the rest
_RETRY_SECONDS = 5.0
_FRAMES_AT_ONCE = 16
_HISTORY = (Kind.COMMIT, Kind.NAMES)


class LazyFetch:
    """Serves the fetch socket, and downloads in the background whatever lazy pulls have left as markers.

    A marker does not say which remote has its object, so every remote with an unfinished lazy pull is asked.
    """

    def __init__(self, context: RemoteContext) -> None:
        self._context = context
        self._list = fetching.sources(context.db.path)
        self._lock = threading.Lock()
        self._wake = threading.Event()
        self._sources: dict[str, Bucket | None] = {}
        self._busy = 0
        self._changes = 0
        self._started = False
        self.errors: dict[str, str] = {}

    def resume(self) -> None:
        """Continue the lazy pulls that an earlier daemon left unfinished."""
        with suppress(FileNotFoundError):
            self._sources = dict.fromkeys(self._list.read_text().splitlines())
        if self._sources:
            self._start()

    def is_fetching(self, url: str) -> bool:
        return url in self._sources

    @contextmanager
    def expecting(self, bucket: Bucket) -> Iterator[None]:
        """Register a remote as a source of objects, around a pull that leaves markers for them."""
        with self._marking():
            with self._lock:
                self._sources[bucket.url] = bucket
                write_privately(self._list, "\n".join(self._sources).encode())
                self._start()
            yield

    def finish(self, finder: Finder, roots: Roots, check_cancelled: Callable[[], None], *, search: bool) -> None:
        """Fetch every unfetched object that a remote has, before a full pull of `roots`.

        A full pull stops at any folder that the store has, even if a lazy pull brought only the folder. With `search`,
        markers are looked for although no lazy pull is known of, as in a restored backup.
        """
        if not (search or self._sources):
            return
        with self._marking():
            elsewhere: set[Reference] = set()
            while wanted := [reference for reference in self._all_unfetched() if reference not in elsewhere]:
                wanted = _folders(wanted) or wanted
                self._fetch_from(finder, wanted, roots, check_cancelled)
                left = self._unfetched([object_id for _, object_id in wanted])
                if left and set(self._sources) <= {finder.bucket.url} and finder.damage:
                    raise finder.lack(*left[0])
                elsewhere.update(left)

    def finish_history(self) -> None:
        """Fetch the commits that forks of a remote have left for later, for work that cannot wait for one."""
        with self._marking():
            while self._sources and (wanted := [each for each in self._all_unfetched() if each[0] in _HISTORY]):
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
                self._changes += 1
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
            changes = self._changes
            time.sleep(_HEAD_START_SECONDS)
            if not self._busy and changes == self._changes:
                return

    def _fetch_next_level(self) -> bool:
        """Fetch the markers that exist now, and return False if there were none."""
        changes = self._changes
        if wanted := self._all_unfetched():
            # Folders first: they make browsing quick, and then each frame of chunks is needed only once.
            folders = _folders(wanted)
            try:
                self._fetch(folders or wanted)
            except Error:
                # A folder that cannot be had must not keep back the files that can, perhaps of another remote.
                if folders and (chunks := [reference for reference in wanted if reference[0] == Kind.CHUNK]):
                    self._fetch(chunks)
                raise
            return True
        with self._lock:
            if not self._busy and changes == self._changes:
                self._sources.clear()
                self.errors.clear()
                self._list.unlink(missing_ok=True)
                self._context.pins.release_all()
        return False

    def _all_unfetched(self) -> list[Reference]:
        rows = self._context.db.rows(Table.OBJECTS)
        return [(Kind(location[0]), ObjectId(key)) for key, location in rows if marker_in(location) == Marker.UNFETCHED]

    def _unfetched(self, object_ids: list[ObjectId]) -> list[Reference]:
        with self._context.db.read() as txn:
            found = txn.cursor(Table.OBJECTS).getmulti(object_ids)
        return [(Kind(location[0]), key) for key, location in found if marker_in(location) == Marker.UNFETCHED]

    def _fetch(self, wanted: list[Reference]) -> None:
        failure: Error | None = None
        # One that has failed may hang, so it is asked last.
        urls = sorted(self._sources.copy(), key=self.errors.__contains__)
        for search, url in [(search, url) for search in (False, True) for url in urls]:
            if not wanted or (search and failure):
                break
            try:
                # Opened anew for a search, since it may have been upgraded and collected.
                bucket = (None if search else self._sources.get(url)) or self._context.open(url, Meter())
                self._remember(url, bucket)
                finder = self._context.finder(bucket)
                known = [each for each in wanted if search or each[0] == Kind.COMMIT or finder.catalog.locate(each[1])]
                self._fetch_from(finder, known)
                self.errors.pop(url, None)
            except Error as error:
                # The next attempt reads its keys again, which may have been renewed.
                self._remember(url, None)
                self.errors[url], failure = error.message, error
            wanted = self._unfetched([object_id for _, object_id in wanted])
        if wanted:
            failure = failure or Damaged(f"no remote has {wanted[0][0].name.lower()} {short(wanted[0][1])}")
            for url in list(self._sources) if not self.errors else []:
                self.errors[url] = failure.message
            raise failure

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
    ) -> None:
        for pin in [*self._context.pins.at(finder.bucket.url)[::-1], *([roots] if roots else [])]:
            if not (left := self._unfetched([key for kind, key in wanted if kind == Kind.COMMIT])):
                break
            self._fetch_history(finder, pin, [key for _, key in left], check_cancelled)
        batch: list[PackedObject] = []
        for count, frame in enumerate(finder.frames(key for kind, key in wanted if kind != Kind.COMMIT), 1):
            check_cancelled()
            batch += frame
            if count % _FRAMES_AT_ONCE == 0:
                self._store(batch)
                batch = []
        self._store(batch)
        left = self._unfetched([key for kind, key in wanted if kind == Kind.CHUNK])
        with Receiver(self._context.reader) as receiver:
            receiver.mark([each for each in left if finder.catalog.is_purged(each[1])], Marker.PURGED)

    def _fetch_history(
        self, finder: Finder, pin: Roots, wanted: list[ObjectId], check_cancelled: Callable[[], None]
    ) -> None:
        """Fetch commits with all their ancestors, from the log that also says which of them are pruned."""
        history = past.read_history(finder, pin.history)
        if history.pruned:
            named = NAMES.items(RemoteReader(self._context.reader, finder), pin.names)
            history.pruned -= {pin.head, *(item.commit for item in named)}
        with Receiver(self._context.reader) as receiver:
            listed = [commit_id for commit_id in wanted if commit_id in history.commits]
            Download(receiver, finder, check_cancelled).fill_history(listed, history)
            with receiver.commit():
                pass

    def _store(self, packed: list[PackedObject]) -> None:
        """Store the objects that markers wait for. What they refer to is stored too if it came, and marked if not."""
        values = {key: value for key, value in packed if value and value[0] != Kind.COMMIT and len(key) == ID_SIZE}
        taken: dict[ObjectId, VerifiedObject] = {}
        ahead = self._unfetched(list(values)) if values else []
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
