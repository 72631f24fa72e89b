"""The rows that bundles and pushes carry besides objects: a workspace's calls, journals, turns and events.

To replicate another table, add a `Replicator` for it to REPLICATORS.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, takewhile
from typing import Any, ClassVar, NamedTuple

import msgspec
from msgspec.structs import replace

from avfs_common.errors import Damaged, FailedPrecondition, InvalidArgument, quoted
from avfs_store.db import codec
from avfs_store.db.database import Database, Txn
from avfs_store.db.ids import NOTHING, ObjectId
from avfs_store.db.tables import Table, key_number, number_key
from avfs_store.history import calls, turns
from avfs_store.history.calls import Call, Status
from avfs_store.history.turns import Turn
from avfs_store.history.workspaces import Pointer, Workspace
from avfs_store.packs.frames import decoded
from avfs_store.packs.manifest import Manifest
from avfs_store.records import events, journals
from avfs_store.records.events import Event

_FRAME_BYTES = 1 << 20
_LIMIT = 1 << 63

Marks = dict[str, bytes]
"""For each replicator, how far its rows went at some moment. Marks mean something only in the store that made them."""


class Cutoff(NamedTuple):
    """The end of what is exported, when an old commit is exported as if it were the head."""

    time: int
    commits: frozenset[ObjectId]


class Destination(NamedTuple):
    """The workspace that rows are stored in, and what they are validated against."""

    workspace: Workspace
    manifest: Manifest  # the one that the rows came with
    has_commit: Callable[[ObjectId], bool]


class Replicator:
    """Reads one kind of row for sending, and stores it when it is received."""

    name: ClassVar[str]
    """What marks and packs call these rows. It can never change."""
    sent_as: ClassVar[str] = ""
    """The name in packs, if the rows go under another replicator's. The first release refuses a name that is new."""
    tables: ClassVar[tuple[Table, ...]] = ()
    """The tables whose keys start with the workspace's id. Their rows are copied when work is kept as a fork."""
    needs_push: ClassVar[bool] = True
    """Whether a new row puts the remote behind, and so starts an automatic push."""

    def mark(self, txn: Txn, workspace: Workspace, pointer: Pointer) -> bytes:
        """Return a position in the rows. It must be quick to find, and differ whenever there is more to send."""
        raise NotImplementedError

    def rows(
        self, db: Database, workspace: Workspace, since: bytes, until: bytes, cutoff: Cutoff | None
    ) -> Iterator[bytes]:
        """Yield the encoded rows that changed between two marks. An empty `since` means from the start."""
        raise NotImplementedError

    def store(self, txn: Txn, destination: Destination, rows: list[bytes]) -> None:
        """Validate and store received rows, which are untrusted. A later row may replace an earlier one."""
        raise NotImplementedError


class _Calls(Replicator):
    name = "calls"
    tables = (Table.CALLS, Table.PENDING_CALLS, Table.EXTERNAL_IDS, Table.TURN_CALLS)

    def mark(self, txn: Txn, workspace: Workspace, pointer: Pointer) -> bytes:
        pending = [key[-8:] for key, _ in txn.scan(Table.PENDING_CALLS, workspace.id)]
        return b"".join([number_key(pointer.calls), *pending])

    def rows(
        self, db: Database, workspace: Workspace, since: bytes, until: bytes, cutoff: Cutoff | None
    ) -> Iterator[bytes]:
        (sent, *were_open), (last, *are_open) = _numbers(since), _numbers(until)
        with db.read() as txn:
            again = [call for number in were_open if (call := calls.get(txn, workspace.id, number))]
        new = takewhile(lambda call: call.number <= last, calls.timeline(db, workspace.id, beyond=sent))
        for call in chain(again, new):
            if call.number in are_open or (cutoff and call.after not in cutoff.commits):
                # It ended after the head that is sent.
                call = replace(call, status=Status.PENDING, after=NOTHING, ended=0, output="", error="")
            yield msgspec.msgpack.encode(call)

    def store(self, txn: Txn, destination: Destination, rows: list[bytes]) -> None:
        for row in rows:
            call = decoded(row, Call, "a call")
            if call.status == Status.PENDING:
                call = replace(
                    call,
                    status=Status.INTERRUPTED,
                    after=destination.manifest.head,
                    ended=max(destination.manifest.time, call.started),
                    error="it was still open when the workspace left its host",
                )
            if not _is_sound(call, destination):
                raise Damaged(f"call {call.number} is malformed, or its commits did not come with it")
            calls.put(txn, destination.workspace.id, call)


def _numbers(mark: bytes) -> list[int]:
    return [key_number(mark[start : start + 8]) for start in range(0, len(mark), 8)] or [0]


