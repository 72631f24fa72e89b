"""Pruning commits: choosing which give up their files, and recording that. The collector then frees the space."""

import time
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from avfs_store.db import free_space
from avfs_store.db.database import Database, Txn
from avfs_store.db.ids import IdSet, Kind, ObjectId, Reference, WorkspaceId
from avfs_store.db.objects import Reader
from avfs_store.db.pacing import Pace
from avfs_store.db.tables import Table, number_key
from avfs_store.history import calls, commits, deleted, host_folders, turns, workspaces
from avfs_store.history.names import named_commits
from avfs_store.history.workspaces import Pointer, Workspace
from avfs_store.maintenance.usage import weigh
from avfs_store.records import events
from avfs_store.records.events import Event

_COMMITS_AT_ONCE = 1000
_COMMIT_BYTES = 320  # about what one takes without its message, pruned or not


class Policy(NamedTuple):
    """Limits on the history to keep. A field that is 0 sets no limit."""

    before: int = 0  # a time: commits older than this go
    keep: int = 0  # the newest commits of each workspace that stay in any case; alone, it drops the rest
    budget: int = 0  # bytes: the oldest commits go until the store fits
    history: int = 0  # bytes: the oldest commits go until the rest of those that could go hold no more


class Candidate(NamedTuple):
    """A commit whose files nothing needs, so that a policy may prune it."""

    time: int
    id: ObjectId
    workspace_id: WorkspaceId
    workspace: str


class Pruning:
    """A plan of the commits to prune, listed in `doomed`. Nothing changes until `execute`."""

    def __init__(self, db: Database, policy: Policy, only: set[WorkspaceId] | None, pace: Pace) -> None:
        """Make the plan. With `only`, commits that any other workspace has in its history stay."""
        self._db, self._reader, self._pace = db, Reader(db), pace
        self._reader.fetches = False
        self._protected = host_folders.needed(self._reader)
        self._pointers: dict[bytes, Pointer] = {}
        self._known = IdSet()
        self._counted = IdSet()
        with db.read() as txn:
            self._protect(txn)
            other_tables = free_space.in_use(txn, set(Table) - {Table.OBJECTS, Table.BLOCKS})
        candidates = sorted(self._candidates(policy.keep, only), reverse=True)
        self.size = other_tables + self._weigh_all_but({candidate.id for candidate in candidates})
        """About what the store needs afterwards."""
        self.doomed: list[Candidate] = []
        self.freed = 0
        self.budget_reaches = 0
        """The time of the newest commit that goes for the budget's sake."""
        count_alone = bool(policy.keep and not (policy.before or policy.budget or policy.history))
        budgets = [policy.budget, policy.history and self.size + policy.history]
        budget = min(filter(None, budgets), default=0)
        for candidate in candidates:
            cost = self._weigh(commits.load(self._reader, candidate.id).state.references())
            if not (self.doomed or count_alone or candidate.time < policy.before):
                if not budget or self.size + cost <= budget:
                    self.size += cost
                    continue
                self.budget_reaches = candidate.time
            self.doomed.append(candidate)
            self.freed += cost

    def execute(self) -> None:
        """Prune the planned commits, except any that are needed by now, and leave the pruned ones in `doomed`."""
        planned, self.doomed = self.doomed, []
        while planned:
            batch, planned = planned[-_COMMITS_AT_ONCE:], planned[:-_COMMITS_AT_ONCE]
            now = time.time_ns()
            with self._db.write() as txn:
                self._protect(txn)
                batch = [one for one in batch if one.id not in self._protected and txn.get(Table.OBJECTS, one.id)]
                counts: dict[tuple[WorkspaceId, str], int] = defaultdict(int)
                for candidate in batch:
                    txn.put(Table.PRUNED, candidate.id, number_key(now))
                    counts[candidate.workspace_id, candidate.workspace] += 1
                for (workspace_id, name), count in counts.items():
                    events.append(
                        txn, Workspace(workspace_id, name, 0), [Event(now, "prune", detail=f"{count} commits")]
                    )
                free_space.release(txn)
            self.doomed = batch + self.doomed

    def _protect(self, txn: Txn) -> None:
        """Protect heads, named snapshots and the starts of open calls and turns; later, also new commits' parents."""
        planned = bool(self._pointers)
        self._protected.update(host_folders.held(txn))
        self._protected.update(deleted.protected_commits(self._reader, txn))
        for key, pointer in workspaces.POINTERS.scan(txn):
            earlier = self._pointers.get(key)
            self._pointers[key] = pointer
            self._protected.add(pointer.head)
            self._protected.update(call.before for call in calls.pending(txn, WorkspaceId(key)))
            self._protected.update(turns.open_starts(txn, WorkspaceId(key)))
            if earlier is None or earlier.names != pointer.names:
                self._protected.update(named_commits(self._reader, pointer.names))
            waiting = [pointer.head] if planned else []
            while waiting:
                self._protected.add(commit_id := waiting.pop())
                if self._known.add(commit_id):
                    waiting += commits.load(self._reader, commit_id).parents

    def _candidates(self, keep: int, only: set[WorkspaceId] | None) -> Iterator[Candidate]:
        # Each workspace is a bit. A commit has the bits of the workspaces that have it in their history.
        heads: dict[ObjectId, int] = defaultdict(int)
        others = 0
        for index, (key, pointer) in enumerate(self._pointers.items()):
            heads[pointer.head] |= 1 << index
            others |= (only is not None and key not in only) << index
            for _, (commit_id, _) in zip(range(keep), commits.first_parents(self._reader, pointer.head), strict=False):
                self._protected.add(commit_id)
        children: dict[ObjectId, set[int]] = defaultdict(set)
        for commit_id, commit in commits.ancestors(self._reader, *heads):
            self._pace()
            self._known.add(commit_id)
            above, bits = children.pop(commit_id, set()), heads.get(commit_id, 0)
            for child in above:
                bits |= child
            for parent in commit.parents:
                children[parent].add(bits)
            # Where histories meet that no one child joins, there is the merge base of some two workspaces.
            needed = bits not in above or bits & others or commit_id in self._protected
            if not (needed or commits.is_pruned(self._reader, commit_id)):
                yield Candidate(commit.time, commit_id, commit.workspace_id, commit.workspace)

    def _weigh_all_but(self, candidates: set[ObjectId]) -> int:
        total, heads = 0, [pointer.head for pointer in self._pointers.values()]
        for commit_id, commit in commits.ancestors(self._reader, *heads):
            with self._db.read() as txn:
                held = commit_id not in candidates and txn.get(Table.PRUNED, commit_id) is None
            total += _COMMIT_BYTES + len(commit.message) + self._weigh(commit.state.references() if held else [])
        for pointer in self._pointers.values():
            total += self._weigh([found for found in pointer.references() if found[0] != Kind.COMMIT])
        return total

    def _weigh(self, start: list[Reference]) -> int:
        def enter(found: Reference) -> bool:
            return found[0] != Kind.COMMIT and self._counted.add(found[1])

        return weigh(self._reader, start, enter, self._pace)
