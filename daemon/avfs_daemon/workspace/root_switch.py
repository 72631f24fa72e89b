"""Moving the loaded nodes to another root, and finding what the kernel must forget."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from avfs_daemon.workspace.live_tree import LiveTree
from avfs_daemon.workspace.nodes import File, Folder, Node
from avfs_store.db.ids import NOTHING
from avfs_store.db.objects import Reader
from avfs_store.tree import paths
from avfs_store.tree.entries import KIND_BITS, Entry
from avfs_store.tree.trees import TREE


class NameChange(NamedTuple):
    """A name that has changed in a folder which the kernel knows, and which may therefore be watched."""

    folder: Folder
    path: bytes  # the folder's
    name: bytes
    old: Entry | None
    new: Entry | None
    node: Node | None  # the old one, if it was loaded


@dataclass
class Stale:
    """What the kernel must drop from its caches. Nodes are named by the kernel's numbers."""

    names: list[tuple[int, bytes]] = field(default_factory=list)
    attributes: list[int] = field(default_factory=list)
    contents: list[int] = field(default_factory=list)  # a folder's listing or a file's pages, and its attributes
    changes: list[NameChange] = field(default_factory=list)  # for file watchers; parents first

    def add(self, node: Node) -> None:
        (self.contents if isinstance(node, Folder) else self.attributes).append(node.number)


class RootSwitch:
    """Moves the loaded nodes from one root to another, in two steps.

    The constructor plans, before the commit, when reading may still fail. `apply` runs after it, and cannot fail.
    The tree's lock must be held from the freeze of a save until `apply` returns.
    """

    def __init__(
        self, tree: LiveTree, reader: Reader, old_root: Entry, new_root: Entry, moves: Sequence[tuple[bytes, bytes]]
    ) -> None:
        """`moves` are the old and new paths that the operation renamed, in order. Open files follow them."""
        self._tree = tree
        self._updated: list[tuple[Node, Entry]] = []
        self._replaced: list[tuple[Folder, bytes]] = []
        self._added: list[tuple[Folder, bytes]] = []
        self._changes: list[NameChange] = []
        # An open file that loses one name must stay attached to the others, or what is written to it would be lost.
        if old_root != new_root and any(node.opens and node.links > len(node.names) for node in tree.linked.values()):
            tree.load_hard_links()
        waiting = [(tree.root, b"", old_root, new_root)] if old_root != new_root else []
        while waiting:
            folder, path, old_folder, new_folder = waiting.pop()
            self._updated.append((folder, new_folder))
            for name, old, new in TREE.differences(reader, old_folder.content, new_folder.content):
                node = folder.children.get(name)
                if folder.lookups and not (old and new and _watched_fields(old) == _watched_fields(new)):
                    self._add_change(NameChange(folder, path, name, old, new, node))
                if node is None or old is None:
                    if old is None:
                        self._added.append((folder, name))
                elif isinstance(node, Folder) and new and new.is_folder:
                    waiting.append((node, paths.join(path, name), old, new))
                elif new and _identity(old) == _identity(new):
                    self._updated.append((node, new))
                else:
                    self._replaced.append((folder, name))
        self._moved: dict[Node, list[Entry]] = {}  # each with the entries along its new path
        for file in self.displaced() if moves else ():
            for folder, name in file.names if file.opens else ():
                old_path = paths.join(folder.path(), name)
                if (new_path := _after_moves(old_path, moves)) != old_path:
                    before, after = (
                        _entries_along(reader, old_root, old_path),
                        _entries_along(reader, new_root, new_path),
                    )
                    if before and after and _identity(before[-1]) == _identity(after[-1]):
                        self._moved[file] = after

    def _add_change(self, change: NameChange) -> None:
        """Add a change, and for a deleted folder its loaded descendants: a watcher has listed what it watches."""
        waiting = [change]
        while waiting:
            self._changes.append(item := waiting.pop())
            if item.new is None and isinstance(gone := item.node, Folder) and gone.lookups:
                path = paths.join(item.path, item.name)
                waiting += [
                    NameChange(gone, path, name, node.entry, None, node) for name, node in gone.children.items() if node
                ]

    def displaced(self) -> list[File]:
        """List the files that are about to lose a name while the kernel knows them."""
        found = []
        waiting = [folder.children.get(name) for folder, name in self._replaced]
        while waiting:
            node = waiting.pop()
            if isinstance(node, Folder):
                waiting += node.children.values()
            elif isinstance(node, File) and (node.lookups or node.opens):
                found.append(node)
        return found

    def detached(self) -> set[Node]:
        """Find the displaced files whose open descriptors will no longer lead to the workspace."""
        lost = Counter(self.displaced())
        return {file for file, names in lost.items() if names >= len(file.names) and file not in self._moved}

    def apply(self) -> Stale:
        """Change the nodes as planned, and return what the kernel must now drop."""
        tree, stale = self._tree, Stale(changes=self._changes)
        tree.audit.forget_paths()
        stale.names = [(folder.number, name) for folder, name in self._replaced + self._added if folder.lookups]
        while self._replaced:
            folder, name = self._replaced.pop()
            node = folder.children.pop(name, None)
            if node is None:
                continue
            node.names.remove((folder, name))
            if node.names or node in self._moved:
                continue
            node.replaced = True
            tree.orphan(node)
            if node.opens or (node.lookups and isinstance(node, Folder)):
                stale.add(node)
            if isinstance(node, Folder):
                node.entry, node.size = replace(node.entry, content=NOTHING), 0
                self._replaced += [(node, name) for name in node.children]
                stale.names += [(node.number, name) for name, child in node.children.items() if child and child.opens]
        for node, entries in self._moved.items():
            self._attach(node, entries)
            self._updated.append((node, entries[-1]))
        for node, entry in self._updated:
            # Finishing the save may have dropped it. No later switch would reach it, so it must not enter `linked`.
            if not node.names and node is not tree.root:
                continue
            node.reset_to(entry, tree.user)
            if entry.links > 1 and not entry.is_folder:
                tree.linked[entry.inode] = node
            if node.lookups:
                stale.add(node)
        tree.stale_names.update(dict.fromkeys(stale.names, ()))
        return stale

    def _attach(self, node: Node, entries: list[Entry]) -> None:
        """Give a moved file its new name, and load the folders above that."""
        folder = self._tree.root
        for entry in entries[:-1]:
            child = folder.children.get(entry.name) or self._tree.load(folder, entry)
            assert isinstance(child, Folder)
            folder = child
        if folder.children.get(name := entries[-1].name) is not node:
            folder.children[name] = node
            node.names.append((folder, name))


def _after_moves(path: bytes, moves: Sequence[tuple[bytes, bytes]]) -> bytes:
    for old, new in moves:
        if paths.is_within(path, old):
            path = new + path[len(old) :]
    return path


def _entries_along(reader: Reader, root: Entry, path: bytes) -> list[Entry]:
    """Look up each name of a path. Empty if the path does not exist."""
    entries = [root]
    for name in paths.names(path):
        content = entries[-1].content if entries[-1].is_folder else NOTHING
        if (entry := TREE.get(reader, content, name) if content else None) is None:
            return []
        entries.append(entry)
    return entries[1:]


def _watched_fields(entry: Entry) -> tuple[object, ...]:
    """The fields whose change a file watcher is told of."""
    return (entry.mode,) if entry.is_folder else (entry.mode, entry.content, entry.size, entry.target)


def _identity(entry: Entry) -> tuple[object, ...]:
    """The fields that make two entries the same file, so that open descriptors stay attached."""
    return entry.inode, entry.mode & KIND_BITS, entry.content, entry.size, entry.used, entry.target
