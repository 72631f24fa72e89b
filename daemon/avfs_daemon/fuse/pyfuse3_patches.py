"""Writing to the FUSE device past pyfuse3, which has no way to set some of the flags that let the kernel cache.

For the length of one reply, libfuse's descriptor is made to lead into a pipe. The reply is taken from there, given the
flags, and sent on. Other threads must not use that descriptor meanwhile, so invalidations are written here too. The
layouts are those of <linux/fuse.h>, which do not change.
"""

import errno
import logging
import os
import select
import struct
from contextlib import suppress
from typing import NamedTuple

log = logging.getLogger(__name__)

_HEADER = struct.Struct("=IiQ")  # length; error, or the kind of a notification; request
_FLAGS, _INODE, _ENTRY = struct.Struct("=I"), struct.Struct("=Qqq"), struct.Struct("=QI4x")
_STORE = struct.Struct("=IiQQQI4x")  # a header; then node, offset, length
_NOTIFY_INVAL_INODE, _NOTIFY_INVAL_ENTRY, _NOTIFY_STORE = 2, 3, 4
_FOPEN_KEEP_CACHE, _FOPEN_CACHE_DIR = 1 << 1, 1 << 3
_AUTO_INVAL_DATA, _CACHE_SYMLINKS = 1 << 12, 1 << 23

_NOTHING_TO_DO = (
    errno.ENOENT,  # the name or inode is not cached, or the request was withdrawn
    errno.ENOTDIR,  # the folder is not cached, and a file has its number by now
)


class FlagPatch(NamedTuple):
    offset: int  # of the flags in the reply
    add: int
    remove: int = 0


CACHE_LISTING = FlagPatch(_HEADER.size + 8, _FOPEN_KEEP_CACHE | _FOPEN_CACHE_DIR)
"""For the reply to `opendir`."""

CACHE_CONTENT = FlagPatch(_HEADER.size + 12, _CACHE_SYMLINKS, _AUTO_INVAL_DATA)
"""For the reply to `init`. The kernel would otherwise drop all of a file's pages when a write has moved its mtime."""


class FuseDevice:
    """Our own descriptor for a mount's /dev/fuse."""

    def __init__(self) -> None:
        self.descriptor = self._libfuse = -1
        self._pipe_out, self._pipe_in = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self.pending_patch: FlagPatch | None = None
        self.requests_read = 0

    def attach(self, libfuse_descriptor: int) -> None:
        self._libfuse, self.descriptor = libfuse_descriptor, os.dup(libfuse_descriptor)

    def patch_next_reply(self, patch: FlagPatch) -> None:
        """Call last in a handler. The request loop must call `send_patched_reply` before it reads again."""
        os.dup2(self._pipe_in, self._libfuse, inheritable=False)
        self.pending_patch = patch

    def send_patched_reply(self, patch: FlagPatch) -> None:
        """Send the reply that was held back. If the kernel refuses it, the request fails with EIO."""
        os.dup2(self.descriptor, self._libfuse, inheritable=False)
        self.pending_patch = None
        reply, (offset, add, remove) = bytearray(os.read(self._pipe_out, 4096)), patch
        if len(reply) > offset:  # An error is only a header.
            _FLAGS.pack_into(reply, offset, _FLAGS.unpack_from(reply, offset)[0] & ~remove | add)
        try:
            self.send(reply)
        except OSError as error:
            log.error("the kernel refused a reply: %s", error.strerror)
            # With no answer the program would wait for ever. If this fails too, the request loop ends.
            self.send(_HEADER.pack(_HEADER.size, -errno.EIO, _HEADER.unpack_from(reply)[2]))

    def send(self, message: bytes | bytearray) -> None:
        """Write a reply or an invalidation. Raises OSError, unless the kernel merely has nothing to apply it to."""
        try:
            os.write(self.descriptor, message)
        except OSError as error:
            if error.errno not in _NOTHING_TO_DO and not self._is_disconnected():
                raise

    def fill_page_cache(self, number: int, pieces: list[bytes | bytearray]) -> None:
        """Give the kernel a file's content. Of a write it keeps only whole pages, and would ask for the others again.

        No descriptor may be open on the file: this waits for the pages that a request has locked.
        """
        size = sum(map(len, pieces))
        with suppress(OSError):  # A read will fetch the pages.
            os.writev(self.descriptor, [_STORE.pack(_STORE.size + size, _NOTIFY_STORE, 0, number, 0, size), *pieces])

    def has_requests(self) -> bool:
        """Whether the kernel has a request that is ready to be read."""
        return self._shows(select.POLLIN)

    def _is_disconnected(self) -> bool:
        """Whether the mount is gone. The errno cannot tell: some kernels then give EINVAL, as for a bad message."""
        return self._shows(select.POLLERR)

    def _shows(self, event: int) -> bool:
        poll = select.poll()
        poll.register(self.descriptor, event)
        return any(events & event for _, events in poll.poll(0))


def name_invalidation(folder: int, name: bytes) -> bytes:
    """The message that drops a dentry, negative or not."""
    return _notification(_NOTIFY_INVAL_ENTRY, _ENTRY.pack(folder, len(name)) + name + b"\0")


def attribute_invalidation(number: int) -> bytes:
    return _notification(_NOTIFY_INVAL_INODE, _INODE.pack(number, -1, 0))


def content_invalidation(number: int) -> bytes:
    """The message that drops a file's pages or a folder's listing, and the attributes. It waits for dirty pages."""
    return _notification(_NOTIFY_INVAL_INODE, _INODE.pack(number, 0, 0))


def _notification(kind: int, body: bytes) -> bytes:
    return _HEADER.pack(_HEADER.size + len(body), kind, 0) + body
