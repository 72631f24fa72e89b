"""Finding the chunks and pages that commits have replaced, each with the object that took its place."""

from bisect import bisect_left
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any

from avfs_common.errors import Damaged
from avfs_store.db.fetching import NotFetched
from avfs_store.db.ids import ObjectId
from avfs_store.db.objects import Reader
from avfs_store.db.pacing import Pace
from avfs_store.history import commits
from avfs_store.history.commits import Commit
from avfs_store.tree import files
from avfs_store.tree.entries import Entry
from avfs_store.tree.files import EXTENTS, Extent
from avfs_store.tree.pages import Paged
from avfs_store.tree.trees import TREE

Pair = tuple[ObjectId, ObjectId]
"""An object, and its successor of the same kind."""

# Bounds the memory for one folder or file: 65,000 changed entries, or 2 GiB of changed chunks.
_MAX_PAGES = 2048


class Superseded:
    """A search that reads only what differs between a commit and its parents. It skips what cannot be read."""

    def __init__(self, reader: Reader, pace: Pace) -> None:
        self._reader, self._pace = reader, pace
        self.saw_all = True
        """False if it met commits or pages that a lazy pull has yet to bring."""

    def since(self, heads: Sequence[ObjectId], done: Sequence[ObjectId]) -> Iterator[Pair]:
        """Yield the pairs of the commits that are behind `heads` and not behind `done`, newest first."""
        try:
            with suppress(Damaged):  # A commit that was lost ends the history.
                yield from self._since(heads, done)
        except NotFetched:
            self.saw_all = False

    def _since(self, heads: Sequence[ObjectId], done: Sequence[ObjectId]) -> Iterator[Pair]:
        new, old = set(heads), set(done)
        for commit_id, commit in commits.ancestors(self._reader, *heads, *done):
            if not new:
                return
            self._pace()
            new.discard(commit_id)
            if commit_id in old:
                old.remove(commit_id)
                old.update(commit.parents)
                continue
            new.update(commit.parents)
            if not commits.is_pruned(self._reader, commit_id):
                for parent in filter(None, map(self._nearest_with_files, commit.parents)):
                    yield from self._below([(parent.state.root, commit.state.root), (parent.state.kv, commit.state.kv)])

    def _nearest_with_files(self, start: ObjectId) -> Commit | None:
        for commit_id, commit in commits.first_parents(self._reader, start):
            self._pace()
            if not commits.is_pruned(self._reader, commit_id):
                return commit
        return None

    def _below(self, waiting: list[tuple[Entry, Entry]]) -> Iterator[Pair]:
        while waiting:
            self._pace()
            old, new = waiting.pop()
            if not (old.content and new.content) or old.content == new.content or old.is_folder != new.is_folder:
                continue
            try:
                if old.is_folder:
                    waiting += _same_files(*(yield from self._pages(TREE, old.content, new.content)))
                elif old.paged and new.paged:
                    yield from _chunks(*(yield from self._pages(EXTENTS, old.content, new.content)))
                else:
                    yield from _chunks(self._first_extents(old), self._first_extents(new))
            except NotFetched:
                self.saw_all = False
            except Damaged:
                continue

    def _first_extents(self, file: Entry) -> list[Extent]:
        """Return enough extents to compare a file with one that has a single chunk."""
        return [extent for _, extent in zip(range(32), files.extents(self._reader, file), strict=False)]

    def _pages(
        self, shape: Paged[Any, Any], old: ObjectId, new: ObjectId
    ) -> Generator[Pair, None, tuple[list[Any], list[Any]]]:
        """Yield the pairs of pages of two maps, and return the items of the leaves that each has alone."""
        sides = [{root: shape.page(self._reader, root)} for root in (old, new)]
        for height in range(max(page.height for side in sides for page in side.values()), -1, -1):
            before, after = ([(key, page) for key, page in side.items() if page.height == height] for side in sides)
            if after:
                lasts = [page.children[-1].last if height else shape.key(page.items[-1]) for _, page in after]
                for page_id, page in before:
                    members = page.children or page.items
                    middle = members[len(members) // 2]
                    index = bisect_left(lasts, middle.last if height else shape.key(middle))
                    yield page_id, after[min(index, len(after) - 1)][0]
            if height:
                below = [[child.id for _, page in level for child in page.children] for level in (before, after)]
                shared = set(below[0]).intersection(below[1])
                for side, ids in zip(sides, below, strict=True):
                    for page_id in [key for key in ids if key not in shared][:_MAX_PAGES]:
                        self._pace()
                        side[page_id] = shape.page(self._reader, page_id)
        old_items, new_items = ([item for page in side.values() for item in page.items] for side in sides)
        return old_items, new_items


def _same_files(before: list[Entry], after: list[Entry]) -> list[tuple[Entry, Entry]]:
    """Match the entries of two versions of a folder: by name, or else by inode number, as after a rename."""
    names, inodes = {entry.name: entry for entry in after}, {entry.inode: entry for entry in after}
    matched = ((old, names.get(old.name) or inodes.get(old.inode)) for old in before)
    return [(old, new) for old, new in matched if new and old.content != new.content]


def _chunks(before: list[Extent], after: list[Extent]) -> Iterator[Pair]:
    """Pair each chunk that a file has lost with the one at its place, counted from the last chunk that has stayed."""
    stayed = {extent.chunk: extent for extent in after}
    shift = 0
    for old in before if after else []:
        if same := stayed.get(old.chunk):
            shift = same.end - old.end
        else:
            index = bisect_left(after, old.end - old.length // 2 + shift, key=attrgetter("end"))
            yield old.chunk, after[min(index, len(after) - 1)].chunk
