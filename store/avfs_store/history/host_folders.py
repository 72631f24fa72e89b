"""The histories of host folders, which make apply and refresh merges that work from any fork.

A host folder is a folder outside avfs that a workspace was imported from or is applied to. Its history starts at the
import. A `host` commit holds the folder as it was read or written. An `applied` commit holds just the part of a
workspace that an apply took; both sides descend from it, so it is their next base. After an undo of
that apply, the folder's history goes on from the commit before it.
"""

import time
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
from blake3 import blake3

from avfs_store.db.database import Records, Txn
from avfs_store.db.ids import NOTHING, ObjectId, WorkspaceId
from avfs_store.db.objects import Reader
from avfs_store.db.tables import Table
from avfs_store.db.writer import Writer
from avfs_store.history import commits, deleted, past_applies, workspaces
from avfs_store.history.commits import Commit, State
from avfs_store.history.past_applies import PastApply
from avfs_store.history.workspaces import Workspace

_REMEMBERED_ORIGINS = 10_000
_origins: dict[WorkspaceId, tuple[ObjectId, ObjectId]] = {}
"""A recent head of each workspace with its first commit, so that no history is walked to its start twice."""


class HostFolder(msgspec.Struct, frozen=True, omit_defaults=True):
    head: ObjectId
    pending: ObjectId = NOTHING  # the head to be, once a client has written an apply or its undo
    interrupted: ObjectId = NOTHING  # an earlier `pending` that was never confirmed, and may be in the folder in part


class Base(NamedTuple):
    """The merge base of a host folder and a workspace."""

    commit: ObjectId
    # Set if the commit is a workspace's own, which an apply has passed: the `applied` commit of that apply.
    applied: ObjectId = NOTHING
    before: ObjectId = NOTHING  # then, the folder's head before the first apply that passed it


HOSTS = Records(Table.HOSTS, HostFolder)


def origin(reader: Reader, head: ObjectId) -> ObjectId:
    """Return the first commit of a history, which all forks of one import share."""
    return deque(commits.first_parents(reader, head), maxlen=1)[0][0]


def remembered_origin(reader: Reader, workspace: Workspace, head: ObjectId) -> ObjectId:
    """As `origin`, for a workspace's head. If its record does not say, its history is read only once."""
    if workspace.origin:
        return workspace.origin
    known_head, first = _origins.get(workspace.id, (None, head))
    for commit_id, commit in commits.first_parents(reader, head):
        if commit_id == known_head:
            break
        if not commit.parents:
            first = commit_id
    if len(_origins) >= _REMEMBERED_ORIGINS:
        _origins.clear()
    _origins[workspace.id] = head, first
    return first


def key(first_commit: ObjectId, folder: bytes) -> bytes:
    """Return the key of a host folder's row in HOSTS."""
    return first_commit + blake3(folder).digest(16)


def base(reader: Reader, host_head: ObjectId, head: ObjectId) -> Base:
    """Find the merge base of a host folder's head and a workspace's head."""
    found = commits.merge_base(reader, host_head, head)
    assert found is not None, "both start at the import"
    commit = commits.load(reader, found)
    applied = before = NOTHING
    if commit.parents and commit.cause not in ("host", "applied"):
        for _, step in commits.first_parents(reader, host_head):
            if step.generation <= commit.generation:
                break
            if step.parents[1:] and commits.is_ancestor(reader, found, step.parents[1]):
                # An adopted folder has had all of its workspace's commits, with nothing held back.
                is_apply = past_applies.is_written(step)
                applied, before = (applied or step.parents[1], step.parents[0]) if is_apply else (NOTHING, NOTHING)
            elif step.parents[1:] and applied:
                break
    return Base(found, applied, before)


def bases(reader: Reader, host_head: ObjectId, head: ObjectId) -> list[Base]:
    """Return the merge base and, while that is a workspace's own commit, the base which that commit had in turn."""
    found = [base(reader, host_head, head)]
    while found[-1].applied:
        found.append(base(reader, found[-1].before, found[-1].commit))
    return found


