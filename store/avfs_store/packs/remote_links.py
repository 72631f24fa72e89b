"""A workspace's link to its remote, and keeping as a fork the work that another host's push has displaced."""

import os
import time

import msgspec
from msgspec.structs import replace

from avfs_store.db import gc_roots
from avfs_store.db.database import Records, Txn
from avfs_store.db.ids import NOTHING, Kind, ObjectId, WorkspaceId
from avfs_store.db.tables import Table
from avfs_store.history import workspaces
from avfs_store.history.workspaces import Pointer, Workspace
from avfs_store.packs import replicated_tables
from avfs_store.packs.replicated_tables import Marks
from avfs_store.records import events
from avfs_store.records.events import Event


class Link(msgspec.Struct, frozen=True, omit_defaults=True):
    """Where a workspace is pushed to, and how far the last push or pull went."""

    url: str
    name: str  # the workspace's, in the remote
    bucket: bytes  # the remote's id
    number: int = 0  # of the last pointer that was pushed or pulled
    head: ObjectId = NOTHING  # this and the next two: what the workspace had then
    names: ObjectId = NOTHING
    marks: Marks = {}
    synced: int = 0
    owned: bool = False
    owner: str = ""  # a host name
    auto: bool = False
    depth: int = 0
    error: str = ""
    kept_as: str = ""  # the fork that has the work which the last pull displaced
    identity: bytes = b""  # the id by which other hosts know the workspace, if that is not its id here
    time: int = 0  # of the last push that was made or pulled, by its owner's clock
    sync: bool = False  # whether a snapshot or a call waits for its push
    lease: float = 0  # seconds
    standby: bool = False  # whether this host takes over once the owner's lease has lapsed
    verified: int = 0  # one more than the catalog's losses when the remote was last known to be whole
    forked: str = ""  # the revision in the remote that the workspace was made from, as that was asked for

    def as_first_release(self) -> "Link":
        return replace(self, identity=b"", time=0, sync=False, lease=0, standby=False, verified=0, forked="")


LINKS = Records(Table.REMOTES, Link)


def has_unpushed_work(link: Link, pointer: Pointer, marks: Marks) -> bool:
    """Whether a workspace has commits, snapshot names or calls that its remote lacks."""
    return (link.head, link.names) != (pointer.head, pointer.names) or replicated_tables.has_rows_to_push(
        link.marks, marks
    )


def keep_as_fork(txn: Txn, workspace: Workspace, pointer: Pointer) -> str:
    """Keep a workspace's head and calls as an unmounted fork, and return its name. A repeat finds the same fork."""
    stem = f"{workspace.name[:44]}-kept-{pointer.head.hex()[:8]}"
    name, count = stem, 1
    while (taken := txn.get(Table.WORKSPACE_NAMES, name.encode())) is not None:
        other = workspaces.POINTERS.get(txn, taken)
        if other and (other.head, other.names, other.calls) == (pointer.head, pointer.names, pointer.calls):
            return name
        count += 1
        name = f"{stem}-{count}"
    fork = replace(
        workspace,
        id=WorkspaceId(os.urandom(16)),
        name=name,
        created=time.time_ns(),
        labels={},
        mount_path=b"",
        last_mount_path=b"",
        forked_from=workspace.name,
        fork_point=pointer.head,
        expires=0,
        idle=False,
    )
    workspaces.add(txn, fork, replace(pointer, epoch=0))
    workspaces.record_fork(txn, fork.id, workspace.id)
    gc_roots.note_touched(txn, [(Kind.COMMIT, pointer.head), *([(Kind.NAMES, pointer.names)] if pointer.names else [])])
    for table in replicated_tables.tables():
        for key, value in list(txn.scan(table, workspace.id)):
            txn.put(table, fork.id + key[len(workspace.id) :], value)
    events.append(txn, fork, [Event(fork.created, "fork", commit=pointer.head, detail=workspace.name)])
    return name
