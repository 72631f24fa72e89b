"""Logs: the lists in a remote to which every push adds, namely a workspace's commits and its rows.

A log is a few links to segments, which are stored as chunks are. A push adds a segment of tier 0, and four segments
of one tier become one of the next. Small ones are merged into one; larger ones stay, and get a parent. So a pointer
stays short, and reading a log takes a request for every 100 KB or so, however many pushes wrote it.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain

import msgspec

from avfs_common.errors import Damaged
from avfs_daemon.remotes.finder import Finder
from avfs_daemon.remotes.pack_writer import PackWriter
from avfs_daemon.remotes.pointers import Log, LogLink
from avfs_store.db import codec
from avfs_store.db.ids import Kind, ObjectId, identify
from avfs_store.packs import object_frames
from avfs_store.packs.frames import decoded
from avfs_store.packs.object_frames import PackedObject

_FAN = 4
_MERGED_BYTES = 256 << 10
_LEAF_BYTES = 1 << 20


class Segment(msgspec.Struct, frozen=True, omit_defaults=True):
    """Some encoded items, or the links to the segments that have them."""

    items: list[bytes] = []
    children: Log = ()

    @property
    def size(self) -> int:
        return sum(map(len, self.items)) + sum(link.size for link in self.children)


def inherited(log: Log) -> Log:
    """Return a log for a new fork to go on with, whose pushes are numbered afresh."""
    return tuple(msgspec.structs.replace(link, number=1) for link in log)


def items(finder: Finder, log: Log, after: int = 0) -> Iterator[bytes]:
    """Yield, in order, the items of the pushes after some number. A few earlier ones may come too."""
    level: list[LogLink | Segment] = [link for link in log if link.number > after]
    while links := [part for part in level if isinstance(part, LogLink)]:
        found, above, level = segments(finder, [link.id for link in links]), level, []
        for part in above:
            if isinstance(part, LogLink) and part.id not in found:
                raise finder.lack(Kind.CHUNK, part.id)
            segment = found[part.id] if isinstance(part, LogLink) else part
            level += [link for link in segment.children if link.number > after] if segment.children else [segment]
    return (item for part in level if isinstance(part, Segment) for item in part.items)


def segments(finder: Finder, ids: Sequence[ObjectId]) -> dict[ObjectId, Segment]:
    """Read and verify those of some segments that the remote has."""
    return {
        key: decoded(codec.decode(Kind.CHUNK, key, value), Segment, f"a log in {finder.bucket.url}")
        for key, value in finder.values(ids).items()
    }


class Appender:
    """Adds the items of one push to a log. `references` gives the objects for which an encoded item wants hints."""

    def __init__(self, writer: PackWriter, number: int, references: Callable[[bytes], list[ObjectId]]) -> None:
        self._writer = writer
        self._number = number
        self._references = references
        self._remembered = writer.finder.catalog.segments

    def append(self, log: Log, new: Iterable[object]) -> Log:
        """Write the items, and return the longer log."""
        leaf: list[bytes] = []
        size = 0
        for item in map(msgspec.msgpack.encode, new):
            leaf.append(item)
            size += len(item)
            if size >= _LEAF_BYTES:
                log, leaf, size = self._append_leaf(log, Segment(leaf)), [], 0
        return self._append_leaf(log, Segment(leaf)) if leaf else log

    def _append_leaf(self, log: Log, segment: Segment) -> Log:
        tier = 0
        while len(peers := log[1 - _FAN :]) == _FAN - 1 and all(link.tier == tier for link in peers):
            segment = self._merged(peers, segment) or Segment(children=(*peers, self._write(segment, tier)))
            log, tier = log[: 1 - _FAN], tier + 1
        return (*log, self._write(segment, tier))

    def _merged(self, earlier: Log, last: Segment) -> Segment | None:
        if last.children or sum(link.size for link in earlier) + last.size > _MERGED_BYTES:
            return None
        # Reading them back takes requests, and after a collection a shard of the index for each.
        remembered = [self._remembered.get(link.id) or [] for link in earlier]
        if all(remembered):
            return Segment([*chain(*remembered), *last.items])
        try:
            return Segment([*items(self._writer.finder, earlier), *last.items])
        except Damaged:
            return None  # The links stay, for a check to find and a repair to mend.

    def _write(self, segment: Segment, tier: int) -> LogLink:
        data = msgspec.msgpack.encode(segment)
        packed = PackedObject(identify(Kind.CHUNK, data), codec.encode(Kind.CHUNK, data))
        references = [object_id for item in segment.items for object_id in self._references(item)]
        self._writer.add(object_frames.repacked([packed]), references + [link.id for link in segment.children])
        if segment.items and segment.size < _MERGED_BYTES:
            self._remembered.put(packed.id, segment.items, len(data))
        return LogLink(packed.id, tier, segment.size, self._number)
