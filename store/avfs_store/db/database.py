"""The LMDB environment: opening it, its format version, and transactions."""

import errno
import os
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice, takewhile
from pathlib import Path
from typing import Any, Generic, TypeVar

import lmdb
import msgspec

from avfs_common.errors import Damaged, Error, FailedPrecondition, NoSpace
from avfs_store.db import address_space
from avfs_store.db.ids import ObjectId
from avfs_store.db.pins import Pins
from avfs_store.db.tables import MERGES_INDEXED, Table, key_number, number_key

FORMAT_VERSION = 2
"""The format of a new store. An older store keeps its own until `maintenance.upgrade` raises it."""
DATA_FILE = "data.mdb"

_MAX_READERS = 4096
_ROWS_PER_READ = 128
_MIN_HEADROOM, _GROWTH = 128 << 10, 512 << 10

T = TypeVar("T")


class Txn:
    """One transaction. A write transaction must end on the thread that began it."""

    def __init__(self, raw: Any, handles: dict[Table, Any]) -> None:
        self.raw = raw
        self.handles = handles

    def get(self, table: Table, key: bytes) -> bytes | None:
        value: bytes | None = self.raw.get(key, db=self.handles[table])
        return value

    def put(self, table: Table, key: bytes, value: bytes) -> None:
        self.raw.put(key, value, db=self.handles[table])

    def delete(self, table: Table, key: bytes) -> None:
        self.raw.delete(key, db=self.handles[table])

    def cursor(self, table: Table) -> Any:
        return self.raw.cursor(db=self.handles[table])

    def scan(
        self, table: Table, prefix: bytes = b"", *, after: bytes | None = None, reverse: bool = False
    ) -> Iterator[tuple[bytes, bytes]]:
        """Yield the rows whose keys start with `prefix`, from just past the key `after` in the scan's direction."""
        cursor = self.cursor(table)
        if reverse:
            found = cursor.prev() if cursor.set_range(after or prefix.ljust(511, b"\xff")) else cursor.last()
        else:
            found = cursor.set_range(after or prefix)
            if found and cursor.key() == after:
                found = cursor.next()
        if not found:
            return iter(())
        rows = cursor.iterprev() if reverse else cursor.iternext()
        return takewhile(lambda row: row[0].startswith(prefix), rows) if prefix else rows

    def clear(self, table: Table, prefix: bytes) -> None:
        """Delete the rows whose keys start with `prefix`."""
        cursor = self.cursor(table)
        while cursor.set_range(prefix) and cursor.key().startswith(prefix):
            cursor.delete()

    def counter(self, name: bytes) -> int:
        """Return a counter from the META table, or 0 if it has never been set."""
        return key_number(self.get(Table.META, name) or b"")

    def set_counter(self, name: bytes, value: int) -> None:
        self.put(Table.META, name, number_key(value))

    def format(self) -> int:
        """Return the store's format version. Store nothing that a reader of that version would misread."""
        return self.counter(b"format")


