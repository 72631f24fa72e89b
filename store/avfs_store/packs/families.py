"""Carrying a workspace's descent to other hosts, so that its forks are still its forks there."""

from itertools import pairwise
from typing import Annotated

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from avfs_store.db.database import Txn
from avfs_store.db.ids import NOTHING, Kind, ObjectId, WorkspaceId
from avfs_store.db.tables import Table
from avfs_store.history import names, workspaces
from avfs_store.history.workspaces import Workspace
from avfs_store.packs.remote_links import LINKS

_MAX_ANCESTORS = 256
_Id = Annotated[WorkspaceId, Meta(min_length=16, max_length=16)]


class Family(msgspec.Struct, frozen=True, omit_defaults=True):
    """A workspace's place among its relatives. Each goes by its identity: its id on the host that first pushed it."""

    identity: _Id
    ancestors: Annotated[tuple[_Id, ...], Meta(max_length=_MAX_ANCESTORS)] = ()  # its parent first
    forked_from: Annotated[str, Meta(max_length=1024)] = ""
    fork_point: Annotated[ObjectId, Meta(max_length=32)] = NOTHING


def identity_of(txn: Txn, workspace_id: WorkspaceId) -> WorkspaceId:
    link = LINKS.get(txn, workspace_id)
    return WorkspaceId(link.identity) if link and link.identity else workspace_id


def describe(txn: Txn, workspace: Workspace) -> Family:
    line, current = [identity_of(txn, workspace.id)], workspace.id
    while parent := txn.get(Table.LINEAGE, current):
        current = WorkspaceId(parent)
        line.append(identity_of(txn, current))
    identity, *ancestors = dict.fromkeys(line)
    # Of a very long line, the ends are what tokens are made for.
    del ancestors[_MAX_ANCESTORS // 2 : -_MAX_ANCESTORS // 2]
    return Family(identity, tuple(ancestors), workspace.forked_from, workspace.fork_point)


def record(txn: Txn, workspace_id: WorkspaceId, family: Family) -> None:
    """Record the descent of a workspace that has just been added. That of any other that exists here stays as it is."""
    for fork, parent in pairwise([workspace_id, *family.ancestors]):
        is_known = fork != workspace_id and (txn.get(Table.LINEAGE, fork) or workspaces.WORKSPACES.get(txn, fork))
        if is_known or workspaces.descends(txn, parent, fork):
            break
        workspaces.record_fork(txn, fork, parent)
    identity = family.identity
    # An earlier copy had that id here, and is gone. Its forks, and those that come later, are now this one's.
    if not workspaces.WORKSPACES.get(txn, identity) and not workspaces.descends(txn, workspace_id, identity):
        workspaces.record_fork(txn, identity, workspace_id)
    start = txn.get(Table.OBJECTS, family.fork_point) if family.fork_point else None
    if start and start[0] == Kind.COMMIT and names.NAME.fullmatch(family.forked_from):
        parent_here = workspaces.WORKSPACES.get(txn, family.ancestors[0]) if family.ancestors else None
        name = parent_here.name if parent_here else family.forked_from
        described = replace(workspaces.by_id(txn, workspace_id), forked_from=name, fork_point=family.fork_point)
        workspaces.WORKSPACES.put(txn, workspace_id, described)
