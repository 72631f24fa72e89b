"""Finding a workspace's unapplied work: the changes that have reached neither its folder, its parent, nor a git branch.

Each of those places shares a last commit with the workspace, called its base. Only changes since the bases are read.
"""

import hashlib
from contextlib import suppress
from functools import cached_property

import msgspec

from avfs_common.errors import Pruned
from avfs_common.git_outside import OutsideRules
from avfs_store.db.ids import Kind, ObjectId
from avfs_store.db.objects import Reader
from avfs_store.diff import changes
from avfs_store.diff.changes import Change, KeyChange
from avfs_store.git import folder as git_folders
from avfs_store.git.commits import Graph
from avfs_store.git.folder import Unreadable
from avfs_store.git.repository import Repository, resolve
from avfs_store.history import commits, host_folders, workspaces
from avfs_store.history.applicable import ApplicableChanges, applicable_changes
from avfs_store.history.commits import State
from avfs_store.history.workspaces import Pointer, Workspace
from avfs_store.tree.entries import ROOT_INODE, Entry, empty_folder
from avfs_store.tree.lookup import Lookup


class Unapplied:
    """The unapplied work of one workspace, which may be a deleted one. Each part is found when it is first needed."""

    def __init__(self, reader: Reader, workspace: Workspace, pointer: Pointer, outside: OutsideRules) -> None:
        self._outside = outside
        self._reader, self._workspace, self._head, self._live = reader, workspace, pointer.head, pointer.state
        self._first = host_folders.remembered_origin(reader, workspace, pointer.head)
        with reader.db.read() as txn:
            self.parent = workspaces.living_parent(txn, workspace.id)
            self._parents_pointer = workspaces.pointer(txn, self.parent) if self.parent else None
            host = host_folders.HOSTS.get(txn, host_folders.key(self._first, workspace.source))
        self._folders_head = host.head if host else self._first

    @cached_property
    def files(self) -> list[Change]:
        """The paths that every place lacks, as a diff lists them. The old side is that of the latest base."""
        if not self._applicable:
            return []
        latest, *others = self._applicable
        lacking = (path for path in latest.edits if all(path in other.edits for other in others))
        base = Lookup(self._reader, self._state(self._bases[0]).root)
        found = (Change(path, base.find(path), latest.edits[path]) for path in lacking)
        rows = [row for change in found for row in changes.as_listed(change)]
        branched = set(self._workspace.branched_files)
        return [row for row in rows if file_digest(row) not in branched] if branched else rows

    @property
    def base(self) -> ObjectId:
        """The commit that `files` compares with."""
        return self._bases[0]

    @cached_property
    def ignored(self) -> list[bytes]:
        """The changed paths that an apply would leave out because they are ignored."""
        return sorted(set.intersection(*(set(it.ignored) for it in self._applicable))) if self._applicable else []

    @cached_property
    def keys(self) -> list[KeyChange]:
        """The changed keys. A folder takes none, so they do not count where that is the only place."""
        if self._workspace.adopted or (self._workspace.source and not self.parent):
            return []
        old = self._state(self._parents_base or self._first)
        return sorted(changes.key_changes(self._reader, old.kv, self._live.kv))

    @cached_property
    def git_commits(self) -> int:
        """How many commits of the workspace's own repository no place has, and no remote. 0 if it is unreadable."""
        with suppress(Unreadable):
            if not self._workspace.adopted and (own := self._repository(self._live.root)):
                return len(Graph(own.objects).only_in(_tips(own, b"refs/heads/"), self._known_commits(own)))
        return 0

    @cached_property
    def git_stashes(self) -> int:
        """How many stashes of the workspace's own repository no place has. 0 if it is unreadable."""
        with suppress(Unreadable):
            if not self._workspace.adopted and (own := self._repository(self._live.root)) and own.stashes:
                return len(set(own.stashes).difference(*(other.stashes for other in self._other_repositories)))
        return 0

    @cached_property
    def _other_repositories(self) -> list[Repository]:
        """The folder's repository and the parent's."""
        roots = [self._state(self._folders_head).root]
        if self._parents_pointer:
            roots.append(self._parents_pointer.state.root)
        return [*filter(None, map(self._repository, roots))]

    def _known_commits(self, own: Repository) -> set[bytes]:
        known = set(_tips(own, b"refs/remotes/", head=False))
        for other in self._other_repositories:
            known.update(_tips(other, b"refs/"))
        # A branch of some files takes the agent's commits too.
        for base in filter(None, (self._branchs_base, self._base_with(self._workspace.partly_branched))):
            if delivered := self._repository(self._state(base).root):
                known.update(_tips(delivered))
        return known

    def _repository(self, root: Entry) -> Repository | None:
        git = git_folders.of_worktree(self._reader, root, b"")
        return Repository(git) if git else None

    @cached_property
    def _parents_base(self) -> ObjectId | None:
        pointer = self._parents_pointer
        return commits.merge_base(self._reader, pointer.head, self._head) if pointer else None

    @cached_property
    def _branchs_base(self) -> ObjectId | None:
        return self._base_with(self._workspace.branched)

    def _base_with(self, branched: ObjectId) -> ObjectId | None:
        # A pull can replace the history that had this commit, and a fork can start before it.
        with self._reader.pinning([(Kind.COMMIT, branched)] if branched else []) as present:
            return commits.merge_base(self._reader, branched, self._head) if branched and present else None

    @cached_property
    def _bases(self) -> list[ObjectId]:
        """The bases, latest first. A base that another one descends from has been overtaken."""
        reader, folders_base = self._reader, self._first
        if self._folders_head != self._first:
            folders_base = host_folders.base(reader, self._folders_head, self._head).commit
        found = {folders_base, *filter(None, (self._parents_base, self._branchs_base))}
        if len(found) > 1:
            found.discard(self._first)
        current = [one for one in found if not any(commits.is_ancestor(reader, one, it) for it in found - {one})]
        return sorted(current, key=lambda one: -commits.load(reader, one).time)

    @cached_property
    def _applicable(self) -> list[ApplicableChanges]:
        if self._workspace.adopted:
            return []
        return [
            applicable_changes(self._reader, self._workspace, self._state(it).root, self._live.root, self._outside)
            for it in self._bases
        ]

    def _state(self, commit_id: ObjectId) -> State:
        """Return a commit's state. For a pruned commit, return an earlier state, against which more is unapplied."""
        for earlier, _ in commits.first_parents(self._reader, commit_id):
            with suppress(Pruned):
                return commits.state_of(self._reader, earlier)
        return State(empty_folder(b"", ROOT_INODE, 0))


def file_digest(row: Change) -> bytes:
    """Return what stands for a changed path as it is now. The next change to the file gives another digest."""
    now = (row.new.mode, row.new.size, row.new.content, row.new.target) if row.new else None
    return hashlib.sha256(msgspec.msgpack.encode((row.path, now))).digest()[:16]


def _tips(repository: Repository, *prefixes: bytes, head: bool = True) -> list[bytes]:
    """Return the commits of the refs whose names have one of these prefixes, and of HEAD."""
    found = [resolve(repository.refs, value) for name, value in repository.refs.items() if name.startswith(prefixes)]
    return [*filter(None, [*found, repository.commit if head else None])]
