"""Redacting what quotes a purged file in rows that have left the store."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from avfs_common.masking import PhraseMasker
from avfs_store.db import codec
from avfs_store.db.ids import WorkspaceId
from avfs_store.history.calls import Call
from avfs_store.maintenance.quoting_records import redacted_call, redacted_turn
from avfs_store.packs.frames import decoded
from avfs_store.packs.replicated_tables import TurnRow, holds_turns
from avfs_store.records import journals
from avfs_store.records.events import Event

_NOBODY = WorkspaceId(b"")


def redacted(payloads: Sequence[bytes], masker: PhraseMasker) -> list[bytes]:
    """Redact all of a workspace's payloads of rows. One in which nothing is found stays as it is."""
    frames = [decoded(codec.decompress(payload), tuple[str, list[bytes]], "a frame of rows") for payload in payloads]
    outputs = _redacted_outputs([row for name, rows in frames if name == "journals" for row in rows], masker)
    result = []
    for payload, (name, rows) in zip(payloads, frames, strict=True):
        changed = [outputs.get(row, row) if name == "journals" else _redacted_row(name, row, masker) for row in rows]
        result.append(payload if changed == rows else codec.compress(msgspec.msgpack.encode((name, changed))))
    return result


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