class Database:
    """An open store, which is created if absent. A process may open a store once, and only after any fork."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = path / DATA_FILE
        self.pins = Pins()
        self.newly_unfetched: deque[ObjectId] = deque()
        """The objects that this process has marked as unfetched, until the background fill takes note of them."""
        try:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise FailedPrecondition(f"cannot make a store at {path}: {error.strerror}") from None
        try:
            self.env: Any = address_space.open_environment(
                path, max_dbs=64, max_readers=_MAX_READERS, mode=0o600, lib_version=0
            )
        except lmdb.Error as error:
            raise self._explain(error) from None
        self._page_size: int = self.env.stat()["psize"]
        self._known_size = 0
        self.handles: dict[Table, Any] = {}
        try:
            self._open_tables()
            # A process that was killed while reading stops all reuse of pages until its slot is cleared.
            self.env.reader_check()
        except BaseException:
            self.env.close()
            raise

    def _open_tables(self) -> None:
        with self.write() as txn:
            self.handles[Table.META] = self.env.open_db(Table.META.encode(), txn=txn.raw)
            version = txn.format()
            if version > FORMAT_VERSION:
                raise FailedPrecondition(
                    f"the store at {self.path} has format {version}, and this avfs reads up to {FORMAT_VERSION}",
                    "upgrade avfs; the store has not been changed",
                )
            if version == 0:
                txn.set_counter(b"format", FORMAT_VERSION)
            # A compaction by a writer that does not know this table drops it, and keeps the counter.
            if txn.raw.get(Table.MERGE_EVENTS.encode()) is None:
                txn.delete(Table.META, MERGES_INDEXED)
            for table in Table:
                self.handles[table] = self.env.open_db(table.encode(), txn=txn.raw)

    def close(self) -> None:
        self.env.close()

    def format(self) -> int:
        """Return the store's format version, which can rise while the store is open, and never falls."""
        with self.read() as txn:
            return txn.format()

    @contextmanager
    def read(self, *, buffers: bool = False) -> Iterator[Txn]:
        """Open a read transaction. Keep it short: LMDB reuses no page while a reader lives."""
        try:
            with self.env.begin(buffers=buffers) as raw:
                yield Txn(raw, self.handles)
        except lmdb.Error as error:
            raise self._explain(error) from None

    @contextmanager
    def write(self, *, buffers: bool = False) -> Iterator[Txn]:
        """Open a write transaction, which commits and syncs when the block ends. An exception aborts it."""
        try:
            with self.env.begin(write=True, buffers=buffers) as raw:
                yield Txn(raw, self.handles)
        except lmdb.Error as error:
            raise self._explain(error) from None

    def reveal_last_commit(self) -> None:
        """Let readers see a commit whose writer was killed just after storing it. Nothing is written.

        LMDB hides such a commit until another process takes the write lock.
        """
        try:
            self.env.begin(write=True).abort()
        except lmdb.Error as error:
            raise self._explain(error) from None

    def rows(
        self, table: Table, prefix: bytes = b"", *, after: bytes | None = None, reverse: bool = False
    ) -> Iterator[tuple[bytes, bytes]]:
        """Yield rows as `Txn.scan` does, in many short transactions, so that a slow consumer pins no pages."""
        while True:
            with self.read() as txn:
                rows = list(islice(txn.scan(table, prefix, after=after, reverse=reverse), _ROWS_PER_READ))
            yield from rows
            if len(rows) < _ROWS_PER_READ:
                return
            after = rows[-1][0]

    def copy_to(self, descriptor: int) -> None:
        """Write a consistent copy of the store, without its free pages, to an open file."""
        try:
            self.env.copyfd(descriptor, compact=True)
        except lmdb.Error as error:
            raise self._explain(error) from None

    def file_size(self) -> int:
        return self._file.stat().st_size

    def keep_headroom(self) -> None:
        """Grow the file ahead of its pages, with real zeros: a commit that grows it must also sync its metadata.

        Call it inside a write transaction, whose lock keeps every other process from writing at the end.
        """
        wanted = self.env.info()["last_pgno"] * self._page_size + _MIN_HEADROOM
        if self._known_size < wanted:
            # On a full disk the commit may still fit into free pages.
            with suppress(OSError), open(os.open(self._file, os.O_WRONLY | os.O_APPEND), "ab", buffering=0) as file:
                if file.seek(0, os.SEEK_END) < wanted:
                    file.write(bytes(_GROWTH))
                self._known_size = file.tell()

    def _explain(self, error: Exception) -> Error:
        """Translate an LMDB error into one that a user can act on."""
        if isinstance(error, lmdb.MapFullError | lmdb.MapResizedError):
            return address_space.outgrown(self.path, self.env)
        # LMDB reports a short write as EIO, so only the disk can tell whether it is full.
        disk = os.statvfs(self.path)
        out_of_room = isinstance(error, lmdb.DiskError) or os.strerror(errno.EDQUOT) in str(error)
        if out_of_room or disk.f_bavail * disk.f_frsize < 1 << 20:
            return NoSpace(f"the disk that holds {self.path} is full", "free some space there, and try again")
        if isinstance(error, lmdb.CorruptedError | lmdb.InvalidError | lmdb.PageNotFoundError):
            return Damaged(f"the store at {self.path} is damaged: {error}", "go back to a backup of it")
        return Error(f"the store at {self.path} failed: {error}")


class Records(Generic[T]):
    """A table whose values are MessagePack records of one type."""

    def __init__(self, table: Table, record_type: type[T]) -> None:
        self.table = table
        self._decoder = msgspec.msgpack.Decoder(record_type)

    def decode(self, value: bytes) -> T:
        try:
            return self._decoder.decode(value)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise Damaged(f"a record in the table '{self.table}' is damaged: {error}") from None

    def get(self, txn: Txn, key: bytes) -> T | None:
        value = txn.get(self.table, key)
        return None if value is None else self.decode(value)

    def put(self, txn: Txn, key: bytes, record: T) -> None:
        txn.put(self.table, key, msgspec.msgpack.encode(record))

    def scan(self, txn: Txn, prefix: bytes = b"") -> Iterator[tuple[bytes, T]]:
        for key, value in txn.scan(self.table, prefix):
            yield key, self.decode(value)
