"""Workers that die, freeze, lose their mounts or outlive their daemon."""

import os
import re
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

import pytest
from msgspec.structs import replace

import avfs
from avfs._api import base
from avfs_common.home import Home
from avfs_daemon.fuse import mountpoints
from avfs_daemon.system import processes
from avfs_daemon.workers import control, supervisor
from avfs_daemon.workspace.operations.snapshots import Snapshot
from tests.support.daemons import wait_until


def mounted(path):
    return mountpoints.is_mounted(os.fsencode(path))


def parent_of(pid):
    with suppress(OSError):
        return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def children_of(parent):
    return [int(pid) for pid in os.listdir("/proc") if pid.isdecimal() and parent_of(pid) == parent]


def test_sigterm_saves_and_unmounts_and_the_next_start_mounts_again(daemon, tmp_path):
    ws = daemon.client.create("ws", at=tmp_path / "here")
    left = daemon.client.create("left")
    left.unmount()
    path, worker = ws.path, daemon.worker_pid("ws")
    # Closing a file whose mount has gone is an error.
    with suppress(OSError), open(path / "open", "wb", buffering=0) as file:
        file.write(b"never synced")
        daemon.stop(signal.SIGTERM)
        assert not mounted(path)
        wait_until(lambda: processes.start_time(worker) is None)
    daemon.run("daemon", "start")
    assert (path / "open").read_bytes() == b"never synced"
    assert [row["workspace"] for row in daemon.json("daemon status")[0]["workers"]] == ["ws"]


@pytest.mark.parametrize("signal_number", [signal.SIGHUP, signal.SIGKILL])
def test_a_new_daemon_finds_the_workers_and_disturbs_no_open_file(daemon, signal_number):
    ws = daemon.client.create("ws")
    worker = daemon.worker_pid("ws")
    with open(ws.path / "log", "wb", buffering=0) as file:
        file.write(b"before ")
        if signal_number == signal.SIGKILL:
            daemon.stop(signal_number)
        else:
            os.kill(daemon.pid(), signal_number)
            wait_until(lambda: daemon.log().count("serving") == 2)
        file.write(b"after")
        daemon.run("snapshot", "ws")
    assert daemon.run("cat", "ws@head", "log").stdout == "before after"
    assert daemon.worker_pid("ws") == worker


def test_a_killed_worker_is_replaced_unasked_and_its_neighbour_never_notices(shared, client):
    ws, neighbour = client.create("ws"), client.create("neighbour")
    path = ws.path
    ws.write("kept", b"acknowledged")
    with open(neighbour.path / "log", "wb", buffering=0) as file:
        os.kill(killed := shared.worker_pid("ws"), signal.SIGKILL)
        wait_until(lambda: "mounting it again" in shared.log() and shared.worker_pid("ws") != killed)
        file.write(b"undisturbed")
    assert ((path / "kept").read_bytes(), neighbour.read("log")) == (b"acknowledged", b"undisturbed")


def test_a_change_sent_as_its_worker_is_killed_goes_to_the_next(shared, ws):
    for number in range(5):
        os.kill(shared.worker_pid("ws"), signal.SIGKILL)
        ws.write("count", b"%d" % number)
        assert (ws.path / "count").read_bytes() == b"%d" % number


def test_a_workspace_that_is_unmounted_by_hand_is_saved_and_stays_unmounted(shared, ws):
    path = ws.path
    (path / "a").write_text("unsaved")
    subprocess.run(["fusermount3", "-u", path], check=True, timeout=30)
    wait_until(lambda: "unmounted from outside" in shared.log())
    assert (ws.read("a"), mounted(path), shared.client.status().workers) == (b"unsaved", False, ())


def test_a_lazy_unmount_from_outside_does_not_pass_for_a_mount(ws):
    path = ws.path
    with suppress(OSError), open(path / "held", "wb", buffering=0) as file:
        file.write(b"kept")
        subprocess.run(["fusermount3", "-uz", path], check=True, timeout=30)
        assert ws.info().path is None
    assert (ws.mount() / "held").read_bytes() == b"kept"


def test_a_mount_is_followed_when_a_folder_above_it_is_renamed(client, tmp_path):
    ws = client.create("ws", at=tmp_path / "old/ws")
    (tmp_path / "old").rename(tmp_path / "new")
    assert ws.info().path == tmp_path / "new/ws"
    (tmp_path / "new").rename(tmp_path / "newer")
    ws.unmount()
    assert os.listdir(tmp_path / "newer/ws") == []


