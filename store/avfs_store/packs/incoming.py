"""Verifying the objects of a bundle or a remote, and putting them into the store."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from avfs_common.errors import Unavailable
from avfs_store.db import codec, gc_roots
from avfs_store.db.database import Txn
from avfs_store.db.ids import Kind, ObjectId, Reference
from avfs_store.db.objects import Marker, Reader, marker_in
from avfs_store.db.tables import Table
from avfs_store.db.writer import Objects, Writer
from avfs_store.history.commits import Commit
from avfs_store.packs import validate
from avfs_store.packs.object_frames import Uncompressed


class VerifiedObject(NamedTuple):
    """An object that matches its id and is well-formed."""

    kind: Kind
    id: ObjectId
    data: bytes
    record: validate.Record
    value: bytes

    def references(self) -> list[Reference]:
        return validate.references(self.kind, self.record)

    def state_references(self) -> list[Reference]:
        """Return the roots of a commit's state, which `references` leaves out. Any other object has none."""
        return self.record.state.references() if isinstance(self.record, Commit) else []


def verified(kind: Kind, object_id: ObjectId, value: bytes) -> VerifiedObject:
    """Decode an object from outside. Raises Damaged unless it matches its id and is well-formed."""
    data = codec.decode(kind, object_id, value)
    return VerifiedObject(kind, object_id, data, validate.parse(kind, object_id, data), value)


class Receiver(Writer):
    """A writer for objects from outside. It also leases those that the store has, and can store markers."""

    def __init__(self, reader: Reader, *, revives: bool = False) -> None:
        """With `revives`, a chunk that was purged here is stored again if it is received."""
        super().__init__(reader, gc_roots.DAEMON)
        self._revives = revives
        self._reference_check = validate.ReferenceCheck(self)
        self._values: dict[ObjectId, bytes] = {}
        self.at_commit: Callable[[Txn], None] = lambda txn: None
        """Runs in the transaction that makes the workspace."""

    def take(self, received: VerifiedObject, *, check_references: bool = True) -> None:
        """Put a verified object. With `check_references`, read what it refers to, and check that they agree."""
        if check_references:
            self._reference_check.check(received.kind, received.id, received.record, len(received.data))
        self.put(received.kind, received.data)
        if not isinstance(received.value, Uncompressed):
            self._values[received.id] = received.value

    def check_state(self, received: VerifiedObject) -> None:
        """If the object is a commit, check that its roots agree with their trees."""
        if isinstance(received.record, Commit):
            self._reference_check.check_state(received.id, received.record.state)

    def lacking(self, references: Iterable[Reference]) -> list[Reference]:
        """Return the objects that have no bytes here and were not purged, and lease the others."""
        lacking: list[Reference] = []
        present: list[Reference] = []
        with self.db.read() as txn:
            for reference in dict.fromkeys(references):
                location = txn.get(Table.OBJECTS, reference[1])
                usable = location and location[0] == reference[0] and marker_in(location) in (0, Marker.PURGED)
                (present if usable else lacking).append(reference)
        self.mark(present, None)
        return lacking

    def mark(self, references: list[Reference], marker: Marker | None) -> None:
        """Lease these objects, and store `marker` for each one that the store lacks."""
        if not references:
            return
        marked = []
        with self.db.write() as txn:
            for kind, object_id in references:
                location = txn.get(Table.OBJECTS, object_id)
                if location is None or (marker == Marker.PURGED and marker_in(location) == Marker.UNFETCHED):
                    if marker is None:
                        raise Unavailable("an object was collected just as it was needed", "try again")
                    txn.put(Table.OBJECTS, object_id, marker.location(kind))
                    marked.append(object_id)
                    # A page cached before it was collected must be fetched, since only that marks what is below it.
                    self._records.discard(object_id)
            self._lease.keep(txn, references)
        if marker == Marker.UNFETCHED:
            self.db.newly_unfetched.extend(marked)

    @contextmanager
    def commit(self) -> Iterator[Txn]:
        with super().commit() as txn:
            self.at_commit(txn)
            yield txn

    def flush(self) -> None:
        super().flush()
        self._values = {}

    def _flush_full_batch(self) -> None:
        # On this thread, because `lacking` and `mark` count on every full batch being in the store.
        self.flush()

    def _absent(self, txn: Txn, objects: Objects, encoded: dict[ObjectId, bytes]) -> dict[ObjectId, bytes]:
        # What arrived compressed is not compressed again.
        absent = super()._absent(txn, objects, encoded or self._values)
        if self._revives or not absent:
            return absent
        for object_id, location in txn.cursor(Table.OBJECTS).getmulti(list(absent)):
            if marker_in(location) == Marker.PURGED:
                del absent[object_id]
        return absent
