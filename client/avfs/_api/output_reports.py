"""Telling the daemon a running command's latest output, so that others can watch it."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

from avfs._transport.connection import Connection
from avfs_common.errors import Error
from avfs_proto.v1 import calls_pb2 as pb

_TAIL_BYTES = 20 << 10
"""More than the daemon keeps, so that it masks a secret before it cuts through one."""
_EVERY_SECONDS = 0.4
_REPEAT_AFTER = 10
"""After so many quiet rounds the same output is sent again, because a daemon that restarts forgets it."""


@contextmanager
def reporting(
    connection: Connection, workspace: str, call: int, streams: Mapping[str, bytearray]
) -> Iterator[Callable[[], None]]:
    """Report the ends of `streams` during the block, from the first time that the block's value is called.

    A thread does it and ignores failures, so a daemon that is slow or away never holds the command up.
    """
    ended = threading.Event()

    def report() -> None:
        sent, quiet = None, 0
        while not ended.wait(_EVERY_SECONDS):
            stdout, stderr = (bytes(streams[name][-_TAIL_BYTES:]) for name in ("stdout", "stderr"))
            request = pb.ReportOutputRequest(workspace=workspace, id=call, stdout=stdout, stderr=stderr)
            quiet = quiet + 1 if request == sent else 0
            if quiet % _REPEAT_AFTER == 0:
                with suppress(Error):
                    connection.once("Calls/ReportOutput", request, pb.ReportOutputResponse)
                    sent = request

    thread = threading.Thread(target=report, name="output reports", daemon=True)

    def start() -> None:
        if thread.ident is None:
            with suppress(RuntimeError):  # There is no thread to be had, and the command matters more.
                thread.start()

    try:
        yield start
    finally:
        ended.set()
