"""Choosing the objects that a bundle or a push sends, and grouping them into frames."""

import heapq
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from avfs_common.errors import Unavailable
from avfs_store.db.ids import NOTHING, Kind, ObjectId, Reference
from avfs_store.db.objects import Reader, marker_in
from avfs_store.db.tables import Table
from avfs_store.history import commits
from avfs_store.history.names import NAMES, named_commits
from avfs_store.history.workspaces import Pointer
from avfs_store.maintenance import object_graph
from avfs_store.packs import object_frames
from avfs_store.packs.object_frames import ObjectFrame, Origin
from avfs_store.packs.shared_objects import SharedObjects
from avfs_store.tree import paths, trees
from avfs_store.tree.entries import Entry

# A lazy read fetches a whole frame, and each page in a frame costs far more to take in than a chunk does.
_CHUNK_FRAME_BYTES = 256 << 10
_PAGE_FRAME_BYTES = 32 << 10
_MAX_VERSIONED_FILE = 1 << 20  # two versions of a larger file lie too far apart for zstd to match them


class OutgoingFile(NamedTuple):
    """A file that is about to be sent."""

    commit: ObjectId  # the oldest commit that is sent with the file
    path: bytes
    entry: Entry
    is_key: bool  # it is a value of the key-value state
    is_sent: bool = False  # the other side has its content already


FileCheck = Callable[[OutgoingFile], None]
"""A check of each file or symlink in a page to be sent. It runs before anything is sent, and refuses by raising."""


class Base(NamedTuple):
    """A commit and a map of snapshot names that the receiving side has, with all that they reach."""

    reader: Reader  # reads their pages, which this store may lack
    head: ObjectId
    names: ObjectId
    has_purged: bool = False  # it may have only a marker for some chunk of which this store has the bytes


@dataclass
class Plan:
    """The objects to send. Within each list, and from list to list, an object follows all that it refers to."""

    chunks: list[Reference] = field(default_factory=list)
    pages: list[Reference] = field(default_factory=list)
    history: list[Reference] = field(default_factory=list)
    pruned: list[ObjectId] = field(default_factory=list)
    origins: dict[ObjectId, Origin] = field(default_factory=dict)
    commits: list[ObjectId] = field(default_factory=list)  # all that the base's history lacks

    def object_ids(self) -> list[ObjectId]:
        return [object_id for group in (self.chunks, self.pages, self.history) for _, object_id in group]

    def leave_out(self, present: Container[bytes]) -> None:
        for group in (self.chunks, self.pages, self.history):
            group[:] = [reference for reference in group if reference[1] not in present]


def commits_since(reader: Reader, heads: Iterable[ObjectId], base: ObjectId) -> list[ObjectId]:
    """Return the commits behind `heads` that are not behind `base`, by falling generation."""
    queue: list[tuple[int, ObjectId]] = []
    seen: set[ObjectId] = set()
    new: set[ObjectId] = set()

    def meet(commit_id: ObjectId, is_new: bool) -> None:
        if commit_id not in seen:
            seen.add(commit_id)
            new.add(commit_id)
            heapq.heappush(queue, (-commits.load(reader, commit_id).generation, commit_id))
        if not is_new:
            new.discard(commit_id)

    for head in heads:
        meet(head, True)
    if base:
        meet(base, False)
    found = []
    while new:
        commit_id = heapq.heappop(queue)[1]
        if is_new := commit_id in new:
            new.remove(commit_id)
            found.append(commit_id)
        for parent in commits.load(reader, commit_id).parents:
            meet(parent, is_new)
    return found


