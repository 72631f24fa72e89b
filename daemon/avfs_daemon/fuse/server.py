"""Serving one workspace at one mount point. A worker needs nothing else from this package."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from avfs_common.home import Home
from avfs_daemon.fuse import mounting, node_eviction, request_loop, write_backlog
from avfs_daemon.fuse.adapter import Adapter, XattrAdapter
from avfs_daemon.fuse.attributes import AttributeReplies
from avfs_daemon.fuse.inotify_replay import InotifyReplay
from avfs_daemon.fuse.kernel_cache import FuseKernelCache
from avfs_daemon.fuse.pyfuse3_patches import FuseDevice
from avfs_daemon.workspace.owner import Owner
from avfs_daemon.workspace.root_switch import Stale
from avfs_daemon.workspace.vfs import Vfs
from avfs_store.history.workspaces import Workspace
from avfs_store.tree.entries import ROOT_INODE

log = logging.getLogger(__name__)


class FuseServer:
    """Mounts an owner's workspace and answers the kernel on threads of its own. pyfuse3 allows one in a process."""

    def __init__(self, owner: Owner, mount_path: bytes, on_end: Callable[[], None]) -> None:
        """Return once the mount is ready for programs.

        `on_end` is called on the request loop's thread when the loop has ended, as it does after an unmount. That can
        happen before this returns.
        """
        workspace = owner.workspace
        self._owner = owner
        self._device = FuseDevice()
        replies = AttributeReplies()
        vfs = self._vfs = Vfs(owner, replies.of)
        adapter = (XattrAdapter if workspace.xattrs else Adapter)(vfs, replies, self._device)
        # Until the probe is done, a mount that is meant for another user is this process's own.
        replies.only_user = os.getuid() if workspace.owner or workspace.all_users else None
        _mount(adapter, mount_path, workspace)
        cache = self._cache = owner.kernel = FuseKernelCache(self._device, workspace.name, vfs.maybe_mapped)
        self._backlog = adapter.backlog
        if write_backlog.kernel_copies_pages(os.uname().release):
            cache.backlog = self._backlog
        vfs.autosave.start()
        _start_thread(self._serve, on_end)
        _start_thread(node_eviction.evict_forever, owner.tree, cache)
        cache.probe_negative_dentries(mount_path, replies)
        self.connection = os.minor(os.stat(mount_path).st_dev)
        """The mount's number in /sys/fs/fuse/connections, by which `mountpoints.locate` finds it."""
        cache.replay = InotifyReplay(adapter.replay_answers, mount_path, workspace.opaque)
        if replies.only_user is not None:
            replies.only_user = workspace.owner[0] if workspace.owner and not workspace.all_users else None
            cache.invalidate(Stale(attributes=[ROOT_INODE]))

    def idle_seconds(self) -> float:
        """The time since a program last used the mount. Lookups, `stat` and `df` do not count."""
        return time.monotonic() - self._vfs.last_used

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Collect the dirty pages of shared mappings, then answer no request until the block ends.

        A save inside the block holds every write that has returned, so the process may exit there.
        """
        self._cache.write_back()
        with request_loop.between_requests:
            yield

    def _serve(self, on_end: Callable[[], None]) -> None:
        try:
            request_loop.serve(self._device)
        except Exception:
            log.exception("the request loop of %s has failed", self._owner.workspace.name)
        self._backlog.loop_has_ended = True
        on_end()


def _start_thread(target: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=target, args=arguments, name=target.__name__, daemon=True).start()


def _mount(adapter: Adapter, path: bytes, workspace: Workspace) -> None:
    options = {"subtype=avfs", f"fsname=avfs:{workspace.name}"}
    if workspace.owner or workspace.all_users:
        options.add("allow_other")
    point, usual = os.fsdecode(path), Home().mounts
    mounting.mount(adapter, path, options, usual if os.path.dirname(point) == usual else point)
