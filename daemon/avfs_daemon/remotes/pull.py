"""Pulling a workspace from a remote.

The objects come first. A takeover then claims the next pointer, and only after that does the workspace here change.
"""

import os
import time
from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple

from msgspec.structs import replace

from avfs_common.errors import AlreadyExists, Error, FailedPrecondition, InvalidArgument, Reason
from avfs_daemon.lifecycle import guards
from avfs_daemon.lifecycle.placement import Placement
from avfs_daemon.lifecycle.workspace_settings import new_workspace
from avfs_daemon.remotes import takeover
from avfs_daemon.remotes.context import RemoteContext, RemoteSpec
from avfs_daemon.remotes.download import Download
from avfs_daemon.remotes.finder import Finder
from avfs_daemon.remotes.lazy_fetch import LazyFetch
from avfs_daemon.remotes.past import Past, Rows
from avfs_daemon.remotes.pointers import Published
from avfs_daemon.remotes.publishing import View, views
from avfs_daemon.remotes.storage import Meter
from avfs_daemon.workspace import owner
from avfs_daemon.workspace.operations.pull import Adopt
from avfs_store.db.database import Txn
from avfs_store.db.ids import WorkspaceId
from avfs_store.db.tables import Table
from avfs_store.history import commits, workspaces
from avfs_store.history.workspaces import Pointer, Workspace
from avfs_store.packs import families, manifest, pull_records, replicated_tables
from avfs_store.packs.incoming import Receiver
from avfs_store.packs.pull_records import Update
from avfs_store.packs.remote_links import LINKS, Link
from avfs_store.records import events, receipts
from avfs_store.records.events import Event
from avfs_store.records.receipts import Conditions


class PullOptions(NamedTuple):
    """The options of one pull."""

    take_over: bool
    lazy: bool
    placement: Placement
    if_lapsed: bool = False  # take over only if the owner's lease has lapsed, and else fail
    standby: bool | None = None  # None leaves the link's setting as it is
    only: WorkspaceId | None = None  # update this workspace, and make none if it has been deleted


