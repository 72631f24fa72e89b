"""Changing a root step by step, by the rules of POSIX: write, append, delete, move, mkdir, link and the like."""

from stat import S_IFLNK

from msgspec.structs import replace

from avfs_common.errors import (
    AlreadyExists,
    FailedPrecondition,
    InvalidArgument,
    LimitExceeded,
    NotFound,
    Reason,
    quoted,
)
from avfs_store.db.writer import Writer
from avfs_store.tree import edits, paths, symlinks, trees
from avfs_store.tree.entries import KIND_BITS, MAX_FILE_SIZE, Entry, empty_folder, new_inodes
from avfs_store.tree.file_writer import FileWriter

_MAX_NODES = 1_000_000


class _Node:
    """An entry that a step has looked at. A folder's entry describes its old contents until `Editor.finish`."""

    __slots__ = ("children", "count", "entry", "keeps_time")

    def __init__(self, entry: Entry, keeps_time: bool = False) -> None:
        self.entry = entry
        self.children: dict[bytes, _Node | None] = {}  # None: removed
        self.count = entry.size  # of a folder's names
        self.keeps_time = keeps_time


class Editor:
    """Holds the changed paths in memory over a stored root, so a step costs the same whatever lies below its path.

    Paths must be clean. Each step returns the real path that it changed, after symlinks. A step that makes a name also
    makes the missing folders above it. After a step has raised, the editor must be dropped.
    """

    def __init__(self, writer: Writer, root: Entry, now: int) -> None:
        self._writer = writer
        self._now = now
        self._inodes = new_inodes()
        self._root = _Node(root)
        self._nodes = 0
        # Each name of a hard-linked file has a copy of its entry. `finish` brings the copies into line.
        self._shared: dict[int, Entry] = {}
        self._must_recount = self._moved_links = False
        self.appended: set[int] = set()
        """The inode numbers of the files that were there, and that `append` has made longer."""

    def write(self, path: bytes, content: Entry, permissions: int | None) -> bytes:
        """Replace a file as a rename over it would, but keep its mode, owner and extended attributes."""
        real, node = self._find(path, follow=True)
        if node is not None:
            if not node.entry.is_file:
                raise _not_a_file(path)
            old = self._latest(node)
            content = replace(content, mode=old.mode, uid=old.uid, gid=old.gid, xattrs=old.xattrs)
        if permissions is not None:
            content = _with_permissions(content, permissions)
        self._set(real, self._new(replace(content, mtime=self._now)))
        return real

    def append(self, path: bytes, added: Entry) -> bytes | None:
        """Add a stored file's bytes to the end of a file, or make it. Return None if that changes nothing."""
        real, node = self._find(path, follow=True)
        if node is None:
            return self.write(path, added, None)
        old = self._latest(node)
        if not old.is_file:
            raise _not_a_file(path)
        if not added.size:
            return None
        if (size := old.size + added.size) > MAX_FILE_SIZE:
            raise LimitExceeded(f"{quoted(path)} would be longer than {MAX_FILE_SIZE:,} bytes", "use another file")
        contents = FileWriter(self._writer, old)
        contents.copy(old.size, added)
        self._change(node, replace(contents.finish(size), mtime=self._now))
        self.appended.add(old.inode)
        return real

    def delete(self, path: bytes, *, recursive: bool, missing_ok: bool) -> bytes | None:
        """Remove a name. Return None if it was missing."""
        real, node = self._find(path, follow=False)
        if node is None:
            if missing_ok:
                return None
            raise _no_path(path)
        if node is self._root:
            raise InvalidArgument("the root of a workspace cannot be deleted", "name the files and folders in it")
        if node.entry.is_folder and node.count and not recursive:
            raise _not_empty(path, "delete it recursively, with -r")
        self._set(real, None)
        return real

    def move(
        self, path: bytes, to: bytes, *, overwrite: bool, into_folder: bool, ends_in_slash: bool = False
    ) -> tuple[bytes, bytes]:
        """Rename as rename(2) does. With `into_folder`, a folder at `to` receives the entry, as with mv(1).

        `ends_in_slash` says that the caller wrote `to` as a folder's name, so a file cannot take that name.
        """
        old_path, node = self._find(path, follow=False)
        if node is None:
            raise _no_path(path)
        if node is self._root:
            raise InvalidArgument("the root of a workspace cannot be moved")
        new_path, taken = self._find(to, follow=False)
        if into_folder and taken and self._leads_to_folder(to):
            to = paths.join(to, paths.split(path)[1])
            new_path, taken = self._find(to, follow=False)
        elif ends_in_slash and not node.entry.is_folder and not (taken and taken.entry.is_folder):
            raise _not_a_folder(to)
        if taken and not overwrite:
            raise _exists(to)
        if taken is node:
            return old_path, new_path
        if node.entry.is_folder and paths.is_within(new_path, old_path):
            raise InvalidArgument(f"{quoted(path)} cannot be moved into itself, to {quoted(to)}")
        if taken:
            _check_same_sort(to, taken.entry, node.entry)
            if taken.entry.is_folder and taken.count:
                raise _not_empty(to, "delete it first")
        self._moved_links |= node.entry.has_hard_links
        if node.entry.is_folder or not node.entry.has_hard_links:
            node.entry = replace(node.entry, ctime=self._now)
        self._set(new_path, node)
        self._set(old_path, None, moved=True)
        return old_path, new_path

    def mkdir(self, path: bytes, permissions: int, *, exist_ok: bool) -> bytes | None:
        """Make a folder. Return None if it was there."""
        real, node = self._find(path, follow=False)
        if node is None:
            self._set(real, self._new(empty_folder(b"", 0, self._now, permissions)))
            return real
        if exist_ok and self._leads_to_folder(path):
            return None
        raise _exists(path)

    def symlink(self, path: bytes, target: bytes, *, overwrite: bool) -> bytes:
        if not overwrite and self._find(path, follow=False)[1]:
            raise _exists(path)
        return self._place(path, Entry(b"", S_IFLNK | 0o777, 0, self._now, 0, size=len(target), target=target))

    def chmod(self, path: bytes, permissions: int) -> bytes:
        real, node = self._find(path, follow=True)
        if node is None:
            raise _no_path(path)
        self._change(node, _with_permissions(self._latest(node), permissions))
        return real

    def set_mtime(self, path: bytes, mtime: int) -> None:
        node = self._find(path, follow=True)[1]
        if node is None:
            raise _no_path(path)
        self._change(node, replace(self._latest(node), mtime=mtime))

    def put(self, path: bytes, entry: Entry) -> bytes | None:
        """Place an entry with its own mode and time. Return None for a folder that was there, which stays as it is."""
        return None if entry.is_folder and self._leads_to_folder(path) else self._place(path, entry)

    def link(self, path: bytes, existing: bytes) -> tuple[bytes, bytes]:
        """Give the file at `existing` another name."""
        first, node = self._find(existing, follow=False)
        if node is None:
            raise _no_path(existing)
        if node.entry.is_folder:
            raise _not_a_file(existing)
        real, taken = self._find(path, follow=False)
        if taken:
            _check_same_sort(path, taken.entry, node.entry)
        node.entry, self._must_recount = replace(node.entry, links=max(node.entry.links, 2)), True
        self._set(real, self._counted(_Node(node.entry)))
        return real, first

    def finish(self) -> Entry:
        """Store the changed folders, and return the new root."""
        order = [self._root]
        for folder in order:
            order += [child for child in folder.children.values() if child and child.children]
        for folder in reversed(order):
            entries = ((name, replace(it.entry, name=name) if it else None) for name, it in folder.children.items())
            changes = {name: entry for name, entry in entries if entry != trees.child(self._writer, folder.entry, name)}
            folder.entry = trees.update(self._writer, folder.entry, changes)
        root = self._root.entry
        return edits.recount_links(self._writer, root, self._shared) if self._must_recount else root

    def _latest(self, node: _Node) -> Entry:
        """Return a node's entry, with what earlier steps have done to it under its other names."""
        return node.entry if node.entry.is_folder else self._shared.get(node.entry.inode, node.entry)

    def _change(self, node: _Node, entry: Entry) -> None:
        """Change a file under all its names, or a folder."""
        node.entry = replace(entry, ctime=self._now)
        if entry.has_hard_links and not entry.is_folder:
            self._shared[entry.inode], self._must_recount = node.entry, True

    def _place(self, path: bytes, entry: Entry) -> bytes:
        real, taken = self._find(path, follow=False)
        if taken:
            _check_same_sort(path, taken.entry, entry)
        self._set(real, self._new(entry, keeps_time=True))
        return real

    def _find(self, path: bytes, *, follow: bool) -> tuple[bytes, _Node | None]:
        """Resolve a path. One that ends in a slash may be missing, but must not be anything other than a folder."""
        name = path.removesuffix(b"/")
        real, node = symlinks.resolve(self._root, name, self._child, lambda node: node.entry.target, last=follow)
        if name != path and node is not None and not node.entry.is_folder:
            raise _not_a_folder(name)
        return real, node

    def _leads_to_folder(self, path: bytes) -> bool:
        try:
            node = self._find(path, follow=True)[1]
        except InvalidArgument:  # A symlink that loops or leads outside is just a name.
            return False
        return node is not None and node.entry.is_folder

    def _child(self, folder: _Node, name: bytes) -> _Node | None:
        if name not in folder.children and (entry := trees.child(self._writer, folder.entry, name)):
            folder.children[name] = self._counted(_Node(entry))
        return folder.children.get(name)

    def _new(self, entry: Entry, keeps_time: bool = False) -> _Node:
        return self._counted(_Node(replace(entry, inode=next(self._inodes), ctime=self._now), keeps_time))

    def _counted(self, node: _Node) -> _Node:
        self._nodes += 1
        if self._nodes > _MAX_NODES:
            raise LimitExceeded(f"the edit touches more than {_MAX_NODES:,} files and folders", "split it")
        return node

    def _set(self, real: bytes, node: _Node | None, *, moved: bool = False) -> None:
        """Bind or remove a name. `moved` says that what had the name lives on under another."""
        *above, last = paths.names(real)
        folder = self._root
        for depth, name in enumerate(above, 1):
            child = self._child(folder, name)
            if child is None:
                child = self._new(empty_folder(name, 0, self._now))
                self._bind(folder, name, None, child)
            elif not child.entry.is_folder:
                raise _not_a_folder(b"/".join(above[:depth]))
            folder = child
        old = self._child(folder, last)
        if old and not moved:
            # A folder's entry does not count the hard links that were moved into it.
            self._must_recount |= old.entry.has_hard_links or (old.entry.is_folder and self._moved_links)
        self._bind(folder, last, old, node)

    def _bind(self, folder: _Node, name: bytes, old: _Node | None, new: _Node | None) -> None:
        folder.children[name] = new
        folder.count += (new is not None) - (old is not None)
        if not folder.keeps_time and (folder.entry.mtime, folder.entry.ctime) != (self._now, self._now):
            folder.entry = replace(folder.entry, mtime=self._now, ctime=self._now)


