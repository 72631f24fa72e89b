"""Measuring stored bytes: of any set of objects, of each workspace, and of each call."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from avfs_common.errors import Damaged
from avfs_store.db.database import Database
from avfs_store.db.fetching import NotFetched
from avfs_store.db.ids import IdSet, Kind, ObjectId, Reference, WorkspaceId
from avfs_store.db.objects import Reader, stored_length
from avfs_store.db.pacing import Pace
from avfs_store.db.tables import Table
from avfs_store.history import commits, workspaces
from avfs_store.history.commits import Commit
from avfs_store.history.workspaces import Pointer, Workspace
from avfs_store.maintenance import object_graph

# What an object's row takes in the index, with the usual slack of a page.
_INDEX_BYTES = 88


class Share(NamedTuple):
    """The space that one workspace takes."""

    workspace: Workspace
    logical: int  # bytes of its live files, without holes
    files: int
    exclusive: int  # stored bytes that no other workspace holds
    pointer: Pointer


class Cost(NamedTuple):
    """The stored bytes that one call added."""

    workspace_id: WorkspaceId
    workspace: str
    call: int
    tool: str
    stored: int


def reach(
    reader: Reader, start: Iterable[Reference], enter: Callable[[Reference], bool], pace: Pace
) -> Iterator[ObjectId]:
    """Yield the objects that `enter` accepts, from `start` down. An object that cannot be read is a leaf."""
    waiting = list(start)
    while waiting:
        reference = kind, object_id = waiting.pop()
        if enter(reference):
            pace()
            yield object_id
            if kind != Kind.CHUNK:
                with suppress(Damaged):
                    waiting += object_graph.known_references(reader, kind, object_id)


def weigh(reader: Reader, start: Iterable[Reference], enter: Callable[[Reference], bool], pace: Pace) -> int:
    """Sum the stored bytes of the objects that `reach` yields, their index rows included."""
    total = 0
    for object_id in reach(reader, start, enter, pace):
        with reader.db.read() as txn:
            total += _INDEX_BYTES + stored_length(txn.get(Table.OBJECTS, object_id) or b"")
    return total


class Usage:
    """One measurement of a store, made on construction. It takes no lock, so beside writers it is approximate."""

    def __init__(self, db: Database, pace: Pace) -> None:
        self._reader, self._pace = Reader(db), pace
        self._reader.fetches = False
        self._seen, self._shared = IdSet(), IdSet()
        self._costs: Counter[tuple[WorkspaceId, str, int, str]] = Counter()
        self.needed = 0
        """Stored bytes that any workspace holds."""
        with db.read() as txn:
            found = [(workspace, workspaces.pointer(txn, workspace)) for workspace in workspaces.every(txn)]
        for _, pointer in sorted(found, key=lambda pair: pair[0].created):
            self._visit(pointer)
        self.shares = [
            Share(workspace, pointer.state.root.used, pointer.state.root.files, self._exclusive(pointer), pointer)
            for workspace, pointer in found
        ]

    def costliest(self, count: int, only: WorkspaceId | None = None) -> list[Cost]:
        """Return the calls that added the most bytes. Each object counts for the first commit that held it."""
        costs = (Cost(*call, stored) for call, stored in self._costs.items() if only in (None, call[0]))
        return heapq.nlargest(count, costs, key=lambda cost: cost.stored)

    def _visit(self, pointer: Pointer) -> None:
        own = IdSet()
        met: list[Reference] = []

        def enter(reference: Reference) -> bool:
            if not own.add(reference[1]):
                return False
            if self._seen.add(reference[1]):
                return True
            met.append(reference)
            return False

        for commit_id, commit in self._unseen_commits(pointer.head):
            stored = weigh(self._reader, [(Kind.COMMIT, commit_id)], enter, self._pace)
            self.needed += stored
            if commit.call:
                self._costs[commit.workspace_id, commit.workspace, commit.call, commit.tool] += stored
        self.needed += weigh(self._reader, pointer.references(), enter, self._pace)
        weigh(self._reader, met, lambda reference: self._shared.add(reference[1]), self._pace)

    def _unseen_commits(self, head: ObjectId) -> list[tuple[ObjectId, Commit]]:
        """Return the commits behind `head` that no earlier workspace had, parents first."""
        found: dict[ObjectId, Commit] = {}
        waiting = [head]
        while waiting:
            commit_id = waiting.pop()
            if commit_id not in found and commit_id not in self._seen:
                with suppress(NotFetched):  # the history of a fork that is still in its remote
                    found[commit_id] = commits.load(self._reader, commit_id)
                    waiting += found[commit_id].parents
                self._pace()
        return sorted(found.items(), key=lambda pair: pair[1].generation)

    def _exclusive(self, pointer: Pointer) -> int:
        # Only this workspace reaches what is not shared, so the same set can record what has been counted.
        return weigh(self._reader, pointer.references(), lambda found: self._shared.add(found[1]), self._pace)
