"""The records of workspaces: their settings, their pointers, and which was forked from which.

The daemon changes the settings. Only a workspace's owner, the one process that holds its live state, moves its pointer.
"""

import msgspec
from blake3 import blake3
from msgspec.structs import replace

from avfs_common.errors import AlreadyExists, Damaged, NotFound, Reason
from avfs_store.db import free_space, gc_roots
from avfs_store.db.database import Records, Txn
from avfs_store.db.ids import NOTHING, Kind, ObjectId, Reference, WorkspaceId
from avfs_store.db.tables import Table
from avfs_store.history import calls, names
from avfs_store.history.commits import State

DEFAULT_OPAQUE = (
    *(".git", ".hg", "node_modules", ".venv", "venv", "__pycache__", ".cache"),
    *(".mypy_cache", ".pytest_cache", ".ruff_cache", ".hypothesis", ".tox", ".nox", ".gradle", ".next", ".turbo"),
)
CACHES = {name.encode() for name in {*DEFAULT_OPAQUE} - {".git", ".hg", ".jj", "node_modules", ".venv", "venv"}}
"""The names of opaque folders that are caches, which their tools make again."""


class Workspace(msgspec.Struct, frozen=True):
    """A workspace's identity and settings."""

    id: WorkspaceId
    name: str
    created: int
    labels: dict[str, str] = {}
    xattrs: bool = False
    opaque: tuple[str, ...] = DEFAULT_OPAQUE  # patterns for folder names
    mount_path: bytes = b""  # where it is to be mounted, also after a restart; empty if it is not
    source: bytes = b""  # the folder that it, or an ancestor, was imported from
    known_paths: tuple[bytes, ...] = ()  # its source and mount paths, and its ancestors'
    forked_from: str = ""
    fork_point: ObjectId = NOTHING
    excluded: tuple[str, ...] = ()  # the patterns that its import left out
    owner: tuple[int, int] | None = None  # the uid and gid that its mount is given to; None for the daemon's user
    quota: int = 0  # for the bytes of its live files and keys; 0 for none
    expires: int = 0  # when it is to be deleted; 0 for never
    audit: bool = True  # whether what programs do in its mount is logged
    idle: bool = False  # unmounted for lack of use, until a client asks for its path
    purged: tuple[bytes, ...] = ()  # the paths that a purge took out, which an apply must not delete
    last_mount_path: bytes = b""  # the folder chosen for its last mount, for the next to reuse; empty for the default
    adopted: bytes = b""  # the folder whose place it has taken
    branched: ObjectId = NOTHING  # the last commit that was delivered as a git branch
    all_users: bool = False  # whether its mount admits every user, as far as the modes of its files do
    history_limit: int = 0  # for the stored bytes that only its older commits hold; 0 for none
    origin: ObjectId = NOTHING  # the first commit of its history; empty if that must be looked for
    partly_branched: ObjectId = NOTHING  # the last commit since `branched` of which a git branch took some files
    branched_files: tuple[bytes, ...] = ()  # digests of the files that such branches took

    def moved_to(self, path: bytes) -> "Workspace":
        """Return the record with a new mount path. An adopted folder is wherever its workspace is mounted."""
        if self.adopted and path:
            return replace(self, mount_path=path, adopted=path, source=path)
        return replace(self, mount_path=path)


class Pointer(msgspec.Struct, frozen=True):
    """Where a workspace stands now. All of its objects are reachable from here."""

    head: ObjectId
    state: State  # the live state as last saved
    names: ObjectId = NOTHING
    calls: int = 0  # the number of the last call
    epoch: int = 0  # rises with each write, so that an owner notices any other

    def references(self) -> list[Reference]:
        named = [(Kind.NAMES, self.names)] if self.names else []
        return [(Kind.COMMIT, self.head), *self.state.references(), *named]


WORKSPACES = Records(Table.WORKSPACES, Workspace)
POINTERS = Records(Table.POINTERS, Pointer)


def named(txn: Txn, name: str) -> Workspace:
    """Return the workspace of this name. Raises NotFound, with the closest name as a hint."""
    names.check_workspace_name(name)
    workspace_id = txn.get(Table.WORKSPACE_NAMES, name.encode())
    if workspace_id is None:
        known = [key.decode() for key, _ in txn.scan(Table.WORKSPACE_NAMES)]
        raise NotFound(
            f"no workspace '{name}'",
            names.suggestion(name, known) or "'avfs list' shows them all",
            reason=Reason.NO_SUCH_WORKSPACE,
        )
    return by_id(txn, WorkspaceId(workspace_id))


