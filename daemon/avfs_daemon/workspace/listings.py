"""Reading a folder.

A position is a hash of the name before it, so it means the same to every reader, whatever has changed. It has to: a
reader can start in the kernel's copy of a listing and go on in a newer one, or here.
"""

from bisect import bisect_right
from collections.abc import Iterator
from operator import itemgetter

from blake3 import blake3

from avfs_daemon.workspace.nodes import Folder, Node
from avfs_daemon.workspace.tree import LiveTree
from avfs_store import trees
from avfs_store.entries import Entry

DOTS = 2
"""The position after `.` and `..`."""

# The kernel can end a listing early if a reader resumes in a copy that lacks its position. Programs read a folder of
# this size at one go, and in a larger one each request brings enough entries to be worth its cost.
_MAX_CACHEABLE = 256


class Listing:
    """An open folder. Every method needs the tree's lock to be held."""

    __slots__ = ("_rows", "_saved", "_state", "_tree", "cacheable", "folder")

    def __init__(self, tree: LiveTree, folder: Folder) -> None:
        self._tree = tree
        self.folder = folder
        # The kernel does not correct `..` in its copy when a folder moves.
        self.cacheable = folder.size <= _MAX_CACHEABLE and not folder.moved
        """If so, it keeps up with new names, because what it gives may be handed to later readers."""
        self._state: tuple[bytes, int, int] | None = None

    def read(self, position: int) -> Iterator[tuple[int, bytes, Node]]:
        """Each entry from `position` on, with the position that follows it."""
        folder, children = self.folder, self.folder.children
        state = (folder.entry.content, folder.ctime, folder.size)
        if position == 0 or self._state is None or (self.cacheable and state != self._state):
            self._start()
            self._state = state
        if position == 0:
            yield 1, b".", folder
        if position < DOTS:
            yield DOTS, b"..", folder.names[0][0] if folder.names else folder
        rows, saved = self._rows, self._saved if self._state[0] == state[0] else {}
        for index in range(bisect_right(rows, position, key=itemgetter(0)), len(rows)):
            following, name = rows[index]
            if name in saved and name not in children:
                yield following, name, self._tree.load(folder, saved[name])
            elif node := self._tree.child(folder, name):
                yield following, name, node

    def _start(self) -> None:
        folder, children = self.folder, self.folder.children
        all_loaded = len(children) == folder.size and None not in children.values()
        entries = () if all_loaded else trees.children(self._tree.reader, folder.entry)
        self._saved: dict[bytes, Entry] = {entry.name: entry for entry in entries}
        self._rows = sorted([(_position_after(name), name) for name in self._saved.keys() | children.keys()])


def _position_after(name: bytes) -> int:
    return DOTS + 1 + (int.from_bytes(blake3(name).digest(8)) >> 2)
