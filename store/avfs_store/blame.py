"""The commit behind each line of a file and each of its versions, across forks, merges and renames."""

from collections.abc import Iterator
from typing import NamedTuple

from avfs_store import commits, diff, lines, renames, trees
from avfs_store.commits import Commit
from avfs_store.diff import Change
from avfs_store.entries import Entry
from avfs_store.errors import InvalidArgument, NotFound, quoted
from avfs_store.ids import NOTHING, ObjectId
from avfs_store.objects import Reader
from avfs_store.paths import Selection


class Line(NamedTuple):
    text: bytes
    commit: ObjectId  # NOTHING if no commit holds it yet
    path: bytes  # the file's path there
    boundary: bool = False  # what came before that commit is pruned, so the line may be older


class _Suspects(NamedTuple):
    """The lines of one version of the file whose origin is still open."""

    file: Entry
    numbers: dict[int, list[int]]  # a line's index in this version -> its indexes in the one that was asked about


def blame(reader: Reader, root: Entry, head: ObjectId, path: bytes) -> list[Line]:
    """`root` is the state of `head`, or a live state that is ahead of it."""
    followed, file = trees.follow(reader, root, path)
    if file is None:
        raise NotFound(f"no path {quoted(path)} in that revision", "'avfs log REV -- PATH' shows when it was there")
    text = lines.text_of(reader, file) if file.is_file else None
    if text is None:
        raise InvalidArgument(f"{quoted(path or b'.')} is not a text file", "'avfs log REV -- PATH' lists its versions")
    found = [Line(line, NOTHING, followed) for line in text]
    waiting: dict[ObjectId, dict[bytes, _Suspects]] = {}

    def pass_on(root: Entry, path: bytes, suspects: _Suspects, parent: ObjectId) -> None:
        parent_root = commits.state_of(reader, parent).root
        old_path, old = earlier(reader, parent_root, root, path)
        if old is None or not old.is_file or not suspects.numbers:
            return
        if diff.same_content(reader, old, suspects.file):
            passed = dict(suspects.numbers)
            suspects.numbers.clear()
        else:
            kept = _unchanged(lines.text_of(reader, old) or [], lines.text_of(reader, suspects.file) or [])
            passed = {before: suspects.numbers.pop(after) for before, after in kept if after in suspects.numbers}
        if passed:
            numbers = waiting.setdefault(parent, {}).setdefault(old_path, _Suspects(old, {})).numbers
            for index, finals in passed.items():
                numbers[index] = numbers[index] + finals if index in numbers else finals

    pass_on(root, followed, _Suspects(file, {index: [index] for index in range(len(text))}), head)
    for commit_id, commit in commits.ancestors(reader, head):
        if not waiting:
            break
        for at, suspects in waiting.pop(commit_id, {}).items():
            parents = tuple(_readable(reader, parent) for parent in commit.parents)
            for parent in filter(None, parents):
                pass_on(commit.state.root, at, suspects, parent)
            for finals in suspects.numbers.values():
                for index in finals:
                    found[index] = Line(text[index], commit_id, at, parents != commit.parents)
    return found


def _unchanged(old: list[bytes], new: list[bytes]) -> Iterator[tuple[int, int]]:
    before = after = 0
    for edit in [*lines.edits(old, new), lines.Edit(len(old), 0, len(new), 0)]:
        yield from zip(range(before, edit.old_start), range(after, edit.new_start), strict=True)
        before, after = edit.old_end, edit.new_end


def earlier(reader: Reader, old_root: Entry, new_root: Entry, path: bytes) -> tuple[bytes, Entry | None]:
    """Where the file at `path` was before, and what it was."""
    old = trees.find(reader, old_root, path)
    if old is not None:
        return path, old
    new = trees.find(reader, new_root, path)
    if new is None or new.is_folder:
        return path, None
    listed = [part for change in diff.changes(reader, old_root, new_root) for part in diff.as_listed(change)]
    # Other new files matter only if they are the same file moved, and leaving them out keeps a large change cheap.
    gone = [change for change in listed if not change.new]
    inodes = {change.old.inode for change in gone if change.old}
    rivals = [it for it in listed if it.new and not it.old and it.path != path and it.new.inode in inodes]
    for change in renames.detect(reader, [*gone, *rivals, Change(path, None, new)]):
        if change.path == path and change.old_path:
            return change.old_path, change.old
    return path, None


def versions(reader: Reader, head: ObjectId, selection: Selection) -> Iterator[tuple[ObjectId, Commit]]:
    """The commits that changed a path, or the file under an older name. A merge must differ from every parent."""
    wanted = {head: set(selection.paths)}
    for commit_id, commit in commits.ancestors(reader, head):
        here, root = wanted.pop(commit_id), commit.state.root
        pruned = commits.is_pruned(reader, commit_id)
        differs = bool(commit.parents) or (not pruned and any(trees.find(reader, root, path) for path in here))
        for parent in commit.parents:
            there = wanted.setdefault(parent, set())
            readable = None if pruned else _readable(reader, parent)
            if readable is None:
                there |= here
                differs = differs and not pruned and any(trees.find(reader, root, path) for path in here)
                continue
            old = commits.state_of(reader, readable).root
            there |= {earlier(reader, old, root, path)[0] for path in here}
            differs = differs and any(diff.changes(reader, old, root, Selection(here)))
        if differs and commit.cause != "applied":
            yield commit_id, commit


def _readable(reader: Reader, commit_id: ObjectId) -> ObjectId | None:
    """The commit itself, or the nearest before it that is not pruned."""
    return next(
        (key for key, _ in commits.first_parents(reader, commit_id) if not commits.is_pruned(reader, key)), None
    )
