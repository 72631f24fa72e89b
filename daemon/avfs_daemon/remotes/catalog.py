"""What this host has learnt of where a remote's objects are. It is a SQLite file, so that memory stays flat."""

import enum
import sqlite3
import threading
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from avfs_common.errors import FailedPrecondition
from avfs_daemon.remotes.bucket import FrameLocation
from avfs_daemon.remotes.generations import Copy, Generation, PackLists, Shard
from avfs_daemon.remotes.hints import PREFIX_BYTES
from avfs_store.db.cache import Cache
from avfs_store.db.ids import ID_SIZE, ObjectId
from avfs_store.packs.manifest import Number

_SEGMENT_BYTES = 8 << 20
_SCHEMA = """
PRAGMA auto_vacuum = FULL;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA journal_size_limit = 4194304;
CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, value);
CREATE TABLE IF NOT EXISTS packs (id INTEGER PRIMARY KEY, name TEXT UNIQUE, fate DEFAULT 0, indexed DEFAULT 0);
CREATE TABLE IF NOT EXISTS copies (id, pack INTEGER, offset, length, PRIMARY KEY (id, pack)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS hints (prefix PRIMARY KEY, pack INTEGER, offset, length) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS purged (id PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS shards (number INTEGER PRIMARY KEY);
"""
_NEW_PACK = "INSERT INTO packs (name) VALUES (?)"
_ROWS_AT_ONCE = 10_000


class Index(msgspec.Struct, frozen=True):
    """The list of the objects in one pack."""

    frames: list[tuple[Number, Number, bytes]]  # offset, length, and the ids end to end
    purged: list[ObjectId] = []


class Fate(enum.IntEnum):
    """What is known of a pack."""

    KEPT = 0
    DOOMED = 1
    GONE = 2