def _is_sound(call: Call, destination: Destination) -> bool:
    try:
        calls.bounded_json("input", call.input)
        calls.bounded_json("output", call.output)
    except InvalidArgument:
        return False
    return (
        0 < call.number <= destination.manifest.calls
        and all(0 <= number < _LIMIT for number in (call.started, call.ended, call.deadline, *call.overlaps))
        and all(0 <= number < _LIMIT for number in (call.turn, call.undoes, *call.also_undoes))
        and max(map(len, (call.agent, call.conversation, call.subagent))) <= 8 * calls.MAX_LABEL_BYTES
        and max(len(call.tool.encode()), len(call.external_id.encode())) <= calls.MAX_LABEL_BYTES
        and max(len(call.input), len(call.output), len(call.error), len(call.command)) <= 8 * calls.MAX_TEXT_BYTES
        and destination.has_commit(call.before)
        and destination.has_commit(call.after)
    )


class _Journals(Replicator):
    name = "journals"
    tables = (Table.JOURNALS,)

    def mark(self, txn: Txn, workspace: Workspace, pointer: Pointer) -> bytes:
        """Encode the last call, then each open call with its last record. The other journals are complete."""
        numbers = [pointer.calls]
        for call in calls.holders(txn, workspace.id):
            numbers += [call, journals.last_number(txn, workspace.id, call)]
        return b"".join(map(number_key, numbers))

    def rows(
        self, db: Database, workspace: Workspace, since: bytes, until: bytes, cutoff: Cutoff | None
    ) -> Iterator[bytes]:
        (sent, *were_open), (last, *are_open) = _numbers(since), _numbers(until)
        starts, ends = (dict(zip(pairs[::2], pairs[1::2], strict=True)) for pairs in (were_open, are_open))
        for call in chain(starts, range(sent + 1, last + 1)):
            for number, output in journals.read(db, workspace.id, call, starts.get(call, 0)):
                if number > ends.get(call, number) or (cutoff and output.time > cutoff.time):
                    break
                yield msgspec.msgpack.encode((call, number, output))

    def store(self, txn: Txn, destination: Destination, rows: list[bytes]) -> None:
        for row in rows:
            call, number, output = decoded(row, tuple[int, int, journals.Output], "a journal's record")
            in_range = 0 < call <= destination.manifest.calls and journals.START < number < _LIMIT
            if not (in_range and 0 <= output.time < _LIMIT and len(row) <= 3 << 20):
                raise Damaged("a journal's record is malformed")
            journals.OUTPUTS.put(txn, journals.key(destination.workspace.id, call, number), output)


class _Events(Replicator):
    name = "events"
    needs_push = False  # a push logs one itself

    def mark(self, txn: Txn, workspace: Workspace, pointer: Pointer) -> bytes:
        return number_key(events.last_number(txn))

    def rows(
        self, db: Database, workspace: Workspace, since: bytes, until: bytes, cutoff: Cutoff | None
    ) -> Iterator[bytes]:
        last = key_number(until)
        for logged in takewhile(lambda each: each.number <= last, events.read(db, workspace.id, key_number(since))):
            if cutoff is None or logged.event.time <= cutoff.time:
                yield msgspec.msgpack.encode(logged.event)

    def store(self, txn: Txn, destination: Destination, rows: list[bytes]) -> None:
        received = [decoded(row, Event, "an event") for row in rows]
        for event, row in zip(received, rows, strict=True):
            if not (0 <= event.time < _LIMIT and 0 <= event.call < _LIMIT and 0 <= event.pid < 1 << 31) or (
                len(row) > 3 << 20 or len(event.commit) not in (0, 32)
            ):
                raise Damaged("an event is malformed")
        events.append(txn, destination.workspace, received)


class TurnRow(msgspec.Struct, array_like=True, frozen=True, kw_only=True):
    """The nine fields of the first release's events, and then a turn."""

    time: int
    kind: str = "turn"
    call: int = 0
    path: bytes = b""
    target: bytes = b""
    pid: int = 0
    process: str = ""
    commit: bytes = b""
    detail: str
    turn: Turn


def holds_turns(row: bytes) -> bool:
    """Whether a row of events holds a turn. A frame holds only turns or only events."""
    fields = decoded(row, list[Any], "an event")
    return len(fields) == 10 and fields[1] == "turn"


