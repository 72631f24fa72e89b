"""The filesystem that programs see: POSIX rules, quota, audit and saving behind one set of requests.

A front end, such as the FUSE adapter, converts arguments, replies and errors, and decides nothing. It checks
permissions itself, or has the kernel do so. Requests name a node by its number and an open file or folder by its
handle. A reply that names a node (`lookup`, `make`, `create`, `link`, `readdir`) gives the front end one reference to
the node, whose number stays valid until `forget` has returned them all.
"""

import errno
import itertools
import logging
import os
from collections.abc import Callable, Iterable
from stat import S_IFREG
from time import monotonic
from typing import Generic, NamedTuple, Protocol, TypeVar

from avfs_common.errors import Error, NoSpace, QuotaExceeded, quoted
from avfs_daemon.workspace.audit_buffer import Actor
from avfs_daemon.workspace.autosave import Autosave
from avfs_daemon.workspace.descriptors import Descriptors, PageOffer
from avfs_daemon.workspace.file_handles import FileHandles
from avfs_daemon.workspace.listings import DOTS, Listing
from avfs_daemon.workspace.live_tree import OpenWriter
from avfs_daemon.workspace.nodes import Folder, Node
from avfs_daemon.workspace.owner import Owner
from avfs_daemon.workspace.posix_rules import RENAME_EXCHANGE, PosixRules, os_error
from avfs_daemon.workspace.process_ancestry import Process
from avfs_daemon.workspace.quota import QuotaGuard
from avfs_store.db.waiting import WouldWait
from avfs_store.tree.entries import KIND_BITS, storable_time

log = logging.getLogger(__name__)

A = TypeVar("A")


class Caller(Protocol):
    """Who makes a request. `pid` may be the id of any thread of the process."""

    @property
    def pid(self) -> int: ...
    @property
    def uid(self) -> int: ...
    @property
    def gid(self) -> int: ...


class Usage(NamedTuple):
    size: int  # in bytes: the quota, or else the store's disk
    free: int
    files: int  # as last saved


