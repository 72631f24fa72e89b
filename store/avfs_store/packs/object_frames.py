"""The frames that hold objects. Each can be read alone, so none needs an object that was purged or lies elsewhere.

A frame with several versions of one file or folder is compressed as a whole, which leaves only the differences of the
later ones. In any other frame each object is compressed alone, and the receiver stores it as it came.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import msgspec
import zstandard

from avfs_common.errors import Purged
from avfs_store.db import codec
from avfs_store.db.ids import ObjectId, Reference
from avfs_store.db.objects import Reader
from avfs_store.packs.frames import decoded

_LEVEL = 6
_SOLID_FACTOR = 4  # how much larger a frame with versions may be, since each frame starts without any base
_VERSION_SHARE = 16  # a guess at how much smaller a later version gets
_MAX_PLAIN_BYTES = 4 << 20


class PackedObject(NamedTuple):
    """An object as a frame holds it."""

    id: ObjectId
    value: bytes  # a stored form that is no delta; empty for a purged chunk


class Uncompressed(bytes):
    """A value that came in a frame that was compressed as a whole. The receiver has yet to compress it."""


class Origin(NamedTuple):
    """Where an object was first met. Objects of one path and different commits are versions of each other."""

    path: bytes
    commit: ObjectId


class ObjectFrame(NamedTuple):
    objects: list[PackedObject]
    payload: bytes


def encode(
    reader: Reader, references: list[Reference], origins: Mapping[ObjectId, Origin], frame_bytes: int
) -> Iterator[ObjectFrame]:
    """Read objects and yield them, in order, in frames of about `frame_bytes`."""
    frame = _Builder()
    for kind, object_id in references:
        try:
            plain = codec.plain(kind, reader.load(kind, object_id))
        except Purged:
            plain = b""
        frame.add(PackedObject(object_id, plain), origins.get(object_id))
        if frame.size >= frame_bytes * (_SOLID_FACTOR if frame.is_solid else 1) or frame.plain_size >= _MAX_PLAIN_BYTES:
            yield frame.finish()
            frame = _Builder()
    if frame.size:
        yield frame.finish()


class _Builder:
    def __init__(self) -> None:
        self._plain: list[PackedObject] = []
        self._compressed: list[PackedObject] = []
        self._commits: dict[bytes, ObjectId] = {}
        self.is_solid = False
        self.size = self.plain_size = 0

    def add(self, plain: PackedObject, origin: Origin | None) -> None:
        self._plain.append(plain)
        self.plain_size += len(plain.value)
        if origin and self._commits.setdefault(origin.path, origin.commit) != origin.commit:
            self.is_solid = True
            self.size += len(plain.value) // _VERSION_SHARE + 40
            return
        value = plain.value and codec.compressed(plain.value)
        self._compressed.append(PackedObject(plain.id, value))
        self.size += len(value) + 40

    def finish(self) -> ObjectFrame:
        if self.is_solid:
            return ObjectFrame(self._plain, zstandard.compress(msgspec.msgpack.encode(self._plain), _LEVEL))
        return ObjectFrame(self._compressed, msgspec.msgpack.encode(self._compressed))


def repacked(objects: list[PackedObject]) -> ObjectFrame:
    """Make a frame of some of the objects that `decode` gave for one frame."""
    payload = msgspec.msgpack.encode([(object_id, bytes(value)) for object_id, value in objects])
    is_solid = any(isinstance(value, Uncompressed) for _, value in objects)
    return ObjectFrame(objects, zstandard.compress(payload, _LEVEL) if is_solid else payload)


def decode(payload: bytes, what: str) -> list[PackedObject]:
    """Decode an untrusted frame. Raises Damaged, naming `what`. No object is verified against its id yet."""
    if not payload.startswith(zstandard.FRAME_HEADER):
        return decoded(payload, list[PackedObject], what)
    objects = decoded(codec.decompress(payload), list[PackedObject], what)
    return [PackedObject(object_id, Uncompressed(value)) for object_id, value in objects]
