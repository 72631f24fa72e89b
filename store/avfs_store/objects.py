"""Reading objects. They are packed into blocks, because LMDB wastes a quarter of the space on values of a few KiB."""

import struct
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import lmdb
import msgspec

from avfs_store import codec
from avfs_store.cache import Cache
from avfs_store.database import Database
from avfs_store.errors import Damaged
from avfs_store.ids import Kind, ObjectId, short
from avfs_store.tables import Table

LOCATION = struct.Struct(">B8sII")
"""Kind, block key, offset in the block, stored length."""

# In encoded bytes. Decoded pages take about five times as much.
_RECORD_CACHE = 8 << 20
_CHUNK_CACHE = 8 << 20

T = TypeVar("T")


class Reader:
    """Gives verified objects. Objects never change, so no read needs to outlast one object."""

    def __init__(self, db: Database, sharing: "Reader | None" = None) -> None:
        self.db = db
        self._records: Cache[Any] = sharing._records if sharing else Cache(_RECORD_CACHE)
        self._chunks: Cache[bytes] = sharing._chunks if sharing else Cache(_CHUNK_CACHE)

    def load(self, kind: Kind, object_id: ObjectId) -> bytes:
        """The plain bytes, read from disk and verified."""
        handles = self.db.handles
        try:
            with self.db.env.begin(buffers=True) as raw:
                location = raw.get(object_id, db=handles[Table.OBJECTS])
                if location is not None:
                    _, block_key, offset, length = LOCATION.unpack(location)
                    block = raw.get(block_key, db=handles[Table.BLOCKS])
                    if block is not None:
                        return codec.decode(kind, object_id, block[offset : offset + length])
        except (lmdb.Error, struct.error) as error:
            raise Damaged(f"{kind.name.lower()} {short(object_id)} cannot be read: {error}") from None
        raise Damaged(f"{kind.name.lower()} {short(object_id)} is missing", "run 'avfs check' to see what it affects")

    def chunk(self, object_id: ObjectId) -> bytes:
        """A chunk that may be needed again soon, as when a read ends inside it."""
        data = self._chunks.get(object_id)
        if data is None:
            data = self.load(Kind.CHUNK, object_id)
            self._chunks.put(object_id, data, len(data) + 200)
        return data

    def record(self, kind: Kind, object_id: ObjectId, decode: Callable[[bytes], T]) -> T:
        """A decoded page or commit. It is shared: do not change it."""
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
        """The objects of one kind whose ids start with these lower-case hex digits."""
        for key, location in self.db.rows(Table.OBJECTS, bytes.fromhex(digits[: len(digits) & ~1])):
            if location[0] == kind and key.hex().startswith(digits):
                yield ObjectId(key)
