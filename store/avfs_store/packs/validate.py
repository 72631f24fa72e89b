"""Validating an object from outside before it is stored. A matching id shows only that it was not altered."""

import stat
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec

from avfs_common.errors import Damaged, InvalidArgument, quoted
from avfs_store.db import chunker
from avfs_store.db.ids import ID_SIZE, Kind, ObjectId, Reference, short
from avfs_store.db.objects import Reader
from avfs_store.history import commits
from avfs_store.history.commits import Commit, State
from avfs_store.history.names import NAME, NAMES, check_snapshot_name
from avfs_store.tree import trees
from avfs_store.tree.entries import KIND_BITS, MAX_FILE_SIZE, MAX_XATTR_BYTES, ROOT_INODE, Entry
from avfs_store.tree.files import EXTENTS, Extent
from avfs_store.tree.pages import Page, Paged
from avfs_store.tree.paths import NAME_MAX

_SHAPES: dict[Kind, Paged[Any, Any]] = {shape.kind: shape for shape in (trees.TREE, EXTENTS, NAMES)}
_KINDS = frozenset((stat.S_IFDIR, stat.S_IFREG, stat.S_IFLNK, stat.S_IFIFO, stat.S_IFSOCK))
_MAX_HEIGHT = 10
_LIMIT = 1 << 63
_NO_TOTALS = (0, 0, 0, 0, 0)

Record = Commit | Page[Any, Any] | None
"""None for a chunk."""


class _Malformed(Exception):
    pass


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise _Malformed(problem)


def _refusal(kind: Kind, object_id: ObjectId, problem: Exception) -> Damaged:
    return Damaged(f"{kind.name.lower()} {short(object_id)} is malformed: {problem}")


def decode(kind: Kind, data: bytes) -> Record:
    """Decode an object that is known to be well-formed."""
    return None if kind == Kind.CHUNK else commits.decode(data) if kind == Kind.COMMIT else _SHAPES[kind].decode(data)


def parse(kind: Kind, object_id: ObjectId, data: bytes) -> Record:
    """Decode an object, and check all that can be checked without other objects. Raises Damaged."""
    try:
        if kind == Kind.CHUNK:
            _require(0 < len(data) <= chunker.MAX_CHUNK, "it has an impossible size")
            return None
        record = decode(kind, data)
        _require(msgspec.msgpack.encode(record) == data, "its encoding is not canonical")
        if isinstance(record, Commit):
            _check_commit(record)
        elif record is not None:
            _check_page(kind, record)
        _require(all(len(other) == ID_SIZE for _, other in references(kind, record)), "it has an impossible id")
    except (_Malformed, InvalidArgument, msgspec.DecodeError, UnicodeDecodeError, RecursionError) as problem:
        raise _refusal(kind, object_id, problem) from None
    return record


def references(kind: Kind, record: Record) -> list[Reference]:
    """Return the objects that must be stored before this one. A commit's state may be left out, so is not listed."""
    if record is None:
        return []
    if isinstance(record, Commit):
        return [(Kind.COMMIT, parent) for parent in record.parents]
    if record.height:
        return [(kind, child.id) for child in record.children]
    if kind == Kind.TREE:
        return [reference for entry in record.items for reference in entry.references()]
    return [(Kind.CHUNK, item.chunk) if kind == Kind.EXTENTS else (Kind.COMMIT, item.commit) for item in record.items]


def _check_commit(commit: Commit) -> None:
    _require(len(set(commit.parents)) == len(commit.parents) <= 64, "it has impossible parents")
    _require(NAME.fullmatch(commit.workspace) and len(commit.workspace_id) == 16, "it names no workspace")
    _require(0 <= commit.time < _LIMIT and 0 <= commit.call < _LIMIT, "it has an impossible time or call")
    _require(len(commit.message) <= 2 * commits.MAX_MESSAGE_BYTES, "its message is too long")
    _require(len(commit.cause) + len(commit.tool) <= 1024, "its cause or tool is too long")
    _require(commit.state.root.inode == ROOT_INODE, "its root has a wrong inode number")
    for root in (commit.state.root, commit.state.kv):
        _require(root.is_folder and not root.name, "its root is not a folder")
        _check_entry(root)


def _check_page(kind: Kind, page: Page[Any, Any]) -> None:
    members, others = (page.children, page.items) if page.height else (page.items, page.children)
    _require(0 <= page.height <= _MAX_HEIGHT and members and not others, "it has an impossible shape")
    keys = [child.last for child in page.children] or list(map(_SHAPES[kind].key, page.items))
    _require(all(first < second for first, second in pairwise(keys)), "it is out of order")
    if kind == Kind.TREE:
        for entry in page.items:
            name = entry.name
            if not 0 < len(name) <= NAME_MAX or name in (b".", b"..") or b"/" in name or b"\0" in name:
                raise _Malformed(f"{quoted(name)} cannot name a file")
            _require(entry.inode > ROOT_INODE, "an entry has an impossible inode number")
            _check_entry(entry)
    elif kind == Kind.EXTENTS:
        reached = 0
        for extent in page.items:
            _require(reached <= extent.start < extent.end <= MAX_FILE_SIZE, "its extents overlap")
            _require(0 <= extent.skip <= chunker.MAX_CHUNK - extent.length, "an extent is outside its chunk")
            reached = extent.end
    else:
        for item in page.items:
            check_snapshot_name(item.name.decode())


