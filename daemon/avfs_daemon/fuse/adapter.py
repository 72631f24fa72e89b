"""Translating the kernel's requests into calls on `workspace.vfs`, and their results and errors into replies."""

from collections.abc import Callable, Coroutine, Sequence
from functools import partial
from stat import S_IFLNK
from typing import Any

import pyfuse3
from pyfuse3 import EntryAttributes, FileInfo, FUSEError, ReaddirToken, RequestContext, SetattrFields, StatvfsData

from avfs_daemon.fuse.attributes import AttributeReplies
from avfs_daemon.fuse.inotify_replay import ReplayAnswers
from avfs_daemon.fuse.pyfuse3_patches import CACHE_CONTENT, CACHE_LISTING, FuseDevice
from avfs_daemon.fuse.request_loop import off_loop
from avfs_daemon.fuse.write_backlog import WriteBacklog
from avfs_daemon.workspace.vfs import Vfs
from avfs_store.db.waiting import WouldWait
from avfs_store.tree.paths import NAME_MAX

_PAGE = 4096
_REQUESTS_BY_HANDLE = {"read", "write", "release", "fsync", "readdir", "releasedir"}

_Handler = Callable[..., Coroutine[Any, Any, Any]]


def _handler(method: Callable[..., Any]) -> _Handler:
    """Wrap a method as a pyfuse3 handler. Any exception but FUSEError would end the request loop."""

    async def handle(self: "Adapter", *arguments: Any) -> Any:
        try:
            return method(self, *arguments)
        except Exception as error:
            wait = self.wait_or_raise(error, method.__name__, arguments[0])
        return await self.repeat_after(wait, method, arguments)

    return handle


def _handler_with_replay(method: Callable[..., Any]) -> _Handler:
    """Like `_handler`, but a request from our own inotify replay is answered without changing the tree."""
    answer_replay = getattr(ReplayAnswers, method.__name__)

    async def handle(self: "Adapter", *arguments: Any) -> Any:
        try:
            if arguments[-1].pid == self.replay_answers.thread:
                return answer_replay(self.replay_answers, *arguments)
            return method(self, *arguments)
        except Exception as error:
            wait = self.wait_or_raise(error, method.__name__, arguments[0])
        return await self.repeat_after(wait, method, arguments)

    return handle


