"""An unmounted workspace, driven by path through the same `Vfs` that serves a mount."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from stat import S_IFREG, S_ISDIR, S_ISREG
from typing import NamedTuple
from unittest import mock

from msgspec.structs import replace

from avfs_common.errors import NoSpace
from avfs_daemon.workspace.listings import DOTS
from avfs_daemon.workspace.nodes import Folder, Node
from avfs_daemon.workspace.operation import ReadState
from avfs_daemon.workspace.owner import Owner
from avfs_daemon.workspace.vfs import Vfs
from avfs_store.db.database import Database
from avfs_store.history.workspaces import Workspace
from avfs_store.tree import paths
from avfs_store.tree.entries import ROOT_INODE
from tests.support.store import Item, Store


class Caller(NamedTuple):
    pid: int
    uid: int
    gid: int


class Live(Owner):
    """It acts as a kernel that caches nothing: it looks each path up, and forgets the nodes after the request.

    Replies are the nodes themselves. Nothing is saved in the background unless a test starts `vfs.autosave`.
    """

    def __init__(self, store: Store, workspace: Workspace, *, audit: bool = False) -> None:
        super().__init__(store.reader, replace(workspace, audit=audit))
        self.store = store
        self.vfs: Vfs[Node] = Vfs(self, lambda node: node)
        self.caller = Caller(os.getpid(), os.getuid(), os.getgid())

    def node(self, path: bytes) -> Node:
        """Load a node to inspect it, and take no reference."""
        node: Node | None = self.tree.root
        for name in paths.names(path):
            assert isinstance(node, Folder), path
            node = self.tree.child(node, name)
        assert node is not None, path
        return node

    def cache(self, path: bytes) -> list[int]:
        """Look a path up and keep the references. Returns the number of each of its parts."""
        numbers = [ROOT_INODE]
        for name in paths.names(path):
            node = self.vfs.lookup(numbers[-1], name, self.caller)
            assert node is not None, path
            numbers.append(node.number)
        return numbers[1:]

    @contextmanager
    def number(self, path: bytes) -> Iterator[int]:
        numbers = self.cache(path)
        try:
            yield numbers[-1] if numbers else ROOT_INODE
        finally:
            self._forget(*reversed(numbers))

    @contextmanager
    def place(self, path: bytes) -> Iterator[tuple[int, bytes]]:
        """The number of a path's folder, and its last name, which need not exist."""
        folder, name = paths.split(path)
        with self.number(folder) as parent, ExitStack() as stack:
            if node := self.vfs.lookup(parent, name, self.caller):
                stack.callback(self._forget, node.number)
            yield parent, name

    def _forget(self, *numbers: int) -> None:
        self.vfs.forget((number, 1) for number in numbers)

    def make(self, path: bytes, mode: int = S_IFREG | 0o644, target: bytes = b"") -> Node:
        with self.place(path) as place:
            node = self.vfs.make(*place, mode, self.caller, target)
            self._forget(node.number)
        return node

    def link(self, existing: bytes, path: bytes) -> None:
        with self.number(existing) as number, self.place(path) as place:
            self._forget(self.vfs.link(number, *place, self.caller).number)

    def remove(self, path: bytes, *, is_folder: bool = False) -> None:
        with self.place(path) as place:
            self.vfs.remove(*place, self.caller, is_folder=is_folder)

    def rename(self, path: bytes, new_path: bytes, flags: int = 0) -> None:
        with self.place(path) as old, self.place(new_path) as new:
            self.vfs.rename(*old, *new, flags, self.caller)

    def setattr(self, path: bytes, **attributes: int) -> None:
        with self.number(path) as number:
            self.vfs.setattr(number, self.caller, **attributes)

    def set_xattr(self, path: bytes, name: bytes, value: bytes | None) -> None:
        with self.number(path) as number:
            self.vfs.set_xattr(number, name, value, self.caller)

    def open(self, path: bytes, flags: int = os.O_RDWR) -> int:
        with self.place(path) as (parent, name):
            node = self.vfs.lookup(parent, name, self.caller)
            if node is None:
                assert flags & os.O_CREAT, path
                handle, node = self.vfs.create(parent, name, 0o644, flags, self.caller)
            else:
                handle = self.vfs.open(node.number, flags, self.caller)
            self._forget(node.number)
        return handle

    def put(self, path: bytes, data: bytes) -> None:
        handle = self.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        try:
            self.vfs.write(handle, 0, data)
        finally:
            self.vfs.close(handle)

    def get(self, path: bytes) -> bytes:
        handle = self.open(path, os.O_RDONLY)
        data = self.vfs.read(handle, 0, 1 << 30)
        self.vfs.close(handle)
        return data

    def entries(self, handle: int, position: int = 0, limit: int = 1 << 30) -> list[tuple[bytes, Node, int]]:
        """One `readdir` of an open folder: names, nodes, and the position after each."""
        found: list[tuple[bytes, Node, int]] = []

        def accept(name: bytes, node: Node, following: int) -> bool:
            if fits := len(found) < limit:
                found.append((name, node, following))
            return fits

        self.vfs.readdir(handle, position, accept)
        self._forget(*(node.number for name, node, _ in found if name not in DOTS))
        return found

    def shown(self) -> dict[bytes, Item]:
        """What listing every folder and reading every file gives."""
        found = {}
        folders = [b""]
        for parent in folders:
            with self.number(parent) as number:
                handle, _ = self.vfs.opendir(number)
                entries = self.entries(handle)[len(DOTS) :]
                self.vfs.closedir(handle)
            for name, node, _ in entries:
                path = paths.join(parent, name)
                found[path] = Item(node.mode, self.get(path) if S_ISREG(node.mode) else node.entry.target)
                if S_ISDIR(node.mode):
                    folders.append(path)
        return found

    def saved(self) -> dict[bytes, Item]:
        """Save, and give what the next owner would find."""
        self.perform(ReadState())
        return self.store.contents(self.store.pointer(self.workspace).state.root)


@contextmanager
def full_disk() -> Iterator[None]:
    with mock.patch.object(Database, "write", side_effect=NoSpace("the disk is full")):
        yield
