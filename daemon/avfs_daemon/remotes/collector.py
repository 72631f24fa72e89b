"""Freeing space in a remote, beside hosts that push and read.

1. Mark what the newest pointers keep, and choose the packs to give up. Copy what is marked out of those.
2. Begin a generation, which dooms those packs for good and has a merged index of the others.
3. Mark what every pointer since then keeps, and copy that out too. A push that comes later has heeded the generation.
4. Delete the doomed packs, and the pointers that were already out of date in step 1.
"""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from avfs_common.errors import Damaged
from avfs_daemon.remotes import host_records, lost_pointers, pack_writer, pointers, repacking
from avfs_daemon.remotes.bucket import FrameLocation, index_location
from avfs_daemon.remotes.catalog import Fate
from avfs_daemon.remotes.conversion import converted_views
from avfs_daemon.remotes.finder import Finder
from avfs_daemon.remotes.generations import Census, Copy, Generation, PackLists, Shard
from avfs_daemon.remotes.inventory import Inventory, Overtaken
from avfs_daemon.remotes.marking import WORKSPACES_AT_ONCE, Marking
from avfs_daemon.remotes.parallel import in_parallel
from avfs_daemon.remotes.pointers import Pointers, Published, RemotePointer
from avfs_daemon.remotes.publishing import View
from avfs_daemon.remotes.storage import Entry, Missing
from avfs_store.db.ids import Kind, ObjectId, Reference
from avfs_store.packs import object_frames
from avfs_store.packs.frames import HEADER_BYTES
from avfs_store.packs.object_frames import PackedObject

DEFAULT_GRACE_SECONDS = 86400.0
_MOST_WASTE = 0.1
_SMALL_PACK = pack_writer.PACK_BYTES // 8


class Erasure(NamedTuple):
    """Chunks that a purge takes out of the remote."""

    chunks: frozenset[ObjectId]
    family: bytes  # the identity of the workspace that loses them, with its forks
    everywhere: bool  # other workspaces lose them too


@dataclass
class Collected:
    """What a collection did, or would do."""

    generation: int = 0
    packs_deleted: int = 0
    packs_written: int = 0
    pointers_deleted: int = 0
    freed: int = 0
    size: int = 0  # of the packs afterwards
    waiting: int = 0  # unused, but within the grace
    holders: list[str] = field(default_factory=list)  # the other workspaces that keep chunks of an erasure
    unreadable: list[str] = field(default_factory=list)  # the packs that stay because their indexes are damaged


