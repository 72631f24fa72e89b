"""The loop that reads the kernel's requests and runs the adapter's handlers, one at a time.

pyfuse3's own way to wait for a request, through a trio lock and trio's scheduler, costs more than most requests. It
reaches trio through the module attribute `pyfuse3.trio`, so this puts a stand-in there that waits with a plain poll.

pyfuse3's loop is a coroutine, which is suspended only when a handler awaits `off_loop`. Another thread then takes that
coroutine, does the slow work and resumes it for the reply, while a new coroutine goes on reading requests.

This module and `pyfuse3_patches` depend on pyfuse3's inner workings, so pyproject.toml pins its version.
"""

import logging
import os
import select
import threading
import types
from collections.abc import Callable, Coroutine, Generator
from contextlib import suppress
from queue import SimpleQueue
from time import perf_counter, sleep
from typing import Any

import pyfuse3
import trio

from avfs_daemon.fuse.pyfuse3_patches import FuseDevice
from avfs_daemon.system import heap
from avfs_store.db.waiting import this_thread

log = logging.getLogger(__name__)

_SPIN_SECONDS = 0.0001
_PAUSE_SECONDS = 0.002
_IDLE_MILLISECONDS = 3000
_MAX_SPARE_THREADS = 4
# With these limits, one of pyfuse3's coroutines starts no other, and ends when it finds another waiting for requests.
_MIN_TASKS, _MAX_TASKS = 0, -(1 << 31)

_Work = Callable[[], None]
_Session = Coroutine[_Work, Exception | None, None]

between_requests = threading.Lock()
"""Take this lock to stop the loop with no request half done. Handlers run with it held."""

throttle = threading.Lock()
"""Hold this lock to make the loop pause before each request. The loop never waits for the holder."""


@types.coroutine
def off_loop(work: _Work) -> Generator[_Work, Exception | None, None]:
    """For a handler to await, with no lock held: run `work` on another thread, and serve other requests meanwhile."""
    if error := (yield work):
        raise error


class _NoLock:
    """Stands in for trio's lock. Only one coroutine reads requests, so there is nothing to keep apart."""

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, kind: object, error: object, traceback: object) -> None:
        pass


class _RequestWaiter:
    """Stands in for trio's `wait_readable`, which pyfuse3 calls before it reads each request."""

    def __init__(self, device: FuseDevice) -> None:
        self._device = device
        self._poll = select.poll()
        self._in_a_burst = False

    async def readable(self, descriptor: int) -> None:
        device = self._device
        if device.pending_patch:
            device.send_patched_reply(device.pending_patch)
        elif device.descriptor < 0:
            device.attach(descriptor)
            # The kernel withdraws the request of a killed client, also between poll and read. A blocking read would
            # then hold the GIL until the next request, and stop the autosave and control threads with it.
            os.set_blocking(descriptor, False)
            self._poll.register(device.descriptor, select.POLLIN)
        between_requests.release()
        try:
            self._until_request()
        finally:
            between_requests.acquire()
        device.requests_read += 1

    def _until_request(self) -> None:
        """Wait for a request. In a burst, spin first: the next comes sooner than a sleeping core wakes up."""
        poll = self._poll.poll
        if throttle.locked():
            sleep(_PAUSE_SECONDS)
        began = perf_counter()
        while self._in_a_burst and perf_counter() - began < _SPIN_SECONDS:
            if poll(0):
                return
            os.sched_yield()
        if not poll(_IDLE_MILLISECONDS):
            heap.release_freed_memory()
            poll()
        self._in_a_burst = perf_counter() - began < 2 * _SPIN_SECONDS


class _WaitingThreads:
    """One thread for each suspended request, so that a quick `fsync` never queues behind slow fetches."""

    def __init__(self, device: FuseDevice) -> None:
        self._device = device
        self._suspended: SimpleQueue[tuple[_Session, _Work]] = SimpleQueue()
        self._spare = 0  # guarded by `between_requests`

    def take(self, session: _Session, work: _Work) -> None:
        self._suspended.put((session, work))
        self._spare -= 1
        if self._spare < 0:
            try:
                self.add()
            except RuntimeError as error:
                log.warning("a request waits for others to end: %s", error)

    def add(self) -> None:
        threading.Thread(target=self._run, name="request", daemon=True).start()
        self._spare += 1

    def _run(self) -> None:
        while self._finish(*self._suspended.get()):
            pass

    def _finish(self, session: _Session, work: _Work) -> bool:
        """Do a request's work and resume its handler, until it has replied. Returns whether this thread stays."""
        while True:
            this_thread.may_wait, failure = True, None
            try:
                work()
            except Exception as error:
                failure = error
            this_thread.may_wait = False
            with between_requests:
                try:
                    work = session.send(failure)
                except StopIteration:
                    if patch := self._device.pending_patch:
                        self._device.send_patched_reply(patch)
                    stays = self._spare < _MAX_SPARE_THREADS
                    self._spare += stays
                    return stays


def serve(device: FuseDevice) -> None:
    """Answer requests on this thread until the filesystem is unmounted."""
    internals: dict[str, Any] = vars(pyfuse3)
    lowlevel = types.SimpleNamespace(
        wait_readable=_RequestWaiter(device).readable, current_task=threading.current_thread
    )
    internals["trio"] = types.SimpleNamespace(
        Lock=_NoLock, lowlevel=lowlevel, ClosedResourceError=trio.ClosedResourceError
    )
    threads = _WaitingThreads(device)
    threads.add()  # So that there is one, also when the system allows no more.
    this_thread.may_wait = False
    try:
        with between_requests, suppress(StopIteration):
            while True:
                session: _Session = internals["_session_loop"](None, _MIN_TASKS, _MAX_TASKS)
                with suppress(BlockingIOError):  # The request was withdrawn.
                    threads.take(session, session.send(None))
    finally:
        this_thread.may_wait = True
