"""Purging: taking the contents of one path out of the history of a workspace and its forks.

Trees are hashed, so they keep the name, the size and the chunk ids. The chunks themselves become markers.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from avfs_common.errors import Damaged, NotFound, Purged, Reason, quoted
from avfs_store.db import free_space
from avfs_store.db.database import Database, Txn
from avfs_store.db.fetching import NotFetched
from avfs_store.db.ids import IdSet, Kind, ObjectId, WorkspaceId, identify
from avfs_store.db.objects import Marker, Reader
from avfs_store.db.pacing import Pace
from avfs_store.db.tables import Table
from avfs_store.history import commits, deleted, host_folders, workspaces
from avfs_store.history.commits import State
from avfs_store.history.workspaces import Pointer, Workspace
from avfs_store.maintenance import redaction
from avfs_store.maintenance.deltas import Deltas
from avfs_store.maintenance.quoting_records import QuotingRecords
from avfs_store.records import events
from avfs_store.records.events import Event
from avfs_store.tree import files, paths, trees
from avfs_store.tree.entries import Entry

_KEY_VALUES = b"(key-value state)"


class Holder(NamedTuple):
    """Another place with some of the same bytes: a path, a call or its journal, the prompt of a turn, or an event."""

    workspace: str
    path: bytes = b""
    call: int = 0
    turn: int = 0
    event: int = 0

    def describe(self) -> str:
        record = f"call {self.call}" if self.call else f"turn {self.turn}" if self.turn else f"event {self.event}"
        return f"{self.workspace} {quoted(self.path) if self.path else record}"


def family_of(db: Database, workspace: Workspace) -> list[Workspace]:
    """Return the workspace and all its direct and indirect forks."""
    reader = Reader(db)
    with db.read() as txn:
        others = [(other, workspaces.pointer(txn, other)) for other in workspaces.every(txn)]
        family = {workspace.id: workspace}
        family |= {other.id: other for other, _ in others if workspaces.descends(txn, other.id, workspace.id)}
    for other, pointer in sorted(others, key=lambda pair: pair[0].created):
        if other.forked_from and other.created >= workspace.created and other.id not in family:
            # A name can be used again, so a fork by name must also start in the history of that workspace.
            by_name = any(
                member.name == other.forked_from and commits.is_ancestor(reader, other.fork_point, theirs.head)
                for member, theirs in others
                if member.id in family
            )
            start = commits.first_parents(reader, other.fork_point or pointer.head)
            if by_name or any(commit.workspace_id in family for _, commit in start):
                family[other.id] = other
    return list(family.values())


class Purge:
    """A plan to purge one path. Nothing changes until `execute`, and no collection may run in between."""

    def __init__(
        self,
        db: Database,
        family: list[Workspace],
        path: bytes,
        pace: Pace,
        elsewhere: Iterable[tuple[Reader, State]] = (),
    ) -> None:
        """`elsewhere` are further states of the family, each with a reader for it, such as those in a remote."""
        self._db, self._reader, self._pace = db, Reader(db), pace
        self._offline_reader = Reader(db, self._reader)
        self._offline_reader.fetches = False
        self._family, self._path = {workspace.id: workspace for workspace in family}, path
        self._redactor = redaction.Redactor()
        self._chunks: set[ObjectId] = set()
        self._hashes: dict[int, set[bytes]] = defaultdict(set)  # of the small versions, by size
        self.versions = 0
        with db.read() as txn:
            self._all = [(found, workspaces.pointer(txn, found)) for found in workspaces.every(txn)]
            self._deleted = [(record.workspace, record.pointer) for record in deleted.every(txn)]
            deleted_forks = {found.id for found, _ in self._deleted if workspaces.descends(txn, found.id, family[0].id)}
        if not self._find_versions(elsewhere):
            raise NotFound(
                f"no path {quoted(path)} in {family[0].name}, its history or its forks",
                "paths are counted from the workspace's root; 'avfs gc --compact' erases what no commit holds",
                reason=Reason.NO_SUCH_PATH,
            )
        searched = [*self._all, *self._deleted]
        self.masker = self._redactor.masker()
        self._records = QuotingRecords(db, self.masker, [found.id for found, _ in searched], pace)
        self.chunks: frozenset[ObjectId] = frozenset()
        self._other_paths: dict[WorkspaceId, set[bytes]] = {}
        while self.chunks != self._chunks:  # A search adds the chunks of copies, which yet other files may have.
            self.chunks = frozenset(self._chunks)
            self._other_paths = self._find_other_paths(searched)
        self._holding_ids = {*self._other_paths, *(record.workspace_id for record in self._records.found)}
        doomed = self._holding_ids | deleted_forks
        self.forgotten = [workspace for workspace, _ in self._deleted if workspace.id in doomed]
        """The deleted workspaces that are forks or hold some of the bytes. They can no longer be brought back."""
        names = {workspace.id: workspace.name for workspace, _ in self._all}
        records = [record for record in self._records.found if record.workspace_id in names]
        self.calls = sum(bool(record.call) for record in records)
        self.turns = sum(bool(record.turn) for record in records)
        self.holders = sorted(
            [Holder(names[key], held) for key in names for held in self._other_paths.get(key, ())]
            + [Holder(names[key], b"", *numbers) for key, *numbers in records if key not in self._family]
        )

    def execute(self) -> None:
        """Redact the records that quote the file, and then replace its chunks by markers.

        The chunks say what to look for in the records, so in this order an interrupted purge can be repeated.
        """
        deleted.forget(self._db, only_overdue=True)  # Their records have not been searched.
        self._records.redact()
        deltas = Deltas(self._db, self._pace)
        for delta in deltas.stranded(self._chunks.__contains__):
            deltas.rebase(delta, self._chunks.__contains__)
            if deltas.is_due():
                deltas.flush()
        deltas.flush()
        with self._db.write() as txn:
            deltas.make_independent(txn, self._chunks)
            for workspace in self.forgotten:
                deleted.forget_one(txn, workspace.id)
            for chunk in self._chunks:
                txn.put(Table.OBJECTS, chunk, Marker.PURGED.location(Kind.CHUNK))
            for workspace, _ in self._all:
                if workspace.id in self._family or workspace.id in self._holding_ids:
                    self._record_loss(txn, workspace.id)
            free_space.release(txn)

    def _record_loss(self, txn: Txn, workspace_id: WorkspaceId) -> None:
        if workspace := workspaces.WORKSPACES.get(txn, workspace_id):
            lost = {held for held in self._other_paths.get(workspace_id, ()) if not paths.is_within(held, _KEY_VALUES)}
            lost |= {self._path} if workspace_id in self._family else set()
            purged = tuple(sorted({*workspace.purged, *lost}))
            workspaces.WORKSPACES.put(txn, workspace_id, replace(workspace, purged=purged))
            events.append(txn, workspace, [Event(time.time_ns(), "purge", path=self._path)])

    def _states(self, pointers: Iterable[Pointer]) -> Iterator[State]:
        pointers = list(pointers)
        yield from (pointer.state for pointer in pointers)
        heads = [pointer.head for pointer in pointers]
        # An apply reads the host folder, so its history can have versions that the workspace never had.
        folders = [commit_id for head in heads for commit_id in host_folders.heads(self._reader, head)]
        for commit_id, commit in commits.ancestors(self._reader, *heads, *folders):
            self._pace()
            if not commits.is_pruned(self._reader, commit_id):
                yield commit.state

    def _find_versions(self, elsewhere: Iterable[tuple[Reader, State]]) -> bool:
        """Collect the chunks and phrases of every version of the path, and return whether it ever existed."""
        seen, exists = IdSet(), False
        here = self._states(pointer for workspace, pointer in self._all if workspace.id in self._family)
        # Those elsewhere first: after an interrupted purge, only they still have the bytes.
        for reader, state in chain(elsewhere, ((self._reader, state) for state in here)):
            top = trees.find(reader, state.root, self._path)
            exists |= top is not None
            waiting = [top] if top else []
            while waiting:
                entry = waiting.pop()
                if not entry.content or not seen.add(entry.content):
                    continue
                if entry.is_folder:
                    waiting += trees.children(reader, entry)
                    continue
                self.versions += 1
                self._chunks.update(extent.chunk for extent in files.extents(reader, entry))
                with suppress(Purged, Damaged):
                    self._redactor.learn(data := files.read(reader, entry, 0, redaction.MAX_FILE_BYTES))
                    if len(data) == entry.size:
                        self._hashes[entry.size].add(identify(Kind.CHUNK, data))
                self._pace()
        return exists

    def _find_other_paths(self, searched: list[tuple[Workspace, Pointer]]) -> dict[WorkspaceId, set[bytes]]:
        clean, found = IdSet(), defaultdict(set)
        for workspace, pointer in searched:
            visited: set[tuple[bytes, ObjectId]] = set()
            for state in self._states([pointer]):
                for top in ((b"", state.root), (_KEY_VALUES, state.kv)):
                    for path in self._holding(top, clean, visited):
                        if workspace.id not in self._family or not paths.is_within(path, self._path):
                            found[workspace.id].add(path)
        return dict(found)

    def _holding(self, top: tuple[bytes, Entry], clean: IdSet, visited: set[tuple[bytes, ObjectId]]) -> Iterator[bytes]:
        """Yield the files below `top` that use a chunk to be purged. Only folders that lead to one are read twice."""
        hits = 0
        stack: list[tuple[bytes, Entry, int | None]] = [(*top, None)]
        while stack:
            path, entry, hits_before = stack.pop()
            if hits_before is not None:
                if hits == hits_before:
                    clean.add(entry.content)
                else:
                    visited.add((path, entry.content))
            elif (path, entry.content) in visited:
                hits += 1
            elif entry.content and entry.content not in clean:
                self._pace()
                stack.append((path, entry, hits))
                if entry.is_folder:
                    stack += [(paths.join(path, item.name), item, None) for item in trees.children(self._reader, entry)]
                elif self._has_the_bytes(entry):
                    hits += 1
                    yield path

    def _has_the_bytes(self, file: Entry) -> bool:
        """Whether a file uses a chunk to be purged. A copy of a file that grew in steps has others, which go too."""
        chunks = {extent.chunk for extent in files.extents(self._reader, file)}
        if file.size in self._hashes and not chunks <= self._chunks:
            with suppress(Purged, Damaged):
                if self._hash_of(file) in self._hashes[file.size]:
                    self._chunks |= chunks
        return not self._chunks.isdisjoint(chunks)

    def _hash_of(self, file: Entry) -> ObjectId:
        """Return the id that a file's bytes have as one chunk. An evicted file of one chunk is not fetched."""
        try:
            return identify(Kind.CHUNK, files.read(self._reader if file.paged else self._offline_reader, file))
        except NotFetched:
            return file.content
