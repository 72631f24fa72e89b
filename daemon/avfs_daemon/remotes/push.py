"""Pushing a workspace to a remote: deciding whether this host may, and what is to be sent, and recording the result."""

import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from avfs_common.errors import Conflict, Error, InvalidArgument, quoted
from avfs_daemon.lifecycle import guards
from avfs_daemon.remotes import logins, lost_pointers, repair
from avfs_daemon.remotes.context import RemoteContext, RemoteSpec
from avfs_daemon.remotes.conversion import converted_views
from avfs_daemon.remotes.finder import Finder
from avfs_daemon.remotes.host_records import MAX_LEASE_SECONDS
from avfs_daemon.remotes.inventory import Overtaken
from avfs_daemon.remotes.pointers import Published
from avfs_daemon.remotes.publishing import View
from avfs_daemon.remotes.sending import Sender, Shipment
from avfs_daemon.remotes.storage import Meter
from avfs_daemon.workspace.operations.snapshots import Snapshot
from avfs_store.db.ids import ObjectId
from avfs_store.db.tables import Table, number_key
from avfs_store.history import commits, workspaces
from avfs_store.history.workspaces import Pointer, Workspace
from avfs_store.packs import families, manifest, remote_links, replicated_tables
from avfs_store.packs.remote_links import LINKS, Link
from avfs_store.packs.replicated_tables import Marks
from avfs_store.records import events, receipts
from avfs_store.records.events import Event
from avfs_store.records.receipts import Conditions

DEFAULT_LEASE_SECONDS = 60.0


class PushOptions(NamedTuple):
    """The options of a push. A field that is None leaves the link's setting as it is."""

    auto: bool | None = None
    depth: int | None = None
    sync: bool | None = None
    lease: float | None = None
    # The rest is for this push alone.
    allow_secrets: bool = False
    repair: bool = False  # read all of the workspace in the remote, and send again what is lost or damaged
    rewrite: bool = False  # bring a prune to the remote

    def check(self) -> None:
        if self.sync and self.auto is False:
            raise InvalidArgument("a workspace that waits for its pushes also pushes automatically", "choose one")
        if self.lease and not 1 <= self.lease <= MAX_LEASE_SECONDS:
            raise InvalidArgument("a lease lasts from 1 second to 1 day", "0 means none")

    def applied_to(self, link: Link, *, has_leases: bool) -> Link:
        auto = bool(self.sync) or (link.auto if self.auto is None else self.auto)
        default = DEFAULT_LEASE_SECONDS if has_leases and (self.auto or self.sync) else 0
        return replace(
            link,
            auto=auto,
            sync=auto and (link.sync if self.sync is None else self.sync),
            depth=link.depth if self.depth is None else self.depth,
            lease=(link.lease or default if self.lease is None else self.lease) if has_leases else 0,
        )


