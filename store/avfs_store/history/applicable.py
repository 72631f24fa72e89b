"""Choosing the changes that an apply takes to a host folder. Files that belong together are never split."""

import enum
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from avfs_common.errors import InvalidArgument, quoted
from avfs_common.git_outside import OutsideRules
from avfs_common.gitignore import Patterns
from avfs_store.db.objects import Reader
from avfs_store.db.writer import Writer
from avfs_store.diff import changes, databases, moves, renames
from avfs_store.diff.changes import Change
from avfs_store.diff.opaque import OpaqueFolders
from avfs_store.git.worktree import Worktree
from avfs_store.history.workspaces import CACHES, Workspace
from avfs_store.tree import edits, files, paths, trees
from avfs_store.tree.entries import Entry
from avfs_store.tree.lookup import Lookup
from avfs_store.tree.paths import Selection


class HeldBack(enum.Enum):
    """Why an apply leaves a path out. The value is the reason as the user reads it."""

    IGNORED = "ignored; --ignored takes such paths too"
    EXCLUDED = "excluded at the import"
    PURGED = "purged from the workspace"
    REPOSITORY = "apply writes a repository's files, but never its .git"


class ApplicableChanges(NamedTuple):
    """The changes that an apply may write to a host folder, and the paths that it holds back."""

    edits: dict[bytes, Entry | None]
    moves: dict[bytes, bytes]  # old and new paths of the folders that moved; what is held back in one goes along
    held_back: dict[bytes, HeldBack]
    in_the_way: dict[bytes, bytes]
    """For each held-back path in a folder that the edits replace with a file or a symlink, that folder."""

    @property
    def ignored(self) -> list[bytes]:
        return [path for path, cause in self.held_back.items() if cause == HeldBack.IGNORED]


def applicable_changes(
    reader: Reader,
    workspace: Workspace,
    old: Entry,
    new: Entry,
    outside: OutsideRules,
    selection: Selection | None = None,
    *,
    ignored: bool = False,
) -> ApplicableChanges:
    """Sort the changes from `old` to `new` into those that may go to a host folder and those that are held back."""
    return _Choice(reader, workspace, old, new, outside, ignored).make(selection or Selection())


def carry(writer: Writer, root: Entry, moved: Mapping[bytes, bytes]) -> Entry:
    """Move what is left under the old path of each moved folder to its new path, as the client does on the disk."""
    for source, target in sorted(moved.items(), reverse=True):
        tree = Lookup(writer, root)
        left, there = tree.find(source), tree.find(target)
        if not (left and left.is_folder and there and there.is_folder):
            continue
        found: dict[bytes, Entry | None] = {source: None}
        staying: set[bytes] = set()
        for path, entry in trees.walk(writer, left, source):
            new_path = target + path[len(source) :]
            there = tree.find(new_path)
            if paths.split(path)[0] in staying or (there and not (there.is_folder and entry.is_folder)):
                staying.add(path)
                continue
            found[path] = None
            if there is None:
                found[new_path] = replace(entry, name=paths.split(new_path)[1])
        for folder in {folder for path in staying for folder in _above(path)}:
            found.pop(folder, None)
        root = edits.place(writer, root, found)
    return root


def is_in_git(path: bytes) -> bool:
    """Whether a path is a `.git`, in any letter case, or lies in one."""
    return b"/.git/" in b"/%s/" % path.lower()