class Vfs(Generic[A]):
    """Serves one request at a time, and takes the locks that keep out saves and API operations.

    `attributes` turns a node into the front end's form of reply. It is called with the tree's lock held, so the front
    end never sees a node in the middle of a change. Pass whatever a request raises to `errno_for`, except
    `WouldWait`. Unlike the other requests, `sync` may run beside them.
    """

    def __init__(self, owner: Owner, attributes: Callable[[Node], A]) -> None:
        self.tree = owner.tree
        self.rules = PosixRules(owner.tree)
        self.autosave = Autosave(owner)
        """Start it once requests may arrive."""
        self.last_used = monotonic()
        """Not moved by `lookup`, `getattr` or `usage`: monitoring sends those, and would keep every mount in use."""
        self._owner = owner
        self._attributes = attributes
        self._lock = owner.tree.lock
        self._handles = itertools.count(1)
        self._descriptors = Descriptors(owner.tree, self._handles)
        self._file_handles = FileHandles(owner.tree)
        self._listings: dict[int, Listing] = {}
        self._quota = QuotaGuard(owner, self.autosave)
        self._audit = owner.tree.audit if owner.workspace.audit else None
        self._claims = owner.tree.claims
        self._writers = owner.tree.writers
        self._last_asked: tuple[Process, Folder, int] | None = None
        self._covered = False

    # Names

    def lookup(self, parent: int, name: bytes, caller: Caller) -> A | None:
        """None if the folder has no such name. For `.` and `..`, `parent` may be any number that a node has had."""
        with self._lock:
            if name in DOTS:
                node = self._file_handles.find(parent)
                if node and name == b".." and node.names:
                    node = node.names[0][0]
                return None if node is None else self._reference(node)
            node = self.rules.lookup(self.rules.folder(parent), name)
            if self.tree.stale_names:
                self.rules.note_lookup(parent, name, caller.pid)
            return None if node is None else self._reference(node)

    def forget(self, references: Iterable[tuple[int, int]]) -> None:
        """Take back references, given as pairs of a node's number and a count."""
        with self._lock:
            for number, count in references:
                self.tree.forget(number, count)

    def make(self, parent: int, name: bytes, mode: int, caller: Caller, target: bytes = b"") -> A:
        """Make an empty file, a folder, a FIFO, a socket, or a symlink to `target`, as `mode` says."""
        with self._lock:
            return self._reference(self._make(parent, name, mode, caller, target))

    def link(self, number: int, parent: int, name: bytes, caller: Caller) -> A:
        with self._lock:
            self._claim_names(caller, (parent, name))
            node = self._use(number, caller)
            folder = self.rules.folder(parent)
            self._quota.admit_name()
            self.rules.link(node, folder, name)
            self._record("link", caller, (folder, name), node.names[0])
            return self._reference(node)

    def remove(self, parent: int, name: bytes, caller: Caller, *, is_folder: bool) -> None:
        with self._lock:
            self.last_used = monotonic()
            self._claim_names(caller, (parent, name))
            folder = self.rules.folder_holding(parent, name, caller.pid)
            self.rules.remove(folder, name, is_folder=is_folder)
            self._record("delete", caller, (folder, name))

    def rename(self, parent: int, name: bytes, new_parent: int, new_name: bytes, flags: int, caller: Caller) -> None:
        with self._lock:
            self.last_used = monotonic()
            self._claim_names(caller, (new_parent, new_name), (parent, name))
            old = self.rules.folder_holding(parent, name, caller.pid), name
            new = self.rules.folder_holding(new_parent, new_name, caller.pid), new_name
            self.rules.rename(*old, *new, flags)
            self._record("rename", caller, old, new)
            if flags == RENAME_EXCHANGE:
                self._record("rename", caller, new, old)

    # Attributes

    def getattr(self, number: int) -> A:
        with self._lock:
            return self._attributes(self.tree.known[number])

    def setattr(
        self,
        number: int,
        caller: Caller,
        *,
        handle: int | None = None,
        size: int | None = None,
        mode: int | None = None,
        uid: int | None = None,
        gid: int | None = None,
        atime: int | None = None,
        mtime: int | None = None,
    ) -> A:
        """Set the attributes that are given. `handle` is for `ftruncate`, and times are in nanoseconds."""
        with self._lock:
            if self._claims.wanted and (size is not None or mode not in (None, self.tree.known[number].mode)):
                self._claim_node(self.tree.audit.actor(caller.pid), self.tree.known[number])
            node = self._use(number, caller)
            self.rules.will_set_attributes(node)
            if size is not None:
                self._descriptors.truncate(node, size)
                writer = self._writers.get(handle or 0)
                if handle is None or (writer and not writer.logged):
                    self._record_on("write", caller, node)
                if writer:
                    writer.logged = True
            if mode is not None and (node.mode ^ mode) & 0o7777:
                node.mode = node.mode & KIND_BITS | mode & 0o7777
                self._record_on("mode", caller, node, f"{mode & 0o7777:04o}")
            if uid is not None:
                node.uid = uid
            if gid is not None:
                node.gid = gid
            if atime is not None:
                node.atime = storable_time(atime)
            if mtime is not None:
                node.mtime = storable_time(mtime)
            return self._attributes(node)

    def readlink(self, number: int) -> bytes:
        with self._lock:
            self.last_used = monotonic()
            return self.tree.known[number].entry.target

    def get_xattr(self, number: int, name: bytes) -> bytes:
        with self._lock:
            return self.rules.get_xattr(self.tree.known[number], name)

    def list_xattrs(self, number: int) -> list[bytes]:
        with self._lock:
            return [name for name, _ in self.tree.known[number].xattrs]

    def set_xattr(self, number: int, name: bytes, value: bytes | None, caller: Caller) -> None:
        """A value of None removes the attribute."""
        with self._lock:
            self.rules.set_xattr(self._use(number, caller), name, value)

    # Open files

    def create(self, parent: int, name: bytes, mode: int, flags: int, caller: Caller) -> tuple[int, A]:
        """Make a file and open it. Returns the handle too."""
        with self._lock:
            try:
                node = self._make(parent, name, S_IFREG | mode & 0o7777, caller)
            except FileExistsError:
                # The API has just made the file, and the kernel has yet to hear. ESTALE makes it look again.
                if flags & os.O_EXCL:
                    raise
                self.tree.reopening.expect(caller.pid)
                raise os_error(errno.ESTALE) from None
            self.tree.reopening.arrive(caller.pid)
            handle = self._descriptors.open(node, flags & ~os.O_TRUNC)
            if flags & os.O_ACCMODE:
                actor, in_call = self.tree.audit.actor(caller.pid), self._claims.wanted
                writer = self._writers[handle] = OpenWriter(node, actor, logged=False, in_call=in_call)
                writer.round = self._claims.round
            return handle, self._reference(node)

    def open(self, number: int, flags: int, caller: Caller, *, audited: bool = True) -> int:
        with self._lock:
            if flags & os.O_TRUNC and self._claims.wanted:
                self._claim_node(self.tree.audit.actor(caller.pid), self.tree.known[number])
            node = self._use(number, caller, to_write=bool(flags & os.O_ACCMODE))
            handle = self._descriptors.open(node, flags)
            if audited and (self._audit or flags & os.O_ACCMODE):
                actor = self.tree.audit.actor(caller.pid)
                if flags & os.O_ACCMODE:
                    logged = bool(flags & os.O_TRUNC)
                    self._writers[handle] = OpenWriter(node, actor, logged=logged, in_call=self._claims.wanted)
                if audit := self._audit:
                    audit.record_on("open" if flags & os.O_ACCMODE else "read", actor, node)
                    if flags & os.O_TRUNC:
                        audit.record_on("write", actor, node)
            return handle

    def read(self, handle: int, offset: int, length: int) -> bytes:
        with self._lock:
            self.last_used = monotonic()
            return self._descriptors.read(handle, offset, length)

    def write(self, handle: int, offset: int, data: bytes) -> None:
        """Accept all of `data`, or none. A handle logs its first write, and its first once the calls have ended."""
        file = self._descriptors.file(handle)
        # Outside the lock: it may wait for a save, which needs that lock.
        self._quota.admit_write(file, offset, len(data))
        with self._lock:
            writer = self._writers.get(handle)
            if writer and writer.round != self._claims.round and self._claims.wanted:
                self._claim_node(writer.actor, file)
                writer.round = self._claims.round
                if writer.in_call and not self._claims.evidence.open:
                    writer.logged = False  # The claim lapses, unless the operation under way opens a call.
            self._descriptors.write(handle, offset, data)
            if writer and writer.in_call and not self._claims.wanted:
                # No claim is made now, so an event must tell an undo that a call's program still writes here.
                writer.in_call = writer.logged = False
            if writer and not writer.logged and self._audit:
                writer.logged = True
                self._audit.record_on("write", writer.actor, file)

    def close(self, handle: int, offer: PageOffer | None = None) -> None:
        with self._lock:
            self.last_used = monotonic()
            self._writers.pop(handle, None)
            self._descriptors.close(handle, offer)

    def maybe_mapped(self) -> list[int]:
        """The numbers of the files that may have dirty pages in a shared mapping. Any thread may ask."""
        with self._lock:
            return list(self._descriptors.maybe_mapped())

    def mappable_sizes(self) -> dict[int, int]:
        """The size of the file of each handle that a shared mapping may write through. Any thread may ask."""
        with self._lock:
            return self._descriptors.mappable_sizes()

    # Open folders

    def opendir(self, number: int) -> tuple[int, bool]:
        """Returns a handle, and whether the listing may be cached for later readers."""
        with self._lock:
            self.last_used = monotonic()
            handle = next(self._handles)
            listing = self._listings[handle] = Listing(self.tree, self.rules.folder(number))
            return handle, listing.cacheable

    def readdir(self, handle: int, position: int, accept: Callable[[bytes, A, int], bool]) -> None:
        """Offer each entry from `position` on, with the position after it, until `accept` refuses one.

        Each accepted entry but `.` and `..` is a reference.
        """
        accepted = False
        with self._lock:
            try:
                for following, name, node in self._listings[handle].read(position):
                    counted = name not in DOTS
                    if not accept(name, self._reference(node) if counted else self._attributes(node), following):
                        if counted:
                            self.tree.forget(node.number, 1)
                        return
                    accepted = True
            except WouldWait:
                if not accepted:  # A repeat would offer those again. The next request goes on after them.
                    raise

    def closedir(self, handle: int) -> None:
        with self._lock:
            del self._listings[handle]

    # The whole workspace

    def sync(self) -> None:
        """Make every change so far durable, in all files. This is the answer to any `fsync`."""
        # It is the autosave that takes logged changes on into the store.
        if self.autosave.is_running():
            self._owner.sync()
        else:
            self._owner.save()

    def usage(self) -> Usage:
        with self._lock:
            return Usage(*self._quota.space(), self.tree.root.entry.files)

    def errno_for(self, error: Exception, request: str, *, number: int = 0, handle: int = 0) -> int:
        """The errno for a failed request. A failure that POSIX has no word for is logged, and becomes EIO."""
        if isinstance(error, OSError) and error.errno:
            return error.errno
        if isinstance(error, NoSpace):
            return errno.EDQUOT if isinstance(error, QuotaExceeded) else errno.ENOSPC
        where = f"{request} of {self._path_for_log(number, handle)} in {self._owner.workspace.name}"
        if isinstance(error, Error):
            log.error("%s failed: %s", where, error.message)
        else:
            log.error("%s failed", where, exc_info=error)
        return errno.EIO

    def _path_for_log(self, number: int, handle: int) -> str:
        with self._lock:
            try:
                if handle in self._listings:
                    node: Node = self._listings[handle].folder
                else:
                    node = self._descriptors.file(handle) if handle else self.tree.known[number]
            except KeyError:
                return "an unknown file"
            return quoted(node.path() or b".")

    def _reference(self, node: Node) -> A:
        self.tree.add_reference(node)
        return self._attributes(node)

    def _use(self, number: int, caller: Caller, *, to_write: bool = False) -> Node:
        self.last_used = monotonic()
        return (self.rules.node_to_write if to_write else self.rules.node)(number, caller.pid)

    def _make(self, parent: int, name: bytes, mode: int, caller: Caller, target: bytes = b"") -> Node:
        self.last_used = monotonic()
        self._claim_names(caller, (parent, name))
        folder = self.rules.folder(parent)
        self._quota.admit_name()
        node = self.rules.make(folder, name, mode, caller.uid, caller.gid, target)
        self._record("create", caller, (folder, name))
        return node

    # A claim may let go of the tree's lock to cut a commit, so a request makes it before it looks at any node.

    def _claim_names(self, caller: Caller, *places: tuple[int, bytes]) -> None:
        if self._claims.wanted:
            audit, folder = self.tree.audit, self.rules.folder
            process = audit.actor(caller.pid).process
            if len(places) == 1 and self._is_covered(process, folder(places[0][0])):
                return
            self._claims.claim(process, lambda: [audit.path(folder(up), name) for up, name in places], self._cut)

    def _claim_node(self, actor: Actor, node: Node) -> None:
        if node.links == len(node.names) == 1 and self._is_covered(actor.process, node.names[0][0]):
            return

        def every_name() -> list[bytes]:
            if node.links > len(node.names) and not isinstance(node, Folder):
                self.tree.load_hard_links()
            return [self.tree.audit.path(*name) for name in node.names]

        self._claims.claim(actor.process, every_name, self._cut)

    def _is_covered(self, process: Process, folder: Folder) -> bool:
        """Ask `Claims.covers`, and remember the last answer: most changes come in rows, in one new folder."""
        asked = process, folder, self._claims.round
        if asked != self._last_asked:
            self._covered = self._claims.covers(process, self.tree.audit.path(folder, b"")[:-1])
            self._last_asked = asked
        return self._covered

    def _cut(self) -> None:
        self._lock.release()
        try:
            self._owner.cut()
        finally:
            self._lock.acquire()

    def _record(
        self, kind: str, caller: Caller, place: tuple[Folder, bytes], target: tuple[Folder, bytes] | None = None
    ) -> None:
        if audit := self._audit:
            audit.record(kind, audit.actor(caller.pid), audit.path(*place), audit.path(*target) if target else b"")

    def _record_on(self, kind: str, caller: Caller, node: Node, detail: str = "") -> None:
        if audit := self._audit:
            audit.record_on(kind, audit.actor(caller.pid), node, detail)