class Push:
    def __init__(
        self, context: RemoteContext, workspace: Workspace, meter: Meter, check_cancelled: Callable[[], None]
    ) -> None:
        """`check_cancelled` is called now and then, and ends the push by raising."""
        self._context = context
        self._workspace = workspace
        self._meter = meter
        self._check_cancelled = check_cancelled
        self._is_asked_for = self._names_url = False
        self.repaired = False
        """Whether the remote lacked something, which this push has sent again."""

    def run(self, given: RemoteSpec, settings: PushOptions, request: Conditions, *, snapshot: bool = True) -> ObjectId:
        """Push the workspace, and return the head that the remote has afterwards."""
        context, workspace = self._context, self._workspace
        settings.check()
        self._is_asked_for, self._names_url = snapshot, bool(given.url)
        with context.lock_for(workspace.name):
            with context.db.read() as txn:
                if (earlier := receipts.earlier_result(txn, request)) is not None:
                    return msgspec.msgpack.decode(earlier, type=ObjectId)
            before = context.link(workspace)
            if before and False in (settings.auto, settings.sync):
                guards.check_head(context.db, workspace, request)
                # Also when the remote is out of reach, which is a likely reason.
                self._save(before := replace(before, auto=before.auto and settings.auto is not False, sync=False))
            with self._recording_errors(given) if not request.if_head else nullcontext():
                finder, link = context.connect(workspace.name, before, given, self._meter, create=True)
                if snapshot:
                    operation = Snapshot("Before pushing", cause="before-push")
                    context.supervisor.perform(workspace, operation, Conditions(if_head=request.if_head))
                if settings.repair and link.owned and not finder.bucket.is_old:
                    link = self._mend_pointer(finder, link, settings)
                return self.to(finder, link, settings, request)

    def _mend_pointer(self, finder: Finder, link: Link, settings: PushOptions) -> Link:
        """Send the workspace anew if its pointer is lost, so that there is something to check. Returns the link."""
        if not lost_pointers.replace_own(finder, link.name, link.number, self._context.owner_id(self._workspace)):
            return link
        self.repaired = True
        self.to(finder, link, settings, Conditions())
        return self._context.link(self._workspace) or link

    def catch_up(self) -> None:
        """Push the workspace's commits, snapshot names and calls, unless its remote has them all.

        Raises if another host owns it, even with nothing to push: a pull may have moved the work into a fork.
        """
        context, workspace = self._context, self._workspace
        with context.lock_for(workspace.name), self._recording_errors(RemoteSpec()):
            with context.db.read() as txn:
                link, pointer = LINKS.get(txn, workspace.id), workspaces.pointer(txn, workspace)
                marks = replicated_tables.marks(txn, workspace, pointer)
            if link and (not link.owned or remote_links.has_unpushed_work(link, pointer, marks)):
                self.to(*context.connect(workspace.name, link, RemoteSpec(), self._meter), PushOptions(), Conditions())

    @contextmanager
    def _recording_errors(self, given: RemoteSpec) -> Iterator[None]:
        """Keep the reason for a failure in the link, unless the push was to some other remote or name."""
        try:
            yield
        except Error as error:
            named, now = self._context.config.remotes.get(given.url), self._context.link(self._workspace)
            url = logins.untagged(named.url if named else given.url).rstrip("/")
            if now and url in ("", logins.untagged(now.url)) and given.name in ("", now.name):
                with suppress(Error):
                    self._save(replace(now, error=error.message))
            raise

    def to(self, finder: Finder, link: Link, settings: PushOptions, request: Conditions) -> ObjectId:
        """Push to an open remote. The caller holds the workspace's lock."""
        context, workspace = self._context, self._workspace
        if settings.lease or settings.rewrite:
            finder.bucket.refuse_if_old("keep a lease" if settings.lease else "delete anything")
        with context.db.read() as txn:
            pointer = workspaces.pointer(txn, workspace)
            marks = replicated_tables.marks(txn, workspace, pointer)
        published, link = self._publish(finder, link, settings, pointer, marks)
        now = time.time_ns()
        link = replace(
            settings.applied_to(link, has_leases=not finder.bucket.is_old),
            number=published.number,
            head=pointer.head,
            names=pointer.names,
            marks=link.marks if published.number == link.number else marks,
            synced=now,
            time=published.manifest.time,
            verified=finder.catalog.losses + 1,
        )
        with context.db.write() as txn:
            workspaces.by_id(txn, workspace.id)
            LINKS.put(txn, workspace.id, replace(link, owned=True, owner=socket.gethostname(), error=""))
            events.append(txn, workspace, [Event(now, "push", commit=pointer.head, detail=link.url)])
            receipts.record(txn, request, pointer.head)
        return pointer.head

    def _publish(
        self, finder: Finder, link: Link, settings: PushOptions, pointer: Pointer, marks: Marks
    ) -> tuple[Published, Link]:
        """Try until the remote has this state. Returns its record there, and the link, which may have been rebuilt."""
        attempts: set[bytes] = set()
        for view in converted_views(finder, link.name, link.number):
            current = view.current
            if current and current.nonce in attempts:
                if view.has_lasted():
                    return current, link
                continue
            if not attempts and (current is None or current.number != link.number):
                finder.bucket.probe()
            if current and current.takeover and not link.number:
                link = self._relinked(link, current)
            self._check_ownership(view, link, pointer.head)
            wanted = settings.applied_to(link, has_leases=not finder.bucket.is_old)
            is_news = settings.rewrite or self._differs(current, link, wanted, pointer, marks)
            # A pointer of ours that the link does not know of is from a push that was killed at its very end.
            since = {} if current is None else link.marks if current.number == link.number else current.marks
            checking = repair.needed(
                view, self._context.keyring.folder, self._check_cancelled, quick=not settings.repair
            )
            with (
                suppress(Overtaken),
                checking if self._is_suspect(view, link, settings, is_news) else nullcontext() as mend,
            ):
                if current and not (is_news or mend):
                    return current, link
                afresh = bool(current and wanted.depth != link.depth)
                shipment = Shipment(
                    self._workspace,
                    pointer,
                    since,
                    wanted.depth,
                    settings.allow_secrets,
                    afresh,
                    settings.rewrite,
                    mend,
                )
                sender = Sender(self._context.reader, view, shipment, self._check_cancelled)
                published = sender.send(self._describe(view, wanted, pointer, marks))
                attempts.add(published.nonce)
                self.repaired |= bool(mend)
                if view.push(published):
                    if mend:
                        repair.mend_old_pointers(view, mend)
                    return published, link
        raise AssertionError("views raise when they end")

    def _is_suspect(self, view: View, link: Link, settings: PushOptions, is_news: bool) -> bool:
        """Whether to check the workspace in the remote first. Any link of the first release gets that once."""
        if view.current is None:
            return False
        if settings.repair or link.verified != view.finder.catalog.losses + 1:
            return True
        return self._is_asked_for and repair.has_lost_packs(view, thorough=not is_news)

    def _describe(self, view: View, link: Link, pointer: Pointer, marks: Marks) -> Published:
        """Make the record of this push, without what only the upload can tell."""
        context, workspace = self._context, self._workspace
        with context.db.read() as txn:
            family = families.describe(txn, workspace)
        blank = Published(
            link.name,
            view.push_number,
            context.owner_id(workspace),
            socket.gethostname(),
            os.urandom(16),
            manifest.describe(workspace, pointer, []),
            marks=marks,
            known_paths=workspace.known_paths,
            family=family,
        )
        if view.finder.bucket.is_old:
            return blank
        root = commits.load(context.reader, pointer.head).state.root
        settled = replace(blank, holder=context.holder_id(), lease=link.lease, auto=link.auto, sync=link.sync)
        return replace(settled, files=root.files, size=root.used)

    def _differs(self, current: Published | None, link: Link, wanted: Link, pointer: Pointer, marks: Marks) -> bool:
        if current is None or current.number != link.number or wanted.depth != link.depth:
            return True
        if current.has_logs and (current.lease, current.auto, current.sync) != (wanted.lease, wanted.auto, wanted.sync):
            return True
        unsent = events.read(self._context.db, self._workspace.id, int.from_bytes(link.marks.get("events", b""), "big"))
        return remote_links.has_unpushed_work(link, pointer, marks) or any(
            logged.event.kind != "push" for logged in unsent
        )

    def _relinked(self, link: Link, takeover: Published) -> Link:
        """Rebuild the link of a workspace that took this remote over, and lost the link before it pushed here."""
        if takeover.owner != self._context.owner_id(self._workspace):
            return link
        pull_event = ("pull", link.url, takeover.manifest.head)
        for logged in events.read(self._context.db, self._workspace.id):
            if (logged.event.kind, logged.event.detail, logged.event.commit) == pull_event:
                # Other rows replace themselves when they are sent again, but events would be there twice.
                link = replace(link, number=takeover.number, marks={"events": number_key(logged.number - 1)})
        return link

    def _check_ownership(self, view: View, link: Link, head: ObjectId) -> None:
        current = view.current
        if current and self._may_follow(current, link, head):
            return
        was_deleted = current.born > link.number if current else view.pointer.number
        if link.number and was_deleted and (current or not (self._names_url or self.repaired)):
            self._save(replace(link, owned=False, owner=current.host if current else ""))
            again = f"avfs push {self._workspace.name} {link.url}" + (" --remote-name NEW" if current else "")
            raise Conflict(f"{link.name} has been deleted from {link.url}", f"'{again}' sends it anew")
        if current:
            raise self._refusal(link, current)

    def _may_follow(self, current: Published, link: Link, head: ObjectId) -> bool:
        """Whether this workspace owns the one in the remote, and `head` descends from that one's head."""
        if current.owner != self._context.owner_id(self._workspace) or (
            current.takeover and current.number != link.number
        ):
            return False
        # A copy of this host has its id too, and must not write over what the original has pushed since.
        with self._context.db.read() as txn:
            known = txn.get(Table.OBJECTS, current.manifest.head) is not None
        return known and commits.is_ancestor(self._context.reader, current.manifest.head, head)

    def _refusal(self, link: Link, theirs: Published) -> Conflict:
        """Record that another host owns the remote, keep unpushed work as a fork, and return the error to raise."""
        context, workspace = self._context, self._workspace
        refused = f"{link.name} at {link.url} is owned by host {quoted(theirs.host)}"
        if not link.number:
            return Conflict(refused, "push under another name with --remote-name, or to another folder")
        with context.db.write() as txn:
            pointer = workspaces.pointer(txn, workspace)
            if link.owned and remote_links.has_unpushed_work(
                link, pointer, replicated_tables.marks(txn, workspace, pointer)
            ):
                pointer = replace(pointer, state=commits.load(context.reader, pointer.head).state)
                fork = remote_links.keep_as_fork(txn, workspaces.by_id(txn, workspace.id), pointer)
                refused += f"; the work done here is kept as the fork {fork}"
            LINKS.put(txn, workspace.id, replace(link, owned=False, owner=theirs.host))
        return Conflict(refused, f"'avfs pull {workspace.name}' follows it, and with --take-over moves it here")

    def _save(self, link: Link) -> None:
        with self._context.db.write() as txn:
            workspaces.by_id(txn, self._workspace.id)
            LINKS.put(txn, self._workspace.id, link)
