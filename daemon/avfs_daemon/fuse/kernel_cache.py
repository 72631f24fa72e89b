"""Invalidating what the kernel has cached of a mount, after a change through the API.

Each of these calls can wait for the request loop, so none may be made from that loop, or with the tree's lock held.
"""

import logging
import os
from collections.abc import Callable, Iterable
from contextlib import nullcontext

from avfs_common.errors import Error
from avfs_daemon.fuse.attributes import AttributeReplies
from avfs_daemon.fuse.inotify_replay import InotifyReplay
from avfs_daemon.fuse.pyfuse3_patches import FuseDevice, attribute_invalidation, content_invalidation, name_invalidation
from avfs_daemon.fuse.write_backlog import WriteBacklog
from avfs_daemon.workspace.root_switch import Stale
from avfs_store.tree.entries import ROOT_INODE

log = logging.getLogger(__name__)


class FuseKernelCache:
    """The owner's `KernelCache` for a FUSE mount."""

    def __init__(self, device: FuseDevice, workspace_name: str, maybe_mapped: Callable[[], list[int]]) -> None:
        self._device = device
        self._name = workspace_name
        self._maybe_mapped = maybe_mapped
        self._refused: list[bytes] = []  # to be sent again with the next invalidation
        self.replay: InotifyReplay | None = None
        self.backlog: WriteBacklog | None = None

    def write_back(self) -> None:
        # syncfs would start these writes but not wait for them.
        files = self._maybe_mapped()
        if refused := self._send(map(content_invalidation, files)):
            raise Error(
                f"cannot collect what was written to mapped files in {self._name}: {_first_cause(refused)}",
                "nothing was changed; try again, or first end the programs that have files open there",
            )
        if files and self.backlog:
            self.backlog.wait()

    def invalidate(self, stale: Stale) -> None:
        # Names first: that waits for a listing that is on its way into the kernel's cache.
        messages = [
            *(name_invalidation(folder, name) for folder, name in stale.names),
            *self._refused,
            *map(content_invalidation, stale.contents),
            *map(attribute_invalidation, stale.attributes),
        ]
        with self.replay.replaying(stale.changes) if self.replay and stale.changes else nullcontext():
            refused = self._send(messages)
        self._refused = list(refused)
        if refused:
            raise Error(
                f"the change is stored, but the mount of {self._name} may still show what was there before: "
                f"the kernel refused to drop its cache ({_first_cause(refused)})",
                f"run 'avfs unmount {self._name}' and 'avfs mount {self._name}'",
            )

    def evict(self, names: Iterable[tuple[int, bytes]]) -> None:
        """Make the kernel forget names that have not changed, to free memory. A refusal is only logged."""
        self._send(name_invalidation(folder, name) for folder, name in names)

    def probe_negative_dentries(self, mount_path: bytes, replies: AttributeReplies) -> None:
        """Let the kernel cache missing names, if it forgets one when told to. Some kernels do not."""
        name = b".avfs-probe-" + os.urandom(8).hex().encode()
        path = os.path.join(mount_path, name)
        replies.cache_missing_names(True)
        os.path.lexists(path)
        self.evict([(ROOT_INODE, name)])
        before = replies.missing_count
        os.path.lexists(path)
        replies.cache_missing_names(replies.missing_count > before)

    def _send(self, messages: Iterable[bytes]) -> dict[bytes, str]:
        """Send every message, also after a failure. Returns those that the kernel refused, each with the cause."""
        refused = {}
        for message in messages:
            try:
                self._device.send(message)
            except OSError as error:
                refused[message] = str(error.strerror)
        if refused:
            log.error("the kernel refused %d invalidations in %s: %s", len(refused), self._name, _first_cause(refused))
        return refused


def _first_cause(refused: dict[bytes, str]) -> str:
    return next(iter(refused.values()))
