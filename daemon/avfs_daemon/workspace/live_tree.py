"""The loaded part of a workspace: loading nodes, marking them dirty, numbering them for the kernel, dropping them."""

import threading

from avfs_daemon.workspace.audit_buffer import Actor, AuditBuffer
from avfs_daemon.workspace.claims import Claims
from avfs_daemon.workspace.nodes import File, Folder, Node, User, node_for
from avfs_daemon.workspace.reopening import Reopening
from avfs_store.db.objects import Reader
from avfs_store.tree import trees
from avfs_store.tree.entries import ROOT_INODE, Entry, new_inodes

_GROWTH_STEP = 4096
_MAX_RENUMBERED = 100_000


class OpenWriter:
    """A descriptor that is open for writing. A write names no process, so it is put down to the one that opened it."""

    __slots__ = ("actor", "file", "in_call", "logged", "round")

    def __init__(self, file: Node, actor: Actor, *, logged: bool, in_call: bool) -> None:
        self.file = file
        self.actor = actor
        self.logged = logged  # only its first write is an event
        self.in_call = in_call  # claims were wanted when it was opened, and at each write since
        self.round = -1  # the round of claims in which it last claimed the file


class LiveTree:
    """The nodes in memory, over the saved tree. Every method needs `lock` to be held."""

    def __init__(self, reader: Reader, root: Entry, user: User) -> None:
        self.lock = threading.RLock()
        self.reader = reader
        self.user = user  # owns the entries that name no owner
        self.inodes = new_inodes()
        self.root = Folder(root, user)
        self.root.number, self.root.lookups = ROOT_INODE, 1 << 62
        self.known: dict[int, Node] = {ROOT_INODE: self.root}  # what the kernel holds references to, by number
        self.forgotten: dict[int, Node] = {}  # what it has let go of, while that stays loaded
        self.renumbered: dict[int, int] = {}  # the stored inode number behind each other number that it was given
        self.linked: dict[int, Node] = {}  # what has, or had, several names, by stored inode number
        self.orphans: set[File] = set()  # deleted or replaced, and still known to the kernel
        self.stale_names: dict[tuple[int, bytes], tuple[int, ...]] = {}
        """Changed through the API, and the kernel has yet to hear. Each has the threads that looked it up since."""
        self.unsaved = threading.Event()  # set while there is something to save
        self.unsaved_bytes = 0
        self.known_grew = threading.Event()  # set now and then, as nodes are added to `known`
        self._numbered = 0
        self.claims = Claims()
        self.audit = AuditBuffer(self.unsaved, self.claims)
        self.writers: dict[int, OpenWriter] = {}  # the descriptors that are open for writing, by handle
        self.reopening = Reopening()

    def child(self, folder: Folder, name: bytes) -> Node | None:
        if name in folder.children:
            return folder.children[name]
        content = folder.entry.content
        entry = trees.TREE.get(self.reader, content, name) if content else None
        return None if entry is None else self.load(folder, entry)

    def load(self, folder: Folder, entry: Entry) -> Node:
        if entry.links == 1 or entry.is_folder:
            node = node_for(entry, self.user)
        else:
            node = self.linked.get(entry.inode) or self.linked.setdefault(entry.inode, node_for(entry, self.user))
        node.names.append((folder, entry.name))
        folder.children[entry.name] = node
        return node

    def will_change(self, node: Node) -> None:
        """Mark a node dirty under all its names. Call before changing it: loading those names may fail."""
        if node.dirty:
            return
        if node.links > len(node.names) and not isinstance(node, Folder):
            self.load_hard_links()
        self.mark_dirty(node)

    def mark_dirty(self, node: Node) -> None:
        """Mark a node and the folders above its loaded names for the next save."""
        node.dirty = True
        waiting = [node]
        while waiting:
            for parent, name in waiting.pop().names:
                parent.changed.add(name)
                if not parent.dirty:
                    parent.dirty = True
                    waiting.append(parent)
        if not self.unsaved.is_set():
            self.unsaved.set()

    def load_hard_links(self) -> None:
        """Load every name of every hard-linked file. Each has a copy of the entry, and a change must reach all."""
        folders = [self.root]
        while folders:
            folder = folders.pop()
            if folder.entry.linked:
                for entry in trees.children(self.reader, folder.entry):
                    if entry.has_hard_links and entry.name not in folder.children:
                        self.load(folder, entry)
            folders += [child for child in folder.children.values() if isinstance(child, Folder)]

    def attach(self, folder: Folder, name: bytes, node: Node, now: int) -> None:
        """Give `node` a name that is free."""
        folder.children[name] = node
        node.names.append((folder, name))
        folder.size += 1
        folder.links += isinstance(node, Folder)
        node.ctime = folder.mtime = folder.ctime = now
        self.mark_dirty(node)

    def detach(self, folder: Folder, name: bytes, node: Node, now: int) -> None:
        """Take a name from a node that is marked dirty."""
        folder.children[name] = None
        node.names.remove((folder, name))
        folder.size -= 1
        folder.links -= isinstance(node, Folder)
        node.ctime = folder.mtime = folder.ctime = now

    def orphan(self, node: Node) -> None:
        """Note that a node has lost its last name. Descriptors that are open on it go on working."""
        node.links = 0
        self._no_longer_forgotten(node)
        if self.linked.get(node.entry.inode) is node:
            del self.linked[node.entry.inode]
        if isinstance(node, File) and (node.lookups or node.opens):
            self.orphans.add(node)

    def add_reference(self, node: Node) -> None:
        """Count one reference from the kernel, and give the node its number if this is the first."""
        if not node.lookups:
            self._no_longer_forgotten(node)
            number = node.number or node.entry.inode
            # After a restore, an old descriptor may still hold the file that had this number.
            while number in self.known:
                number = next(self.inodes)
            node.number = number
            self.known[number] = node
            self._numbered += 1
            if self._numbered % _GROWTH_STEP == 0:
                self.known_grew.set()
        node.lookups += 1

    def forget(self, number: int, count: int) -> None:
        """Take back `count` of the kernel's references."""
        node = self.known.get(number)
        if node is not None:
            node.lookups -= count
            if node.lookups <= 0:
                node.lookups = 0
                self.forgotten[number] = self.known.pop(number)
                if number != node.entry.inode and node.names:
                    if len(self.renumbered) >= _MAX_RENUMBERED:
                        self.renumbered.clear()
                    self.renumbered[number] = node.entry.inode
                self.drop_if_unused(node)

    def drop_if_unused(self, node: Node) -> None:
        """Unload a node that is saved and not in use, and then each folder above it of which that is true too."""
        while not (node.lookups or node.opens):
            if not node.names:
                self.orphans.discard(node)
                self._no_longer_forgotten(node)
                return
            if node.dirty or node.saving or node.entry.inode in self.linked:
                return
            if isinstance(node, Folder) and node.children:
                return
            self._no_longer_forgotten(node)
            node, name = node.names.pop()
            del node.children[name]
            if not node.children:
                node.children.clear()  # A dict keeps its room until it is cleared.

    def _no_longer_forgotten(self, node: Node) -> None:
        if self.forgotten.get(node.number) is node:
            del self.forgotten[node.number]