def test_mounting_again_hides_neither_files_nor_another_daemons_mount(daemon, client, tmp_path):
    for name in ("taken", "filled"):
        daemon.client.create(name, at=tmp_path / name)
    own = daemon.client.create("own").path
    daemon.stop()
    client.create("theirs", at=tmp_path / "taken").write("theirs", b"")
    own.mkdir()
    for folder in (tmp_path / "filled", own):
        (folder / "precious").write_text("x")
    errors = {info.name: info.mount_error for info in daemon.client.list()}
    assert "not empty" in errors["filled"] and "in the workspace mounted at" in errors["taken"]
    assert [os.listdir(path) for path in (tmp_path / "taken", tmp_path / "filled", own)] == [
        ["theirs"],
        ["precious"],
        [],
    ]
    assert len(list(own.parent.glob("own~strays-*/precious"))) == 1


def test_stopping_after_a_crash_of_the_daemon_still_saves_and_unmounts(daemon):
    path = daemon.client.create("ws").path
    daemon.stop(signal.SIGKILL)
    daemon.run("daemon", "stop")
    assert not mounted(path)


def test_a_frozen_worker_holds_up_neither_a_restart_nor_other_workspaces_deadlines(daemon):
    frozen, other = daemon.client.create("frozen"), daemon.client.create("other")
    frozen.begin_call("tool", deadline=1)
    worker = daemon.worker_pid("frozen")
    os.kill(worker, signal.SIGSTOP)
    try:
        daemon.stop(signal.SIGKILL)
        (other.path / "work").write_text("x")
        other.status()
        other.begin_call("tool", deadline=0.5)
        (other.path / "more").write_text("x")
        wait_until(lambda: not other.status() or other.timeline()[0].status == "interrupted")
    finally:
        os.kill(worker, signal.SIGCONT)
    assert wait_until(lambda: frozen.timeline()[0].status == "interrupted")


def test_a_change_gives_up_on_a_mount_that_does_not_come_back_and_says_why(store, tmp_path, monkeypatch):
    monkeypatch.setattr(supervisor, "_PATIENCE_SECONDS", 0.1)
    monkeypatch.setattr(supervisor, "_LONGEST_COMEBACK_SECONDS", 0)
    home = Home(str(tmp_path))
    workspace = replace(store.create("slow"), mount_path=os.fsencode(tmp_path / "mount"))
    workers = supervisor.Supervisor(store.reader, home)
    # As with a stopped worker, the socket takes the connection, and nothing answers.
    with socket.socket(socket.AF_UNIX) as silent:
        with control.address(os.fsencode(f"{home.run}/workers"), workspace.id) as address:
            silent.bind(address)
        silent.listen()
        try:
            workers.resume([workspace])
            wait_until(lambda: workers.worker_or_delay(workspace)[1])
            with pytest.raises(avfs.FailedPrecondition, match=r"slow is not mounted: still waiting.*its worker"):
                workers.perform(workspace, Snapshot())
        finally:
            workers.close([])
    wait_until(lambda: workers.mount_error(workspace))


@pytest.mark.outside
@pytest.mark.parametrize("delayed", ["its worker", "a new worker"])
def test_a_mount_that_is_slow_to_come_back_is_explained_and_waited_for(daemon, monkeypatch, delayed):
    path = daemon.client.create("slow").path
    worker = daemon.worker_pid("slow")
    if delayed == "its worker":
        daemon.stop(signal.SIGKILL)
        stopped = [worker]
    else:
        # The process that forks workers, and the spare that is to be the next one.
        forker = parent_of(worker)
        assert b"forkserver" in Path(f"/proc/{forker}/cmdline").read_bytes()
        wait_until(lambda: len(children_of(forker)) == 2)
        stopped = [forker, *children_of(forker)]
    with ThreadPoolExecutor() as pool:
        try:
            for pid in stopped:
                os.kill(pid, signal.SIGSTOP)
            if delayed == "a new worker":
                os.kill(worker, signal.SIGKILL)
            wait_until(lambda: daemon.client.workspace("slow").info().mounting)
            slow = daemon.client.workspace("slow")
            assert re.search(f"slow is not mounted yet: still waiting.*for {delayed}", daemon.run("list").stderr)
            with monkeypatch.context() as patch, pytest.raises(avfs.FailedPrecondition, match="still waiting"):
                patch.setattr(base, "_MOUNT_WAIT_SECONDS", 0)
                _ = slow.path
            waiting = pool.submit(lambda: slow.path)
            assert wait([waiting], 0.3).not_done
        finally:
            for pid in stopped:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGCONT)
        assert waiting.result() == path
    assert (slow.info().mounting, slow.info().mount_error) == (False, None)