class _Choice:
    def __init__(
        self, reader: Reader, workspace: Workspace, old: Entry, new: Entry, outside: OutsideRules, ignored: bool
    ) -> None:
        self._reader, self._workspace, self._roots, self._takes_ignored = reader, workspace, (old, new), ignored
        self._old, self._new = Lookup(reader, old), Lookup(reader, new)
        self._old_git, self._new_git = Worktree(reader, old, outside), Worktree(reader, new, outside)
        self._opaque = OpaqueFolders(reader, (old, new), workspace.opaque, outside)
        self._excluded = Patterns(workspace.excluded, strict=False)
        self._free: dict[bytes, Change] = {}
        self._held: dict[bytes, tuple[Change, HeldBack]] = {}  # the topmost paths only
        self._units: list[tuple[bytes, ...]] = []

    def make(self, selection: Selection) -> ApplicableChanges:
        for change in changes.changes(self._reader, *self._roots, skip=self._hold_if_needed):
            if change.path and _can_be_written(change.new):
                self._free[change.path] = change
        self._join_databases()
        may_have_renames = any(change.new is None for change in self._free.values()) or (
            any(change.old is None for change in self._free.values())
            and any(change.old and cause == HeldBack.IGNORED for change, cause in self._held.values())
        )
        moved = self._join_renames() if may_have_renames else {}
        moved = {old: new for old, new in moved.items() if selection.includes(old) or selection.includes(new)}
        whole = Selection([*selection.paths, *moved, *moved.values()]) if selection.paths else selection
        chosen = {path for path in self._free if whole.includes(path)}
        chosen |= {path for unit in self._units if not chosen.isdisjoint(unit) for path in unit if path in self._free}
        found = {path: change.new for path, change in self._free.items() if path in chosen}
        held_back, in_the_way = {}, {}
        ends = Selection([*moved, *moved.values()])
        for path, (change, cause) in self._held.items():
            if replaced := next((at for at in _above(path) if (new := found.get(at)) and not new.is_folder), None):
                if cause != HeldBack.IGNORED or paths.split(path)[1] not in CACHES:
                    in_the_way[path] = replaced
                found |= {it.path: None for it in changes.changes(self._reader, change.old, None, path=path)}
                continue
            if change.old:
                self._keep_folders_above(path, found)
            is_selected = whole.includes(path) or whole.leads_through(path)
            is_carried = moved and ends.includes(path)
            if is_selected and not is_carried and self._is_worth_naming(change, cause, chosen):
                held_back[path] = cause
        staying = {path: old for path in self._free.keys() - chosen if (old := self._free[path].old)}
        for path in staying:
            self._keep_folders_above(path, found)
        _refuse_to_write_below({path for path, old in staying.items() if not old.is_folder}, chosen)
        return ApplicableChanges(found, moved, held_back, in_the_way)

    def _hold_if_needed(self, change: Change) -> bool:
        cause = self._cause(change)
        if cause:
            self._held[change.path] = (change, cause)
        return cause is not None

    def _cause(self, change: Change) -> HeldBack | None:
        path, before, after, _ = change
        is_folder = any(side and side.is_folder for side in (before, after))
        if paths.split(path)[1].lower() == b".git":
            return HeldBack.REPOSITORY
        if self._workspace.excluded and self._excluded.verdict(path, is_folder):
            return HeldBack.EXCLUDED
        if (after is None and path in self._workspace.purged) or files.is_purged(self._reader, after or before):
            # A purge takes the file out of the workspace. The folder then has the only copy, which must stay.
            return HeldBack.PURGED
        if self._takes_ignored:
            return None
        rules, other = (self._new_git, self._old_git) if after else (self._old_git, self._new_git)
        if rules.is_ignored(path, is_folder) and not other.is_tracked(path):
            return HeldBack.IGNORED
        return HeldBack.IGNORED if is_folder and self._opaque.is_opaque(path) else None

    def _change(self, path: bytes) -> Change:
        return Change(path, self._old.find(path), self._new.find(path))

    def _cause_at_or_above(self, path: bytes) -> HeldBack | None:
        """Return why a changed path is held back. A cause that `--ignored` would not lift comes first."""
        if path in self._free:
            return None
        causes = {self._cause(self._change(at)) for at in (path, *_above(path))} - {None}
        return next(iter(causes - {HeldBack.IGNORED} or causes), None)

    def _release(self, path: bytes) -> None:
        """Take an ignored path after all, with the new folders that it needs."""
        self._free[path] = self._change(path)
        self._held.pop(path, None)
        for folder in _above(path) if self._free[path].new else ():
            change = self._change(folder)
            if folder in self._free or (change.old and change.old.is_folder):
                break
            self._free[folder] = change

    def _hold(self, path: bytes, cause: HeldBack) -> None:
        if change := self._free.pop(path, None):
            self._held[path] = (change, cause)

    def _join_databases(self) -> None:
        """Let a SQLite file's sidecars go or stay with it, whatever the rules say of their own names."""
        changed = [*self._free, *self._held]
        for main in {databases.main_file(path) for path in changed if path.endswith(databases.SIDECARS)}:
            unit = databases.files_of(self._reader, main, *self._roots)
            members = [path for path in unit if path in self._free or path in self._held]
            causes = {self._held[path][1] for path in members if path in self._held} - {HeldBack.IGNORED}
            cause = next(iter(causes), None) or (self._cause(self._change(main)) if unit else None)
            for path in members:
                self._hold(path, cause) if cause else self._release(path)
            self._units.append(unit)

    def _join_renames(self) -> dict[bytes, bytes]:
        """Take both halves of each renamed file or neither, and return the folders that moved."""
        inside = (
            found
            for change, cause in self._held.values()
            if cause != HeldBack.REPOSITORY
            for found in changes.changes(
                self._reader, change.old, change.new, path=change.path, skip=lambda it: is_in_git(it.path)
            )
        )
        # What is held back comes last, so that an ignored copy is not taken for the renamed file itself.
        changed = [*self._free.values(), *inside]
        rows = [row for change in changed for row in changes.as_listed(change)]
        renamed = [change for change in renames.detect(self._reader, rows) if change.old_path]
        taken = [it for it in renamed if it.path in self._free or it.old_path in self._free]
        for path, old, new, old_path in taken:
            if not (old and new):
                continue
            self._units.append((old_path, path))
            old_cause, new_cause = self._cause_at_or_above(old_path), self._cause_at_or_above(path)
            is_same_file = old.inode == new.inode
            if new_cause == HeldBack.IGNORED:
                # A package that happens to ship the same text has not taken over a deleted file. Anywhere else the
                # text must do, since a merge gives a moved file a new inode.
                if is_same_file or not any(map(self._is_installed_package, _above(path))):
                    self._release_with_sidecars(path)
            elif new_cause:
                self._hold(old_path, new_cause)
            elif old_cause == HeldBack.IGNORED and is_same_file:
                self._release_with_sidecars(old_path)
        moved = {
            source: target
            for source, target in moves.detect(self._reader, changed).items()
            if source in self._free and target in self._free and self._free[target].old is None
        }
        self._release_companions(renamed, taken, Selection(list(moved)) if moved else None)
        return moved

    def _release_companions(self, renamed: list[Change], taken: list[Change], carried: Selection | None) -> None:
        """Take the ignored files that went unchanged from one folder to another along with files that are taken.

        That is a move which no one rename on the disk can make, such as of `src` to `src/pkg`.
        """
        routes = {route for change in taken for route in _routes(change)}
        for change in renamed:
            path, old, new, old_path = change
            if (carried and carried.includes(old_path)) or routes.isdisjoint(_routes(change)):
                continue
            if (
                changes.same(self._reader, old, new)
                and not any(map(self._opaque.is_opaque, _above(old_path)))
                and self._cause_at_or_above(old_path) == self._cause_at_or_above(path) == HeldBack.IGNORED
            ):
                self._units.append((old_path, path))
                self._release(old_path)
                self._release(path)

    def _is_installed_package(self, folder: bytes) -> bool:
        is_node_package = b"/node_modules/" in b"/" + folder and self._new.find(paths.join(folder, b"package.json"))
        return bool(is_node_package) or paths.split(folder)[1] == b"site-packages"

    def _release_with_sidecars(self, path: bytes) -> None:
        unit = databases.files_of(self._reader, path, *self._roots) or (path,)
        self._units.append(unit)
        for member in unit:
            if not changes.same(self._reader, *self._change(member)[1:3]):
                self._release(member)

    def _keep_folders_above(self, path: bytes, found: dict[bytes, Entry | None]) -> None:
        """Drop the deletions of the folders above a path that stays."""
        for folder in _above(path):
            if folder in found and not ((entry := found[folder]) and entry.is_folder):
                del found[folder]

    def _is_worth_naming(self, change: Change, cause: HeldBack, taken: set[bytes]) -> bool:
        path, old, new, _ = change
        if cause == HeldBack.REPOSITORY:
            return b"/" in path and (old is None or new is None)
        return any(it.path not in taken for it in changes.changes(self._reader, old, new, path=path))


def _refuse_to_write_below(staying_files: set[bytes], chosen: set[bytes]) -> None:
    for path in sorted(chosen) if staying_files else ():
        if file := next((at for at in _above(path) if at in staying_files), None):
            raise InvalidArgument(
                f"{quoted(path)} is in a folder that has replaced the file {quoted(file)}", "name that folder instead"
            )


def _routes(rename: Change) -> Iterator[tuple[bytes, bytes]]:
    """Yield the pairs of folders that would explain a rename, had the first moved to the second."""
    source, target = rename.old_path, rename.path
    while source and paths.split(source)[1] == paths.split(target)[1]:
        source, target = paths.split(source)[0], paths.split(target)[0]
        yield source, target


def _can_be_written(entry: Entry | None) -> bool:
    return entry is None or entry.is_folder or entry.is_file or entry.is_symlink


def _above(path: bytes) -> Iterator[bytes]:
    """Yield the folders above a path, nearest first, without the root."""
    while path := paths.split(path)[0]:
        yield path