def _with_permissions(entry: Entry, permissions: int) -> Entry:
    return replace(entry, mode=entry.mode & KIND_BITS | permissions)


def _check_same_sort(path: bytes, old: Entry, new: Entry) -> None:
    """Refuse to put a file in a folder's place, or a folder in a file's."""
    if old.is_folder != new.is_folder:
        raise _not_a_file(path) if old.is_folder else _not_a_folder(path)


def _no_path(path: bytes) -> NotFound:
    return NotFound(f"no path {quoted(path)} in the workspace", "'avfs ls' shows what is there", Reason.NO_SUCH_PATH)


def _exists(path: bytes) -> AlreadyExists:
    return AlreadyExists(f"{quoted(path or b'.')} exists", "delete it, or choose another name", Reason.PATH_EXISTS)


def _not_a_file(path: bytes) -> InvalidArgument:
    return InvalidArgument(
        f"{quoted(path or b'.')} is not a regular file", "delete it first, or use another name", Reason.NOT_A_FILE
    )


def _not_a_folder(path: bytes) -> InvalidArgument:
    return InvalidArgument(f"{quoted(path)} is not a folder", "", Reason.NOT_A_FOLDER)


def _not_empty(path: bytes, hint: str) -> FailedPrecondition:
    return FailedPrecondition(f"the folder {quoted(path or b'.')} is not empty", hint, Reason.FOLDER_NOT_EMPTY)
