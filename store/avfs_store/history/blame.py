"""Finding the commit behind each line of a file and each of its versions, across forks, merges and renames."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import partial
from itertools import takewhile
from operator import itemgetter
from typing import NamedTuple, TypeVar

from avfs_common.errors import Damaged, InvalidArgument, NotFound, Pruned, Purged, Reason, quoted
from avfs_store.db.ids import NOTHING, ObjectId
from avfs_store.db.objects import Reader
from avfs_store.db.pacing import pause
from avfs_store.db.tables import Table
from avfs_store.diff import changes, kept_lines, lines, moves, renames
from avfs_store.diff.changes import Change
from avfs_store.diff.kept_lines import Kept
from avfs_store.history import commits
from avfs_store.history.commits import Commit
from avfs_store.tree import files, paths, trees
from avfs_store.tree.entries import Entry
from avfs_store.tree.paths import Selection

T = TypeVar("T")


class Run(NamedTuple):
    """Neighbouring lines of one origin."""

    text: bytes
    commit: ObjectId  # NOTHING if no commit holds it yet
    path: bytes  # the file's path there
    boundary: bool = False  # what came before that commit is pruned, purged or not looked at, so the lines may be older


class _Span(NamedTuple):
    """Whole lines of one version of the file, by their offsets in bytes."""

    start: int
    end: int
    final: int  # where they start in the version that was asked about


class _OpenLines(NamedTuple):
    """The lines of one version of the file whose commit has not been found yet."""

    file: Entry
    spans: list[_Span]


def blame(reader: Reader, root: Entry, head: ObjectId, path: bytes, within: int = 0) -> list[Run]:
    """Return a text file in runs of lines, each with the commit that introduced it.

    `root` is the state of `head`, or a live state that is ahead of it. The caller pins both. With `within`, lines
    that are more than that many generations old get a boundary.
    """
    return _retry_if_pruned(reader, partial(_blame, reader, root, head, path, _oldest(reader, head, within)))


def _oldest(reader: Reader, head: ObjectId, within: int) -> int:
    """Return the generation of the oldest commits to look at."""
    return commits.load(reader, head).generation - within + 1 if within else 0


def _blame(reader: Reader, root: Entry, head: ObjectId, path: bytes, oldest: int) -> list[Run]:
    followed, file = trees.follow(reader, root, path)
    if file is None:
        raise NotFound(
            f"no path {quoted(path)} in that revision",
            "'avfs log REV -- PATH' shows when it was there",
            reason=Reason.NO_SUCH_PATH,
        )
    if not (file.is_file and lines.looks_like_text(reader, file)):
        raise InvalidArgument(
            f"{quoted(path or b'.')} is not a text file",
            "'avfs log REV -- PATH' lists its versions",
            reason="" if file.is_file else Reason.NOT_A_FILE,
        )
    text = files.read(reader, file)
    found: dict[int, Run] = {}
    waiting: dict[ObjectId, dict[bytes, _OpenLines]] = {}

    def pass_on(root: Entry, path: bytes, open_lines: _OpenLines, parent: ObjectId) -> bool:
        """Hand the lines that a parent has too on to that parent. Return False if its version is purged."""
        old_path, old = earlier(reader, commits.state_of(reader, parent).root, root, path)
        if old is None or not old.is_file or not open_lines.spans:
            return True
        try:
            kept = kept_lines.between(reader, old, open_lines.file)
        except Purged:
            return False
        passed, open_lines.spans[:] = _divide(open_lines.spans, kept)
        if passed:
            waiting.setdefault(parent, {}).setdefault(old_path, _OpenLines(old, [])).spans.extend(passed)
        return bool(kept) or not files.is_purged(reader, old)

    def settle(open_lines: _OpenLines, commit_id: ObjectId, path: bytes, boundary: bool) -> None:
        for start, end, final in open_lines.spans:
            found[final] = Run(text[final : final + end - start], commit_id, path, boundary)

    live = _OpenLines(file, [_Span(0, len(text), 0)] if text else [])
    if start := _readable(reader, head):
        pass_on(root, followed, live, start)
    settle(live, NOTHING, followed, False)
    for commit_id, commit in commits.ancestors(reader, head):
        if not waiting:
            break
        for at, open_lines in waiting.pop(commit_id, {}).items():
            parents = tuple(_readable(reader, parent) for parent in commit.parents if commit.generation >= oldest)
            compared = [pass_on(commit.state.root, at, open_lines, parent) for parent in filter(None, parents)]
            settle(open_lines, commit_id, at, parents != commit.parents or not all(compared))
    return [found[offset] for offset in sorted(found)]


def _divide(spans: list[_Span], kept: list[Kept]) -> tuple[list[_Span], list[_Span]]:
    """Divide spans into what the older version has too, at its offsets there, and the rest."""
    if len(kept) == 1 and kept[0].start == kept[0].shift == 0 and max(map(itemgetter(1), spans)) <= kept[0].end:
        return spans.copy(), []  # Most commits leave the file alone.
    passed, rest = [], []
    ends = [it.end for it in kept]
    for start, end, final in spans:
        index = bisect_right(ends, start)
        while start < end:
            if index < len(kept) and kept[index].start <= start:
                stop, shift = min(end, ends[index]), kept[index].shift
                passed.append(_Span(start + shift, stop + shift, final))
                index += 1
            else:
                stop = min(end, kept[index].start) if index < len(kept) else end
                rest.append(_Span(start, stop, final))
            start, final = stop, final + stop - start
            pause()
    return passed, rest


def earlier(reader: Reader, old_root: Entry, new_root: Entry, path: bytes) -> tuple[bytes, Entry | None]:
    """Return the path and entry that a file of `new_root` had in `old_root`, following a rename."""
    old = trees.find(reader, old_root, path)
    if old is not None:
        return path, old
    new = trees.find(reader, new_root, path)
    if new is None or new.is_folder:
        return path, None
    for source, target in moves.of_large_folders(reader, old_root, new_root).items():
        if paths.is_within(path, target) and (old := trees.find(reader, old_root, at := source + path[len(target) :])):
            return at, old
    listed = [part for change in changes.changes(reader, old_root, new_root) for part in changes.as_listed(change)]
    # Other new files matter only if they are the same file moved, and leaving them out keeps a large change cheap.
    gone = [change for change in listed if not change.new]
    inodes = {change.old.inode for change in gone if change.old}
    moved = [it for it in listed if it.new and not it.old and it.path != path and it.new.inode in inodes]
    for change in renames.detect(reader, [*gone, *moved, Change(path, None, new)]):
        if change.path == path and change.old_path:
            return change.old_path, change.old
    return path, None


class Version(NamedTuple):
    """A commit that changed a selected path."""

    id: ObjectId
    commit: Commit
    paths: list[bytes]  # what the commit and its first parent call the selected paths


def versions(reader: Reader, head: ObjectId, selection: Selection, within: int = 0) -> Iterator[Version]:
    """Yield the commits that changed a selected path, also under an older name, newest first.

    A merge counts only if it differs from every parent. `within` limits how many generations are looked at.
    """
    wanted, oldest = {head: set(selection.paths)}, _oldest(reader, head, within)
    for commit_id, commit in takewhile(lambda found: found[1].generation >= oldest, commits.ancestors(reader, head)):
        here = wanted.pop(commit_id)
        differs, names = _retry_if_pruned(reader, partial(_compare, reader, commit_id, here))
        for parent, there in zip(commit.parents, names, strict=True):
            wanted.setdefault(parent, set()).update(there)
        if differs and commit.cause != "applied":
            known = here.union(*names[:1])
            yield Version(commit_id, commit, _retry_if_pruned(reader, partial(_present, reader, commit_id, known)))


def _present(reader: Reader, commit_id: ObjectId, known: set[bytes]) -> list[bytes]:
    """Return the paths that a commit or its first parent has. Below a merge, `known` has the names of both sides."""
    sides = (_readable(reader, side) for side in (commit_id, *commits.load(reader, commit_id).parents[:1]))
    roots = [commits.state_of(reader, side).root for side in sides if side]
    return sorted(path for path in known if any(trees.find(reader, root, path) for root in roots))


def _compare(reader: Reader, commit_id: ObjectId, here: set[bytes]) -> tuple[bool, list[set[bytes]]]:
    """Return whether the commit changed one of the paths, and what each of its parents calls them."""
    commit = commits.load(reader, commit_id)
    if commits.is_pruned(reader, commit_id):
        return False, [here] * len(commit.parents)
    root, differs, names = commit.state.root, True, []
    for parent in commit.parents or (None,):
        if readable := parent and _readable(reader, parent):
            old = commits.state_of(reader, readable).root
            names.append({earlier(reader, old, root, path)[0] for path in here})
            differs = differs and any(changes.changes(reader, old, root, Selection(here)))
        else:
            names.append(here)
            differs = differs and any(trees.find(reader, root, path) for path in here)
    return differs, names[: len(commit.parents)]


def _retry_if_pruned(reader: Reader, read: Callable[[], T]) -> T:
    """Run `read`, and again if it failed while commits were being pruned.

    A pin on a commit does not keep the files of its ancestors.
    """

    def pruned() -> int:
        with reader.db.read() as txn:
            return int(txn.raw.stat(txn.handles[Table.PRUNED])["entries"])

    while True:
        before = pruned()
        try:
            return read()
        except (Damaged, Pruned):
            if pruned() == before:
                raise


def _readable(reader: Reader, commit_id: ObjectId) -> ObjectId | None:
    """Return the commit itself, or its nearest first-parent ancestor that is not pruned."""
    return next(
        (key for key, _ in commits.first_parents(reader, commit_id) if not commits.is_pruned(reader, key)), None
    )
