"""POSIX rules for names and attributes. A refusal is an OSError. Permissions are the kernel's to check."""

import errno
import os
from stat import S_IFBLK, S_IFCHR, S_IFDIR, S_ISGID
from time import time_ns

from avfs_daemon.workspace.live_tree import LiveTree
from avfs_daemon.workspace.nodes import Folder, Node, node_for
from avfs_store.tree.entries import KIND_BITS, MAX_XATTR_BYTES, Entry
from avfs_store.tree.paths import NAME_MAX

RENAME_NOREPLACE = 1
RENAME_EXCHANGE = 2
_MAX_LINKS = 65_000


def os_error(code: int) -> OSError:
    return OSError(code, os.strerror(code))


class PosixRules:
    """Checks a change to names or attributes, and makes it. Every method needs the tree's lock to be held."""

    def __init__(self, tree: LiveTree) -> None:
        self.tree = tree
        self._retrying: set[int] = set()

    def folder(self, number: int) -> Folder:
        node = self.tree.known[number]
        if not isinstance(node, Folder):
            raise os_error(errno.ENOTDIR)
        return node

    def folder_holding(self, number: int, name: bytes, thread: int) -> Folder:
        """Return the folder of a name that is about to be moved or removed, unless the API has just changed that name.

        The kernel may then mean the old file, and a rename would carry that to a name that nobody invalidates. ESTALE
        makes the kernel look the name up again. Only this thread's own lookup counts: the kernel checks a cached name
        without the folder's lock, so another thread's lookup can come after this one has taken the old file.
        """
        looked_up_by = self.tree.stale_names.get((number, name))
        if looked_up_by is not None and thread not in looked_up_by:
            raise os_error(errno.ESTALE)
        return self.folder(number)

    def note_lookup(self, number: int, name: bytes, thread: int) -> None:
        """Note that a thread has been told what a name now means."""
        stale_names = self.tree.stale_names
        looked_up_by = stale_names.get((number, name))
        if looked_up_by is not None and thread not in looked_up_by:
            stale_names[number, name] = (*looked_up_by, thread)

    def node(self, number: int, thread: int) -> Node:
        """Return a node for opening or changing, unless the API has just replaced it."""
        node = self.tree.known[number]
        if node.replaced and not node.opens and thread not in self._retrying:
            # The kernel's name for it is about to be invalidated. ESTALE makes it look the path up again, but only
            # once. A thread that is overtaken twice gets the old file, as it would in a race with a rename.
            self._retrying.add(thread)
            raise os_error(errno.ESTALE)
        self._retrying.discard(thread)
        return node

    def node_to_write(self, number: int, thread: int) -> Node:
        """As `node`, for opening to write. It also refuses a replaced file that a reader still holds.

        The second try passes, because a path in /proc/self/fd leads to the old file again. If that try is so late that
        an append may have come in between, it fails too, which is better than losing what is written.
        """
        node, reopening = self.tree.known[number], self.tree.reopening
        if not reopening.arrive(thread) and node.replaced:
            reopening.expect(thread)
            raise os_error(errno.ESTALE)
        return node

    def lookup(self, folder: Folder, name: bytes) -> Node | None:
        if len(name) > NAME_MAX:
            raise os_error(errno.ENAMETOOLONG)
        return self.tree.child(folder, name)

    def _existing(self, folder: Folder, name: bytes) -> Node:
        node = self.lookup(folder, name)
        if node is None:
            raise os_error(errno.ENOENT)
        return node

    def _check_free(self, folder: Folder, name: bytes) -> None:
        if not folder.links:
            raise os_error(errno.ENOENT)
        if self.lookup(folder, name) is not None:
            raise os_error(errno.EEXIST)

    def make(self, folder: Folder, name: bytes, mode: int, uid: int, gid: int, target: bytes = b"") -> Node:
        kind = mode & KIND_BITS
        if kind in (S_IFCHR, S_IFBLK):
            raise os_error(errno.EPERM)
        self._check_free(folder, name)
        if folder.mode & S_ISGID:
            gid = folder.gid
            mode |= S_ISGID if kind == S_IFDIR else 0
        tree, now = self.tree, time_ns()
        links = 2 if kind == S_IFDIR else 1
        node = node_for(Entry(name, mode, next(tree.inodes), now, now, links, len(target), target=target), tree.user)
        node.uid, node.gid = uid, gid
        tree.attach(folder, name, node, now)
        return node

    def link(self, node: Node, folder: Folder, name: bytes) -> None:
        if isinstance(node, Folder):
            raise os_error(errno.EPERM)
        if not 0 < node.links < _MAX_LINKS:
            raise os_error(errno.EMLINK if node.links else errno.ENOENT)
        self._check_free(folder, name)
        self.tree.will_change(node)
        self.tree.linked[node.entry.inode] = node
        node.links += 1
        self.tree.attach(folder, name, node, time_ns())

    def remove(self, folder: Folder, name: bytes, *, is_folder: bool) -> None:
        node = self._existing(folder, name)
        _check_removable(node, is_folder)
        self.tree.will_change(node)
        self._unlink(folder, name, node, time_ns())

    def _unlink(self, folder: Folder, name: bytes, node: Node, now: int) -> None:
        self.tree.detach(folder, name, node, now)
        if node.names:
            node.links -= 1
        else:
            self.tree.orphan(node)

    def rename(self, folder: Folder, name: bytes, new_folder: Folder, new_name: bytes, flags: int = 0) -> None:
        if flags not in (0, RENAME_NOREPLACE, RENAME_EXCHANGE):
            raise os_error(errno.EINVAL)
        node, other = self._existing(folder, name), self.lookup(new_folder, new_name)
        if not new_folder.links or (other is None and flags == RENAME_EXCHANGE):
            raise os_error(errno.ENOENT)
        if other is not None and flags == RENAME_NOREPLACE:
            raise os_error(errno.EEXIST)
        if other is node:
            return
        _check_not_above(node, new_folder)
        tree, now = self.tree, time_ns()
        tree.will_change(node)
        if other is not None:
            if flags == RENAME_EXCHANGE:
                _check_not_above(other, folder)
            else:
                _check_removable(other, isinstance(node, Folder))
            tree.will_change(other)
        tree.detach(folder, name, node, now)
        if other is not None and flags == RENAME_EXCHANGE:
            tree.detach(new_folder, new_name, other, now)
            tree.attach(folder, name, other, now)
        elif other is not None:
            self._unlink(new_folder, new_name, other, now)
        tree.attach(new_folder, new_name, node, now)
        for each in (node, other):
            if isinstance(each, Folder):
                each.moved |= new_folder is not folder
                tree.audit.forget_paths()

    def will_set_attributes(self, node: Node) -> None:
        """Call before setting a node's mode, owner or times."""
        self.tree.will_change(node)
        node.ctime = time_ns()

    def get_xattr(self, node: Node, name: bytes) -> bytes:
        for key, value in node.xattrs:
            if key == name:
                return value
        raise os_error(errno.ENODATA)

    def set_xattr(self, node: Node, name: bytes, value: bytes | None) -> None:
        """A value of None removes the attribute."""
        # Access control lists would be stored but not enforced, and `cp` skips chmod when it can set one.
        if name.startswith(b"system."):
            raise os_error(errno.EOPNOTSUPP)
        xattrs = dict(node.xattrs)
        if value is not None:
            xattrs[name] = value
        elif xattrs.pop(name, None) is None:
            raise os_error(errno.ENODATA)
        if sum(len(key) + len(data) for key, data in xattrs.items()) > MAX_XATTR_BYTES:
            raise os_error(errno.ENOSPC)
        self.will_set_attributes(node)
        node.xattrs = tuple(sorted(xattrs.items()))


def _check_removable(node: Node, is_folder: bool) -> None:
    if isinstance(node, Folder) != is_folder:
        raise os_error(errno.ENOTDIR if is_folder else errno.EISDIR)
    if is_folder and node.size:
        raise os_error(errno.ENOTEMPTY)


def _check_not_above(node: Node, folder: Folder) -> None:
    """Refuse to move a folder into itself."""
    while isinstance(node, Folder):
        if folder is node:
            raise os_error(errno.EINVAL)
        if not folder.names:
            return
        folder = folder.names[0][0]
