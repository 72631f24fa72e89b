"""Reading commits and pages from a remote where the store lacks them, without storing them."""

from collections.abc import Iterable, Iterator

from avfs_common.errors import Damaged, Purged
from avfs_daemon.remotes.finder import Finder
from avfs_store.db.fetching import NotFetched
from avfs_store.db.ids import Kind, ObjectId
from avfs_store.db.objects import Reader, marker_in
from avfs_store.db.tables import Table
from avfs_store.packs import incoming


class RemoteReader(Reader):
    """A reader of the store that falls back on a remote. It has its own caches, since what it reads is not present."""

    fetches = False

    def __init__(self, reader: Reader, finder: Finder) -> None:
        super().__init__(reader.db)
        self._finder = finder
        self.values: dict[ObjectId, bytes] = {}
        """The stored forms that have come so far."""

    def _prefetch(self, object_ids: Iterable[ObjectId]) -> None:
        for frame in self._finder.frames(key for key in object_ids if key not in self.values):
            self.values.update((key, value) for key, value in frame if value)

    def prefetch_absent(self, object_ids: Iterable[ObjectId]) -> None:
        """Download together those of some objects that the store lacks."""
        with self.db.read() as txn:
            absent = [key for key in object_ids if not (found := txn.get(Table.OBJECTS, key)) or marker_in(found)]
        self._prefetch(absent)

    def load(self, kind: Kind, object_id: ObjectId) -> bytes:
        try:
            return super().load(kind, object_id)
        except (Damaged, NotFetched, Purged):
            self._prefetch([object_id])
        if object_id not in self.values:
            raise self._finder.lack(kind, object_id)
        return incoming.verified(kind, object_id, self.values[object_id]).data

    def starting_with(self, kind: Kind, digits: str) -> Iterator[ObjectId]:
        """Yield the matching ids among those that have come."""
        return (key for key, value in list(self.values.items()) if value[0] == kind and key.hex().startswith(digits))
