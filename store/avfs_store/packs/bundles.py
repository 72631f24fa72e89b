"""Writing and reading bundles: single files with a workspace's manifest, objects and rows."""

import os
from collections.abc import Iterator
from typing import IO

import msgspec

from avfs_common.errors import Damaged
from avfs_store.db.database import Txn
from avfs_store.db.ids import Kind, ObjectId, Reference, short
from avfs_store.db.objects import Marker, Reader
from avfs_store.db.writer import Writer
from avfs_store.history import calls, commits, workspaces
from avfs_store.history.commits import Commit
from avfs_store.history.names import NAMES, named_commits
from avfs_store.history.workspaces import Pointer, Workspace
from avfs_store.maintenance import check
from avfs_store.packs import encryption, incoming, manifest, object_frames, outgoing, replicated_tables
from avfs_store.packs.frames import HEADER_BYTES, Frame, Header, Pack, decoded
from avfs_store.packs.incoming import Receiver
from avfs_store.packs.manifest import Manifest
from avfs_store.packs.outgoing import FileCheck

_WHAT = "the bundle"


def write(
    writer: Writer, workspace: Workspace, head: ObjectId | None, secret: bytes, depth: int, check_file: FileCheck
) -> Iterator[bytes]:
    """Yield the bytes of a bundle of a workspace, as of `head` if that is given, and encrypted if `secret` is.

    For an older head, `writer` holds the reduced map of snapshot names meanwhile.
    """
    key = encryption.derive(secret, os.urandom(encryption.SALT_BYTES)) if secret else None
    pack = Pack(Header.new(key), key)
    with writer.db.read() as txn:
        pointer = workspaces.pointer(txn, workspace)
        marks = replicated_tables.marks(txn, workspace, pointer)
    cutoff = None
    if head is not None and head != pointer.head:
        pointer, cutoff = _pointer_at(writer, workspace, pointer, head)
        with writer.db.read() as txn:
            marks = replicated_tables.marks(txn, workspace, pointer)
    with outgoing.planned(writer, pointer, depth, None, check_file) as plan:
        yield pack.header.encode()
        yield pack.add(Frame.MANIFEST, msgspec.msgpack.encode(manifest.describe(workspace, pointer, plan.pruned)))
        for _, frame in outgoing.frames(writer, plan):
            yield pack.add(Frame.OBJECTS, frame.payload)
    for rows in replicated_tables.encode_rows(writer.db, workspace, {}, marks, cutoff):
        yield pack.add(Frame.ROWS, rows)
    yield pack.add(Frame.END)


def _pointer_at(
    writer: Writer, workspace: Workspace, pointer: Pointer, head: ObjectId
) -> tuple[Pointer, replicated_tables.Cutoff]:
    """Reconstruct the pointer that a workspace had at an older head, with the cutoff for its rows."""
    state, time = commits.state_of(writer, head), commits.load(writer, head).time
    history = frozenset(commit_id for commit_id, _ in commits.ancestors(writer, head))
    later = {item.name: None for item in NAMES.items(writer, pointer.names) if item.commit not in history}
    names, _ = NAMES.update(writer, pointer.names, later)
    writer.flush()
    begun = (call for call in calls.timeline(writer.db, workspace.id, reverse=True) if call.before in history)
    last = next((call.number for call in begun if call.started <= time), 0)
    return Pointer(head, state, names, last), replicated_tables.Cutoff(time, history)


class Bundle:
    """A bundle in a file. Construction verifies every frame, so that a cut or damaged bundle stores nothing."""

    def __init__(self, file: IO[bytes], secret: bytes) -> None:
        self._file = file
        file.seek(0)
        header = Header.parse(file.read(HEADER_BYTES), _WHAT)
        self._pack = Pack(header, header.unlock(secret, _WHAT), _WHAT)
        manifests = list(self._payloads(Frame.MANIFEST))
        if len(manifests) != 1:
            raise Damaged("this is a part of a remote, and not a bundle", "'avfs pull' reads a remote")
        self.manifest = decoded(manifests[0], Manifest, "the bundle's manifest")
        self._received: dict[ObjectId, Kind] = {}

    def _payloads(self, wanted: Frame) -> Iterator[bytes]:
        self._file.seek(HEADER_BYTES)
        return (payload for kind, payload in self._pack.frames(self._file.read) if kind == wanted)

    def receive(self, receiver: Receiver, workspace: Workspace) -> Pointer:
        """Put the bundle's objects, arrange for its rows to be stored at commit, and return the new pointer."""
        given, pruned = self.manifest, set(self.manifest.pruned)
        for payload in self._payloads(Frame.OBJECTS):
            objects = object_frames.decode(payload, "a frame of the bundle")
            if any(len(object_id) != 32 or (value and value[0] not in set(Kind)) for object_id, value in objects):
                raise Damaged("the bundle has an object of no known kind")
            purged = [(Kind.CHUNK, object_id) for object_id, value in objects if not value]
            receiver.mark(purged, Marker.PURGED)
            self._received |= {object_id: kind for kind, object_id in purged}
            for object_id, value in objects:
                if value:
                    self._take(receiver, incoming.verified(Kind(value[0]), object_id, value), object_id in pruned)
        self._require([(Kind.COMMIT, given.head), *([(Kind.NAMES, given.names)] if given.names else [])])
        if not pruned.isdisjoint([given.head, *named_commits(receiver, given.names)]):
            raise Damaged("the bundle lacks the files of its head or of a named snapshot")
        state = commits.load(receiver, given.head).state
        _check_links(receiver, state)
        receiver.at_commit = lambda txn: self._store_rows(txn, workspace)
        return Pointer(given.head, state, given.names, given.calls)

    def _take(self, receiver: Receiver, received: incoming.VerifiedObject, pruned: bool) -> None:
        self._require(received.references())
        if isinstance(received.record, Commit):
            if pruned:
                receiver.stateless.add(received.id)
            else:
                self._require(received.record.state.references())
                receiver.check_state(received)
        receiver.take(received)
        self._received[received.id] = received.kind

    def _require(self, references: list[Reference]) -> None:
        """Raise Damaged unless these objects came earlier in the bundle.

        What this store happens to have does not count, so that a bundle is good everywhere or nowhere.
        """
        for kind, object_id in references:
            if self._received.get(object_id) != kind:
                raise Damaged(f"the bundle lacks {kind.name.lower()} {short(object_id)}")

    def _store_rows(self, txn: Txn, workspace: Workspace) -> None:
        destination = replicated_tables.Destination(
            workspace, self.manifest, lambda commit_id: self._received.get(commit_id) == Kind.COMMIT
        )
        replicated_tables.store_rows(txn, destination, self._payloads(Frame.ROWS))


def _check_links(reader: Reader, state: commits.State) -> None:
    for _, problem in check.inconsistencies(reader, state.root):
        raise Damaged(f"the bundle is malformed: {problem}")