@contextmanager
def planned(
    reader: Reader,
    pointer: Pointer,
    depth: int,
    base: Base | None,
    check_file: FileCheck,
    stateless: Container[ObjectId] = (),
) -> Iterator[Plan]:
    """Give the plan of what `base` lacks of the head, the snapshots and their history, pinned during the block.

    With `depth`, only that many of the newest commits are sent with their files. Those in `stateless` never are.
    The head and named snapshots always are.
    """
    kept = [*_newly_named(reader, pointer.names, base) - {pointer.head}, pointer.head]
    new = commits_since(reader, kept, base.head if base else NOTHING)
    whole = {key for key in new[: depth or None] if key not in stateless and not commits.is_pruned(reader, key)}
    whole.update(kept)
    loaded = {commit_id: commits.load(reader, commit_id) for commit_id in [*new[::-1], *kept] if commit_id in whole}
    roots = [reference for commit in loaded.values() for reference in commit.state.references()]
    with reader.pinning([*pointer.references(), *roots]) as pinned:
        if not pinned:
            raise Unavailable("part of the history was pruned just now", "try again")
        shared = SharedObjects(reader, base.reader if base else reader, only_unchanged=bool(base and base.has_purged))
        walk, walked = _Walk(reader, shared, check_file, with_origins=len(loaded) > 1), set[ObjectId]()
        for commit_id, commit in loaded.items():
            if base:
                parent = next((parent for parent in commit.parents if parent in walked), base.head)
                shared.compare(commits.load(base.reader, parent).state, commit.state)
            for folder in (commit.state.root, commit.state.kv):
                walk.below(folder.references(), walk.plan.pages, commit_id, is_key=folder is commit.state.kv)
            walked.add(commit_id)
        plan = walk.plan
        plan.commits = new[::-1]
        plan.history += [(Kind.COMMIT, commit_id) for commit_id in plan.commits]
        if base:
            shared.compare_pages(NAMES, base.names, pointer.names)
        walk.below([(Kind.NAMES, pointer.names)] if pointer.names else [], plan.history, pointer.head, is_key=False)
        plan.origins |= {commit_id: Origin(b"", commit_id) for commit_id in new}
        plan.pruned = [commit_id for commit_id in new if commit_id not in whole]
        yield plan


def _newly_named(reader: Reader, names: ObjectId, base: Base | None) -> set[ObjectId]:
    if base is None:
        return named_commits(reader, names)
    return {item.commit for _, _, item in NAMES.differences(base.reader, base.names, names) if item}


class _Walk:
    def __init__(self, reader: Reader, shared: Container[bytes], check_file: FileCheck, *, with_origins: bool) -> None:
        self._with_origins = with_origins
        self._large_files: set[bytes] = set()
        self._reader = reader
        self._shared = shared
        self._check_file = check_file
        self._seen: set[ObjectId] = set()
        self.plan = Plan()

    def below(self, roots: list[Reference], pages: list[Reference], commit_id: ObjectId, *, is_key: bool) -> None:
        stack: list[tuple[Reference, bytes | None]] = [(root, b"") for root in roots]
        while stack:
            reference, path = stack.pop()
            kind, object_id = reference
            if path is None:
                pages.append(reference)
                continue
            if kind == Kind.COMMIT or object_id in self._seen or object_id in self._shared:
                continue
            self._seen.add(object_id)
            if self._with_origins and not (kind == Kind.CHUNK and path in self._large_files):
                self.plan.origins[object_id] = Origin(path, commit_id)
            if kind == Kind.CHUNK:
                self.plan.chunks.append(reference)
                continue
            stack.append((reference, None))
            page = trees.TREE.page(self._reader, object_id) if kind == Kind.TREE else None
            if page is None or page.height:
                stack += [(child, path) for child in reversed(object_graph.references(self._reader, kind, object_id))]
                continue
            for entry in reversed(page.items):
                inner = paths.join(path, entry.name)
                if not entry.is_folder:
                    self._check_file(OutgoingFile(commit_id, inner, entry, is_key, entry.content in self._shared))
                    if entry.size > _MAX_VERSIONED_FILE:
                        self._large_files.add(inner)
                stack += [(child, inner) for child in entry.references()]


def has_bytes(reader: Reader, object_ids: Iterable[ObjectId]) -> bool:
    """Whether the store has the bytes, and not just a marker, of any of these objects."""
    with reader.db.read() as txn:
        locations = (txn.get(Table.OBJECTS, object_id) for object_id in object_ids)
        return any(location and not marker_in(location) for location in locations)


def frames(reader: Reader, plan: Plan, *, solid: bool = True) -> Iterator[tuple[bool, ObjectFrame]]:
    """Yield the plan's objects a frame at a time, each frame with whether it holds chunks.

    Without `solid`, no frame is compressed as a whole, as a remote of format 1 requires.
    """
    origins = plan.origins if solid else {}
    # The versions of a file go side by side. Pages must stay behind what they refer to.
    by_file: dict[bytes | None, list[Reference]] = {}
    for reference in plan.chunks:
        origin = origins.get(reference[1])
        by_file.setdefault(origin.path if origin else None, []).append(reference)
    chunks = [reference for versions in by_file.values() for reference in versions]
    for group in (chunks, plan.pages, plan.history):
        limit = _CHUNK_FRAME_BYTES if group is chunks else _PAGE_FRAME_BYTES
        yield from ((group is chunks, frame) for frame in object_frames.encode(reader, group, origins, limit))
