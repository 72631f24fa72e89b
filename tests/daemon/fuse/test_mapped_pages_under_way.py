"""Mapped pages that the kernel has begun to write back. Before Linux 6.16, nothing in the kernel waits for them."""

import pytest

from tests.support.inventory import remount
from tests.support.processes import ask, hear

PAGES = 4096

# Every other page, so that each takes a request of its own. The descriptor is closed first, because closing waits.
MAPPER = f"""
    import ctypes, os, sys
    libc = ctypes.CDLL(None)
    libc.mmap.restype = ctypes.c_void_p
    size = {PAGES} * 8192
    descriptor = os.open("file", os.O_RDWR)
    address = libc.mmap(None, size, 3, 1, descriptor, ctypes.c_long(0))
    os.close(descriptor)
    for offset in range(0, size, 8192):
        ctypes.memset(address + offset, ord("b"), 1)
    folder = os.open(".", os.O_RDONLY)
    others = [os.open(".", os.O_RDONLY) for _ in range(int(sys.argv[2]))]
    os.chdir("/")
    input("dirty\\n")
    os.closerange(folder + 1, 1024)
    if sys.argv[1] == "syncfs":
        libc.syncfs(folder)
    os.close(folder)
    if sys.argv[1] == "munmap":
        libc.munmap(ctypes.c_void_p(address), size)
    if sys.argv[1] == "exit":
        os._exit(0)
    input("begun\\n")
"""

BUSY = """
    import os, sys, threading
    def repeat(descriptor):
        while True:
            os.pwrite(descriptor, b"x", 1) if sys.argv[1] == "write" else os.statvfs(".")
    for number in range(6):
        threading.Thread(target=repeat, args=[os.open(f"busy-{number}", os.O_CREAT | os.O_RDWR)]).start()
    print("busy")
"""


@pytest.fixture
def begin_write_back(ws, programs):
    (ws.path / "file").write_bytes(bytes(PAGES * 8192))
    ws.snapshot()

    def begin(cause, closes=0):
        mapper = programs.python(MAPPER, cause, closes, cwd=ws.path)
        assert hear(mapper) == "dirty"
        assert ask(mapper) == ("" if cause == "exit" else "begun")

    return begin


@pytest.mark.parametrize("cause", ["munmap", "exit", "syncfs"])
def test_a_snapshot_waits_for_them(ws, begin_write_back, cause):
    begin_write_back(cause)
    assert ws.read("file", ws.snapshot()).count(b"b") == PAGES


def test_a_snapshot_waits_for_them_behind_many_closed_descriptors(ws, begin_write_back):
    begin_write_back("munmap", closes=1000)
    assert ws.read("file", ws.snapshot()).count(b"b") == PAGES


@pytest.mark.parametrize("request_kind", ["statfs", "write"])
def test_a_snapshot_waits_for_them_but_not_for_a_busy_mount_to_rest(ws, programs, begin_write_back, request_kind):
    assert hear(programs.python(BUSY, request_kind, cwd=ws.path)) == "busy"
    begin_write_back("munmap")
    assert ws.read("file", ws.snapshot()).count(b"b") == PAGES


def test_a_restore_keeps_them_in_history(ws, begin_write_back):
    before = ws.snapshot()
    begin_write_back("munmap")
    ws.restore(before)
    assert ws.read("file", "head~1").count(b"b") == PAGES
    assert b"b" not in (ws.path / "file").read_bytes()


def test_an_unmount_waits_for_them(ws, begin_write_back):
    begin_write_back("munmap")
    remount(ws)
    assert (ws.path / "file").read_bytes().count(b"b") == PAGES


def test_an_unmount_by_force_waits_for_them(ws, begin_write_back):
    begin_write_back("munmap")
    ws.unmount(force=True)
    assert ws.read("file").count(b"b") == PAGES
