"""Uploading what one push brings: packs of chunks, then the pages and commits that refer to them, then the logs."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from avfs_common.errors import Damaged
from avfs_daemon.remotes import hints, logs, pack_writer, past
from avfs_daemon.remotes.catalog import Catalog
from avfs_daemon.remotes.pack_writer import PackWriter
from avfs_daemon.remotes.past import Past, Rows
from avfs_daemon.remotes.pointers import Log, Pointers, Published
from avfs_daemon.remotes.publishing import View
from avfs_daemon.remotes.remote_reader import RemoteReader
from avfs_daemon.remotes.secret_check import SecretCheck
from avfs_daemon.remotes.storage import Missing
from avfs_store.db.ids import Kind, ObjectId
from avfs_store.db.objects import Reader
from avfs_store.db.tables import Table
from avfs_store.history import commits, names, workspaces
from avfs_store.history.names import NAMES
from avfs_store.history.workspaces import Pointer, Workspace
from avfs_store.maintenance import object_graph
from avfs_store.packs import outgoing, replicated_tables, row_redaction
from avfs_store.packs.outgoing import Base, Plan
from avfs_store.packs.remote_links import LINKS
from avfs_store.packs.replicated_tables import Marks

# Sending this many again costs less than learning what else the remote has.
_FEW_CHUNKS = 32
_FEW_PAGES = 256
_PACKS_NAMED = 4


class Repair(NamedTuple):
    """What a check of a damaged workspace has found."""

    sound: Catalog  # has only the copies that can be read
    lost_rows: list[Published]  # in format 1, the pushes that have lost rows; in format 2, the newest if any has
    earlier: dict[int, Published]  # in format 1, every pointer


@dataclass(frozen=True)
class Shipment:
    """What a push is to send."""

    workspace: Workspace
    pointer: Pointer
    since: Marks  # how far the remote has the rows
    depth: int
    allow_secrets: bool = False
    afresh: bool = False  # look at all of the history again, because the depth has changed
    rewrite: bool = False  # replace all rows, and prune there what is pruned here
    repair: Repair | None = None


class Sender:
    """Sends a shipment as a view requires, and completes the record that is to publish it."""

    def __init__(self, reader: Reader, view: View, shipment: Shipment, check_cancelled: Callable[[], None]) -> None:
        self._reader = reader
        self._view, self._finder, self._current = view, view.finder, view.current
        self._shipment = shipment
        self._check_cancelled = check_cancelled
        self._remote_reader = RemoteReader(reader, view.finder)
        self._has_markers = False

    def send(self, blank: Published) -> Published:
        shipment, finder, view = self._shipment, self._finder, self._view
        base, history = self._base()
        depth, stateless = self._limits()
        present = shipment.repair.sound if shipment.repair else finder.catalog
        check = SecretCheck(self._reader, allow_secrets=shipment.allow_secrets, sent=present)
        with outgoing.planned(self._reader, shipment.pointer, depth, base, check.file, stateless) as plan:
            if not shipment.repair and (
                len(plan.chunks) > (_FEW_CHUNKS if base else 0) or len(plan.pages) > _FEW_PAGES
            ):
                finder.refresh(view.generation, plan.object_ids())
            plan.leave_out(present)
            check.messages(plan)
            with pack_writer.writing(finder, view.generation, self._check_cancelled) as writer:
                self._write_objects(writer, plan)
                rows = check.rows(self._rows(blank.marks))
                if finder.bucket.is_old:
                    for payload in rows:
                        writer.add_rows(payload)
                else:
                    blank = self._write_logs(writer, blank, history, plan, rows)
        blank = replace(blank, has_markers=self._has_markers)
        if finder.bucket.is_old:
            manifest = replace(blank.manifest, pruned=tuple(plan.pruned))
            return replace(blank, manifest=manifest, packs=tuple(writer.packs), rows=tuple(writer.rows))
        wanted = [blank.manifest.head, blank.manifest.names, *(link.id for link in (*blank.history, *blank.records))]
        located = hints.gather(filter(None, wanted), finder.catalog.locate)
        return replace(blank, packs=tuple(writer.packs)[-_PACKS_NAMED:], hints=located)

    def _base(self) -> tuple[Base | None, Log]:
        """Choose what the remote is trusted to have whole, and the log of history to go on with."""
        current, shipment = self._current, self._shipment
        if shipment.afresh or shipment.repair:
            return None, ()
        if current:
            return self._as_base(current.manifest.head, current), current.history
        for name in () if self._finder.bucket.is_old else self._parents_names():
            parent = Pointers(self._finder.bucket, name).newest().current
            with suppress(Damaged):
                if parent and parent.has_logs and (commit_id := self._shared_commit(parent)):
                    return self._as_base(commit_id, parent), logs.inherited(parent.history)
        return None, ()

    def _as_base(self, commit_id: ObjectId, published: Published) -> Base:
        catalog, generation = self._finder.catalog, self._view.generation
        if generation.has_markers:
            with suppress(Missing):  # Then the generation has passed, and the push starts over.
                self._finder.learn_lists(generation)
        self._has_markers |= published.has_markers
        revived = outgoing.has_bytes(self._reader, [key for key in catalog.purged() if key not in catalog])
        has_purged = published.has_markers or revived
        return Base(self._remote_reader, commit_id, published.manifest.names, has_purged)

    def _parents_names(self) -> list[str]:
        """Guess what a fork's parent is called in the remote. Only its commits show whether the guess is right."""
        workspace = self._shipment.workspace
        with self._reader.db.read() as txn:
            parent = workspaces.living_parent(txn, workspace.id)
            link = LINKS.get(txn, parent.id) if parent else None
        guesses = [link.name if link and link.bucket == self._finder.bucket.id else "", workspace.forked_from]
        return [name for name in dict.fromkeys(guesses) if names.NAME.fullmatch(name)]

    def _shared_commit(self, parent: Published) -> ObjectId | None:
        """Return a commit of the fork's history that its parent keeps in the remote, with its files."""
        start, head, reader = self._shipment.workspace.fork_point, parent.manifest.head, self._remote_reader
        self._finder.add_hints(parent.hints)
        if start in (b"", head) or any(item.commit == start for item in NAMES.items(reader, parent.manifest.names)):
            return start
        if commits.load(reader, head).generation < commits.load(reader, start).generation:
            return head if commits.is_ancestor(self._reader_of(head), head, start) else None
        history = past.read_history(self._finder, parent.history)
        reader.values |= history.commits
        return start if start not in history.pruned and commits.is_ancestor(reader, start, head) else None

    def _reader_of(self, commit_id: ObjectId) -> Reader:
        with self._reader.db.read() as txn:
            return self._reader if txn.get(Table.OBJECTS, commit_id) else self._remote_reader

    def _limits(self) -> tuple[int, set[ObjectId]]:
        """Return the depth, and the commits to send without files. A repair brings back all that the remote had."""
        if self._shipment.repair and self._current:
            with suppress(Damaged):
                return 0, Past(self._finder, self._current).history().pruned
        return self._shipment.depth, set()

    def _write_objects(self, writer: PackWriter, plan: Plan) -> None:
        for is_chunks, frame in outgoing.frames(self._reader, plan, solid=not self._finder.bucket.is_old):
            listed = () if is_chunks else ((Kind(value[0]), object_id) for object_id, value in frame.objects)
            below = (
                key for kind, object_id in listed for _, key in object_graph.references(self._reader, kind, object_id)
            )
            self._has_markers |= not all(value for _, value in frame.objects)
            writer.add(frame, below, is_leaf=is_chunks)

    @property
    def _replaces_rows(self) -> bool:
        shipment = self._shipment
        return not self._finder.bucket.is_old and (
            shipment.rewrite or bool(shipment.repair and shipment.repair.lost_rows)
        )

    def _rows(self, marks: Marks) -> Iterator[bytes]:
        db, workspace, repair = self._reader.db, self._shipment.workspace, self._shipment.repair
        since, lost = {} if self._replaces_rows else self._shipment.since, []
        if repair and repair.lost_rows and not self._replaces_rows:
            # Other rows replace themselves when they are sent again, but events would be there twice.
            since = {"events": since.get("events", b"")}
            lost = [
                replicated_tables.encode_rows(db, workspace, marks | {"events": start}, marks | {"events": end})
                for start, end in _lost_events(repair)
            ]
        rows = chain(*lost, replicated_tables.encode_rows(db, workspace, since, marks))
        if self._current and self._shipment.rewrite and not (repair and repair.lost_rows):
            sent = Past(self._finder, self._current).rows()
            return row_redaction.as_redacted_in((one.payload for one in sent), rows)
        return rows

    def _write_logs(
        self, writer: PackWriter, blank: Published, history: Log, plan: Plan, rows: Iterator[bytes]
    ) -> Published:
        current, number = self._current, blank.number
        encoded = (self._reader.load(Kind.COMMIT, commit_id) for commit_id in plan.commits)
        history = past.add_history(writer, history, number, encoded, self._pruned(plan))
        records = current.records if current and not self._replaces_rows else ()
        return replace(
            blank,
            born=current.born if current else number,
            pushed=number,
            rewritten=number if self._replaces_rows else current.rewritten if current else 0,
            history=history,
            records=past.add_rows(writer, records, number, Rows.of(number, blank.manifest, rows)),
            generation=self._view.generation.number,
        )

    def _pruned(self, plan: Plan) -> set[ObjectId]:
        """Return the commits to list as pruned, in addition to those that the log has."""
        shipment, current, pruned = self._shipment, self._current, set(plan.pruned)
        if current and shipment.afresh and not shipment.repair:
            # A depth is for what is sent from now on, and takes nothing away.
            before = Past(self._finder, current).history()
            return {commit_id for commit_id in pruned if commit_id in before.pruned or commit_id not in before.commits}
        if shipment.rewrite:
            ancestors = commits.ancestors(self._reader, shipment.pointer.head)
            pruned |= {commit_id for commit_id, _ in ancestors if commits.is_pruned(self._reader, commit_id)}
            pruned -= Past(self._finder, current).history().pruned if current and not shipment.repair else set()
        return pruned


def _lost_events(repair: Repair) -> Iterator[tuple[bytes, bytes]]:
    """Yield the marks around the events of each lost push of format 1, where both were made in this store."""
    owner = repair.earlier[max(repair.earlier)].owner
    for push in repair.lost_rows:
        before = repair.earlier.get(push.number - 1)
        if push.owner == owner and (before is None or (before.owner == owner and not before.takeover)):
            yield before.marks["events"] if before else b"", push.marks["events"]
