"""Receipts, which make a request id an idempotency key: a retry gets the first answer, and changes nothing.

A receipt is written in the same transaction as its change.
"""

import time

import msgspec

from avfs_common.errors import InvalidArgument, Reason, quoted
from avfs_store.db.database import Records, Txn
from avfs_store.db.tables import Table

MAX_REQUEST_ID_BYTES = 256


class Conditions(msgspec.Struct, frozen=True):
    """The guard that a caller sends with a change: its request id, and the head that it expects."""

    id: str = ""
    fingerprint: bytes = b""  # of the whole request, to tell a retry from a reused id
    if_head: str = ""  # hex digits that the head must start with
    pid: int = 0  # the caller's process, if the daemon can see it: the change belongs to that process's call
    if_version: str = ""  # what `workspaces.version` must give for the live state


class Receipt(msgspec.Struct, frozen=True):
    time: int
    fingerprint: bytes
    result: bytes


RECEIPTS = Records(Table.REQUESTS, Receipt)


def earlier_result(txn: Txn, request: Conditions) -> bytes | None:
    """Return the encoded result of the request if it has been done, or None. An id that is reused is an error."""
    receipt = RECEIPTS.get(txn, request.id.encode()) if request.id else None
    if receipt is None:
        return None
    if receipt.fingerprint != request.fingerprint:
        given = request.id.rpartition("\0")[2]  # without the scope of a token
        raise InvalidArgument(
            f"request id {quoted(given)} was used for another request",
            "give each change its own id",
            reason=Reason.REQUEST_ID_REUSED,
        )
    return receipt.result


def record(txn: Txn, request: Conditions, result: object) -> None:
    """Store the result of a request, if the request has an id."""
    if request.id:
        RECEIPTS.put(
            txn, request.id.encode(), Receipt(time.time_ns(), request.fingerprint, msgspec.msgpack.encode(result))
        )


def forget(txn: Txn, request: Conditions) -> None:
    """Delete a request's receipt, so that a retry runs again."""
    if request.id:
        txn.delete(Table.REQUESTS, request.id.encode())
