"""An edit's `append` and `set_mtime`, beside other clients and programs on the mount."""

import os
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import avfs
from avfs import Reason


def append(workspace, path, data, **options):
    with workspace.edit(**options) as edit:
        edit.append(path, data)
    return edit


@pytest.mark.parametrize("mount", [False, True])
def test_appends_that_race_lose_nothing(client, mount):
    workspace, lines = client.create("w", mount=mount), [f"{number}\n" for number in range(40)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda line: append(workspace, "log", line), lines))
    assert sorted(workspace.read("log").decode().splitlines(keepends=True)) == sorted(lines)


def test_a_mount_shows_an_append_under_every_name_and_can_go_on_from_it(ws):
    big = random.Random(0).randbytes(3 << 20)
    (ws.path / "log").write_bytes(b"1")
    os.link(ws.path / "log", ws.path / "hard")
    assert (ws.path / "hard").read_bytes() == b"1"
    append(ws, "log", big)
    with open(ws.path / "hard", "ab") as log:
        log.write(b"3")
    assert (ws.path / "log").read_bytes() == ws.read("hard") == b"1" + big + b"3"
    assert (ws.path / "log").stat().st_nlink == 2


@pytest.mark.parametrize("name", ["log", "hard", "link"])
def test_an_append_does_not_cut_off_a_program_that_is_writing(ws, name):
    with open(ws.path / "log", "ab", buffering=0) as log:
        log.write(b"1")
        os.link(ws.path / "log", ws.path / "hard")
        os.symlink("log", ws.path / "link")
        with pytest.raises(avfs.Conflict, match=f"open for writing .*pid {os.getpid()}") as raised:
            append(ws, name, b"x")
        assert raised.value.reason == Reason.FILE_OPEN
        append(ws, name, b"")
        append(ws, "other", b"x")
        log.write(b"2")
    append(ws, name, b"3")
    assert ws.read("log") == (ws.path / "log").read_bytes() == b"123"


def test_a_shell_that_reopens_a_log_loses_no_line_to_several_appenders(ws):
    script = "for n in $(seq 300); do echo m$n >> log && echo m$n; sleep 0.002; done"
    with subprocess.Popen(["bash", "-c", script], cwd=ws.path, stdout=subprocess.PIPE) as shell:

        def keep_appending(_):
            while shell.poll() is None:
                with suppress(avfs.Conflict):
                    append(ws, "log", b"api\n")

        with ThreadPoolExecutor(3) as pool:
            list(pool.map(keep_appending, range(3)))
        written = shell.stdout.read().split()
    lines = ws.read("log").split()
    assert written and b"api" in lines
    assert [line for line in lines if line != b"api"] == written


def test_a_reader_does_not_stop_an_append(ws):
    ws.write("log", b"1")
    with open(ws.path / "log", "rb") as reader:
        append(ws, "log", b"2")
        assert (reader.read(), (ws.path / "log").read_bytes()) == (b"1", b"12")
        with open(f"/proc/self/fd/{reader.fileno()}", "r+b") as reopened:
            assert reopened.read() == b"1"


def test_a_retry_appends_once_and_an_undo_takes_it_back(ws):
    ws.write("log", b"1\n")
    first, again = (append(ws, "log", b"2\n", tool="note", request_id="once") for _ in range(2))
    assert (ws.read("log"), again.call) == (b"1\n2\n", first.call)
    ws.undo(first.call)
    assert (ws.path / "log").read_bytes() == b"1\n"


def test_appends_cannot_pass_the_quota(client):
    workspace = client.create("w", mount=False, quota=1 << 20)
    append(workspace, "log", b"x" * 600_000)
    with pytest.raises(avfs.QuotaExceeded):
        append(workspace, "log", b"y" * 600_000)
    assert workspace.stat("log").size == 600_000


def test_setting_a_time_keeps_a_writer_attached(ws):
    (ws.path / "folder").mkdir()
    with open(ws.path / "folder/log", "ab", buffering=0) as log:
        log.write(b"1")
        with ws.edit() as edit:
            edit.set_mtime("folder/log", -5)
            edit.set_mtime("folder", 7)
        assert [(ws.path / name).stat().st_mtime_ns for name in ("folder/log", "folder")] == [-5, 7]
        log.write(b"2")
    assert ws.read("folder/log") == b"12"


@pytest.mark.parametrize(("path", "time", "cause"), [("absent", 0, "no path"), ("", 1 << 63, "1677 to 2262")])
def test_an_impossible_time_is_refused(ws, path, time, cause):
    with pytest.raises(avfs.Error, match=cause), ws.edit() as edit:
        edit.set_mtime(path, time)
