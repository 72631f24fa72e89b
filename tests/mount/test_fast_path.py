"""What the kernel has learnt it answers alone. A stopped worker proves that, with no clock."""

import os
import select

import pytest

from tests.daemons import sh
from tests.mount.programs import ask, hear, stopped


def test_repeated_stats_reach_no_worker_even_after_a_snapshot_and_a_write_elsewhere(shared, ws):
    sh("mkdir -p a/b other; echo text > a/b/file", ws.path)
    look = "stat -c '%n %s' a a/b/file; test ! -e a/b/missing"
    expected = sh(look, ws.path)
    ws.snapshot()
    ws.write("other/file", b"")
    os.stat(ws.path)
    with stopped(shared.worker_pid("ws")):
        assert sh(look, ws.path, timeout=20) == expected


@pytest.mark.parametrize("reopened", [False, True])
def test_reading_again_reaches_no_worker(shared, ws, programs, reopened):
    code = """
        import os, sys
        for step in sys.stdin:
            if step.startswith("open"):
                descriptor = os.open("file", os.O_RDONLY)
                print(os.fstat(descriptor).st_size)
            else:
                print(len(os.pread(descriptor, 300_000, 0)))
    """
    ws.write("file", os.urandom(300_000))
    reader = programs.python(code, cwd=ws.path)
    for step in ["open", "read"] + ["open"] * reopened:
        assert ask(reader, step) == "300000"
    with stopped(shared.worker_pid("ws")):
        print("read", file=reader.stdin, flush=True)
        assert select.select([reader.stdout], [], [], 20)[0], "the read waits for the worker"
    assert hear(reader) == "300000"


def test_a_listing_that_was_read_before_shows_each_later_change(ws):
    """A listing brings attributes along, and the kernel believes them over those that it has."""

    def listed():
        for _ in range(3):
            found = sh("find . -mindepth 1 -printf '%P %s %m %n\\n' | sort", ws.path).splitlines()
        return found

    sh("umask 022; mkdir d; echo 1 > f; echo 1 > g", ws.path)
    first = ws.snapshot()
    assert listed() == ["d 4096 755 2", "f 2 644 1", "g 2 644 1"]
    sh("echo 22 >> f; chmod 600 g; umask 022; mkdir d/e; ln g d/h", ws.path)
    changed = ["d 4096 755 3", "d/e 4096 755 2", "d/h 2 600 2", "f 5 644 1", "g 2 600 2"]
    assert listed() == changed
    ws.snapshot()
    assert listed() == changed
    ws.restore(first)
    assert listed() == ["d 4096 755 2", "f 2 644 1", "g 2 644 1"]
