"""Telling the user what a delete has taken, and finding and bringing back a deleted workspace."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from msgspec.structs import replace

from avfs_common.errors import AlreadyExists, Error, NotFound, PermissionDenied, Reason, quoted
from avfs_common.git_outside import OutsideRules
from avfs_daemon.auth import token_scope
from avfs_daemon.core import Core
from avfs_daemon.lifecycle.create_and_delete import Removed
from avfs_daemon.workflows import unapplied
from avfs_daemon.workspace import owner
from avfs_store.db.tables import Table
from avfs_store.history import deleted, names, workspaces
from avfs_store.history.deleted import Deleted
from avfs_store.history.unapplied import Unapplied
from avfs_store.history.workspaces import Workspace
from avfs_store.records import events, receipts
from avfs_store.records.events import Event
from avfs_store.records.receipts import Conditions

_MAX_NOTICES = 50


def notices(core: Core, removed: list[Removed]) -> list[str]:
    """Say what was unapplied in each workspace that has just been deleted, and how to get it back."""
    found = [text for each in removed for text in _notices(core, each)]
    more = len(found) - _MAX_NOTICES
    return found[:_MAX_NOTICES] + [f"and {more:,} more such; 'avfs list --deleted' shows them"] * (more > 0)


def _notices(core: Core, removed: Removed) -> Iterator[str]:
    workspace, name = removed.workspace, removed.workspace.name
    lost = ["its last writes could not be saved"] * (not removed.saved)
    try:
        with core.reader.pinning(removed.pointer.references()):
            work = Unapplied(core.reader, workspace, removed.pointer, OutsideRules())
            if summary := unapplied.summary(workspace, work):
                lost.append(summary)
            if ignored := work.ignored:
                more = f" and {len(ignored) - 3:,} more" * (len(ignored) > 3)
                lost.append(f"ignored paths had changed: {', '.join(map(quoted, ignored[:3]))}{more}")
    except Error as error:
        lost.append(f"it cannot be told how much: {error.message}")
    if lost:
        way_back = f"'avfs undelete {name}' brings it back within a day"
        yield f"{name} had unapplied work: {'; '.join(lost)}"
        yield way_back if removed.kept else f"{name} cannot be brought back, because the store's disk is nearly full"


def find(core: Core, name: str, id_start: str, may_see: Callable[[Workspace], bool]) -> Deleted:
    """Return the workspace of this name that was deleted last, or the one whose id starts with `id_start`."""
    names.check_workspace_name(name)
    with core.db.read() as txn:
        visible = [record for record in deleted.every(txn) if may_see(record.workspace)]
    for record in visible:
        if record.workspace.name == name and record.workspace.id.hex().startswith(id_start.lower()):
            return record
    hint = names.suggestion(name, {record.workspace.name for record in visible} - {name})
    raise NotFound(
        f"no deleted workspace '{name}'{f' with the id {quoted(id_start)}' * bool(id_start)} can be brought back",
        hint or "each is kept for a day, or until a gc, a purge or a full disk; 'avfs list --deleted' shows them",
        Reason.NO_SUCH_WORKSPACE,
    )


def undelete(core: Core, record: Deleted, new_name: str, request: Conditions) -> tuple[Workspace, list[str]]:
    """Bring back a deleted workspace, and mount it if it was mounted. Returns it, with notices of what differs."""
    old, scoped, told = record.workspace, token_scope.scoped(), []
    if scoped and scoped.scope == old.id:
        raise PermissionDenied(f"this token was made for {old.name}, and cannot bring that back", "use an admin token")
    owner.check_head(old, record.pointer, request)
    back = replace(old, name=new_name or old.name, mount_path=b"", idle=False)
    if 0 < old.expires <= time.time_ns():
        back = replace(back, expires=0)
        told.append(f"the time to live of {back.name} had run out, so it has none now")
    # A purge that is under way has planned without this workspace, and will forget it.
    with core.gc_job.turn, core.lifecycle.mounting.claiming([back.name], b""), core.db.write() as txn:
        if deleted.DELETED.get(txn, old.id) != record:
            raise NotFound(
                f"'{old.name}' has just been brought back, or is gone for good", reason=Reason.NO_SUCH_WORKSPACE
            )
        try:
            deleted.bring_back(txn, record, back)
        except AlreadyExists as error:
            hint = f"give the deleted one another name: avfs undelete {old.name} --as NEW"
            raise AlreadyExists(error.message, hint, Reason.WORKSPACE_EXISTS) from None
        # Its namesake may push to the same place by now.
        if back.name != old.name and txn.get(Table.REMOTES, old.id) is not None:
            txn.delete(Table.REMOTES, old.id)
            told.append(f"{back.name} is not linked to the remote of {old.name}")
        events.append(txn, back, [Event(time.time_ns(), "undelete", commit=record.pointer.head, detail=old.name)])
        receipts.record(txn, request, [back.id])
    core.stale_calls.watch()
    core.pushes.watch()
    core.leases.watch()
    core.lifecycle.expiry_changed.set()
    if old.mount_path:
        try:
            told += core.lifecycle.mounting.mount(back, b"", Conditions())
        except Error as error:
            told.append(f"{back.name} is back, but not mounted: {error.message}")
    with suppress(NotFound), core.db.read() as txn:
        back = workspaces.by_id(txn, back.id)
    return back, told
