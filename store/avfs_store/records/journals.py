"""Journals: the output of durable runs, as numbered records.

Record 1 and the last record are not stored: they are the call's beginning and end.
"""

from collections.abc import Callable, Iterable, Iterator

import msgspec
from msgspec.structs import replace

from avfs_store.db.database import Database, Records, Txn
from avfs_store.db.ids import WorkspaceId
from avfs_store.db.tables import Table, key_number, number_key

START = 1
_LONGEST_LINE = 1 << 20


class Output(msgspec.Struct, array_like=True, frozen=True):
    time: int
    stderr: bool
    data: bytes


OUTPUTS = Records(Table.JOURNALS, Output)


def key(workspace_id: WorkspaceId, call: int, number: int) -> bytes:
    return workspace_id + number_key(call) + number_key(number)


def last_number(txn: Txn, workspace_id: WorkspaceId, call: int) -> int:
    """Return the number of a call's newest record, which is START if it has no output yet."""
    newest = next(txn.scan(Table.JOURNALS, workspace_id + number_key(call), reverse=True), None)
    return key_number(newest[0]) if newest else START


def read(db: Database, workspace_id: WorkspaceId, call: int, after: int = 0) -> Iterator[tuple[int, Output]]:
    """Yield a call's stored records above the number `after`, each with its number."""
    for found, value in db.rows(Table.JOURNALS, workspace_id + number_key(call), after=key(workspace_id, call, after)):
        yield key_number(found), OUTPUTS.decode(value)


def line_groups(db: Database, prefix: bytes) -> Iterator[dict[bytes, Output]]:
    """Yield groups of consecutive records of one stream, by key, that each end with a complete line.

    A line can be split anywhere between records, so search groups and not single records.
    """
    return grouped_by_line((found, OUTPUTS.decode(value)) for found, value in db.rows(Table.JOURNALS, prefix))


def grouped_by_line(records: Iterable[tuple[bytes, Output]]) -> Iterator[dict[bytes, Output]]:
    """Do what `line_groups` does for any records, given in order of key."""
    waiting: dict[tuple[bytes, bool], tuple[dict[bytes, Output], int]] = {}
    for found, output in records:
        passage, size = waiting.pop(stream := (found[:-8], output.stderr), ({}, 0))
        passage[found] = output
        size += len(output.data)
        if output.data.endswith(b"\n") or size > _LONGEST_LINE:
            yield passage
        else:
            waiting[stream] = passage, size
    yield from (passage for passage, _ in waiting.values())


def joined(passage: dict[bytes, Output]) -> bytes:
    """Return the output of a group from `line_groups`."""
    return b"".join(output.data for output in passage.values())


def call_of(passage: dict[bytes, Output]) -> int:
    """Return the number of the call that a group from `line_groups` belongs to."""
    return key_number(min(passage)[:-8])


def redact(
    db: Database, workspace_id: WorkspaceId, call: int, redacted: Callable[[bytes], bytes], pace: Callable[[], object]
) -> None:
    """Rewrite a call's output through `redacted`. Records keep their numbers, so some may be emptied."""
    for passage in line_groups(db, workspace_id + number_key(call)):
        pace()
        if changed := redacted_passage(passage, redacted):
            with db.write() as txn:
                for found, output in changed.items():
                    if txn.get(Table.JOURNALS, found) is not None:
                        OUTPUTS.put(txn, found, output)


def redacted_passage(passage: dict[bytes, Output], redacted: Callable[[bytes], bytes]) -> dict[bytes, Output]:
    """Return the records of a group from `line_groups` as `redacted` leaves them, or none if it changes nothing."""
    original, changed = joined(passage), {}
    if (data := redacted(original)) == original:
        return {}
    for left, (found, output) in zip(range(len(passage), 0, -1), passage.items(), strict=True):
        size = len(data) if left == 1 else data.rfind(b"\n", 0, len(output.data)) + 1
        changed[found], data = replace(output, data=data[:size]), data[size:]
    return changed