class Adapter(pyfuse3.Operations):
    """pyfuse3's handlers. `flush` is left to the base class, whose ENOSYS stops the kernel from sending it."""

    # The kernel looks up `.` and `..` to open a file handle, as an NFS server does.
    supports_dot_lookup = True
    # With a writeback cache, the kernel would trust its own idea of a file's size over a restore's.
    enable_writeback_cache = False

    def __init__(self, vfs: Vfs[EntryAttributes], replies: AttributeReplies, device: FuseDevice) -> None:
        super().__init__()
        self.replay_answers = ReplayAnswers(vfs, replies)
        self.backlog = WriteBacklog(device, vfs.mappable_sizes)
        self._vfs = vfs
        self._replies = replies
        self._device = device
        self._file_info: Any = FileInfo(keep_cache=True)  # pyfuse3 copies a reply, so one object serves for all

    def init(self) -> None:
        self._device.patch_next_reply(CACHE_CONTENT)

    def wait_or_raise(self, error: Exception, request: str, first_argument: object) -> Callable[[], None]:
        """Return what a request must wait for before it is repeated. If it has failed instead, raise its FUSEError."""
        if isinstance(error, WouldWait):
            return error.wait
        raise self._fuse_error(error, request, first_argument) from None

    async def repeat_after(self, wait: Callable[[], None], method: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        while True:
            self.backlog.suspended[method.__name__] += 1
            try:
                await off_loop(wait)
                return method(self, *arguments)
            except Exception as error:
                wait = self.wait_or_raise(error, method.__name__, arguments[0])
            finally:
                self.backlog.suspended[method.__name__] -= 1

    def _fuse_error(self, error: Exception, request: str, first_argument: object) -> FUSEError:
        subject = first_argument if isinstance(first_argument, int) else 0
        if request in _REQUESTS_BY_HANDLE:
            return FUSEError(self._vfs.errno_for(error, request, handle=subject))
        return FUSEError(self._vfs.errno_for(error, request, number=subject))

    @_handler_with_replay
    def lookup(self, parent: int, name: bytes, ctx: RequestContext) -> EntryAttributes:
        found = self._vfs.lookup(parent, name, ctx)
        return self._replies.missing() if found is None else found

    async def forget(self, inode_list: Sequence[tuple[int, int]]) -> None:
        try:
            self._vfs.forget(inode_list)
        except Exception as error:
            # Only to log it. No reply could carry an errno, and pyfuse3 does not catch even FUSEError here.
            self._vfs.errno_for(error, "forget")

    @_handler
    def getattr(self, number: int, ctx: RequestContext) -> EntryAttributes:
        return self._vfs.getattr(number)

    @_handler_with_replay
    def setattr(
        self, number: int, new: EntryAttributes, fields: SetattrFields, handle: int | None, ctx: RequestContext
    ) -> EntryAttributes:
        return self._vfs.setattr(
            number,
            ctx,
            handle=handle,
            size=new.st_size if fields.update_size else None,
            mode=new.st_mode if fields.update_mode else None,
            uid=new.st_uid if fields.update_uid else None,
            gid=new.st_gid if fields.update_gid else None,
            atime=new.st_atime_ns if fields.update_atime else None,
            mtime=new.st_mtime_ns if fields.update_mtime else None,
        )

    @_handler
    def readlink(self, number: int, ctx: RequestContext) -> bytes:
        return self._vfs.readlink(number)

    @_handler_with_replay
    def mknod(self, parent: int, name: bytes, mode: int, device: int, ctx: RequestContext) -> EntryAttributes:
        return self._vfs.make(parent, name, mode, ctx)

    @_handler_with_replay
    def mkdir(self, parent: int, name: bytes, mode: int, ctx: RequestContext) -> EntryAttributes:
        return self._vfs.make(parent, name, mode, ctx)

    @_handler_with_replay
    def symlink(self, parent: int, name: bytes, target: bytes, ctx: RequestContext) -> EntryAttributes:
        return self._vfs.make(parent, name, S_IFLNK | 0o777, ctx, target)

    @_handler
    def create(
        self, parent: int, name: bytes, mode: int, flags: int, ctx: RequestContext
    ) -> tuple[FileInfo, EntryAttributes]:
        self._file_info.fh, attributes = self._vfs.create(parent, name, mode, flags, ctx)
        return self._file_info, attributes

    @_handler
    def link(self, number: int, parent: int, name: bytes, ctx: RequestContext) -> EntryAttributes:
        return self._vfs.link(number, parent, name, ctx)

    @_handler_with_replay
    def unlink(self, parent: int, name: bytes, ctx: RequestContext) -> None:
        self._vfs.remove(parent, name, ctx, is_folder=False)

    @_handler_with_replay
    def rmdir(self, parent: int, name: bytes, ctx: RequestContext) -> None:
        self._vfs.remove(parent, name, ctx, is_folder=True)

    @_handler
    def rename(
        self, parent: int, name: bytes, new_parent: int, new_name: bytes, flags: int, ctx: RequestContext
    ) -> None:
        self._vfs.rename(parent, name, new_parent, new_name, flags, ctx)

    @_handler
    def open(self, number: int, flags: int, ctx: RequestContext) -> Any:
        self._file_info.fh = self._vfs.open(number, flags, ctx, audited=ctx.pid != self.replay_answers.thread)
        return self._file_info

    @_handler
    def read(self, handle: int, offset: int, length: int) -> bytes:
        return self._vfs.read(handle, offset, length)

    @_handler
    def write(self, handle: int, offset: int, data: bytes) -> int:
        self._vfs.write(handle, offset, data)
        if self.backlog.expected:
            self.backlog.note_write(handle, offset, len(data))
        return len(data)

    @_handler
    def release(self, handle: int) -> None:
        self.backlog.releases += 1
        self._vfs.close(handle, self._device.fill_page_cache)

    async def fsync(self, fh: int, datasync: bool) -> None:
        try:
            await off_loop(self._vfs.sync)
        except Exception as error:
            raise self._fuse_error(error, "fsync", fh) from None

    fsyncdir = fsync

    @_handler
    def opendir(self, number: int, ctx: RequestContext) -> int:
        handle, cacheable = self._vfs.opendir(number)
        if cacheable:
            self._device.patch_next_reply(CACHE_LISTING)
        return handle

    @_handler
    def readdir(self, handle: int, position: int, token: ReaddirToken) -> None:
        self._vfs.readdir(handle, position, partial(pyfuse3.readdir_reply, token))

    @_handler
    def releasedir(self, handle: int) -> None:
        self.backlog.releases += 1
        self._vfs.closedir(handle)

    @_handler
    def statfs(self, ctx: RequestContext) -> StatvfsData:
        usage = self._vfs.usage()
        free = usage.free // _PAGE
        reply = StatvfsData()
        reply.f_bsize = reply.f_frsize = _PAGE
        reply.f_blocks = usage.size // _PAGE
        # Nothing limits the number of files but space.
        reply.f_bfree = reply.f_bavail = reply.f_ffree = reply.f_favail = free
        reply.f_files = free + usage.files
        reply.f_namemax = NAME_MAX
        return reply


class XattrAdapter(Adapter):
    """Adds extended attributes. A class of its own: the kernel calls `getxattr`, if it exists, before each write."""

    @_handler
    def getxattr(self, number: int, name: bytes, ctx: RequestContext) -> bytes:
        return self._vfs.get_xattr(number, name)

    @_handler
    def listxattr(self, number: int, ctx: RequestContext) -> list[bytes]:
        return self._vfs.list_xattrs(number)

    @_handler
    def setxattr(self, number: int, name: bytes, value: bytes, ctx: RequestContext) -> None:
        self._vfs.set_xattr(number, name, value, ctx)

    @_handler
    def removexattr(self, number: int, name: bytes, ctx: RequestContext) -> None:
        self._vfs.set_xattr(number, name, None, ctx)
