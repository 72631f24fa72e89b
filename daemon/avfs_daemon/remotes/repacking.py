"""Copying objects into new packs, for a collection."""

import tempfile
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import IO

from avfs_daemon.remotes.finder import Finder
from avfs_daemon.remotes.pack_writer import PackWriter
from avfs_store.db import codec
from avfs_store.db.ids import Kind, ObjectId, Reference
from avfs_store.history.commits import Commit
from avfs_store.packs import object_frames, validate
from avfs_store.packs.object_frames import ObjectFrame, PackedObject


def copy(finder: Finder, writer: PackWriter, object_ids: list[ObjectId]) -> set[ObjectId]:
    """Write objects again, frame for frame, and return those that could not be read.

    Frames of pages wait in a file, and then follow what they refer to, so that they get hints that are right.
    """
    left = set(object_ids)
    with tempfile.TemporaryFile(dir=finder.catalog.path.parent) as file:
        waiting = _Waiting(file)
        for frame in finder.frames(object_ids):
            taken = [packed for packed in frame if packed.value and packed.id in left]
            left.difference_update(packed.id for packed in taken)
            if any(value[0] != Kind.CHUNK for _, value in taken):
                waiting.add(taken)
            elif taken:
                writer.add(object_frames.repacked(taken))
        for pages in waiting.children_first():
            writer.add(pages, _references(pages.objects))
    return left


class _Waiting:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._spans: list[tuple[int, int]] = []
        self._frame_of: dict[ObjectId, int] = {}

    def add(self, objects: list[PackedObject]) -> None:
        self._frame_of |= dict.fromkeys((packed.id for packed in objects), len(self._spans))
        self._spans.append((self._file.tell(), self._file.write(object_frames.repacked(objects).payload)))

    def children_first(self) -> Iterator[ObjectFrame]:
        numbers = range(len(self._spans))
        below = {number: self._frames_below(number) for number in numbers}
        try:
            order = list(TopologicalSorter(below).static_order())
        except CycleError:
            order = list(numbers)  # Two pushes sent the same pages in different frames. Readers then use the index.
        return map(self._read, order)

    def _frames_below(self, number: int) -> set[int]:
        return {self._frame_of.get(key, number) for key in _references(self._read(number).objects)} - {number}

    def _read(self, number: int) -> ObjectFrame:
        offset, length = self._spans[number]
        self._file.seek(offset)
        payload = self._file.read(length)
        return ObjectFrame(object_frames.decode(payload, "a frame that is being copied"), payload)


def _references(objects: list[PackedObject]) -> list[ObjectId]:
    """List what some objects refer to. Marking has validated each of them."""
    found: list[Reference] = []
    for object_id, value in objects:
        kind = Kind(value[0])
        record = validate.decode(kind, codec.decode(kind, object_id, value))
        found += validate.references(kind, record) + (record.state.references() if isinstance(record, Commit) else [])
    return [object_id for _, object_id in found]
