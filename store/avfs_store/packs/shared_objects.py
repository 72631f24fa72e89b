"""Finding the objects that a new state shares with an old one, at a cost that follows their difference."""

from typing import Any

from avfs_store.db.ids import Kind, ObjectId
from avfs_store.db.objects import Reader
from avfs_store.history.commits import State
from avfs_store.tree.entries import Entry
from avfs_store.tree.files import EXTENTS
from avfs_store.tree.pages import Paged
from avfs_store.tree.trees import TREE


class SharedObjects:
    """A set of ids that old states reach. It has those at which a walk down the new states can stop."""

    def __init__(self, reader: Reader, old_reader: Reader, *, only_unchanged: bool) -> None:
        """With `only_unchanged`, a file that has been written again shares nothing, even if its bytes are the same."""
        self._reader = reader
        self._old_reader = old_reader
        self._only_unchanged = only_unchanged
        self._ids: set[ObjectId] = set()

    def __contains__(self, object_id: object) -> bool:
        return object_id in self._ids

    def compare(self, old: State, new: State) -> None:
        pairs = [(old.root, new.root), (old.kv, new.kv)]
        while pairs:
            pairs += self._compare_entries(*pairs.pop())

    def compare_pages(self, shape: Paged[Any, Any], old: ObjectId, new: ObjectId) -> tuple[list[Any], list[Any]]:
        """Note the old map's pages, and return the items of each map that are in pages which the other lacks."""
        self._ids.add(old)
        if old == new or not old:
            return [], []
        before, after, passed = shape.unshared(self._old_reader, old, self._reader, new)
        self._ids.update(passed)
        return before, after

    def _compare_entries(self, old: Entry, new: Entry) -> list[tuple[Entry, Entry]]:
        """Compare two versions of a file or folder, and return the pairs within them that differ too."""
        kinds = [kind for entry in (old, new) for kind, _ in entry.references()]
        if kinds == [Kind.EXTENTS] * 2 and not self._only_unchanged:
            self._ids.update(extent.chunk for extent in self.compare_pages(EXTENTS, old.content, new.content)[0])
        if kinds != [Kind.TREE] * 2:
            return []
        before, after = self.compare_pages(TREE, old.content, new.content)
        by_name = {entry.name: entry for entry in after}
        self._ids.update(
            entry.content
            for entry in before
            if entry.is_folder or not self._only_unchanged or by_name.get(entry.name) == entry
        )
        return [(entry, now) for entry in before if (now := by_name.get(entry.name)) and now != entry]