class _Turns(Replicator):
    """Sends each turn as an event of the kind `turn`, with the record as one more field.

    The first release logs the event and ignores that field, so it can still read the pack.
    """

    name = "turns"
    sent_as = "events"
    tables = (Table.TURNS, Table.OPEN_TURNS, Table.CONVERSATIONS)

    def mark(self, txn: Txn, workspace: Workspace, pointer: Pointer) -> bytes:
        """Encode the last turn, then the open ones. With no turn the mark is empty, as in the first release's links."""
        last = turns.last_number(txn, workspace.id)
        are_open = [key[-8:] for key, _ in txn.scan(Table.OPEN_TURNS, workspace.id)]
        return b"".join([number_key(last), *are_open]) if last else b""

    def rows(
        self, db: Database, workspace: Workspace, since: bytes, until: bytes, cutoff: Cutoff | None
    ) -> Iterator[bytes]:
        (sent, *were_open), (last, *are_open) = _numbers(since), _numbers(until)
        with db.read() as txn:
            ended = [
                turn for number in sorted({*were_open} - {*are_open}) if (turn := turns.get(txn, workspace.id, number))
            ]
        new = takewhile(lambda turn: turn.number <= last, turns.listing(db, workspace.id, beyond=sent))
        for turn in chain(ended, new):
            if cutoff and turn.started > cutoff.time:
                continue
            if cutoff and turn.ended > cutoff.time:
                turn = replace(turn, ended=cutoff.time)
            yield msgspec.msgpack.encode(TurnRow(time=turn.started, detail=str(turn.number), turn=turn))

    def store(self, txn: Txn, destination: Destination, rows: list[bytes]) -> None:
        for row in rows:
            turn = decoded(row, TurnRow, "a turn").turn
            # Its agent stays behind on the other host.
            turn = replace(turn, ended=turn.ended or max(destination.manifest.time, turn.started))
            if not (
                0 < turn.number <= 1 << 53
                and 0 < turn.started <= turn.ended < _LIMIT
                and max(map(len, (turn.agent, turn.conversation, turn.external_id))) <= 8 * calls.MAX_LABEL_BYTES
                and len(turn.prompt or "") <= 8 * calls.MAX_TEXT_BYTES
            ):
                raise Damaged(f"turn {turn.number} is malformed")
            turns.put(txn, destination.workspace.id, turn)


REPLICATORS: dict[str, Replicator] = {
    replicator.name: replicator for replicator in (_Calls(), _Journals(), _Turns(), _Events())
}


def marks(txn: Txn, workspace: Workspace, pointer: Pointer) -> Marks:
    """Return how far each kind of a workspace's rows goes.

    Call inside the transaction that read the pointer, so that both describe one moment.
    """
    return {name: replicator.mark(txn, workspace, pointer) for name, replicator in REPLICATORS.items()}


def has_rows_to_push(since: Marks, until: Marks) -> bool:
    """Whether rows that call for a push were added between two sets of marks."""
    return any(since.get(name, b"") != until[name] for name, replicator in REPLICATORS.items() if replicator.needs_push)


def encode_rows(
    db: Database, workspace: Workspace, since: Mapping[str, bytes], until: Marks, cutoff: Cutoff | None = None
) -> Iterator[bytes]:
    """Yield the payloads of the frames that carry a workspace's rows between two sets of marks."""
    for name, replicator in REPLICATORS.items():
        batch: list[bytes] = []
        size = 0
        for row in replicator.rows(db, workspace, since.get(name, b""), until[name], cutoff):
            batch.append(row)
            size += len(row)
            if size >= _FRAME_BYTES:
                yield codec.compress(msgspec.msgpack.encode((replicator.sent_as or name, batch)))
                batch, size = [], 0
        if batch:
            yield codec.compress(msgspec.msgpack.encode((replicator.sent_as or name, batch)))


def store_rows(txn: Txn, destination: Destination, payloads: Iterable[bytes], *, tables_only: bool = False) -> None:
    """Store the rows in payloads from `encode_rows`. With `tables_only`, events are left out."""
    for payload in payloads:
        name, rows = decoded(codec.decompress(payload), tuple[str, list[bytes]], "a frame of rows")
        if name not in REPLICATORS:
            raise FailedPrecondition(f"the workspace has {quoted(name)}, which this avfs cannot keep", "upgrade avfs")
        if name == _Turns.sent_as and rows and holds_turns(rows[0]):
            name = _Turns.name
        if REPLICATORS[name].tables or not tables_only:
            REPLICATORS[name].store(txn, destination, rows)


def with_events_after(payload: bytes, time: int) -> bytes:
    """Return a payload without those of its events that had happened by some time."""
    name, rows = decoded(codec.decompress(payload), tuple[str, list[bytes]], "a frame of rows")
    if name != _Events.name or (rows and holds_turns(rows[0])):
        return payload
    kept = [row for row in rows if decoded(row, Event, "an event").time > time]
    return codec.compress(msgspec.msgpack.encode((name, kept)))


def calls_in(payloads: Iterable[bytes]) -> dict[int, Call]:
    """Return the calls in some payloads, by number, as they were last sent."""
    frames = (decoded(codec.decompress(payload), tuple[str, list[bytes]], "a frame of rows") for payload in payloads)
    found = (decoded(row, Call, "a call") for name, rows in frames if name == _Calls.name for row in rows)
    return {call.number: call for call in found}


def tables() -> list[Table]:
    """Return the replicated tables whose keys start with a workspace's id."""
    return [table for replicator in REPLICATORS.values() for table in replicator.tables]
