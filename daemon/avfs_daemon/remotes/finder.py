"""Finding and reading objects in a remote, also while a collection moves them."""

import logging
from collections.abc import Collection, Iterable, Iterator

from avfs_common.errors import Damaged
from avfs_daemon.remotes import hints
from avfs_daemon.remotes.bucket import Bucket, FrameLocation, index_location
from avfs_daemon.remotes.catalog import Catalog, Fate, Index
from avfs_daemon.remotes.generations import Generation, Generations, PackLists, Shard
from avfs_daemon.remotes.hints import Hints
from avfs_daemon.remotes.parallel import in_parallel
from avfs_daemon.remotes.storage import Entry, Missing
from avfs_store.db import codec
from avfs_store.db.ids import Kind, ObjectId, short
from avfs_store.packs import object_frames
from avfs_store.packs.frames import Frame, decoded
from avfs_store.packs.object_frames import PackedObject

log = logging.getLogger(__name__)

_REQUEST_BYTES = 4 << 20
_GAP_BYTES = 256 << 10  # reading past this much is quicker than another request
_SEARCHES = 12
_REPAIR = "on the host that owns the workspace, run 'avfs push WS --repair'"


class Finder:
    """A remote together with this host's catalog of it."""

    def __init__(self, bucket: Bucket, catalog: Catalog) -> None:
        self.bucket = bucket
        self.catalog = catalog
        self.generations = Generations(bucket)
        self.damage: dict[str, str] = {}
        """What was wrong with each pack or index that could not be read."""
        self._vanished = 0

    def generation(self) -> Generation:
        """Read the remote's present generation, and have the catalog follow it."""
        catalog = self.catalog
        known = catalog.generation
        found = self.generations.newest(None if catalog.is_new else known)
        with catalog.lock:
            # Another thread may have read a later one meanwhile.
            if catalog.generation == known or found.number > catalog.generation.number:
                catalog.enter(found)
        return found

    def add_hints(self, given: Hints, own_pack: str = "") -> None:
        self.catalog.add_hints(hints.spread(given, own_pack))

    def frames(self, wanted: Iterable[ObjectId]) -> Iterator[list[PackedObject]]:
        """Download the frames that hold these objects, among others. No object is verified against its id yet.

        An object that the remote lacks, or has purged, simply does not come.
        """
        left, tried = dict.fromkeys(wanted), set[FrameLocation]()
        searches = self._searches(left)
        while left:
            located = {location for object_id in left if (location := self.catalog.locate(object_id, tried))}
            if not located and not next(searches, False):
                return
            tried |= located
            for frame in self.read(located):
                for object_id, value in frame:
                    if value:
                        left.pop(object_id, None)
                yield frame

    def values(self, wanted: Collection[ObjectId]) -> dict[ObjectId, bytes]:
        """Download the stored forms of those of some objects that the remote has."""
        chosen = set(wanted)
        return {key: value for frame in self.frames(wanted) for key, value in frame if value and key in chosen}

    def lack(self, kind: Kind, object_id: ObjectId) -> Damaged:
        """Make the error for an object that did not come."""
        cause = next(reversed(self.damage.values()), "a pack is lost")
        return Damaged(f"{self.bucket.url} lacks {kind.name.lower()} {short(object_id)}: {cause}", _REPAIR)

    def read(self, locations: Iterable[FrameLocation]) -> Iterator[list[PackedObject]]:
        """Download frames and take their hints. One that is gone or damaged is noted, and left out."""
        generation = self.catalog.generation
        for frames in in_parallel(lambda run: self._read_run(generation, run), _runs(sorted(locations))):
            yield from frames

    def learn_shards(self, generation: Generation, object_ids: Iterable[ObjectId] | None) -> None:
        """Read the parts of the merged index that cover these objects, or all of it."""

        def fetch(number: int) -> None:
            try:
                self.catalog.add_shard(generation, number, self.generations.shard(generation, number))
            except (Missing, Damaged) as error:
                self._note(f"{generation.index}/{number}", error)

        if generation.shards:
            wanted = range(generation.shards) if object_ids is None else map(generation.shard_of, object_ids)
            list(in_parallel(fetch, sorted(set(wanted) - self.catalog.shards())))

    def replace_lost_shards(self, generation: Generation, numbers: Iterable[int], packs: Iterable[str]) -> bool:
        """Read each pack's own index if any of these shards could not be read, and return whether that was so."""
        lost = set(numbers) - self.catalog.shards()
        if not lost or not self.has_lasted(generation):
            return False
        self.read_indexes(generation, packs)
        self.learn_shards(generation, None)  # They also have the markers of purged chunks.
        for number in set(range(generation.shards)) - self.catalog.shards():
            self.catalog.add_shard(generation, number, Shard([], [], []))
        return True

    def has_lasted(self, generation: Generation) -> bool:
        """Whether no later generation has begun."""
        return self.generations.newest_number(generation.number) == generation.number

    def list_packs(self, generation: Generation) -> dict[str, Entry]:
        """List the remote's packs, and note those that are gone. Raises `Missing` if the generation has passed."""
        catalog = self.catalog
        self.learn_lists(generation)
        known = catalog.packs()
        there = self.bucket.packs()
        gone = {name: facts for name, facts in known.items() if name not in there and facts[0] != Fate.GONE}
        lost = [name for name, facts in gone.items() if facts == (Fate.KEPT, True)]
        is_loss = bool(lost) and self.has_lasted(generation)
        if is_loss:
            log.error("%s has lost %d packs", self.bucket.url, len(lost))
        catalog.note_gone(generation, gone, is_loss=is_loss)
        return there

    def learn_packs(self, generation: Generation, names: Iterable[str], *, doomed: bool = False) -> None:
        """Read the indexes of those packs that the catalog lacks, and of doomed ones only if asked."""
        self.learn_lists(generation)
        known = self.catalog.packs()
        unread = [(Fate.KEPT, False), *([(Fate.DOOMED, False)] if doomed else [])]
        self.read_indexes(generation, [name for name in names if known.get(name, unread[0]) in unread])

    def read_indexes(self, generation: Generation, names: Iterable[str]) -> None:
        def fetch(name: str) -> None:
            try:
                ((payload, *_),) = self._payloads([index_location(name)], Frame.INDEX)
                self.catalog.add_index(generation, name, decoded(payload, Index, f"the index of pack {name}"))
            except (Missing, Damaged) as error:
                # It must not stop the workspaces that do not need it, and a push then sends its objects again.
                self._note(name, error)

        list(in_parallel(fetch, names))

    def refresh(self, generation: Generation, object_ids: Iterable[ObjectId]) -> None:
        """Learn whether the remote has these objects from other hosts, other workspaces or a push that was killed."""
        try:
            self.learn_packs(generation, self.list_packs(generation))
        except (Missing, Damaged) as error:
            self._note(generation.index, error)
        self.learn_shards(generation, object_ids)

    def learn_lists(self, generation: Generation) -> None:
        """Read which packs a generation has merged and doomed. Raises `Missing` if the generation has passed."""
        if not self.catalog.has_lists:
            self.catalog.add_lists(generation, self.generations.pack_lists(generation))

    def _searches(self, left: Collection[ObjectId]) -> Iterator[bool]:
        """Look further and further for objects, and yield after each step. `left` shrinks as they are found."""
        quiet = 0
        if (known := self.catalog.generation).shards:
            self.learn_shards(known, list(left))
            yield True
        for _ in range(_SEARCHES):
            vanished, generation = self._vanished, self.generation()
            self.learn_shards(generation, list(left))
            yield True
            try:
                there = self.list_packs(generation)
            except (Missing, Damaged) as error:
                self._note(generation.index, error)
                if self.has_lasted(generation):
                    # The lists are lost, so any pack may be doomed: good for reading, but no push may rely on it.
                    self.catalog.add_lists(generation, PackLists(doomed=list(self.bucket.packs())))
                continue
            self.learn_packs(generation, there)
            if generation.shards:
                self.replace_lost_shards(generation, map(generation.shard_of, left), there)
            yield True
            if vanished == self._vanished and all(map(self.catalog.is_purged, left)):
                return
            # A collection copies what is still needed out of a doomed pack only just before it deletes that.
            self.learn_packs(generation, there, doomed=True)
            yield True
            # A listing is no snapshot, so one alone can miss both the old pack and the new.
            quiet = quiet + 1 if vanished == self._vanished and generation == self.catalog.generation else 0
            if quiet == 2 or self.bucket.is_old:
                return

    def _payloads(self, locations: list[FrameLocation], kind: Frame) -> list[list[bytes]]:
        return self.bucket.read(locations, kind)

    def _read_run(self, generation: Generation, run: list[FrameLocation]) -> list[list[PackedObject]]:
        pack, what = run[0].pack, f"a pack in {self.bucket.url}"
        try:
            found = self._payloads(run, Frame.OBJECTS)
            for _, *more in found:
                for payload in more:
                    self.add_hints(decoded(codec.decompress(payload), Hints, what), pack)
            return [object_frames.decode(payload, what) for payload, *_ in found]
        except Missing as error:
            self._note(pack, error)
            self.catalog.note_gone(generation, [pack], is_loss=False)
        except Damaged as error:
            if len(run) > 1:
                return [frame for location in run for frame in self._read_run(generation, [location])]
            self._note(pack, error)
            self.catalog.note_damaged(run[0])
        return []

    def _note(self, name: str, error: Missing | Damaged) -> None:
        self._vanished += isinstance(error, Missing) and name not in self.damage
        self.damage[name] = error.message


def _runs(locations: list[FrameLocation]) -> Iterator[list[FrameLocation]]:
    """Group sorted locations into runs that one request can read."""
    run: list[FrameLocation] = []
    for location in locations:
        if run and (
            location.pack != run[0].pack
            or location.offset - run[0].offset > _REQUEST_BYTES
            or not 0 <= location.offset - run[-1].offset - run[-1].length <= _GAP_BYTES
        ):
            yield run
            run = []
        run.append(location)
    if run:
        yield run