def by_id(txn: Txn, workspace_id: WorkspaceId) -> Workspace:
    workspace = WORKSPACES.get(txn, workspace_id)
    if workspace is None:
        raise NotFound("the workspace has been deleted", reason=Reason.NO_SUCH_WORKSPACE)
    return workspace


def every(txn: Txn) -> list[Workspace]:
    """Return all workspaces in order of name."""
    return sorted((workspace for _, workspace in WORKSPACES.scan(txn)), key=lambda workspace: workspace.name)


def pointer(txn: Txn, workspace: Workspace) -> Pointer:
    found = POINTERS.get(txn, workspace.id)
    if found is None:
        by_id(txn, workspace.id)
        raise Damaged(f"workspace '{workspace.name}' has lost its pointer")
    return found


def version(workspace: Workspace, pointer: Pointer) -> str:
    """Return a digest of a workspace's identity, head, snapshot names and state. Any change to them gives another."""
    return blake3(msgspec.msgpack.encode((workspace.id, pointer.head, pointer.names, pointer.state))).hexdigest(16)


def check_free(txn: Txn, name: str) -> None:
    """Raise unless `name` is valid and no workspace has it."""
    names.check_workspace_name(name)
    if txn.get(Table.WORKSPACE_NAMES, name.encode()) is not None:
        raise AlreadyExists(
            f"workspace '{name}' already exists",
            f"choose another name, or run 'avfs delete {name}'",
            reason=Reason.WORKSPACE_EXISTS,
        )


def add(txn: Txn, workspace: Workspace, start: Pointer) -> None:
    """Store a new workspace with its first pointer. A copy of an adopted workspace is not itself adopted."""
    check_free(txn, workspace.name)
    txn.put(Table.WORKSPACE_NAMES, workspace.name.encode(), workspace.id)
    WORKSPACES.put(txn, workspace.id, replace(workspace, adopted=b""))
    set_pointer(txn, workspace, start)


def set_pointer(txn: Txn, workspace: Workspace, new: Pointer) -> None:
    """Store a workspace's pointer, and tell a running collection of the new roots."""
    POINTERS.put(txn, workspace.id, new)
    gc_roots.note_touched(txn, new.references())


def remove(txn: Txn, workspace: Workspace) -> None:
    """Delete a workspace's records. Its objects stay for its forks, and its events stay in the log."""
    unlist(txn, workspace)
    calls.remove_all(txn, workspace.id)
    free_space.release(txn)


def unlist(txn: Txn, workspace: Workspace) -> None:
    """Delete the rows that make a workspace exist, and its leases. Its calls and turns stay."""
    txn.delete(Table.WORKSPACE_NAMES, workspace.name.encode())
    txn.delete(Table.WORKSPACES, workspace.id)
    txn.delete(Table.POINTERS, workspace.id)
    txn.delete(Table.REMOTES, workspace.id)
    gc_roots.drop_all(txn, workspace.id)


def record_fork(txn: Txn, fork: WorkspaceId, parent: WorkspaceId) -> None:
    """Record a fork's parent. The row outlives both, so that deleting a workspace breaks no line of descent."""
    txn.put(Table.LINEAGE, fork, parent)


def parent_id(txn: Txn, workspace: WorkspaceId) -> bytes | None:
    """Return the id of the workspace that `workspace` was forked from in this store."""
    return txn.get(Table.LINEAGE, workspace)


def living_parent(txn: Txn, workspace: WorkspaceId) -> Workspace | None:
    """Return the nearest workspace that `workspace` was forked from, directly or not, and that still exists."""
    current = txn.get(Table.LINEAGE, workspace)
    while current:
        if found := WORKSPACES.get(txn, current):
            return found
        current = txn.get(Table.LINEAGE, current)
    return None


def descends(txn: Txn, workspace: WorkspaceId, ancestor: WorkspaceId) -> bool:
    """Whether `workspace` is `ancestor`, or a direct or indirect fork of it."""
    current: bytes | None = workspace
    while current and current != ancestor:
        current = txn.get(Table.LINEAGE, current)
    return current == ancestor
