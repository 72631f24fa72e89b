"""The one paged structure behind folders, extent lists and snapshot names: an immutable sorted map.

Whether a page ends after an item depends on that item's key alone. So equal maps have equal ids however they were
built, and one change rewrites one page at each height.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Mapping
from operator import attrgetter
from typing import Any, Generic, TypeVar
from zlib import crc32

import msgspec

from avfs_store.db.ids import NOTHING, Kind, ObjectId
from avfs_store.db.objects import Reader
from avfs_store.db.pacing import pause
from avfs_store.db.writer import Writer

K = TypeVar("K", bytes, int)
V = TypeVar("V")


class Child(msgspec.Struct, Generic[K], array_like=True, frozen=True, gc=False):
    """A reference to a lower page, with the last key and the number of items below it."""

    last: K
    id: ObjectId
    count: int


class Page(msgspec.Struct, Generic[K, V], array_like=True, frozen=True, gc=False):
    """One node of a map. At height 0 it holds items, and above that it holds children."""

    height: int
    items: list[V]
    children: list[Child[K]]


_last = attrgetter("last")


class Paged(Generic[K, V]):
    """The operations on one kind of map. A map itself is only the id of its root page.

    Pages hold 2**bits items on average, and a map of up to twice that many is a single page.
    """

    def __init__(self, kind: Kind, page_type: type[Page[K, V]], key: str, bits: int) -> None:
        self.kind = kind
        self.key: Callable[[V], K] = attrgetter(key)
        self.bits = bits
        self.decode: Callable[[bytes], Page[K, V]] = msgspec.msgpack.Decoder(page_type).decode
        self._small = 2 << bits

    def page(self, reader: Reader, page_id: ObjectId) -> Page[K, V]:
        pause()
        return reader.record(self.kind, page_id, self.decode) if page_id else Page(0, [], [])

    def get(self, reader: Reader, root: ObjectId, key: K) -> V | None:
        page = self.page(reader, root)
        while page.height:
            index = bisect_left(page.children, key, key=_last)
            if index == len(page.children):
                return None
            page = self.page(reader, page.children[index].id)
        index = bisect_left(page.items, key, key=self.key)
        if index < len(page.items) and self.key(page.items[index]) == key:
            return page.items[index]
        return None

    def items(self, reader: Reader, root: ObjectId, after: K | None = None) -> Iterator[V]:
        """Yield a map's items in key order, from the first key greater than `after`."""
        page = self.page(reader, root)
        if page.height == 0:
            yield from page.items if after is None else page.items[bisect_right(page.items, after, key=self.key) :]
            return
        for child in page.children[0 if after is None else bisect_right(page.children, after, key=_last) :]:
            yield from self.items(reader, child.id, after)
            after = None

    def differences(self, reader: Reader, old: ObjectId, new: ObjectId) -> list[tuple[K, V | None, V | None]]:
        """List each key whose item differs between two maps, in order, with both items.

        Pages that the maps share are not read.
        """
        if old == new:
            return []
        key = self.key
        before, after = ({key(item): item for item in side} for side in self.unshared(reader, old, reader, new)[:2])
        changed = [name for name, item in before.items() if after.get(name) != item]
        changed += after.keys() - before.keys()
        return [(name, before.get(name), after.get(name)) for name in sorted(changed)]

    def unshared(
        self, old_reader: Reader, old: ObjectId, reader: Reader, new: ObjectId
    ) -> tuple[list[V], list[V], list[ObjectId]]:
        """Return each map's items in the pages that the other lacks, and the old map's pages that were passed."""
        sides, passed = [[self.page(old_reader, old)], [self.page(reader, new)]], []
        for height in range(max(side[0].height for side in sides), 0, -1):
            below = [[child.id for page in side if page.height == height for child in page.children] for side in sides]
            passed += below[0]
            shared = set(below[0]).intersection(below[1])
            sides = [
                [page for page in side if page.height < height]
                + [self.page(source, page_id) for page_id in ids if page_id not in shared]
                for side, ids, source in zip(sides, below, (old_reader, reader), strict=True)
            ]
        before, after = ([item for page in side for item in page.items] for side in sides)
        return before, after, passed

    def update(self, writer: Writer, root: ObjectId, changes: Mapping[K, V | None]) -> tuple[ObjectId, list[V]]:
        """Set or, with None, remove items. Returns the new root, and the items that were replaced or removed."""
        if not changes:
            return root, []
        page = self.page(writer, root)
        rebuild = _Rebuild(self, writer, changes)
        if page.height:
            rebuild.visit(page, rightmost=True)
        else:
            items = rebuild.changed(page.items, None)
            if len(items) <= self._small:
                return self._single_page(writer, items), rebuild.replaced
            rebuild.add_items(items)
        root, count = rebuild.finish()
        if count <= self._small:
            root = self._single_page(writer, list(self.items(writer, root)))
        return root, rebuild.replaced

    def _single_page(self, writer: Writer, items: list[V]) -> ObjectId:
        return writer.put_record(self.kind, Page(0, items, [])) if items else NOTHING


