"""Walking all that the workspaces in a remote keep, for a collection or a check."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from avfs_daemon.remotes import logs
from avfs_daemon.remotes.finder import Finder
from avfs_daemon.remotes.past import History
from avfs_daemon.remotes.pointers import Log, Published, Roots
from avfs_store.db.cache import Cache
from avfs_store.db.ids import IdSet, Kind, ObjectId, Reference
from avfs_store.history.commits import State
from avfs_store.packs import incoming
from avfs_store.packs.incoming import VerifiedObject

_AT_ONCE = 4096
_SEGMENTS_AT_ONCE = 64
_SPARE_BYTES = 128 << 20
WORKSPACES_AT_ONCE = 256

_Commit = tuple[list[ObjectId], list[Reference]]
"""A commit's parents, and the roots of its state."""


class Marking:
    """The set of objects that some roots reach. What one root has reached is not read again for the next."""

    def __init__(self, finder: Finder, check_cancelled: Callable[[], None]) -> None:
        self._finder = finder
        self._check_cancelled = check_cancelled
        self._reached = IdSet()
        self._states_marked: dict[frozenset[ObjectId], set[ObjectId]] = {}  # commits, for each set of pruned ones
        self._segments: dict[ObjectId, tuple[list[ObjectId], frozenset[ObjectId]]] = {}  # children, pruned commits
        self._spare: Cache[bytes] = Cache(_SPARE_BYTES)
        self._commits: dict[ObjectId, _Commit] = {}
        self._listed: dict[ObjectId, _Commit] = {}  # those that have been read, but that nothing has reached
        self._new_commits: list[ObjectId] = []
        self._retries: list[Callable[[], None]] = []
        self.missing: list[Reference] = []
        """The pages, commits and segments that could not be read. Nothing is known of what is below them."""
        self.on_chunk: Callable[[ObjectId], None] = lambda object_id: None

    def __contains__(self, object_id: ObjectId) -> bool:
        return object_id in self._reached or object_id in self._segments or object_id in self._commits

    def mark(self, roots: Roots, records: Log = (), pruned: frozenset[ObjectId] | None = None) -> None:
        """Mark a workspace's logs, its commits, and the files of those that are its head, are named or are not pruned.

        `pruned` is for format 1, which has no log to list them.
        """
        self._mark_pages(self._mark_commits(roots, records, pruned))

    def mark_all(self, workspaces: Sequence[Published]) -> None:
        """Mark several workspaces of format 2, with their requests side by side."""
        for published in workspaces:
            self._finder.add_hints(published.hints)
        self._read_logs([link.id for each in workspaces for link in each.history], is_history=True)
        self._read_logs([link.id for each in workspaces for link in each.records], is_history=False)
        names = [each.manifest.names for each in workspaces if each.manifest.names]
        for frame in self._finder.frames(key for key in names if key not in self._reached):
            self._keep_spare(frame)
        self._mark_pages([state for each in workspaces for state in self._mark_commits(each.roots, each.records, None)])

    def mark_state(self, state: State) -> None:
        """Mark the files and keys of one state."""
        self._mark_pages(list(state.references()))

    def _mark_commits(self, roots: Roots, records: Log, pruned: frozenset[ObjectId] | None) -> list[Reference]:
        """Mark all but the files, and return the roots of the states that are kept."""
        pruned = pruned or self._mark_log(roots.history, is_history=True)
        self._mark_log(records, is_history=False)
        kept = [roots.head, *self._named(roots.names)]
        states = [reference for _, state in self._read_commits(kept).values() for reference in state]
        return states + self._walk_history(kept, pruned)

    def take_new_commits(self) -> list[ObjectId]:
        """Return the commits that have been marked since the last call."""
        new, self._new_commits = self._new_commits, []
        return new

    def retry(self) -> None:
        """Look again for what was missing. A push may have brought it since, below a page that is already marked."""
        retries, self._retries, self.missing = self._retries, [], []
        for again in retries:
            again()

    def _mark_history(self, heads: list[ObjectId], pruned: frozenset[ObjectId]) -> None:
        self._mark_pages(self._walk_history(heads, pruned))

    def _walk_history(self, level: list[ObjectId], pruned: frozenset[ObjectId]) -> list[Reference]:
        done = self._states_marked.setdefault(pruned, set())
        states: list[Reference] = []
        while level := [commit_id for commit_id in level if commit_id not in done]:
            found = self._read_commits(level)
            if lost := [commit_id for commit_id in level if commit_id not in found]:
                self._retries.append(partial(self._mark_history, lost, pruned))
            level = []
            for commit_id, (parents, state) in found.items():
                done.add(commit_id)
                level += parents
                states += [] if commit_id in pruned else state
        return states

    def _read_commits(self, ids: list[ObjectId]) -> dict[ObjectId, _Commit]:
        new = [key for key in dict.fromkeys(ids) if key not in self._commits]
        self._list(self._read([(Kind.COMMIT, key) for key in new if key not in self._listed]))
        for key in new:
            if key in self._listed:
                self._commits[key] = self._listed.pop(key)
                self._new_commits.append(key)
        return {key: self._commits[key] for key in ids if key in self._commits}

    def _list(self, commits: Iterable[VerifiedObject]) -> None:
        self._listed |= {each.id: ([key for _, key in each.references()], each.state_references()) for each in commits}

    def _named(self, root: ObjectId) -> list[ObjectId]:
        named: list[ObjectId] = []
        level = [(Kind.NAMES, root)] if root else []
        while level:
            below = []
            for page in self._read(level):
                self._reached.add(page.id)
                below += page.references()
            named += [key for kind, key in below if kind == Kind.COMMIT]
            level = [reference for reference in below if reference[0] == Kind.NAMES]
        return named

    def _mark_pages(self, waiting: list[Reference]) -> None:
        while waiting:
            batch, waiting[-_AT_ONCE:] = waiting[-_AT_ONCE:], []
            for kind, object_id in batch:
                if kind == Kind.CHUNK and self._reached.add(object_id):
                    self.on_chunk(object_id)
            pages = [page for page in dict.fromkeys(batch) if page[1] not in self._reached]
            for found in self._read(pages):
                self._reached.add(found.id)
                waiting += [below for below in found.references() if below[1] not in self._reached]
            if lost := [page for page in pages if page[1] not in self._reached]:
                self._retries.append(partial(self._mark_pages, lost))

    def _mark_log(self, log: Log, *, is_history: bool) -> frozenset[ObjectId]:
        """Mark a log's segments, and return the commits that it lists as pruned."""
        pruned: set[ObjectId] = set()
        self._read_logs(waiting := [link.id for link in log], is_history=is_history)
        for key in waiting:
            children, listed = self._segments.get(key, ([], frozenset()))
            waiting += children
            pruned |= listed
            self.missing += [] if key in self._segments else [(Kind.CHUNK, key)]
        return frozenset(pruned)

    def _read_logs(self, tops: list[ObjectId], *, is_history: bool) -> None:
        waiting, met = list(dict.fromkeys(tops)), set(tops)
        while waiting:
            self._check_cancelled()
            batch, waiting = waiting[:_SEGMENTS_AT_ONCE], waiting[_SEGMENTS_AT_ONCE:]
            for key, segment in logs.segments(self._finder, [k for k in batch if k not in self._segments]).items():
                history = History()
                history.take(segment.items if is_history else [])
                unknown = [each for each in history.commits if each not in self._commits and each not in self._listed]
                self._list(incoming.verified(Kind.COMMIT, each, history.commits[each]) for each in unknown)
                self._segments[key] = ([link.id for link in segment.children], frozenset(history.pruned))
            below = [child for key in batch if key in self._segments for child in self._segments[key][0]]
            waiting += [child for child in dict.fromkeys(below) if child not in met]
            met.update(below)

    def _read(self, references: list[Reference]) -> list[VerifiedObject]:
        self._check_cancelled()
        values = {key: self._spare.get(key) for _, key in references}
        for frame in self._finder.frames([key for key, value in values.items() if not value]):
            self._keep_spare(frame)
            values.update((key, value) for key, value in frame if value and key in values)
        self.missing += [reference for reference in references if not values[reference[1]]]
        return [incoming.verified(kind, key, value) for kind, key in references if (value := values[key])]

    def _keep_spare(self, objects: Iterable[tuple[ObjectId, bytes]]) -> None:
        for key, value in objects:
            if value and value[0] != Kind.CHUNK:
                self._spare.put(key, value, len(value) + 200)
