"""Ending an upload that has stopped moving, and none that is only slow.

obstore reports no progress within a request, and its timeouts cover all of the sending. But the kernel counts, for
each connection, the bytes that the other side has acknowledged. We cannot tell which of this process's connections
carries an upload, so the upload lives as long as any that could: one that has kept sending since the upload began.
"""

import asyncio
import os
import socket
import stat
import struct
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple

from avfs_daemon.remotes.cloud_answers import Failure

# From Linux's struct tcp_info: state, unacked, bytes_acked and notsent_bytes.
_TCP_INFO = struct.Struct("=B23xI92xQ16xI")
_LISTENING = 10
_LONGEST_INTERVAL = 5.0
_LEAST_PROGRESS = 2048
"""Fewer bytes than this, within one timeout, are the small requests of some other connection."""
_SLOWEST_RATE = 8 << 10
"""The bytes a second that an upload is given where the kernel keeps no counts."""


class _Sending(NamedTuple):
    acknowledged: int
    waiting: bool
    """Whether the kernel still holds bytes that the other side has not acknowledged."""


def run(upload: Callable[[], Awaitable[object]], size: int, timeout: float) -> None:
    """Run an upload of `size` bytes. Raises `Failure` once it has been silent for `timeout` seconds."""

    async def watched() -> None:
        running, watch = asyncio.ensure_future(upload()), _Watch(size, timeout)
        while not (await asyncio.wait([running], timeout=min(timeout / 4, _LONGEST_INTERVAL)))[0]:
            if not watch.is_alive():
                running.cancel()
                raise Failure(f"an upload timed out: nothing moved for {timeout:g} s", broken=True, silent=True)
        running.result()

    asyncio.run(watched())


class _Watch:
    """The connections that may carry one upload, each with its count and the time at which that last rose."""

    def __init__(self, size: int, timeout: float) -> None:
        self._size, self._timeout, self._began = size, timeout, time.monotonic()
        self._moved: dict[int, tuple[int, float]] = {}
        self._has_counts = False

    def is_alive(self) -> bool:
        now, connections = time.monotonic(), _outgoing_connections()
        self._has_counts |= bool(connections)
        if not self._has_counts:
            return now < self._began + self._timeout + self._size / _SLOWEST_RATE
        is_starting = now < self._began + self._timeout
        moving = {}
        for inode, sending in connections.items():
            if inode not in self._moved and not is_starting:
                continue
            count, moment = self._moved.get(inode, (0, self._began))
            if sending.acknowledged >= count + _LEAST_PROGRESS:
                count, moment = sending.acknowledged, now
            # When all has been acknowledged, a buffer on the way may still be passing it on at the link's pace.
            draining = 0 if sending.waiting else min(moment - self._began, self._timeout)
            if now < moment + self._timeout + draining:
                moving[inode] = count, moment
        self._moved = moving
        return is_starting or bool(moving)


def _outgoing_connections() -> dict[int, _Sending]:
    """Read the counts of the TCP connections that this process has made, by their inodes."""
    found, listening = [], set()
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError, struct.error):
            status = os.fstat(descriptor)
            if not stat.S_ISSOCK(status.st_mode):
                continue
            borrowed = socket.socket(fileno=descriptor)
            try:
                info = borrowed.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
                port = borrowed.getsockname()[1]
            finally:
                borrowed.detach()
            state, in_flight, acknowledged, unsent = _TCP_INFO.unpack(info)
            if state == _LISTENING:
                listening.add(port)
            elif acknowledged:
                found.append((status.st_ino, port, _Sending(acknowledged, bool(in_flight or unsent))))
    return {inode: sending for inode, port, sending in found if port not in listening}
