"""Finding the calls, turns, journals and events that quote a purged file, and then redacting just those."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from avfs_common.masking import PhraseMasker
from avfs_store.db.database import Database
from avfs_store.db.ids import WorkspaceId
from avfs_store.db.pacing import Pace
from avfs_store.db.tables import Table, key_number
from avfs_store.history import calls, turns
from avfs_store.history.calls import Call
from avfs_store.history.turns import Turn
from avfs_store.maintenance import prune_events
from avfs_store.records import events, journals, receipts

_TEXT_FIELDS = ("input", "output", "error", "command", "prompt")


class Record(NamedTuple):
    """A call with its journal and its events, a turn, or an event of no call."""

    workspace_id: WorkspaceId
    call: int = 0
    turn: int = 0
    event: int = 0


class QuotingRecords:
    """The records in which a masker finds something. Nothing changes until `redact`."""

    def __init__(self, db: Database, masker: PhraseMasker, searched: Iterable[WorkspaceId], pace: Pace) -> None:
        self._db, self._masker, self._pace = db, masker, pace
        self.found: set[Record] = set()
        self._event_keys: list[bytes] = []
        for workspace_id in searched:
            self._search(workspace_id)
        self._search_events()

    def redact(self) -> None:
        for workspace_id, call_number, turn_number, _ in self.found:
            with self._db.write() as txn:
                if call_number and (call := calls.get(txn, workspace_id, call_number)):
                    calls.put(txn, workspace_id, redacted_call(call, self._masker))
                if turn_number and (turn := turns.get(txn, workspace_id, turn_number)):
                    turns.put(txn, workspace_id, redacted_turn(turn, self._masker))
            if call_number:
                journals.redact(self._db, workspace_id, call_number, self._masker.mask, self._pace)
        for key in self._event_keys:
            self._pace()
            with self._db.write() as txn:
                if (value := txn.get(Table.EVENTS, key)) is not None:
                    batch = events.decode(value)
                    redacted = [replace(event, detail=self._masker.text(event.detail)) for event in batch.events]
                    prune_events.rewrite(txn, key, replace(batch, events=redacted))
        self._redact_receipts()

    def _search(self, workspace_id: WorkspaceId) -> None:
        for call in calls.timeline(self._db, workspace_id):
            self._pace()
            if redacted_call(call, self._masker) != call:
                self.found.add(Record(workspace_id, call=call.number))
        for turn in turns.listing(self._db, workspace_id):
            self._pace()
            if redacted_turn(turn, self._masker) != turn:
                self.found.add(Record(workspace_id, turn=turn.number))
        for passage in journals.line_groups(self._db, workspace_id):
            self._pace()
            if self._masker.find(journals.joined(passage)) is not None:
                self.found.add(Record(workspace_id, call=journals.call_of(passage)))

    def _search_events(self) -> None:
        """Search the whole log, since a workspace's events outlive it. Those of the store itself quote no file."""
        for key, value in self._db.rows(Table.EVENTS):
            self._pace()
            batch = events.decode(value)
            quoting = [
                Record(batch.workspace_id, call=event.call, event=0 if event.call else number)
                for number, event in batch.numbered(key_number(key))
                if event.detail and batch.workspace and self._masker.text(event.detail) != event.detail
            ]
            if quoting:
                self.found.update(quoting)
                self._event_keys.append(key)

    def _redact_receipts(self) -> None:
        """Redact the copies of calls and turns that are kept as the answers to retries."""
        for key, value in self._db.rows(Table.REQUESTS):
            self._pace()
            receipt = receipts.RECEIPTS.decode(value)
            result = msgspec.msgpack.decode(receipt.result)
            if (redacted := self._redacted_result(result)) != result:
                with self._db.write() as txn:
                    receipts.RECEIPTS.put(txn, key, replace(receipt, result=msgspec.msgpack.encode(redacted)))

    def _redacted_result(self, result: Any) -> Any:
        if isinstance(result, list):
            return [self._redacted_result(item) for item in result]
        if not isinstance(result, dict):
            return result
        return {
            name: self._masker.value(item) if name in _TEXT_FIELDS else self._redacted_result(item)
            for name, item in result.items()
        }


def redacted_call(call: Call, masker: PhraseMasker) -> Call:
    return replace(
        call,
        input=masker.json_text(call.input),
        output=masker.json_text(call.output),
        error=masker.text(call.error),
        command=masker.text(call.command),
    )


def redacted_turn(turn: Turn, masker: PhraseMasker) -> Turn:
    return replace(turn, prompt=turn.prompt and masker.text(turn.prompt))