class Pull:
    def __init__(
        self,
        context: RemoteContext,
        lazy_fetch: LazyFetch,
        options: PullOptions,
        meter: Meter,
        check_cancelled: Callable[[], None],
    ) -> None:
        self._context = context
        self._lazy_fetch = lazy_fetch
        self._options = options
        self._meter = meter
        self._check_cancelled = check_cancelled
        self._rows: list[Rows] = []
        self._has_pushes = False

    def run(self, name: str, given: RemoteSpec, request: Conditions) -> None:
        """Create or update the workspace `name` from its remote."""
        context, options = self._context, self._options
        if options.take_over and options.if_lapsed:
            raise InvalidArgument("--take-over is unconditional, and --if-lapsed takes over by itself", "choose one")
        blank = new_workspace(name)
        with context.lock_for(name):
            if guards.earlier_result(context.db, request) is not None:
                return
            existing = self._existing(name, request)
            before = context.link(existing) if existing else None
            if existing and before and options.standby is False:
                # Also when the remote is out of reach.
                with context.db.write() as txn:
                    workspaces.by_id(txn, existing.id)
                    LINKS.put(txn, existing.id, before := replace(before, standby=False))
            # Before the remote is asked for the workspace, which may have been deleted there or never pushed.
            if existing and not given.url and self._bring_back(existing) and before is None:
                with context.db.write() as txn:
                    receipts.record(txn, request, None)
                return
            finder, link = context.connect(name, before, given, self._meter)
            if existing and not link.number:
                raise AlreadyExists(
                    f"workspace '{name}' exists here, and is not the one at {link.url}",
                    f"pull under another name: avfs pull NEW URL --remote-name {link.name}",
                    reason=Reason.WORKSPACE_EXISTS,
                )
            if options.standby or options.if_lapsed:
                finder.bucket.refuse_if_old("tell whether an owner is alive")
            expecting = self._lazy_fetch.expecting(finder.bucket) if options.lazy else nullcontext()
            with expecting, Receiver(context.reader) as receiver:
                view = self._first_view(finder, link)
                if not options.lazy:
                    search = bool(existing and given.url)
                    self._lazy_fetch.finish(finder, view.required().roots, self._check_cancelled, search=search)
                workspace = existing or manifest.apply_settings(context.db, view.required().manifest, blank)
                current = self._fetch(receiver, view, link, workspace)
                self._store(receiver, Past(finder, current), link, workspace, request, is_new=not existing)
            if given.url or self._has_pushes:
                self._bring_back(workspace, finder)

    def _bring_back(self, workspace: Workspace, finder: Finder | None = None) -> bool:
        """For a full pull, fetch what has been evicted or has not come yet, and return whether there was any."""
        if self._options.lazy or self._options.only:
            return False
        with self._context.db.read() as txn:
            pointer = workspaces.pointer(txn, workspace)
        return self._lazy_fetch.bring_back(pointer, self._check_cancelled, finder)

    def _existing(self, name: str, request: Conditions) -> Workspace | None:
        """Check the request, and return the workspace if it is here."""
        with self._context.db.read() as txn:
            if self._options.only:
                return workspaces.by_id(txn, self._options.only)
            if txn.get(Table.WORKSPACE_NAMES, name.encode()):
                existing = workspaces.named(txn, name)
                owner.check_head(existing, workspaces.pointer(txn, existing), request)
                return existing
        if request.if_head:
            raise InvalidArgument("a new workspace has no head to make its creation conditional on")
        self._context.lifecycle.check_new(name, self._options.placement)
        return None

    def _first_view(self, finder: Finder, link: Link) -> View:
        """Look at the remote. For a lazy pull, also pin what is there, so that no collection takes it meanwhile."""
        for view in views(finder, link.name, link.number):
            current = view.required()
            if current.born > link.number > 0:
                raise FailedPrecondition(
                    f"{link.name} has been deleted from {link.url}, and another workspace has that name there now",
                    f"pull that under another name: avfs pull NEW URL --remote-name {link.name}",
                )
            if not self._options.lazy or self._context.pins.hold(view, current.roots):
                return view
        raise AssertionError("views raise when they end")

    def _fetch(self, receiver: Receiver, view: View, link: Link, workspace: Workspace) -> Published:
        """Download what is new, take over if asked, and return the state that the workspace is to have."""
        options, finder, current = self._options, view.finder, view.required()
        is_mine = current.owner == self._context.owner_id(workspace)
        if options.if_lapsed and not is_mine:
            takeover.check_lapsed(finder.bucket, current)
        self._download(receiver, Past(finder, current), link.number)
        if is_mine or not (options.take_over or options.if_lapsed):
            return current
        # What the owner has pushed during the download comes afterwards. Otherwise a busy owner would always be first.
        taken = takeover.take_over(self._context, finder, current, workspace, if_lapsed=options.if_lapsed)
        if (past := Past(finder, taken)).has_pushes(current.number):
            if options.lazy:
                self._context.pins.hold_soon(finder.bucket.url, taken.roots)
            self._download(receiver, past, current.number)
        return taken

    def _download(self, receiver: Receiver, past: Past, after: int) -> None:
        if not past.has_pushes(after):
            return
        given = past.published.manifest
        download = Download(receiver, past.finder, self._check_cancelled)
        download.run([given.head], given.names, past.history(after), lazy=self._options.lazy)
        self._rows = past.rows() if past.published.rewritten > after else self._rows + past.rows(after)
        self._has_pushes = True
        receiver.flush()

    def _store(
        self, receiver: Receiver, past: Past, link: Link, workspace: Workspace, request: Conditions, *, is_new: bool
    ) -> None:
        context, current = self._context, past.published
        update = Update(
            current.manifest, self._moved(link, past, workspace), past.as_pushes(self._rows, is_repeat=False)
        )
        if is_new:
            workspace = replace(workspace, known_paths=absolute_paths(current.known_paths))
            self._create(receiver, workspace, update, current, request)
        elif self._has_pushes:
            self._update(past, workspace, link, update, request)
        else:
            # Nothing came, so whatever has been done here since is simply ahead.
            with context.db.write() as txn:
                workspaces.by_id(txn, workspace.id)
                LINKS.put(txn, workspace.id, update.link)
                _log(txn, workspace, update)
                receipts.record(txn, request, None)

    def _moved(self, link: Link, past: Past, workspace: Workspace) -> Link:
        current, options = past.published, self._options
        is_mine = current.owner == self._context.owner_id(workspace)
        # A standby that was killed after its takeover finds the workspace its own, with a lease that has not lapsed.
        if is_mine and current.takeover and (options.if_lapsed or options.only):
            link = replace(link, auto=current.auto, sync=current.sync)
        return replace(
            link,
            number=current.number,
            synced=time.time_ns(),
            owned=is_mine,
            owner=current.host,
            error="",
            kept_as="",
            identity=b"" if current.identity == workspace.id else current.identity,
            time=current.manifest.time,
            lease=current.lease,
            standby=link.standby if options.standby is None else options.standby,
            verified=link.verified if link.number else past.finder.catalog.losses + 1,
        )

    def _create(
        self, receiver: Receiver, workspace: Workspace, update: Update, current: Published, request: Conditions
    ) -> None:
        given = update.manifest
        state = commits.load(receiver, given.head).state

        def store(txn: Txn) -> None:
            pull_records.store(txn, workspace, state, update)
            _log(txn, workspace, update)

        def record_family(txn: Txn) -> None:
            families.record(txn, workspace.id, current.family or families.Family(current.identity))

        receiver.at_commit = store
        start = Pointer(given.head, state, given.names, given.calls)
        self._context.lifecycle.add([workspace], receiver, start, self._options.placement, request, record_family)

    def _update(self, past: Past, workspace: Workspace, link: Link, update: Update, request: Conditions) -> None:
        context = self._context
        # No call may begin between the look at the rows and their replacement.
        with context.supervisor.holding(workspace):
            with context.db.read() as txn:
                marks = replicated_tables.marks(txn, workspace, workspaces.pointer(txn, workspace))
            if past.published.rewritten > link.number:
                # All rows have come again, and this host has the earlier events.
                cut = [
                    replace(one, payload=replicated_tables.with_events_after(one.payload, link.time))
                    for one in self._rows
                ]
                update = replace(update, pushes=past.as_pushes(cut, is_repeat=False), from_scratch=True)
            elif replicated_tables.has_rows_to_push(link.marks, marks):
                earlier = past.as_pushes([one for one in past.rows() if one.number <= link.number], is_repeat=True)
                update = replace(update, pushes=earlier + update.pushes, from_scratch=True)
            self._adopt(workspace, update, request)

    def _adopt(self, workspace: Workspace, update: Update, request: Conditions) -> None:
        context = self._context
        try:
            context.supervisor.perform(workspace, Adopt(update), request)
        except Error as error:
            if error.reason != Reason.WORKER_TOO_OLD:
                raise
            # A worker of the first release cannot store the link's later fields, so they follow.
            context.supervisor.perform(workspace, Adopt(replace(update, link=update.link.as_first_release())), request)
            with context.db.write() as txn:
                if stored := LINKS.get(txn, workspace.id):
                    kept = {name: getattr(stored, name) for name in ("head", "names", "marks", "kept_as")}
                    LINKS.put(txn, workspace.id, replace(update.link, **kept))


def absolute_paths(known: tuple[bytes, ...]) -> tuple[bytes, ...]:
    """Keep those of a remote's known paths that are well-formed."""
    return tuple(path for path in known if os.path.isabs(path) and os.path.normpath(path) == path and b"\0" not in path)


def _log(txn: Txn, workspace: Workspace, update: Update) -> None:
    events.append(txn, workspace, [Event(time.time_ns(), "pull", commit=update.manifest.head, detail=update.link.url)])
