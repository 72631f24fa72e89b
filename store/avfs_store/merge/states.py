"""Merging whole states: files and keys. A plan stores no commit, so it serves a preview as well as the change."""

from typing import NamedTuple

from msgspec.structs import replace

from avfs_common.errors import Conflict, InvalidArgument, Reason, quoted
from avfs_store.db.ids import NOTHING, ObjectId, short
from avfs_store.db.objects import Reader
from avfs_store.db.writer import Writer
from avfs_store.diff import changes
from avfs_store.history import commits
from avfs_store.history.commits import State
from avfs_store.merge import git_folders, moved_folders, units
from avfs_store.merge.conflicts import ConflictKind, MergeConflict, Resolution, Rules
from avfs_store.merge.line_merge import ConflictHunk
from avfs_store.merge.opaque_folders import OpaqueMerge
from avfs_store.merge.sides import Sides, replacement
from avfs_store.merge.tree_merge import TreeMerge
from avfs_store.tree import edits, kv
from avfs_store.tree.entries import Entry
from avfs_store.tree.lookup import Lookup

_SHOWN_VALUE_BYTES = 8 << 10


class Plan(NamedTuple):
    """The outcome of a merge: the merged state, its conflicts, and notices for the user."""

    state: State
    conflicts: list[MergeConflict]
    notices: list[str]


def plan(writer: Writer, base: State, ours: State, theirs: State, rules: Rules, now: int) -> Plan:
    """Merge three states. If there are conflicts and the rules give no resolution, the plan's state is `ours`."""
    roots = (base.root, ours.root, theirs.root)
    followed, moved = moved_folders.follow_large(writer, roots, rules, now)
    root, conflicts, notices = _merge_roots(Sides(writer, *followed, rules), now)
    notices = moved + notices
    if conflicts and rules.resolution and followed != roots:
        # A resolution may turn a move down.
        root, conflicts, notices = _merge_roots(Sides(writer, *roots, rules), now)
    keys = ours.kv
    for key, old, new in changes.key_changes(writer, base.kv, theirs.kv):
        mine = kv.get(writer, ours.kv, key)
        if kv.equal(mine, new) or kv.equal(old, new):
            continue
        if not kv.equal(mine, old):
            conflicts.append(_key_conflict(key, old, mine, new))
            if rules.resolution != Resolution.THEIRS and (rules.resolution, mine) != (Resolution.MARKERS, None):
                continue
        keys = kv.put(writer, keys, key, new, now)
    conflicts = [replace(conflict, labels=rules.labels) for conflict in conflicts]
    if conflicts and not rules.resolution:
        return Plan(ours, conflicts, notices)
    return Plan(State(root, keys), conflicts, notices)


def _merge_roots(given: Sides, now: int) -> tuple[Entry, list[MergeConflict], list[str]]:
    """Merge the files: moved folders, then units, then path by path, then opaque folders, and last git's own."""
    writer, rules, ours = given.writer, given.rules, given.ours.tree.root
    followed, notices = moved_folders.follow(given)
    sides, conflicts = units.settle(followed)
    tree = TreeMerge(sides)
    opaque = OpaqueMerge(sides, tree)
    conflicts += tree.conflicts + opaque.conflicts
    notices += opaque.notices()
    root = ours
    if rules.resolution or not conflicts:
        root = edits.apply(writer, sides.ours.tree.root, tree.edits | opaque.edits, now)
        restored, displaced = units.unfinished_renames(followed, Lookup(writer, root), conflicts)
        root, conflicts = edits.apply(writer, root, restored, now), conflicts + displaced
        conflicted = [conflict.path for conflict in conflicts]
        done = git_folders.merge(writer, opaque.git_folders, *sides.roots, root, rules, conflicted, now)
        root, conflicts, notices = done.root, conflicts + done.conflicts, notices + done.notices
        if sides.ours.tree.root != ours:
            # The earlier steps have rearranged our tree. Only what differs in the end may get a new time and inode.
            root = edits.apply(writer, ours, replacement(writer, b"", ours, root), now)
        root = edits.apply(writer, root, units.renewed_databases(sides, Lookup(writer, root)), now)
    return root, sorted(conflicts, key=lambda conflict: conflict.path), notices


def _key_conflict(key: str, base: str | None, ours: str | None, theirs: str | None) -> MergeConflict:
    reason = ConflictKind.ADDED if base is None else ConflictKind.CONTENT if ours and theirs else ConflictKind.DELETED
    values = ConflictHunk(1, *((value or "").encode()[:_SHOWN_VALUE_BYTES] for value in (base, ours, theirs)))
    return MergeConflict(reason, b"", key, b"" if ours else None, b"" if theirs else None, (values,))


def conflict_error(action: str, conflicts: list[MergeConflict], hint: str) -> Conflict:
    """Make the error for a merge that conflicts stopped, naming the first few."""
    names = ", ".join(f"the key {quoted(found.key)}" if found.key else quoted(found.path) for found in conflicts[:3])
    more = f" and {len(conflicts) - 3} more" if len(conflicts) > 3 else ""
    return Conflict(f"{action} conflicts in {names}{more}, so nothing changed", hint, reason=Reason.MERGE_CONFLICT)


def base_of(reader: Reader, ours: ObjectId, theirs: ObjectId, labels: tuple[str, str]) -> ObjectId:
    """Return the merge base of two commits. Raises InvalidArgument if they share no history."""
    base = commits.merge_base(reader, ours, theirs)
    if base is None:
        raise InvalidArgument(
            f"{labels[1]} and {labels[0]} have no history in common", "name the state that both came from with --base"
        )
    return base


def reverted_merge(
    reader: Reader, head: ObjectId, base: ObjectId, labels: tuple[str, str]
) -> tuple[ObjectId, list[str]]:
    """Find out whether `base` was merged before a restore or an undo: merging again does not bring that back.

    Returns the base with which a merge would, and a notice that says so; or else NOTHING and no notice.
    """
    generation = commits.load(reader, base).generation
    went_back, earlier, notices = False, NOTHING, []
    for commit_id, commit in commits.first_parents(reader, head):
        if commit.generation <= generation:
            break
        went_back |= commit.cause in ("restore", "undo")
        if commit.cause == "merge" and commit.parents[1:] == (base,):
            if not went_back:  # It has been merged again since.
                break
            earlier = commits.merge_base(reader, commit.parents[0], base) or commit.parents[0]
            notices = [
                f"{labels[1]} was already merged in {short(commit_id)}, and what a restore or an undo has taken back "
                f"since stays out; to get it, run 'avfs merge {labels[1]} --into {labels[0]} "
                f"--base {labels[0]}@{short(earlier)}'"
            ]
    return earlier, notices