class _Rebuild(Generic[K, V]):
    """One pass over an old map from left to right, which reuses every page that no change touches."""

    def __init__(self, shape: Paged[K, V], writer: Writer, changes: Mapping[K, V | None]) -> None:
        self._shape: Paged[K, V] = shape
        self._writer = writer
        self._changes: Mapping[K, V | None] = changes
        self._keys: list[K] = sorted(changes, reverse=True)
        self._open: list[list[Any]] = [[] for _ in range(32 // shape.bits + 2)]
        self.replaced: list[V] = []

    def changed(self, items: list[V], up_to: K | None) -> list[V]:
        """Apply the waiting changes to a leaf's items: those up to a key, or with None all that are left."""
        items, key_of, keys = items.copy(), self._shape.key, self._keys
        index = 0
        while keys and (up_to is None or keys[-1] <= up_to):
            key = keys.pop()
            index = bisect_left(items, key, index, key=key_of)
            if index < len(items) and key_of(items[index]) == key:
                self.replaced.append(items.pop(index))
            item = self._changes[key]
            if item is not None:
                items.insert(index, item)
                index += 1
        return items

    def visit(self, page: Page[K, V], rightmost: bool) -> None:
        for child in page.children:
            at_end = rightmost and child is page.children[-1]
            touched = self._keys and (at_end or self._keys[-1] <= child.last)
            if not touched and not any(self._open[: page.height]):
                self._add(page.height, child, child.last)
                continue
            below = self._shape.page(self._writer, child.id)
            if below.height:
                self.visit(below, at_end)
            else:
                self.add_items(self.changed(below.items, None if at_end else child.last))

    def add_items(self, items: list[V]) -> None:
        for item in items:
            self._add(0, item, self._shape.key(item))

    def _add(self, height: int, member: object, key: K) -> None:
        self._open[height].append(member)
        bits = self._shape.bits * (height + 1)
        if bits <= 32 and crc32(key if isinstance(key, bytes) else key.to_bytes(8, "big")) % (1 << bits) == 0:
            self._close(height)

    def _close(self, height: int) -> None:
        pause()
        members, self._open[height] = self._open[height], []
        page: Page[K, V]
        if height:
            page, last, count = Page(height, [], members), members[-1].last, sum(child.count for child in members)
        else:
            page, last, count = Page(0, members, []), self._shape.key(members[-1]), len(members)
        self._add(height + 1, Child(last, self._writer.put_record(self._shape.kind, page), count), last)

    def finish(self) -> tuple[ObjectId, int]:
        for height in range(len(self._open)):
            members = self._open[height]
            if height and len(members) == 1 and not any(self._open[height + 1 :]):
                top: Child[K] = members[0]
                while len(children := self._shape.page(self._writer, top.id).children) == 1:
                    top = children[0]
                return top.id, top.count
            if members:
                self._close(height)
        return NOTHING, 0
