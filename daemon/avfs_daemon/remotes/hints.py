"""Hints: notes of where some objects lay when the note was written.

Each pointer, and each frame of pages, has hints for what it refers to. So a reader gets from a pointer to a file
without any index. A collection can move an object, and the reader then asks the index after all.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Annotated

import msgspec

from avfs_daemon.remotes.bucket import PACK_NAME, FrameLocation
from avfs_store.db.ids import ObjectId
from avfs_store.packs.manifest import Number

PREFIX_BYTES = 8
"""How much of an id a hint has. A clash only costs a wasted read."""
SAME_PACK = ""

Hints = tuple[tuple[Annotated[str, msgspec.Meta(max_length=64)], Number, Number, bytes], ...]
"""For each frame: its pack, offset and length, and the prefixes of its objects' ids end to end."""


def gather(object_ids: Iterable[ObjectId], locate: Callable[[ObjectId], FrameLocation | None]) -> Hints:
    """Make the hints for those of the objects whose location is known."""
    frames: dict[FrameLocation, list[bytes]] = {}
    for object_id in dict.fromkeys(object_ids):
        if location := locate(object_id):
            frames.setdefault(location, []).append(object_id[:PREFIX_BYTES])
    return tuple((*location, b"".join(prefixes)) for location, prefixes in frames.items())


def spread(hints: Hints, own_pack: str = "") -> Iterator[tuple[bytes, FrameLocation]]:
    """Yield each prefix with its location. `own_pack` is the pack that the hints were read from."""
    for pack, offset, length, prefixes in hints:
        location = FrameLocation(pack or own_pack, offset, length)
        if length and PACK_NAME.match(location.pack):
            for start in range(0, len(prefixes), PREFIX_BYTES):
                yield prefixes[start : start + PREFIX_BYTES], location
