"""Finding and measuring the objects that are only in a remote, because they were evicted or have not come yet."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from avfs_common.errors import Damaged
from avfs_store.db.cache import Cache
from avfs_store.db.database import Database
from avfs_store.db.fetching import NotFetched
from avfs_store.db.ids import IdSet, Kind, ObjectId, Reference
from avfs_store.db.objects import Marker, Reader, evicted_length, marker_in
from avfs_store.db.pacing import Pace, pause
from avfs_store.db.tables import Table
from avfs_store.maintenance.usage import reach
from avfs_store.tree import files, trees
from avfs_store.tree.entries import Entry

_REMEMBERED_FOLDERS = 50_000


def markers(rows: Iterable[tuple[bytes, bytes]], *, evicted: bool) -> Iterator[Reference]:
    """Yield the unfetched objects among rows of the table OBJECTS. Those that were evicted come only if asked for."""
    for key, location in rows:
        if marker_in(location) == Marker.UNFETCHED and (evicted or not evicted_length(location)):
            yield Kind(location[0]), ObjectId(key)


def among(db: Database, object_ids: list[ObjectId], *, evicted: bool = True) -> list[Reference]:
    """Return those of some objects that are unfetched."""
    with db.read() as txn:
        return list(markers(txn.cursor(Table.OBJECTS).getmulti(object_ids), evicted=evicted))


def evicted_bytes(db: Database) -> int:
    """Return the size that all evicted chunks had in the store."""
    return sum(evicted_length(location) for _, location in db.rows(Table.OBJECTS))


def levels_below(
    db: Database, roots: list[Reference], check_cancelled: Callable[[], None]
) -> Iterator[list[Reference]]:
    """Yield the unfetched objects that some roots reach, a level at a time. Fetch each level before the next."""
    reader, seen = Reader(db), IdSet()
    reader.fetches = False
    level: dict[Reference, None] = {}

    def enter(reference: Reference) -> bool:
        if reference[1] not in seen and among(db, [reference[1]]):
            level[reference] = None
            return False
        return seen.add(reference[1])

    while True:
        for _ in reach(reader, roots, enter, Pace()):
            pass
        check_cancelled()
        if not level:
            return
        yield list(level)
        roots = [reference for reference in level if reference[0] != Kind.CHUNK]
        level.clear()


class RemoteOnly:
    """Measures how many bytes of a folder's files are only in a remote. It remembers each folder's figure."""

    def __init__(self, db: Database) -> None:
        self._reader = Reader(db, cache=0)
        self._reader.fetches = False
        self._folders: Cache[int] = Cache(_REMEMBERED_FOLDERS)

    def measure(self, root: Entry) -> int:
        total = 0
        # A folder comes a second time once all below it is counted, with the total as it was before.
        stack: list[tuple[Entry, int | None]] = [(root, None)]
        while stack:
            pause()
            entry, before = stack.pop()
            if before is not None:
                self._folders.put(entry.content, total - before, 1)
            elif (known := self._folders.get(entry.content)) is not None:
                total += known
            elif entry.content:
                try:
                    with suppress(Damaged):
                        if entry.is_folder:
                            stack += [(entry, total), *((item, None) for item in trees.children(self._reader, entry))]
                        else:
                            total += self._of_file(entry)
                except NotFetched:
                    total += entry.used
        return total

    def _of_file(self, file: Entry) -> int:
        extents = list(files.extents(self._reader, file))
        absent = {chunk for _, chunk in among(self._reader.db, [extent.chunk for extent in extents])}
        return sum(extent.length for extent in extents if extent.chunk in absent)
