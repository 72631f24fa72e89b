"""A remote's generations. Each collection begins one, which dooms some packs and indexes the rest."""

import os
from contextlib import suppress
from typing import Annotated, NamedTuple, TypeVar

import msgspec
from msgspec import Meta

from avfs_common.errors import Damaged
from avfs_daemon.remotes.bucket import Bucket, PackName
from avfs_daemon.remotes.numbered_files import NumberedFiles
from avfs_daemon.remotes.storage import Missing
from avfs_store.db.ids import ObjectId
from avfs_store.packs.manifest import Number

T = TypeVar("T")

_INDEXES = "indexes"
_SHARD_OBJECTS = 1024


class Generation(msgspec.Struct, frozen=True):
    """The record of one collection. Until the first, a remote is in generation 0."""

    number: Number = 0
    index: Annotated[str, Meta(pattern=r"\A([0-9]{16}-[0-9a-f]{16})?\Z")] = ""  # the folder of its merged index
    shards: Annotated[int, Meta(ge=0, le=1 << 32)] = 0
    has_markers: bool = False  # for purged chunks, which its lists then name

    @classmethod
    def after(cls, earlier: "Generation", objects: int, *, has_markers: bool = False) -> "Generation":
        number = earlier.number + 1
        return cls(number, f"{number:016}-{os.urandom(8).hex()}", objects // _SHARD_OBJECTS + 1, has_markers)

    def shard_of(self, object_id: ObjectId) -> int:
        return int.from_bytes(object_id[:8]) * self.shards >> 64


class PackLists(msgspec.Struct, frozen=True):
    """The packs that a generation knows. Any other has come since, and has only its own index."""

    merged: list[PackName] = []
    doomed: list[PackName] = []
    purged: list[ObjectId] = []  # as in the shards, for a push that must know them all


class Census(msgspec.Struct, frozen=True):
    """The workspaces that a collection found, by which the loss of a pointer is noticed."""

    newest: dict[str, Number]


class Copy(NamedTuple):
    """One place where an object is."""

    id: ObjectId
    pack: PackName
    offset: Number
    length: Number


class Shard(msgspec.Struct, frozen=True):
    """The part of a merged index for one range of ids."""

    packs: list[PackName]
    copies: list[tuple[ObjectId, Number, Number, Number]]  # id, position in `packs`, offset, length
    purged: list[ObjectId]

    @classmethod
    def of(cls, copies: list[Copy], purged: list[ObjectId]) -> "Shard":
        places = {pack: place for place, pack in enumerate(dict.fromkeys(copy.pack for copy in copies))}
        return cls(list(places), [(key, places[pack], at, length) for key, pack, at, length in copies], purged)

    def listed(self) -> list[Copy]:
        return [Copy(key, self.packs[place], at, length) for key, place, at, length in self.copies]


class Generations:
    """Reads and writes generations, which are numbered, create-only and never deleted, and their merged indexes."""

    def __init__(self, bucket: Bucket) -> None:
        self._bucket = bucket
        self._files = NumberedFiles(bucket, "generations")

    def newest(self, known: Generation | None) -> Generation:
        """Return the present generation. It takes one request if that is still `known`."""
        number = self.newest_number(known.number if known else None)
        if not number:
            return Generation()
        if known and number == known.number:
            return known
        with suppress(Damaged):
            record = self._bucket.record(self._files.path(number))
            if record and (found := record.decoded(Generation)).number == number:
                return found
        # Its number still fences. Without its record, it is a generation that has lost its index.
        return Generation(number, f"{number:016}-{0:016}")

    def newest_number(self, known: int | None) -> int:
        return 0 if self._bucket.is_old else self._files.last(known)

    def begin(self, generation: Generation) -> bool:
        """Publish a generation whose index has been written. Returns False if another collection was first."""
        return self._files.create(generation.number, self._bucket.sealed(generation))

    def pack_lists(self, generation: Generation) -> PackLists:
        """Raises `Missing` once a later generation has replaced the index. So does `shard`."""
        return self._read(generation, "packs", PackLists) if generation.number else PackLists()

    def shard(self, generation: Generation, number: int) -> Shard:
        shard = self._read(generation, str(number), Shard)
        if any(place >= len(shard.packs) for _, place, _, _ in shard.copies):
            raise Damaged(f"the index of {self._bucket.url} is malformed")
        return shard

    def workspaces(self, generation: Generation) -> dict[str, int]:
        """Return the number of each workspace's newest pointer as a collection saw it, as far as that is known."""
        with suppress(Missing, Damaged):
            return self._read(generation, "workspaces", Census).newest if generation.number else {}
        return {}

    def write(self, generation: Generation, part: int | str, content: Shard | PackLists | Census) -> None:
        self._bucket.storage.put(f"{_INDEXES}/{generation.index}/{part}", self._bucket.sealed(content))

    def replaced_indexes(self, generation: Generation) -> dict[str, int]:
        """List the paths and sizes of the index files that `generation` has made useless.

        One with a higher number belongs to a collection that has yet to publish it.
        """
        return {
            f"{_INDEXES}/{entry.name}": entry.size
            for entry in self._bucket.storage.entries(_INDEXES)
            if entry.name[:16] <= generation.index[:16] and not entry.name.startswith(generation.index)
        }

    def _read(self, generation: Generation, part: str, shape: type[T]) -> T:
        path = f"{_INDEXES}/{generation.index}/{part}"
        record = self._bucket.record(path)
        if record is None:
            raise Missing(f"{self._bucket.url}/{path} is missing")
        return record.decoded(shape)
