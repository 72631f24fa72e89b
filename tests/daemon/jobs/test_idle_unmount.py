"""Idle workspaces are unmounted."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from avfs_common import placeholder
from tests.support.daemons import Daemon, wait_until

pytestmark = pytest.mark.alone


@pytest.fixture(scope="module")
def idling():
    with Daemon() as daemon:
        Path(daemon.home.config).write_text('[mounts]\nidle_timeout = "1s"')
        yield daemon


def is_idle(daemon, name):
    # By the list, because asking about the workspace itself is a use of it.
    return next(info.idle for info in daemon.client.list() if info.name == name)


def outwait(daemon, name, meanwhile=lambda: None):
    """Until a workspace that is made now has gone idle, twice over."""
    witness = daemon.client.create(name)
    for _ in range(2):
        witness.mount()
        wait_until(lambda: meanwhile() or is_idle(daemon, name))


def test_an_idle_workspace_keeps_its_data_and_comes_back_where_it_was(idling):
    ws = idling.client.create("rests", at=idling.folder / "chosen")
    path = ws.path
    (path / "file").write_text("unsnapshotted")

    def monitored():
        with suppress(OSError):
            os.statvfs(path)
        return is_idle(idling, "rests")

    wait_until(monitored)
    assert not path.exists()
    assert not idling.client.restart_daemon().workers
    assert ws.read("file") == b"unsnapshotted"
    assert idling.run("path", "rests").stdout == f"{path}\n"
    wait_until(lambda: is_idle(idling, "rests"))
    assert (ws.path / "file").read_text() == "unsnapshotted"
    ws.unmount()
    assert not is_idle(idling, "rests")


def test_a_workspace_that_is_used_in_any_way_stays_mounted(idling):
    held = os.open(idling.client.create("held").path, os.O_RDONLY)
    idling.client.create("calling").begin_call("think")
    bound, elsewhere = idling.client.create("bound").path, idling.folder / "elsewhere"
    elsewhere.mkdir()
    unshare = ["unshare", "--mount", *["--map-root-user"] * (os.getuid() != 0)]
    container = [*unshare, "sh", "-c", f"mount --bind {bound} {elsewhere} && echo && exec cat"]
    with subprocess.Popen(container, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        read = idling.client.create("read").path / "file"
        read.touch()
        outwait(idling, "witness", read.read_bytes)
        assert {worker.workspace for worker in idling.client.status().workers} == {"held", "calling", "bound", "read"}
    os.close(held)
    wait_until(lambda: all(is_idle(idling, name) for name in ("held", "bound", "read")))


def test_an_adopted_folder_outlasts_idleness_and_comes_back_with_the_daemon(daemon, tmp_path):
    Path(daemon.home.config).write_text('[mounts]\nidle_timeout = "0.2s"\n')
    (folder := tmp_path / "shop").mkdir()
    (folder / "a").write_text("a")
    ws = daemon.client.adopt(folder)
    try:
        other = daemon.client.create("other").path
        wait_until(lambda: not other.exists())
        assert folder.is_mount()
        daemon.stop()
        assert os.listdir(folder) == [placeholder.NOTE]
        daemon.run("daemon", "start")
        assert (folder / "a").read_text() == "a"
    finally:
        daemon.run("release", ws.name)