def last_given(reader: Reader, head: ObjectId) -> ObjectId:
    """Return the commit that holds a host folder as a workspace last got it: by a refresh, or else at the import."""
    for commit_id, found in commits.first_parents(reader, head):
        if found.cause == "refresh" and found.parents[1:]:
            return found.parents[1]
        first = commit_id
    return first


def needed(reader: Reader) -> set[ObjectId]:
    """Return the commits whose files any workspace's next apply, undo or refresh reads. They must not be pruned."""
    with reader.db.read() as txn:
        living = [(it, workspaces.pointer(txn, it).head) for it in workspaces.every(txn)]
        living += [(it.workspace, it.pointer.head) for it in deleted.every(txn)]
        folders = list(HOSTS.scan(txn))
    found = {commit for _, host in folders for commit in _tips(host)}
    # Each folder's head, and the head that it has again if its last apply is undone.
    host_heads = [(at, host.head) for at, host in folders]
    for at, host in folders:
        found.update(commits.load(reader, it).parents[0] for it in (host.pending, host.interrupted) if it)
        if last := past_applies.last(reader, host.head):
            found.update((last.id, last.before))
            host_heads.append((at, last.before))
    for workspace, head in living:
        first = origin(reader, head) if workspace.source or folders else NOTHING
        own = [host_head for at, host_head in host_heads if at.startswith(first)]
        if workspace.source and key(first, workspace.source) not in dict(folders):
            found.add(first)
        for host_head in own:
            found.update(commit for it in bases(reader, host_head, head) for commit in (it.commit, it.applied))
    return found - {NOTHING}


def can_go_back(reader: Reader, first_commit: ObjectId, apply: PastApply) -> bool:
    """Whether the files from before an apply are still stored, and those of each workspace's base at that time."""
    with reader.db.read() as txn:
        tips = [pointer.head for _, pointer in workspaces.POINTERS.scan(txn)]
    earlier = (base(reader, apply.before, head) for head in tips if origin(reader, head) == first_commit)
    return not apply.is_pruned(reader) and not any(
        it and commits.is_pruned(reader, it) for one in earlier for it in one[:2]
    )


def heads(reader: Reader, head: ObjectId) -> list[ObjectId]:
    """Return the newest commits of the host folders that share their first commit with `head`."""
    with reader.db.read() as txn:
        folders = list(HOSTS.scan(txn))
    first = origin(reader, head) if folders else NOTHING
    return [commit for at, host in folders if at.startswith(first) for commit in _tips(host)]


def held(txn: Txn) -> Iterator[ObjectId]:
    """Yield the newest commits of all host folders, which are roots for the collector."""
    for _, host in HOSTS.scan(txn):
        yield from _tips(host)


def _tips(host: HostFolder) -> list[ObjectId]:
    return [commit for commit in (host.head, host.pending, host.interrupted) if commit]


def forget_unused(reader: Reader) -> None:
    """Drop the records of the host folders whose workspaces have all been deleted."""
    with reader.db.read() as txn:
        folders = [at for at, _ in txn.scan(Table.HOSTS)]
        tips = [pointer.head for _, pointer in workspaces.POINTERS.scan(txn)] if folders else []
        tips += [it.pointer.head for it in deleted.every(txn)]
    living = tuple({origin(reader, head) for head in tips})
    if unused := [at for at in folders if not at.startswith(living)]:
        with reader.db.write() as txn:
            for at in unused:
                txn.delete(Table.HOSTS, at)


def commit(
    writer: Writer, workspace: Workspace, state: State, cause: str, message: str, *parents: ObjectId
) -> ObjectId:
    """Put a commit for a host folder's history, and return its id."""
    generation = 1 + max(commits.load(writer, parent).generation for parent in parents)
    record = Commit(state, parents, generation, time.time_ns(), message, cause, workspace.id, workspace.name)
    return commits.store(writer, record)
