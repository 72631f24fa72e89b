"""Redacting what quotes a purged file in rows that have left the store."""

from collections.abc import Hashable, Iterable, Iterator, Sequence

import msgspec
from msgspec.structs import replace

from avfs_common.masking import PhraseMasker
from avfs_store.db import codec
from avfs_store.db.ids import WorkspaceId
from avfs_store.history.calls import Call, Status
from avfs_store.maintenance.quoting_records import redacted_call, redacted_turn
from avfs_store.packs.frames import decoded
from avfs_store.packs.replicated_tables import TurnRow, holds_turns
from avfs_store.records import journals
from avfs_store.records.events import Event

_NOBODY = WorkspaceId(b"")


def redacted(payloads: Sequence[bytes], masker: PhraseMasker) -> list[bytes]:
    """Redact all of a workspace's payloads of rows. One in which nothing is found stays as it is."""
    frames = [_frame(payload) for payload in payloads]
    outputs = _redacted_outputs([row for name, rows in frames if name == "journals" for row in rows], masker)
    result = []
    for payload, (name, rows) in zip(payloads, frames, strict=True):
        changed = [outputs.get(row, row) if name == "journals" else _redacted_row(name, row, masker) for row in rows]
        result.append(payload if changed == rows else codec.compress(msgspec.msgpack.encode((name, changed))))
    return result


def as_redacted_in(sent: Iterable[bytes], payloads: Iterable[bytes]) -> Iterator[bytes]:
    """Yield payloads with the texts that their rows have in `sent`, where another host's purge may have masked them."""
    rows_sent = [(name, row) for name, rows in map(_frame, sent) for row in rows]
    unchanged, by_key = set(rows_sent), {_key(name, row): row for name, row in rows_sent}

    def kept(name: str, row: bytes) -> bytes:
        theirs = None if (name, row) in unchanged else by_key.get(_key(name, row))
        return row if theirs is None else _with_texts_of(theirs, name, row)

    for payload in payloads:
        name, rows = _frame(payload)
        changed = [kept(name, row) for row in rows]
        yield payload if changed == rows else codec.compress(msgspec.msgpack.encode((name, changed)))


def _frame(payload: bytes) -> tuple[str, list[bytes]]:
    return decoded(codec.decompress(payload), tuple[str, list[bytes]], "a frame of rows")


def _key(name: str, row: bytes) -> Hashable:
    """Return what identifies a row whether or not it is redacted."""
    if name == "calls":
        call = decoded(row, Call, "a call")
        return name, call.number, call.started
    if name == "journals":
        number, record, output = decoded(row, tuple[int, int, journals.Output], "a journal's record")
        return name, number, record, output.time
    if holds_turns(row):
        turn = decoded(row, TurnRow, "a turn").turn
        return "turns", turn.number, turn.started
    return name, msgspec.msgpack.encode(replace(decoded(row, Event, "an event"), detail=""))


def _with_texts_of(sent: bytes, name: str, row: bytes) -> bytes:
    """Return a row with the texts that were sent. A call or a turn may have ended since, and keeps that end."""
    if name == "calls":
        call, theirs = decoded(row, Call, "a call"), decoded(sent, Call, "a call")
        ended = call if theirs.status == Status.PENDING else theirs
        return msgspec.msgpack.encode(
            replace(call, input=theirs.input, command=theirs.command, output=ended.output, error=ended.error)
        )
    if name != "journals" and holds_turns(row):
        ours, prompt = decoded(row, TurnRow, "a turn"), decoded(sent, TurnRow, "a turn").turn.prompt
        return msgspec.msgpack.encode(replace(ours, turn=replace(ours.turn, prompt=prompt)))
    return sent


def _redacted_row(name: str, row: bytes, masker: PhraseMasker) -> bytes:
    old: Call | TurnRow | Event
    if name == "calls":
        new: object = redacted_call(old := decoded(row, Call, "a call"), masker)
    elif holds_turns(row):
        new = replace(old := decoded(row, TurnRow, "a turn"), turn=redacted_turn(old.turn, masker))
    else:
        new = replace(old := decoded(row, Event, "an event"), detail=masker.text(old.detail))
    return row if new == old else msgspec.msgpack.encode(new)


def _redacted_outputs(rows: list[bytes], masker: PhraseMasker) -> dict[bytes, bytes]:
    """Map each journal's row that changes to its new form. A line may be split between rows, and between pushes."""
    listed = {row: decoded(row, tuple[int, int, journals.Output], "a journal's record") for row in rows}
    by_key = {journals.key(_NOBODY, call, number): output for call, number, output in listed.values()}
    new: dict[bytes, journals.Output] = {}
    for passage in journals.grouped_by_line(sorted(by_key.items())):
        new |= journals.redacted_passage(passage, masker.mask)
    return {
        row: msgspec.msgpack.encode((call, number, new[key]))
        for row, (call, number, _) in listed.items()
        if (key := journals.key(_NOBODY, call, number)) in new
    }
