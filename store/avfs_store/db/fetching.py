"""Asking the daemon for an object that has been evicted, or that a lazy pull has not fetched yet.

Any process that reads the store can ask, over a socket in the store's folder. The daemon's `lazy_fetch` answers.
"""

import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from avfs_common.errors import Damaged, FailedPrecondition
from avfs_store.db import waiting
from avfs_store.db.ids import ObjectId

DONE, DAMAGED, FAILED = b"+", b"!", b"-"
"""How an answer starts. The reason for a failure follows."""

_ANSWER_SECONDS = 30.0
_DAEMON_SECONDS = 3.0  # it may be restarting
_REST_SECONDS = 2.0

# The kernel repeats a failed read, and a program goes on to its next file. Neither should wait all over again.
_failures: dict[Path, tuple[float, str]] = {}


class NotFetched(FailedPrecondition):
    """The object is still on a remote, and this reader was told not to fetch."""


def sources(store: Path) -> Path:
    """Return the path of the file that lists the remotes that have the objects which the store lacks."""
    return store / "remotes" / "lazy"


@contextmanager
def address(store: Path) -> Iterator[str]:
    """Give a path to the fetch socket that fits in a socket address, however long the store's own path is."""
    descriptor = os.open(store, os.O_PATH)
    try:
        yield f"/proc/self/fd/{descriptor}/fetch.sock"
    finally:
        os.close(descriptor)


def request(store: Path, object_id: ObjectId, name: str) -> None:
    """Ask the daemon to fetch an object, and wait until it is stored. Never call inside a write transaction."""
    waiting.wait_for(partial(_fetch, store, object_id, name))


def _fetch(store: Path, object_id: ObjectId, name: str) -> None:
    until, reason = _failures.get(store, (0.0, ""))
    if time.monotonic() >= until:
        answer = _ask(store, object_id)
        if answer == DONE:
            return
        reason = answer[1:].decode(errors="replace") or "the daemon ended"
        if answer.startswith(DAMAGED):
            raise Damaged(f"{name} cannot be fetched: {reason}")
        _failures[store] = (time.monotonic() + _REST_SECONDS, reason)
    raise FailedPrecondition(f"{name} has not been fetched yet: {reason}", "try again when the remote is back")


def _ask(store: Path, object_id: ObjectId) -> bytes:
    deadline = time.monotonic() + _DAEMON_SECONDS
    while True:
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection, address(store) as path:
                connection.settimeout(_ANSWER_SECONDS)
                connection.connect(path)
                connection.send(object_id)
                return connection.recv(4096)
        except TimeoutError:
            return FAILED + b"the remote does not answer"
        except OSError:
            if not sources(store).exists():
                return FAILED + b"this store does not know its remote, until 'avfs pull WS URL'"
            if time.monotonic() > deadline:
                return FAILED + b"the daemon is not running"
            time.sleep(0.05)
