"""Reading objects.

Objects are packed into blocks, because LMDB wastes a quarter of the space on values of a few KiB. The OBJECTS table
gives each object's location: a range of a block, or a marker that says why the object has no bytes.
"""

import enum
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import lmdb
import msgspec

from avfs_common.errors import Damaged, Error, Purged
from avfs_store.db import codec, fetching, free_space
from avfs_store.db.cache import Cache
from avfs_store.db.database import Database, Txn
from avfs_store.db.ids import Kind, ObjectId, Reference, short
from avfs_store.db.tables import Table

LOCATION = struct.Struct(">B8sII")
"""Kind, block key, offset in the block, stored length."""
DELTA_BIT = 1 << 31
"""Set in a location's length if the object is a delta, so that the deltas can be found without reading blocks."""
MAX_CHAIN = 64
"""The most deltas that the format allows between an object and a whole one."""

_NO_BLOCK = bytes(8)

# In encoded bytes. Decoded pages take about five times as much.
_RECORD_CACHE = 8 << 20
_CHUNK_CACHE = 8 << 20

T = TypeVar("T")


class Marker(enum.IntEnum):
    """Why an object has no bytes. To a writer, a marked object is absent.

    The object's location has block 0, and the marker as its offset.
    """

    PURGED = 1
    LOST = 2  # it was damaged, and a repair has made way for a good copy
    UNFETCHED = 3  # a lazy pull has yet to bring it, or it has been evicted

    def location(self, kind: Kind) -> bytes:
        return LOCATION.pack(kind, _NO_BLOCK, self, 0)


def marker_in(location: bytes) -> int:
    """Return the Marker that a location holds, or 0 for an object that has bytes."""
    return int.from_bytes(location[9:13], "big") if location[1:9] == _NO_BLOCK else 0


def stored_length(location: bytes) -> int:
    """Return the bytes that an object takes in its block, which is 0 for a marker."""
    return 0 if location[1:9] == _NO_BLOCK else int.from_bytes(location[13:17], "big") & ~DELTA_BIT


def evicted_location(length: int) -> bytes:
    """Return the marker of a chunk that had this stored length. Workers of any version fetch it when it is read."""
    return LOCATION.pack(Kind.CHUNK, _NO_BLOCK, Marker.UNFETCHED, length)


def evicted_length(location: bytes) -> int:
    """Return the stored length that an evicted chunk had, or 0 for any other object."""
    return int.from_bytes(location[13:17], "big") if marker_in(location) == Marker.UNFETCHED else 0


def is_delta(location: bytes) -> bool:
    return len(location) == LOCATION.size and location[13] >= 0x80


def stored_value(txn: Txn, location: bytes) -> bytes:
    """Return the stored form at a location, which is empty if there is none."""
    if len(location) != LOCATION.size:
        return b""
    _, block_key, offset, length = LOCATION.unpack(location)
    return (txn.get(Table.BLOCKS, block_key) or b"")[offset : offset + (length & ~DELTA_BIT)]


def stored_chain(txn: Txn, object_id: ObjectId) -> list[bytes]:
    """Return the stored forms that an object needs: a whole one, and then the deltas in the order that they apply.

    The list is empty if any of them has no bytes.
    """
    get, objects, blocks = txn.raw.get, txn.handles[Table.OBJECTS], txn.handles[Table.BLOCKS]
    values: list[bytes] = []
    key: bytes = object_id
    while len(values) <= MAX_CHAIN and key and len(location := get(key, b"", objects)) == LOCATION.size:
        _, block_key, offset, length = LOCATION.unpack(location)
        value = get(block_key, b"", blocks)[offset : offset + (length & ~DELTA_BIT)]
        values.insert(0, value)
        if length < DELTA_BIT:
            return values if value else []
        key = value[codec.BASE_ID]
    return []


def plain_bytes(txn: Txn, kind: Kind, object_id: ObjectId) -> bytes:
    """Read and verify an object inside a transaction. Raises Damaged also if a marker stands in for it."""
    values = stored_chain(txn, object_id) or [b""]
    return codec.decode(kind, object_id, values[0], values[1:])


