"""The garbage collector. It marks with no lock held, and sweeps in short transactions between those of writers.

Each transaction leaves a store in which whatever is present is complete, so it can be killed at any point.
A delta does not keep its base alive: before a base goes, the deltas that stay are encoded anew.
"""

import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from itertools import islice
from typing import NamedTuple

from avfs_common.errors import Damaged, Error, NoSpace
from avfs_store.db import free_space, gc_roots
from avfs_store.db.batch_size import BatchSize
from avfs_store.db.database import Database, Txn
from avfs_store.db.fetching import NotFetched
from avfs_store.db.ids import ID_SIZE, IdSet, Kind, ObjectId, Reference
from avfs_store.db.objects import Reader, is_delta, stored_length
from avfs_store.db.pacing import Pace
from avfs_store.db.tables import Table
from avfs_store.history import host_folders, workspaces
from avfs_store.maintenance import object_graph, repack
from avfs_store.maintenance.delta_making import make_deltas
from avfs_store.maintenance.deltas import Deltas
from avfs_store.records import receipts

RECEIPT_SECONDS = 7 * 86400

_SWEEP_OBJECTS = 2000
# Busy writers always have something new. Marking this much of it under the write lock lets the sweep go on.
_MARKS_UNDER_LOCK = 2000
_PARENT_KINDS = frozenset(Kind) - {Kind.CHUNK}


class Collected(NamedTuple):
    """What a collection removed: objects, their bytes, expired receipts, and the slots of dead readers."""

    objects: int
    freed: int  # stored bytes of those objects
    receipts: int
    readers: int


