"""Telling the kernel what it must no longer believe.

Each of these calls can wait for the request loop, so none may be made from it, or with the tree's lock held.
"""

import os
from contextlib import nullcontext, suppress

import pyfuse3
from pyfuse3 import InodeT

from avfs_daemon.mount.adapter import Adapter
from avfs_daemon.mount.herald import Herald
from avfs_daemon.mount.replies import CACHE_SECONDS
from avfs_daemon.workspace.switching import Stale
from avfs_store.entries import ROOT_INODE


class MountCache:
    """ENOENT from the kernel means that it had nothing cached, and ENODEV or EINVAL that the mount is gone."""

    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter
        self.herald: Herald | None = None

    def write_back(self) -> None:
        with self._adapter.lock:
            numbers = self._adapter.descriptors.maybe_mapped()
        # syncfs would start these writes but not wait for them.
        self.drop_pages(list(numbers))

    def drop_pages(self, numbers: list[int]) -> None:
        for number in numbers:
            with suppress(OSError):
                pyfuse3.invalidate_inode(InodeT(number))

    def invalidate(self, stale: Stale) -> None:
        with self.herald.announcing(stale.news) if self.herald and stale.news else nullcontext():
            self._invalidate(stale)

    def _invalidate(self, stale: Stale) -> None:
        for number, name in stale.names:
            with suppress(OSError):
                pyfuse3.invalidate_entry(InodeT(number), name)
        for number in stale.attributes:
            with suppress(OSError):
                pyfuse3.invalidate_inode(InodeT(number), attr_only=True)

    def probe(self, mount_path: bytes) -> None:
        """Let the kernel remember missing names, if it forgets one when told to. Some kernels do not."""
        adapter = self._adapter
        name = b".avfs-probe-" + os.urandom(8).hex().encode()
        path = os.path.join(mount_path, name)
        adapter.replies.absent.entry_timeout = CACHE_SECONDS
        os.path.lexists(path)
        self.invalidate(Stale(names=[(ROOT_INODE, name)]))
        before = adapter.absent_lookups
        os.path.lexists(path)
        if adapter.absent_lookups == before:
            adapter.replies.absent.entry_timeout = 0