class Reader:
    """Reads, verifies and caches objects. Objects never change, so each is read in a transaction of its own."""

    fetches = True
    """Whether a read waits for an object that a lazy pull has yet to fetch. If not, the read raises NotFetched."""

    def __init__(self, db: Database, sharing: "Reader | None" = None, *, cache: int = _RECORD_CACHE) -> None:
        self.db = db
        self._records: Cache[Any] = sharing._records if sharing else Cache(cache)
        self._chunks: Cache[bytes] = sharing._chunks if sharing else Cache(_CHUNK_CACHE)
        self._collected_at = 0

    def load(self, kind: Kind, object_id: ObjectId) -> bytes:
        """Read an object's plain bytes from disk, and verify them against its id."""
        handles = self.db.handles
        marker = 0
        try:
            with self.db.env.begin(buffers=True) as raw:
                location = raw.get(object_id, db=handles[Table.OBJECTS])
                if location is not None:
                    _, block_key, offset, length = LOCATION.unpack(location)
                    if length >= DELTA_BIT:
                        return plain_bytes(Txn(raw, handles), kind, object_id)
                    block = raw.get(block_key, db=handles[Table.BLOCKS])
                    if block is not None:
                        return codec.decode(kind, object_id, block[offset : offset + length])
                    marker = marker_in(bytes(location))
        except (lmdb.Error, struct.error) as error:
            raise Damaged(f"{kind.name.lower()} {short(object_id)} cannot be read: {error}") from None
        if (lent := self.db.pins.lent(object_id)) is not None:
            return lent
        if marker == Marker.UNFETCHED and self.fetches:
            fetching.request(self.db.path, object_id, f"{kind.name.lower()} {short(object_id)}")
            return Reader.load(self, kind, object_id)
        raise self._absence_error(kind, object_id, marker)

    def _absence_error(self, kind: Kind, object_id: ObjectId, marker: int) -> Error:
        name = f"{kind.name.lower()} {short(object_id)}"
        if marker == Marker.PURGED:
            return Purged(f"{name} has been purged", "'avfs purge' removed these bytes for good")
        if marker == Marker.UNFETCHED:
            return fetching.NotFetched(f"{name} has not been fetched yet")
        if marker == Marker.LOST:
            return Damaged(f"{name} was lost to damage", "writing the same bytes again, anywhere, brings it back")
        return Damaged(f"{name} is missing", "run 'avfs check' to see what it affects")

    def rely_on(self, commit_id: ObjectId) -> None:
        """Declare that a commit's state is in use. A reader ignores this, and `Writer` overrides it."""

    def pinning(self, references: Sequence[Reference]) -> AbstractContextManager[bool]:
        """Keep objects from this process's collector during a block, which gets False if one is gone already."""
        return self.db.pins.holding(references, self._all_present)

    def _all_present(self, references: Sequence[Reference]) -> bool:
        with self.db.read() as txn:
            return all(txn.get(Table.OBJECTS, object_id) for _, object_id in references)

    def forget_chunks(self) -> None:
        self._chunks.clear()

    def forget_collected_pages(self) -> None:
        """Empty the cache of pages if a collection has ended since the last call.

        A collected page may come back as a marker, and what is below it gets markers only once it is fetched.
        """
        with self.db.read() as txn:
            collected_at = txn.counter(free_space.COLLECTED_AT)
        if collected_at != self._collected_at:
            self._records.clear()
            self._collected_at = collected_at

    def chunk(self, object_id: ObjectId) -> bytes:
        """Read a chunk through the cache, because a read that ends inside it will need it again soon."""
        data = self._chunks.get(object_id)
        if data is None:
            data = self.load(Kind.CHUNK, object_id)
            self._chunks.put(object_id, data, len(data) + 200)
        return data

    def record(self, kind: Kind, object_id: ObjectId, decode: Callable[[bytes], T]) -> T:
        """Read and decode a page or a commit through the cache. The result is shared: do not change it."""
        record: T | None = self._records.get(object_id)
        if record is None:
            data = self.load(kind, object_id)
            try:
                record = decode(data)
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                raise Damaged(f"{kind.name.lower()} {short(object_id)} is malformed: {error}") from None
            self._records.put(object_id, record, len(data))
        return record

    def starting_with(self, kind: Kind, digits: str) -> Iterator[ObjectId]:
        """Yield the ids of one kind that start with these lower-case hex digits."""
        for key, location in self.db.rows(Table.OBJECTS, bytes.fromhex(digits[: len(digits) & ~1])):
            if location[0] == kind and key.hex().startswith(digits):
                yield ObjectId(key)
