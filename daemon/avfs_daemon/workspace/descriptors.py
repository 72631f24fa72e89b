"""Open files: reading, writing and truncating."""

import errno
import os
from collections.abc import Callable, Iterator
from time import time_ns

from avfs_daemon.workspace import write_buffer
from avfs_daemon.workspace.live_tree import LiveTree
from avfs_daemon.workspace.nodes import File, Node
from avfs_daemon.workspace.posix_rules import os_error
from avfs_daemon.workspace.write_buffer import WriteBuffer
from avfs_store.tree import files

_WRITE_OVERHEAD = 128  # what a segment costs in memory, apart from its bytes
_MAX_OFFERED_BYTES = 4 << 20

PageOffer = Callable[[int, list[bytes | bytearray]], None]
"""Takes the number and the whole content of a file that has just been written, for the front end to cache."""


class Descriptors:
    """The open files, by handle. Every method but `file` needs the tree's lock to be held."""

    def __init__(self, tree: LiveTree, handles: Iterator[int]) -> None:
        self._tree = tree
        self._handles = handles
        self._files: dict[int, File] = {}
        self._mappable: dict[int, File] = {}
        self._began_empty: set[int] = set()

    def file(self, handle: int) -> File:
        return self._files[handle]

    def open(self, node: Node, flags: int) -> int:
        file = _as_file(node)
        if flags & os.O_TRUNC:
            self.truncate(file, 0)
        handle = next(self._handles)
        self._files[handle] = file
        if flags & os.O_RDWR:
            self._mappable[handle] = file
        if flags & os.O_ACCMODE and not file.size:
            self._began_empty.add(handle)
        file.opens += 1
        return handle

    def close(self, handle: int, offer: PageOffer | None = None) -> None:
        file = self._files.pop(handle)
        self._mappable.pop(handle, None)
        file.opens -= 1
        if handle in self._began_empty:
            self._began_empty.remove(handle)
            # With no descriptor open, the kernel holds none of the file's pages locked for a request.
            if offer and not file.opens and file.lookups and file.names and (whole := _buffered_content(file)):
                offer(file.number, whole)
        if not file.lookups:
            self._tree.drop_if_unused(file)

    def maybe_mapped(self) -> set[int]:
        """The kernel's numbers for the files that may have dirty pages in a shared mapping."""
        return {file.number for file in self._mappable.values() if file.names}

    def mappable_sizes(self) -> dict[int, int]:
        """The size of the file of each handle that a shared mapping may write through, deleted files too."""
        return {handle: file.size for handle, file in self._mappable.items()}

    def read(self, handle: int, offset: int, length: int) -> bytes:
        file = self._files[handle]
        if file.buffer is None and not file.frozen_buffers:
            return files.read(self._tree.reader, file.entry, offset, length)
        stack = [*file.frozen_buffers, file.buffer] if file.buffer else [*file.frozen_buffers]
        return write_buffer.read(self._tree.reader, file.entry, stack, offset, length)

    def write(self, handle: int, offset: int, data: bytes) -> None:
        file = self._files[handle]
        buffer = file.buffer if file.dirty and file.buffer else self._buffer(file)
        buffer.write(offset, data)
        file.size = buffer.size
        file.used = min(file.used + len(data), buffer.size)
        file.mtime = file.ctime = time_ns()
        self._tree.unsaved_bytes += len(data) + _WRITE_OVERHEAD

    def truncate(self, node: Node, size: int) -> None:
        file = _as_file(node)
        self._buffer(file).truncate(size)
        file.size = size
        file.used = min(file.used, size)
        file.mtime = file.ctime = time_ns()

    def _buffer(self, file: File) -> WriteBuffer:
        self._tree.will_change(file)
        if file.buffer is None:
            file.buffer = WriteBuffer(file.size)
        return file.buffer


def _buffered_content(file: File) -> list[bytes | bytearray]:
    """Return the pieces of a small file if its write buffer holds every byte, and otherwise nothing."""
    buffer = file.buffer
    return (
        buffer.segments if buffer and buffer.size <= _MAX_OFFERED_BYTES and buffer.held_bytes() == buffer.size else []
    )


def _as_file(node: Node) -> File:
    if not isinstance(node, File):
        raise os_error(errno.EISDIR if node.entry.is_folder else errno.EINVAL)
    return node