class Collector:
    """One collection. `finder` is the host's own, for the few changes to pointers that it makes."""

    def __init__(
        self,
        inventory: Inventory,
        finder: Finder,
        grace: float,
        check_cancelled: Callable[[], None],
        erasure: Erasure | None = None,
    ) -> None:
        self._inventory = inventory
        self._finder = finder
        self._bucket, self._catalog = inventory.bucket, inventory.catalog
        self._grace = grace
        self._check_cancelled = check_cancelled
        self._erasure = erasure
        self._erased = set(erasure.chunks if erasure else ())
        self._marking = Marking(inventory, check_cancelled)
        # Marked apart, or a page that the family has reached first would hide that they too keep a chunk.
        self._outsiders = Marking(inventory, check_cancelled) if erasure else self._marking
        self._census = inventory.generations.workspaces(inventory.began)
        self._newest: dict[str, RemotePointer] = {}
        self._purged: set[ObjectId] = set()  # the chunks for which the next generation has a marker
        self._report = Collected()

    def run(self, *, dry_run: bool = False) -> Collected:
        self._bucket.refuse_if_old("delete anything")
        inventory, report = self._inventory, self._report
        listed, packs = self._mark(dry_run=dry_run)
        outdated = [
            Pointers(self._bucket, name).files.path(number)
            for name, newest in self._newest.items()
            for number in listed[name]
            if 0 < newest.first < number < newest.number
        ]
        doomed, moving = self._choose(packs)
        report.packs_deleted, report.pointers_deleted = len(doomed), len(outdated)
        report.generation = inventory.began.number
        written = {}
        if not dry_run and (doomed or outdated or self._erased or self._has_unmerged(packs)):
            written = self._copy(moving)
            generation = self._begin(packs.keys() - doomed | written.keys(), doomed)
            self._mark()
            written |= self._copy(*self._stranded(doomed))
            # A later collection may have deleted pointers that this one had to read.
            inventory.check_alone()
            paths = [*(f"packs/{name}" for name in sorted(doomed)), *outdated]
            self._bucket.storage.delete([*paths, *inventory.generations.replaced_indexes(generation)])
            report.generation, report.packs_written = generation.number, len(written)
            report.freed = sum(packs[name].size for name in doomed) - sum(written.values())
        report.size = sum(entry.size for entry in packs.values()) - report.freed
        return report

    def _mark(self, *, dry_run: bool = False) -> tuple[dict[str, dict[int, int]], dict[str, Entry]]:
        """Mark from the newest pointers, or the second time from all that have come since. Returns both listings."""
        is_first = self._inventory.expected == self._inventory.began.number
        listed, found = self._read_pointers(is_first=is_first)
        if is_first and (lost := lost_pointers.vanished(self._census, found)):
            raise Pointers(self._bucket, lost[0]).loss()
        if not dry_run and any(list(in_parallel(lambda pointer: self._tidy(pointer, listed), self._newest_of(found)))):
            listed, found = self._read_pointers(is_first=is_first)
        self._newest |= {pointer.name: pointer for pointer in found}
        # A purge has no grace for packs. That must not cost a stopped host the other files that it has evicted.
        grace = DEFAULT_GRACE_SECONDS if self._erasure else self._grace
        records = host_records.every(self._bucket, needed_for=host_records.PIN_SECONDS + grace)
        packs = self._inventory.take_stock()
        for marking in {self._marking, self._outsiders}:
            marking.retry()
        # A proposal need not be whole: if it is not, its pusher finds the generation changed, and starts over.
        for states, is_whole in (([it.current for it in found], True), ([it.proposed for it in found], False)):
            for start in range(0, len(states), WORKSPACES_AT_ONCE):
                self._mark_published(list(filter(None, states[start : start + WORKSPACES_AT_ONCE])), is_whole=is_whole)
        for holder, record in records.items():
            for pin in record.pins if record.age < host_records.PIN_SECONDS + grace else ():
                self._marking.mark(pin)
            if record.age > host_records.MAX_LEASE_SECONDS + grace and not dry_run:
                self._bucket.storage.delete([host_records.path_of(holder)])
        return listed, packs

    def _read_pointers(self, *, is_first: bool) -> tuple[dict[str, dict[int, int]], list[RemotePointer]]:
        listed = pointers.every_number(self._bucket)
        wanted = [
            (name, number)
            for name, numbers in listed.items()
            for number in ([max(numbers)] if is_first else numbers)
            if name not in self._newest or number > self._newest[name].number
        ]

        def read(place: tuple[str, int]) -> RemotePointer:
            if pointer := Pointers(self._bucket, place[0]).read(place[1]):
                return pointer
            self._inventory.check_alone()
            raise Damaged(f"{self._bucket.url} has lost a pointer of {place[0]}")

        return listed, list(in_parallel(read, wanted))

    @staticmethod
    def _newest_of(found: list[RemotePointer]) -> Iterable[RemotePointer]:
        return {pointer.name: pointer for pointer in found}.values()

    def _tidy(self, pointer: RemotePointer, listed: dict[str, dict[int, int]]) -> bool:
        """Convert a workspace from format 1, or drop a proposal whose pusher has gone. Returns whether it did."""
        if not pointer.first or (pointer.current and not pointer.current.has_logs):
            return bool(next(converted_views(self._finder, pointer.name)))
        is_young = self._is_young(listed[pointer.name][pointer.number], host_records.PIN_SECONDS)
        # A purge cannot wait for a proposal, whose rows may quote the file. A pusher that lives starts over.
        if pointer.proposed and (self._erasure or not is_young):
            view = View(self._finder, pointer.name, pointer.number)
            return view.pointer == pointer and view.set(view.current)
        return False

    def _mark_published(self, states: list[Published], *, is_whole: bool) -> None:
        erasure = self._erasure
        spared = [each for each in states if erasure and not (erasure.everywhere or each.is_within(erasure.family))]
        for marking, some in ((self._outsiders, spared), (self._marking, [it for it in states if it not in spared])):
            before = len(marking.missing)
            marking.mark_all(some)
            if is_whole and len(marking.missing) > before:
                self._inventory.check_alone()
                raise self._damage(some, marking.missing[before])
        if spared and (kept := {chunk for chunk in self._erased if chunk in self._outsiders}):
            self._erased -= kept
            self._report.holders += [
                name for name, alone in self._each_alone(spared) if any(it in alone for it in kept)
            ]

    def _each_alone(self, states: list[Published]) -> Iterator[tuple[str, Marking]]:
        """Mark workspaces one by one, to learn which of them reaches something."""
        for published in states:
            (marking := Marking(self._inventory, self._check_cancelled)).mark_all([published])
            yield published.name, marking

    def _damage(self, states: list[Published], lost: Reference) -> Damaged:
        name = next((name for name, alone in self._each_alone(states) if alone.missing), "a workspace")
        return Damaged(
            f"nothing was deleted, because it is not known what {name} needs: {self._inventory.lack(*lost).message}",
            f"repair it with 'avfs push {name} --repair' on its owner's host, or delete it from the remote",
        )

    def _is_marked(self, object_id: ObjectId) -> bool:
        return object_id in self._marking or object_id in self._outsiders

    def _is_young(self, modified: int, more: float = 0) -> bool:
        return self._grace + more > 0 and time.time_ns() - modified < (self._grace + more) * 1e9

    def _by_object(self) -> Iterator[tuple[ObjectId, list[Copy]]]:
        for object_id, copies in groupby(self._catalog.copies(), key=lambda copy: copy.id):
            yield object_id, list(copies)

    def _choose(self, packs: dict[str, Entry]) -> tuple[set[str], list[ObjectId]]:
        """Return the packs to doom, and the objects to copy out of them."""
        known = self._catalog.packs()
        doomed = {name for name in packs if known.get(name, (Fate.KEPT,))[0] == Fate.DOOMED}

        def best(copies: list[Copy]) -> Copy:
            # The newest, because a repair leaves a damaged copy behind.
            return max(copies, key=lambda copy: packs[copy.pack].modified if copy.pack in packs else 1 << 63)

        total, live = Counter[FrameLocation](), Counter[FrameLocation]()
        for object_id, copies in self._by_object():
            total.update(FrameLocation(*copy[1:]) for copy in copies)
            if self._is_marked(object_id) and object_id not in self._erased:
                live[FrameLocation(*best(copies)[1:])] += 1
        used = Counter[str]()
        for frame, count in live.items():
            used[frame.pack] += frame.length * count // total[frame]
        small = set()
        # A pack whose index cannot be read may hold anything.
        self._report.unreadable = [name for name in packs if name not in doomed and not known.get(name, (0, False))[1]]
        for name in sorted(packs.keys() - doomed - set(self._report.unreadable)):
            room = index_location(name).offset - HEADER_BYTES
            waste = room - used[name]
            if waste and not self._erasure and self._is_young(packs[name].modified):
                self._report.waiting += waste
            elif waste > (0 if self._erasure else room * _MOST_WASTE):
                doomed.add(name)
            elif room < _SMALL_PACK:
                small.add(name)
        doomed |= small if len(small) > 1 else set()
        self._report.freed = sum(packs[name].size - used[name] for name in doomed)

        def at_stake() -> Iterator[Copy]:
            for object_id, copies in self._by_object():
                is_needed = self._is_marked(object_id) and object_id not in self._erased
                if is_needed and any(copy.pack in doomed for copy in copies):
                    yield best(copies)

        # A copy that is to be the last must be sound. Reading drops a damaged one from the catalog.
        for _ in self._inventory.read({FrameLocation(*copy[1:]) for copy in at_stake() if copy.pack not in doomed}):
            self._check_cancelled()
        return doomed, [copy.id for copy in at_stake() if copy.pack in doomed]

    def _has_unmerged(self, packs: Collection[str]) -> bool:
        if self._inventory.has_lost_index:
            return True
        try:
            return set(packs) != set(self._inventory.generations.pack_lists(self._inventory.began).merged)
        except (Missing, Damaged):
            return True

    def _stranded(self, doomed: set[str]) -> tuple[list[ObjectId], list[ObjectId]]:
        """Return the marked objects that are only in doomed packs, and the markers that the new index lacks."""
        objects = [
            object_id
            for object_id, copies in self._by_object()
            if all(copy.pack in doomed for copy in copies) and self._is_marked(object_id)
        ]
        markers = [key for key in self._catalog.purged() if key not in self._purged and self._is_marked(key)]
        return [object_id for object_id in objects if object_id not in self._erased], markers

    def _copy(self, object_ids: list[ObjectId], markers: Collection[ObjectId] = ()) -> dict[str, int]:
        """Write objects into new packs, and return those with their sizes."""
        inventory = self._inventory
        with pack_writer.writing(inventory, inventory.began, self._check_cancelled) as writer:
            left = repacking.copy(inventory, writer, object_ids)
            if markers:
                writer.add(object_frames.repacked([PackedObject(key, b"") for key in markers]))
        if left:
            inventory.check_alone()
            raise Damaged(
                f"nothing was deleted: {inventory.lack(Kind.CHUNK, min(left)).message}", "run 'avfs bucket check'"
            )
        return writer.packs

    def _begin(self, kept: set[str], doomed: set[str]) -> Generation:
        """Write the merged index of the packs that stay, and publish the generation."""
        inventory, known = self._inventory, self._catalog.packs()
        merged = {name for name in kept if known.get(name) == (Fate.KEPT, True)}
        self._purged = {key for key in self._catalog.purged() if self._is_marked(key)} | self._erased
        objects = sum(copy.pack in merged for copy in self._catalog.copies())
        generation = Generation.after(inventory.began, objects, has_markers=bool(self._purged))

        def shards() -> Iterator[tuple[int, Shard]]:
            purged: dict[int, list[ObjectId]] = {}
            for object_id in self._purged:
                purged.setdefault(generation.shard_of(object_id), []).append(object_id)
            copies = (copy for copy in self._catalog.copies() if copy.pack in merged)
            groups = groupby(copies, key=lambda copy: generation.shard_of(copy.id))
            filled, group = next(groups, (-1, iter(())))
            for number in range(generation.shards):
                self._check_cancelled()
                yield number, Shard.of(list(group) if number == filled else [], purged.get(number, []))
                if number == filled:
                    filled, group = next(groups, (-1, iter(())))

        list(in_parallel(lambda shard: inventory.generations.write(generation, *shard), shards()))
        inventory.generations.write(
            generation, "packs", PackLists(sorted(merged), sorted(doomed), sorted(self._purged))
        )
        census = Census({name: pointer.number for name, pointer in self._newest.items() if pointer.current})
        inventory.generations.write(generation, "workspaces", census)
        if not inventory.generations.begin(generation):
            raise Overtaken(f"another collection of {self._bucket.url} was first", "try again once it is done")
        inventory.expected = generation.number
        return generation
