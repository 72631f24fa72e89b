"""Keeping a deleted workspace for a day, so that it can be brought back.

Its calls, turns and journals stay where they are. A lease keeps its objects. The rows that the daemon acts on by
itself, such as those of open calls, move into its record.
"""

import time
from collections.abc import Iterator

import msgspec

from avfs_store.db import free_space, gc_roots
from avfs_store.db.database import Database, Records, Txn
from avfs_store.db.ids import ObjectId, WorkspaceId
from avfs_store.db.objects import Reader
from avfs_store.db.tables import Table, key_number
from avfs_store.history import calls, workspaces
from avfs_store.history.names import named_commits
from avfs_store.history.workspaces import Pointer, Workspace

KEPT_NS = 86400 * 10**9

_MOVED_TABLES = (Table.PENDING_CALLS, Table.OPEN_TURNS, Table.REMOTES)


class Deleted(msgspec.Struct, frozen=True):
    """A workspace as it was when it was deleted."""

    workspace: Workspace
    pointer: Pointer
    time: int
    reason: str = ""
    rows: tuple[tuple[str, bytes, bytes], ...] = ()  # the table, key and value of each row that was moved here

    @property
    def kept_until(self) -> int:
        return self.time + KEPT_NS


DELETED = Records(Table.DELETED, Deleted)


def keep(txn: Txn, workspace: Workspace, reason: str) -> None:
    """Delete a workspace in such a way that `bring_back` can reverse it."""
    pointer = workspaces.pointer(txn, workspace)
    rows = tuple((table.value, *row) for table in _MOVED_TABLES for row in txn.scan(table, workspace.id))
    for table in _MOVED_TABLES:
        txn.clear(table, workspace.id)
    workspaces.unlist(txn, workspace)
    DELETED.put(txn, workspace.id, Deleted(workspace, pointer, time.time_ns(), reason, rows))
    gc_roots.Lease(workspace.id).keep(txn, pointer.references())


def bring_back(txn: Txn, record: Deleted, workspace: Workspace) -> None:
    """Make a deleted workspace exist again, with the name and settings of `workspace`."""
    workspaces.add(txn, workspace, record.pointer)
    for table, key, value in record.rows:
        txn.put(Table(table), key, value)
    txn.delete(Table.DELETED, workspace.id)
    gc_roots.drop_all(txn, workspace.id)


def every(txn: Txn) -> list[Deleted]:
    """Return the workspaces that can be brought back, the last deleted first."""
    found = (record for _, record in DELETED.scan(txn) if _can_come_back(txn, record))
    return sorted(found, key=lambda record: -record.time)


def protected_commits(reader: Reader, txn: Txn) -> Iterator[ObjectId]:
    """Yield the commits that must not be pruned: heads, named snapshots, and the starts of open calls."""
    for record in every(txn):
        yield record.pointer.head
        yield from named_commits(reader, record.pointer.names)
        for table, key, _ in record.rows:
            if table == Table.PENDING_CALLS and (call := calls.get(txn, record.workspace.id, key_number(key))):
                yield call.before


def hold_again(txn: Txn) -> None:
    """Lease the objects of every deleted workspace anew, after all leases were dropped."""
    for _, record in list(DELETED.scan(txn)):
        gc_roots.Lease(record.workspace.id).keep(txn, record.pointer.references())


def forget_all(txn: Txn) -> int:
    """Delete every deleted workspace for good, and return how many there were."""
    keys = [key for key, _ in txn.scan(Table.DELETED)]
    for key in keys:
        forget_one(txn, key)
    return len(keys)


def forget(db: Database, *, only_overdue: bool = False) -> int:
    """As `forget_all`, with a short transaction for each workspace, and none if there is nothing to forget."""
    with db.read() as txn:
        keys = [
            key
            for key, value in txn.scan(Table.DELETED)
            if not (only_overdue and _can_come_back(txn, DELETED.decode(value)))
        ]
    for key in keys:
        with db.write() as txn:
            if txn.get(Table.DELETED, key) is not None:
                forget_one(txn, key)
    return len(keys)


def _can_come_back(txn: Txn, record: Deleted) -> bool:
    # A version that does not know this table may have dropped the lease, and then collected the objects.
    return time.time_ns() < record.kept_until and any(txn.scan(Table.LEASES, record.workspace.id))


def forget_one(txn: Txn, key: bytes) -> None:
    """Delete a deleted workspace for good."""
    txn.delete(Table.DELETED, key)
    if txn.get(Table.WORKSPACES, key) is None:
        calls.remove_all(txn, WorkspaceId(key))
        gc_roots.drop_all(txn, key)
        free_space.release(txn)
