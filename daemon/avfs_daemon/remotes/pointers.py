"""A workspace's numbered pointers in a remote. Each number can be created only once, which fences other writers."""

from collections.abc import Iterator
from typing import Annotated

import msgspec
from msgspec import Meta

from avfs_common.errors import Damaged, NotFound, Reason
from avfs_daemon.remotes.bucket import Bucket, FrameLocation, PackName
from avfs_daemon.remotes.hints import Hints
from avfs_daemon.remotes.numbered_files import NUMBER, NumberedFiles
from avfs_store.db.ids import ObjectId, WorkspaceId
from avfs_store.history import names
from avfs_store.packs.families import Family
from avfs_store.packs.manifest import Manifest, Number
from avfs_store.packs.replicated_tables import Marks

_FOLDER = "workspaces"
_ATTEMPTS = 10


class LogLink(msgspec.Struct, frozen=True, array_like=True):
    """A reference to a segment of a log; see `logs.py`."""

    id: Annotated[ObjectId, Meta(min_length=32, max_length=32)]
    tier: Number
    size: Number  # of all the items below it
    number: Number  # of the last push that has an item there


Log = Annotated[tuple[LogLink, ...], Meta(max_length=256)]


class Roots(msgspec.Struct, frozen=True):
    """All that decides which commits and files a workspace keeps in the remote."""

    head: ObjectId
    names: ObjectId
    history: Log


class Published(msgspec.Struct, frozen=True, omit_defaults=True):
    """A workspace as one push or takeover left it. In a remote of format 1, this is the whole pointer."""

    name: str
    number: Number  # of the pointer that made it count
    owner: bytes
    host: Annotated[str, Meta(max_length=255)]
    nonce: bytes
    manifest: Manifest
    takeover: bool = False
    packs: tuple[PackName, ...] = ()  # those that came with it; from format 2, only the last few
    rows: tuple[FrameLocation, ...] = ()  # format 1: those that are new since the pointer before
    marks: Marks = {}
    known_paths: Annotated[tuple[bytes, ...], Meta(max_length=64)] = ()
    family: Family | None = None
    has_markers: bool = False  # some push sent only a marker for a purged chunk
    # The rest is from format 2.
    born: Number = 0  # the number of its first push; any before that were of a deleted workspace
    pushed: Number = 0  # of its last push
    rewritten: Number = 0  # of the last push that replaced all rows
    history: Log = ()
    records: Log = ()  # the rows
    hints: Hints = ()
    generation: Number = 0  # the remote's, at the last push
    holder: bytes = b""  # the owner's host, whose lease is under this id
    lease: Annotated[float, Meta(ge=0, le=1e9)] = 0  # seconds; 0 for none
    since: Number = 0  # when this owner took over
    auto: bool = False
    sync: bool = False
    files: Number = 0
    size: Number = 0

    @property
    def roots(self) -> Roots:
        return Roots(self.manifest.head, self.manifest.names, self.history)

    @property
    def identity(self) -> WorkspaceId:
        return self.family.identity if self.family else self.manifest.id

    def is_within(self, identity: bytes) -> bool:
        """Whether this is the workspace with that identity, or one of its direct or indirect forks."""
        return identity == self.identity or bool(self.family and identity in self.family.ancestors)

    @property
    def has_logs(self) -> bool:
        """Whether it is complete in itself. In format 1, a workspace is the sum of all its pointers."""
        return bool(self.born)


class RemotePointer(msgspec.Struct, frozen=True, omit_defaults=True):
    """One of a workspace's pointers."""

    name: str
    number: Number
    current: Published | None = None  # None before the first push has been confirmed, and after a delete
    proposed: Published | None = None  # a push that the next pointer is to confirm; only the collector heeds it
    first: Number = 0  # the first pointer of format 2, or 0 if this one is of format 1. None up to it is ever deleted.


class Pointers:
    """The pointers of one name."""

    def __init__(self, bucket: Bucket, name: str) -> None:
        self.name = name
        self.files = NumberedFiles(bucket, f"{_FOLDER}/{name}")
        self._bucket = bucket

    def read(self, number: int) -> RemotePointer | None:
        """Return a pointer, or None if it has been deleted."""
        try:
            return self._read(number)
        except Damaged as error:
            raise self.loss(error.message) from None

    def _read(self, number: int) -> RemotePointer | None:
        record = self._bucket.record(self.files.path(number))
        if record is None:
            return None
        if record.version < 2:
            old = record.decoded(Published)
            pointer = RemotePointer(old.name, old.number, old)
        else:
            pointer = record.decoded(RemotePointer)
        if (pointer.name, pointer.number) != (self.name, number):
            raise Damaged(f"{record.what} belongs elsewhere")
        return pointer

    def newest(self, known: int = 0) -> RemotePointer:
        """Return the newest pointer, which has the number 0 if there has been none.

        `known` is a number that was seen before. Without it, a remote that lost pointers would just look older.
        """
        for _ in range(_ATTEMPTS):
            number = self.files.last(known or None)
            if 0 < number < known:
                raise self.loss()
            # A collection may delete it once there is a newer one.
            if pointer := self.read(number) if number else RemotePointer(self.name, 0):
                return pointer
        raise Damaged(f"{self._bucket.url}/{self.files.path(number)} is missing")

    def current(self, known: int = 0) -> Published:
        """Return the workspace as it is now. Raises NotFound if there is none."""
        if found := self.newest(known).current:
            return found
        raise self.absence()

    def create(self, pointer: RemotePointer) -> bool:
        """Write a pointer unless its number is taken, and return whether the number is now this pointer's."""
        data = self._bucket.sealed(pointer) if pointer.first else self._bucket.sealed(pointer.current, version=1)
        return self.files.create(pointer.number, data)

    def loss(self, message: str = "") -> Damaged:
        """Make the error for a pointer that is lost or damaged."""
        url, name = self._bucket.url, self.name
        ways_out = f"run 'avfs push {name} --repair' on its owner, or 'avfs bucket delete {url} {name} --force'"
        return Damaged(
            message or f"{url} has lost the newest pushes of {name}",
            "push to another URL, or under another name" if self._bucket.is_old else ways_out,
        )

    def absence(self) -> NotFound:
        return NotFound(
            f"{self._bucket.url} has no workspace '{self.name}'",
            f"'avfs bucket list {self._bucket.url}' shows those that it has",
            reason=Reason.NO_SUCH_WORKSPACE,
        )


def every_number(bucket: Bucket) -> dict[str, dict[int, int]]:
    """List the whole remote: for each name, the numbers of its pointers in rising order, with their times."""
    found: dict[str, dict[int, int]] = {}
    for entry in bucket.storage.entries(_FOLDER):
        name, _, number = entry.name.partition("/")
        if NUMBER.fullmatch(number) and names.NAME.fullmatch(name):
            found.setdefault(name, {})[int(number)] = entry.modified
    return dict(sorted(found.items()))


def old_pushes(pointers: Pointers, after: int, last: int) -> Iterator[int]:
    """Yield the numbers after one and up to another, in format 1, where no pointer may be missing."""
    numbers = [number for number in pointers.files.numbers(after + 1) if number <= last]
    if numbers != list(range(after + 1, last + 1)):
        raise Damaged(f"the remote has lost some pushes of {pointers.name}")
    return iter(numbers)
