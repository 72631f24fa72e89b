"""Writing to the FUSE device past pyfuse3, which has no way to let the kernel cache a listing.

For the length of one reply, libfuse's descriptor is made to lead into a pipe. The reply is taken from there, given the
flags, and sent on. Other threads must not use that descriptor meanwhile, so invalidations are written here too. The
layouts are those of <linux/fuse.h>, which do not change.
"""

import os
import struct
from contextlib import suppress

_HEADER = struct.Struct("=IiQ")  # length; error, or the kind of a notice; request
_OPEN_REPLY = struct.Struct("=24sI4x")  # header and handle; flags
_INODE, _ENTRY = struct.Struct("=Qqq"), struct.Struct("=QI4x")
_NOTIFY_INVAL_INODE, _NOTIFY_INVAL_ENTRY = 2, 3
_FOPEN_KEEP_CACHE, _FOPEN_CACHE_DIR = 1 << 1, 1 << 3


class Device:
    """Writes fail with ENOENT if the kernel has nothing to apply them to, and otherwise if the mount is gone."""

    def __init__(self) -> None:
        self.descriptor = self._libfuse = -1
        self._caught, self._catcher = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self.is_catching = False

    def attach(self, libfuse_descriptor: int) -> None:
        self._libfuse, self.descriptor = libfuse_descriptor, os.dup(libfuse_descriptor)

    def cache_this_listing(self) -> None:
        """Call it last in `opendir`. The request loop must call `send_caught` before it reads again."""
        os.dup2(self._catcher, self._libfuse, inheritable=False)
        self.is_catching = True

    def send_caught(self) -> None:
        os.dup2(self.descriptor, self._libfuse, inheritable=False)
        self.is_catching = False
        reply = os.read(self._caught, 4096)
        if len(reply) == _OPEN_REPLY.size:
            start, flags = _OPEN_REPLY.unpack(reply)
            reply = _OPEN_REPLY.pack(start, flags | _FOPEN_KEEP_CACHE | _FOPEN_CACHE_DIR)
        self._write(reply)

    def invalidate_name(self, folder: int, name: bytes) -> None:
        self._notify(_NOTIFY_INVAL_ENTRY, _ENTRY.pack(folder, len(name)) + name + b"\0")

    def invalidate_attributes(self, number: int) -> None:
        self._notify(_NOTIFY_INVAL_INODE, _INODE.pack(number, -1, 0))

    def invalidate_content(self, number: int) -> None:
        """A file's pages or a folder's listing, and the attributes too. It waits for dirty pages to be written."""
        self._notify(_NOTIFY_INVAL_INODE, _INODE.pack(number, 0, 0))

    def _notify(self, kind: int, body: bytes) -> None:
        self._write(_HEADER.pack(_HEADER.size + len(body), kind, 0) + body)

    def _write(self, message: bytes) -> None:
        with suppress(OSError):
            os.write(self.descriptor, message)