class Collection:
    """One garbage collection. A store has at most one at a time, in the process whose reads are pinned."""

    def __init__(self, db: Database, pace: Pace | None = None) -> None:
        self._db = db
        # Its own reader, so that it pushes nothing out of the cache that requests use.
        # It reads each page once, so a cache would only make the daemon grow with the store.
        self._reader = Reader(db, cache=0)
        self._reader.fetches = False
        self._pace = pace or Pace()
        self._size = BatchSize()
        self._marked = IdSet()
        self._waiting: list[Reference] = []
        self._last_note: bytes | None = None
        self._objects = self._freed = 0

    def run(self, *, thorough: bool = False) -> Collected:
        """Collect to the end. With `thorough`, every block that holds any garbage is rewritten."""
        for _ in self.steps(thorough=thorough):
            pass
        return self.result

    def steps(self, *, thorough: bool = False) -> Iterator[None]:
        """Collect step by step, yielding wherever other transactions can come between the collector's own."""
        db = self._db
        readers = db.env.reader_check()
        with suppress(Damaged, NotFetched):
            host_folders.forget_unused(self._reader)
        with db.write() as txn:
            self._size.note(txn)
            gc_roots.begin_collection(txn)
            size = free_space.in_use(txn)
            txn.delete(Table.META, free_space.RELEASED)
        try:
            yield
            with db.read() as txn:
                roots = list(object_graph.roots(txn))
                pointers = [pointer for _, pointer in workspaces.POINTERS.scan(txn)]
                heads = [*(pointer.head for pointer in pointers), *host_folders.held(txn)]
            self._waiting += (reference for pointer in pointers for reference in pointer.state.references())
            self._mark_waiting()
            current = self._marked.copy()
            self._waiting += roots
            self._catch_up()
            deltas = Deltas(db, self._pace)
            yield from self._rebase(deltas)
            garbage = self._garbage(deltas)
            while batch := list(islice(garbage, self._size.of(_SWEEP_OBJECTS))):
                yield
                while not self._sweep(batch, deltas):
                    self._catch_up()
        finally:
            # If this fails, writers go on taking notes until the next run or start.
            with suppress(Error), db.write() as txn:
                gc_roots.end_collection(txn)
        if db.format() >= 2:
            # On a full disk it is the repacking that makes room.
            with suppress(NoSpace):
                yield from make_deltas(self._recent_reader(), Deltas(db, self._pace), heads, current, self._pace)
        yield from repack.repack(db, self._pace, thorough=thorough)
        expired = self._expire_receipts()
        with db.write() as txn:
            # What was written meanwhile has not been looked at, so it counts towards the next run.
            txn.set_counter(free_space.COLLECTED_SIZE, min(free_space.in_use(txn), max(size - self._freed, 0)))
            txn.set_counter(free_space.COLLECTED_AT, time.time_ns())
        self.result = Collected(self._objects, self._freed, expired, readers)

    def _recent_reader(self) -> Reader:
        """Make a reader with a small cache, for comparing commits: each is read as a child and then as a parent."""
        reader = Reader(self._db, cache=256 << 10)
        reader.fetches = False
        return reader

    def _catch_up(self) -> None:
        """Mark all that is waiting, and all that writers and reads have touched since the last look."""
        with self._db.read() as txn:
            self._take_notes(txn)
        self._mark_waiting()

    def _mark_waiting(self) -> None:
        while self._waiting:
            self._mark(*self._waiting.pop())
            self._pace()

    def _take_notes(self, txn: Txn) -> None:
        for self._last_note, value in txn.scan(Table.TOUCHED, after=self._last_note):  # noqa: B020
            self._wait_for(gc_roots.decode_references(value))
        self._wait_for(self._db.pins.held())

    def _wait_for(self, references: Iterable[Reference]) -> None:
        for kind, object_id in references:
            if object_id not in self._marked:
                self._waiting.append((kind, object_id))
            elif kind == Kind.COMMIT:
                # It may have been pruned when it was marked, and have got its state back since.
                self._waiting += (found for found in self._below(kind, object_id) if found[1] not in self._marked)

    def _mark(self, kind: Kind, object_id: ObjectId) -> None:
        if self._marked.add(object_id) and kind != Kind.CHUNK:
            self._waiting += self._below(kind, object_id)

    def _below(self, kind: Kind, object_id: ObjectId) -> list[Reference]:
        try:
            return object_graph.known_references(self._reader, kind, object_id)
        except Damaged as error:
            raise Damaged(
                f"garbage cannot be told from what is needed, because {error.message}",
                "'avfs check' shows what that affects, and after 'avfs check --repair' collection works again",
            ) from None

    def _is_unmarked(self, object_id: ObjectId) -> bool:
        return object_id not in self._marked

    def _rebase(self, deltas: Deltas) -> Iterator[None]:
        """Move the marked deltas off the unmarked bases. With no room for that, keep the bases of chunks for now."""
        for delta in deltas.stranded(self._is_unmarked):
            # A page that was kept would keep all below it.
            if deltas.has_room or deltas.kind_of(delta) != Kind.CHUNK:
                deltas.rebase(delta, self._is_unmarked)
            else:
                for base in deltas.chain(delta):
                    self._marked.add(base)
            if deltas.is_due():
                yield
                deltas.flush()
        yield
        deltas.flush()

    def _garbage(self, deltas: Deltas) -> Iterator[ObjectId]:
        """Yield the unmarked objects, parents before children. A writer may yet claim any of them.

        Deltas come before their bases too, so that the sweep need not make them whole. That is impossible only where
        a page is a delta on one that refers to it, as when a folder was moved into a new one of the same name.
        """
        pages, is_cyclic = self._children_first(deltas, chunks=False)
        if is_cyclic:
            pages, _ = self._children_first(None, chunks=False)
        for order in (pages, self._children_first(deltas, chunks=True)[0]):
            for end in range(len(order), 0, -ID_SIZE):
                yield ObjectId(bytes(order[end - ID_SIZE : end]))
        yield from (object_id for location, object_id in self._unmarked() if _kind(location) not in _PARENT_KINDS)

    def _unmarked(self) -> Iterator[tuple[bytes, ObjectId]]:
        for key, location in self._db.rows(Table.OBJECTS):
            self._pace()
            if key not in self._marked:
                yield location, ObjectId(key)

    def _children_first(self, deltas: Deltas | None, *, chunks: bool) -> tuple[bytearray, bool]:
        """Order the unmarked pages and commits, or the unmarked chunks that are deltas, and report any cycle.

        With `deltas`, a base counts as a child of each delta on it.
        """
        order, visited, ordered, is_cyclic = bytearray(), IdSet(), IdSet(), False
        for location, start in self._unmarked():
            first = _kind(location)
            is_wanted = first == Kind.CHUNK and is_delta(location) if chunks else first in _PARENT_KINDS
            stack = [(Kind(first), start, False)] if is_wanted else []
            while stack:
                kind, object_id, finished = stack.pop()
                if finished:
                    order += object_id
                    ordered.add(object_id)
                elif (kind == Kind.CHUNK) != chunks or object_id in self._marked:
                    continue
                elif visited.add(object_id):
                    self._pace()
                    stack.append((kind, object_id, True))
                    if base := deltas and deltas.base_of(object_id):
                        stack.append((kind, base, False))
                    with suppress(Damaged):
                        below = object_graph.known_references(self._reader, kind, object_id)
                        stack += ((*found, False) for found in below)
                else:
                    is_cyclic |= object_id not in ordered
        return order, is_cyclic

    def _sweep(self, batch: list[ObjectId], deltas: Deltas) -> bool:
        """Delete the batch's objects that are still unmarked.

        Return False, with nothing deleted, if writers have touched more than can be marked at once.
        """
        with ExitStack() as until_committed, self._db.write() as txn:
            until_committed.enter_context(self._db.pins.sweeping)
            self._size.note(txn)
            self._take_notes(txn)
            for _ in range(_MARKS_UNDER_LOCK):
                if not self._waiting:
                    break
                self._mark(*self._waiting.pop())
            if self._waiting:
                return False
            txn.clear(Table.TOUCHED, b"")
            going = {object_id for object_id in batch if object_id not in self._marked}
            deltas.make_independent(txn, going)
            for object_id in going:
                location = txn.get(Table.OBJECTS, object_id)
                if location is not None:
                    txn.delete(Table.OBJECTS, object_id)
                    if location[:1] == bytes((Kind.COMMIT,)):
                        txn.delete(Table.PRUNED, object_id)
                    self._objects += 1
                    self._freed += stored_length(location)
        return True

    def _expire_receipts(self) -> int:
        oldest = time.time_ns() - RECEIPT_SECONDS * 10**9
        rows = self._db.rows(Table.REQUESTS)
        expired = (key for key, value in rows if receipts.RECEIPTS.decode(value).time < oldest)
        count = 0
        while keys := list(islice(expired, _SWEEP_OBJECTS)):
            with self._db.write() as txn:
                for key in keys:
                    txn.delete(Table.REQUESTS, key)
            count += len(keys)
        return count


def _kind(location: bytes) -> int:
    return int.from_bytes(location[:1], "big")