class Catalog:
    """The indexes and hints that were read in one generation of a remote. A new generation empties it.

    A push may rely on a copy from an index, unless its pack is doomed. A hint is only good for reading.
    Each method that adds takes the generation in which its facts were read, and drops those of any other.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.lock = threading.RLock()
        self.segments: Cache[list[bytes]] = Cache(_SEGMENT_BYTES, ages=False)
        """The items of small log segments that this process has written, by id. They hold in every generation."""
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self._failing():
            self._sql = sqlite3.connect(path, check_same_thread=False)
            self._sql.executescript(_SCHEMA)
        known = self._fact("generation")
        self.is_new = known is None
        self.generation = msgspec.msgpack.decode(known, type=Generation) if known else Generation()

    def close(self) -> None:
        self._sql.close()

    def enter(self, generation: Generation) -> None:
        """Forget all that belongs to another generation."""
        with self.lock:
            if generation == self.generation and not self.is_new:
                return
            with self._writing():
                if generation != self.generation:
                    self._clear()
                    self._sql.execute("DELETE FROM packs")
                self._note("generation", msgspec.msgpack.encode(generation))
            self.generation, self.is_new = generation, False

    def empty(self) -> None:
        """Forget all that has been learnt, because some of it is wrong."""
        with self._writing():
            self._clear()

    @property
    def losses(self) -> int:
        """How often a pack that should be there has been found missing or damaged."""
        return self._fact("losses") or 0

    @property
    def has_lists(self) -> bool:
        return bool(self._fact("lists"))

    def add_lists(self, generation: Generation, lists: PackLists) -> None:
        with self._writing():
            if generation == self.generation:
                self._mark(lists.merged, "indexed = 1")
                self._mark(lists.doomed, f"fate = max(fate, {Fate.DOOMED})")
                self._add([], lists.purged)
                self._note("lists", True)

    def add_index(self, generation: Generation, pack: str, index: Index) -> None:
        """Record a pack's own index. Unless this host has just written the pack, add the generation's lists first."""
        copies = [
            Copy(ObjectId(ids[start : start + ID_SIZE]), pack, offset, length)
            for offset, length, ids in index.frames
            for start in range(0, len(ids), ID_SIZE)
        ]
        with self._writing():
            if generation == self.generation:
                self._mark([pack], "indexed = 1")
                self._add(copies, index.purged)

    def add_shard(self, generation: Generation, number: int, shard: Shard) -> None:
        with self._writing():
            if generation == self.generation:
                self._add(shard.listed(), shard.purged)
                self._sql.execute("INSERT OR IGNORE INTO shards VALUES (?)", (number,))

    def add_hints(self, hints: Iterable[tuple[bytes, FrameLocation]]) -> None:
        if listed := list(hints):
            with self._writing():
                packs = self._pack_ids(location.pack for _, location in listed)
                rows = [(prefix, packs[pack], offset, length) for prefix, (pack, offset, length) in listed]
                self._sql.executemany("INSERT OR REPLACE INTO hints VALUES (?, ?, ?, ?)", rows)

    def note_gone(self, generation: Generation, packs: Iterable[str], *, is_loss: bool) -> None:
        """Record that packs are missing. `is_loss` says that no collection can have deleted them."""
        with self._writing():
            if generation == self.generation:
                self._mark(packs, f"fate = {Fate.GONE}")
            if is_loss:
                self._note("losses", self.losses + 1)

    def note_loss(self) -> None:
        """Record that the remote is damaged, so that each workspace's next push checks it."""
        with self._writing():
            self._clear()
            self._note("losses", self.losses + 1)

    def note_damaged(self, location: FrameLocation) -> None:
        """Forget the copies in one frame, so that a push sends its objects again."""
        with self._writing():
            pack = self._pack_ids([location.pack])[location.pack]
            self._sql.execute("DELETE FROM copies WHERE pack = ? AND offset = ?", (pack, location.offset))
            self._note("losses", self.losses + 1)

    def packs(self) -> dict[str, tuple[Fate, bool]]:
        """Return each known pack's fate, and whether an index of it is known or can be had from a shard."""
        return {name: (Fate(fate), bool(indexed)) for _, name, fate, indexed in self._rows("SELECT * FROM packs")}

    def shards(self) -> set[int]:
        return {number for (number,) in self._rows("SELECT number FROM shards")}

    def __contains__(self, object_id: object) -> bool:
        """Whether a push may rely on the remote to have an object, as long as the generation lasts."""
        query = f"SELECT 1 FROM copies JOIN packs ON pack = packs.id WHERE copies.id = ? AND fate = {Fate.KEPT} LIMIT 1"
        return bool(self._rows(query, object_id))

    def locate(self, object_id: ObjectId, tried: Container[FrameLocation] = ()) -> FrameLocation | None:
        """Return the most promising place to read an object from, apart from those that have been `tried`."""
        for table, column, key in (("copies", "id", object_id), ("hints", "prefix", object_id[:PREFIX_BYTES])):
            query = (
                f"SELECT name, offset, length FROM {table} JOIN packs ON pack = packs.id "
                f"WHERE {table}.{column} = ? AND fate < {Fate.GONE} ORDER BY fate, pack DESC"
            )
            for row in self._rows(query, key):
                if (location := FrameLocation(*row)) not in tried:
                    return location
        return None

    def is_purged(self, object_id: ObjectId) -> bool:
        """Whether the remote has a marker for a chunk. Its bytes may still be in some other pack."""
        return bool(self._rows("SELECT 1 FROM purged WHERE id = ?", object_id))

    def purged(self) -> list[ObjectId]:
        return [object_id for (object_id,) in self._rows("SELECT id FROM purged")]

    def copies(self) -> Iterator[Copy]:
        """Yield every copy that is not known to be gone, in order of id."""
        query = (
            "SELECT copies.id, name, offset, length, pack FROM copies CROSS JOIN packs ON pack = packs.id "
            f"WHERE (copies.id, pack) > (?, ?) AND fate < {Fate.GONE} ORDER BY copies.id, pack LIMIT {_ROWS_AT_ONCE}"
        )
        last = (b"", 0)
        while rows := self._rows(query, *last):
            yield from (Copy(*row[:4]) for row in rows)
            last = (rows[-1][0], rows[-1][4])

    def _clear(self) -> None:
        for table in ("copies", "hints", "purged", "shards"):
            self._sql.execute(f"DELETE FROM {table}")
        # Another thread may be about to add the index of a doomed pack.
        self._sql.execute(f"DELETE FROM packs WHERE fate <> {Fate.DOOMED}")
        self._sql.execute("UPDATE packs SET indexed = 0")
        self._note("lists", None)

    def _add(self, copies: Sequence[Copy], purged: Sequence[ObjectId]) -> None:
        packs = self._pack_ids(copy.pack for copy in copies)
        rows = sorted((key, packs[pack], offset, length) for key, pack, offset, length in copies)
        self._sql.executemany("INSERT OR IGNORE INTO copies VALUES (?, ?, ?, ?)", rows)
        self._sql.executemany("INSERT OR IGNORE INTO purged VALUES (?)", [(key,) for key in purged])

    def _pack_ids(self, packs: Iterable[str]) -> dict[str, int]:
        found = {}
        for name in dict.fromkeys(packs):
            rows = self._sql.execute("SELECT id FROM packs WHERE name = ?", (name,)).fetchall()
            found[name] = rows[0][0] if rows else self._sql.execute(_NEW_PACK, (name,)).lastrowid or 0
        return found

    def _mark(self, packs: Iterable[str], change: str) -> None:
        rows = [(pack_id,) for pack_id in self._pack_ids(packs).values()]
        self._sql.executemany(f"UPDATE packs SET {change} WHERE id = ?", rows)

    def _fact(self, name: str) -> Any:
        rows = self._rows("SELECT value FROM facts WHERE name = ?", name)
        return rows[0][0] if rows else None

    def _note(self, name: str, value: object) -> None:
        self._sql.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", (name, value))

    def _rows(self, query: str, *arguments: object) -> list[Any]:
        try:
            with self.lock:
                return self._sql.execute(query, arguments).fetchall()
        except sqlite3.Error as error:
            raise self._failure(error) from None

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with self.lock, self._failing(), self._sql:
            yield

    @contextmanager
    def _failing(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise self._failure(error) from None

    def _failure(self, error: sqlite3.Error) -> FailedPrecondition:
        return FailedPrecondition(
            f"cannot use the cache {self.path}: {error}", "free some space; or stop the daemon, and delete that folder"
        )
