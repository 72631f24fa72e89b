"""When the wait for write-back ends, on any kernel. A pipe stands in for the device: a byte in it is a request."""

import mmap
import os
import threading

import pytest

from avfs_daemon.fuse.pyfuse3_patches import FuseDevice
from avfs_daemon.fuse.request_loop import between_requests
from avfs_daemon.fuse.write_backlog import WriteBacklog, kernel_copies_pages
from tests.support.daemons import wait_until
from tests.support.live_workspace import Live

PAGE, HANDLE, QUIET = mmap.PAGESIZE, 7, 512


class Waiting:
    """A wait on a mount that has a request ready, and a mappable file of four pages."""

    def __init__(self):
        self.device = FuseDevice()
        self.device.descriptor, self.kernel = os.pipe()
        os.write(self.kernel, b"r")
        self.backlog = WriteBacklog(self.device, lambda: {HANDLE: 4 * PAGE})
        self.thread = threading.Thread(target=self.backlog.wait, daemon=True)
        self.thread.start()
        wait_until(lambda: self.backlog.expected)

    def serve(self, count, write=None, *, releases=False):
        with between_requests:
            for _ in range(count):
                self.device.requests_read += 1
                self.backlog.releases += releases
                if write:
                    self.backlog.note_write(*write)

    def suspend(self, kind, count):
        with between_requests:
            self.backlog.suspended[kind] = count

    def empty_the_queue(self):
        with between_requests:
            os.read(self.device.descriptor, 1)

    def goes_on(self):
        self.thread.join(0.05)
        return self.thread.is_alive()

    def ends(self):
        self.thread.join(30)
        return not self.thread.is_alive() and not self.backlog.expected


@pytest.fixture
def wait():
    wait = Waiting()
    yield wait
    wait.backlog.loop_has_ended = True
    wait.thread.join()
    os.close(wait.device.descriptor)
    os.close(wait.kernel)


def test_it_ends_when_the_queue_is_empty(wait):
    assert wait.goes_on()
    wait.empty_the_queue()
    assert wait.ends()


def test_it_ends_when_nobody_serves_the_queue(wait):
    wait.backlog.loop_has_ended = True
    assert wait.ends()


def test_on_a_busy_mount_each_page_starts_the_count_again(wait):
    wait.serve(QUIET - 1)
    wait.serve(1, (HANDLE, 3 * PAGE, PAGE))
    wait.serve(QUIET - 1)
    assert wait.goes_on()
    wait.serve(1)
    assert wait.ends()


@pytest.mark.parametrize("write", [(HANDLE + 1, 0, PAGE), (HANDLE, 1, PAGE), (HANDLE, 4 * PAGE, PAGE)])
def test_a_write_that_cannot_be_write_back_does_not_hold_it_up(wait, write):
    wait.serve(QUIET, write)
    assert wait.ends()


def test_a_program_that_overwrites_a_file_for_ever_holds_it_up_for_twice_the_file(wait):
    wait.serve(8 + QUIET - 1, (HANDLE, 0, 1))
    assert wait.goes_on()
    wait.serve(1, (HANDLE, 0, 1))
    assert wait.ends()


def test_releases_show_no_progress(wait):
    wait.serve(10 * QUIET, releases=True)
    assert wait.goes_on()


@pytest.mark.parametrize(("kind", "count"), [("write", 1), ("read", 12)])
def test_it_waits_for_suspended_requests_that_may_be_write_back_or_block_it(wait, kind, count):
    wait.suspend(kind, count)
    wait.empty_the_queue()
    wait.serve(QUIET)
    assert wait.goes_on()
    wait.suspend(kind, count - 1)
    assert wait.ends()


def test_writers_who_often_wait_for_room_do_not_hold_it_up_for_ever(wait):
    wait.serve(QUIET - 1)
    wait_until(lambda: wait.backlog._quiet == QUIET - 1)
    wait.suspend("write", 1)
    assert wait.goes_on()
    wait.suspend("write", 0)
    wait.serve(1)
    assert wait.ends()


def test_the_write_back_of_a_deleted_file_counts_since_it_may_be_ahead_in_the_queue(store):
    with Live(store, store.create("agent")) as live:
        live.put(b"file", b"12345")
        live.open(b"file", os.O_RDONLY)
        live.open(b"file", os.O_WRONLY)
        handle = live.open(b"file", os.O_RDWR)
        live.remove(b"file")
        assert live.vfs.mappable_sizes() == {handle: 5}


@pytest.mark.parametrize(
    ("release", "copies"),
    [("5.15.167.4-microsoft-standard-WSL2", True), ("6.8.0-45-generic", True), ("6.16-rc1", False), ("7.0.0", False)],
)
def test_only_older_kernels_need_it(release, copies):
    assert kernel_copies_pages(release) == copies