def _check_entry(entry: Entry) -> None:
    kind = entry.mode & KIND_BITS
    sound = (
        kind in _KINDS
        and 0 <= entry.mode < 1 << 16
        and 0 <= entry.inode < 1 << 53
        and -_LIMIT <= entry.mtime < _LIMIT
        and -_LIMIT <= entry.ctime < _LIMIT
        and 0 < entry.links < 1 << 32
        and 0 <= entry.size <= MAX_FILE_SIZE
        and 0 <= (entry.uid or 0) < 1 << 32
        and 0 <= (entry.gid or 0) < 1 << 32
    )
    if kind == stat.S_IFDIR:
        sound = sound and not (entry.paged or entry.target) and bool(entry.size) == bool(entry.content)
        sound = sound and entry.used >= 0 and 0 <= entry.linked <= entry.files < _LIMIT
    elif kind == stat.S_IFREG:
        sound = sound and 0 <= entry.used <= entry.size and not (entry.target or entry.files or entry.linked)
        sound = sound and bool(entry.used) == bool(entry.content)
    else:
        sound = sound and not (entry.content or entry.paged or entry.used or entry.files or entry.linked)
        sound = sound and entry.size == len(entry.target) < 4096 and b"\0" not in entry.target
        sound = sound and bool(entry.target) == (kind == stat.S_IFLNK)
    if entry.xattrs:
        names = [name for name, _ in entry.xattrs]
        sound = sound and names == sorted(set(names)) and all(0 < len(n) <= 255 and b"\0" not in n for n in names)
        sound = sound and sum(len(name) + len(value) for name, value in entry.xattrs) <= MAX_XATTR_BYTES
    if not sound:
        raise _Malformed(f"{quoted(entry.name or b'.')} has an impossible kind, size or attribute")


class _Span(NamedTuple):
    """A summary of a page and all the pages below it."""

    height: int
    before: Any  # an earlier page must end before this key
    last: Any
    items: int
    totals: tuple[int, ...]


class ReferenceCheck:
    """Checks that objects agree with the objects that they refer to, which `reader` must be able to read."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._spans: dict[ObjectId, _Span] = {}
        self._chunk_sizes: dict[ObjectId, int] = {}

    def check(self, kind: Kind, object_id: ObjectId, record: Record, size: int) -> None:
        """Check a commit's generation, or a page's totals and order. A chunk's size is noted for later."""
        try:
            if record is None:
                self._chunk_sizes[object_id] = size
            elif isinstance(record, Commit):
                parents = [commits.load(self._reader, parent).generation for parent in record.parents]
                _require(record.generation == max(parents, default=-1) + 1, "it has a wrong generation")
            else:
                self._spans[object_id] = self._measure(kind, record)
                for item in record.items:
                    if isinstance(item, Entry):
                        self._check_content(item)
                    elif isinstance(item, Extent):
                        self._check_chunk(item.chunk, item.skip + item.length)
        except _Malformed as problem:
            raise _refusal(kind, object_id, problem) from None

    def check_state(self, commit_id: ObjectId, state: State) -> None:
        """Check that a commit's two root entries agree with their trees."""
        try:
            self._check_content(state.root)
            self._check_content(state.kv)
            _require(state.kv.links == 2, "its key-value state has a folder")
        except _Malformed as problem:
            raise _refusal(Kind.COMMIT, commit_id, problem) from None

    def _check_content(self, entry: Entry) -> None:
        if entry.is_folder:
            totals = self._span(Kind.TREE, entry.content).totals if entry.content else _NO_TOTALS
            if totals != (entry.size, entry.links - 2, entry.used, entry.files, entry.linked):
                raise _Malformed(f"the totals of folder {quoted(entry.name or b'.')} are wrong")
        elif entry.paged and entry.content:
            span = self._span(Kind.EXTENTS, entry.content)
            if span.totals != (entry.used,) or span.last > entry.size:
                raise _Malformed(f"the extents of {quoted(entry.name)} do not add up")
        else:
            self._check_chunk(entry.content, entry.used)

    def _check_chunk(self, chunk: ObjectId, needed: int) -> None:
        # One that did not come along is not read for this: every read checks the same.
        _require(self._chunk_sizes.get(chunk, chunker.MAX_CHUNK) >= needed, "a file is longer than its chunk")

    def _span(self, kind: Kind, page_id: ObjectId) -> _Span:
        if page_id not in self._spans:
            self._spans[page_id] = self._measure(kind, _SHAPES[kind].page(self._reader, page_id))
        return self._spans[page_id]

    def _measure(self, kind: Kind, page: Page[Any, Any]) -> _Span:
        if not page.height:
            first, last, count = page.items[0], _SHAPES[kind].key(page.items[-1]), len(page.items)
            if kind == Kind.EXTENTS:
                return _Span(0, first.start + 1, last, count, (sum(extent.length for extent in page.items),))
            return _Span(0, first.name, last, count, trees.totals(page.items) if kind == Kind.TREE else ())
        spans = [self._span(kind, child.id) for child in page.children]
        for child, span in zip(page.children, spans, strict=True):
            _require(
                (span.height + 1, span.last, span.items) == (page.height, child.last, child.count), "a page differs"
            )
        _require(all(first.last < second.before for first, second in pairwise(spans)), "its pages overlap")
        totals = tuple(map(sum, zip(*(span.totals for span in spans), strict=True)))
        return _Span(page.height, spans[0].before, spans[-1].last, sum(span.items for span in spans), totals)
