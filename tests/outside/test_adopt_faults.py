"""Adopted folders and deleted workspaces under kills, restarts and a full disk, and for an ordinary user."""

import itertools
import os
import shutil
import signal
import subprocess
import sys
from contextlib import nullcontext

import pytest

import avfs
from avfs_common import placeholder
from tests.support import killed_at_step
from tests.support.adopted import beside, project
from tests.support.daemons import sh, wait_until
from tests.support.inventory import inventory
from tests.support.other_user import other_user


@pytest.fixture
def folder(client, tmp_path):
    with project(client, tmp_path) as path:
        yield path


@pytest.fixture
def step(shared):
    """Runs an action in a process that is killed after a given step, and says whether it was."""
    command = [sys.executable, killed_at_step.__file__]
    env = shared.env | {"PYTHONSAFEPATH": "1"}
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def run(action, operand, number):
            print(action, operand, number, file=process.stdin, flush=True)
            answer = process.stdout.readline().strip()
            assert answer in ("killed", "done")
            return answer == "killed"

        yield run


def test_an_adoption_that_is_killed_at_any_step_is_finished_by_the_next(client, folder, step):
    for number in itertools.count(1):
        before = inventory(folder)
        killed = step("adopt", folder, number)
        assert placeholder.workspace_id(str(folder)) or inventory(folder) == before
        ws = client.adopt(folder, "ws")
        assert inventory(folder) == before
        assert (beside(folder), [info.name for info in client.list()]) == ([".shop.before-avfs"], ["ws"])
        ws.release()
        ws.delete(permanent=True)
        shutil.rmtree(folder.with_name(".shop.before-avfs"))
        if not killed:
            break
    assert number > 10


def test_a_release_that_is_killed_at_any_step_is_finished_by_the_next(client, folder, step):
    for number in itertools.count(1):
        ws = client.adopt(folder, "ws")
        shutil.rmtree(folder.with_name(".shop.before-avfs"))
        (folder / "src/a").write_text(str(number))
        before = inventory(folder)
        killed = step("release", "ws", number)
        assert placeholder.workspace_id(str(folder)) or inventory(folder) == before
        ws.release()
        assert (inventory(folder), beside(folder), folder.is_mount()) == (before, [], False)
        assert not ws.unapplied()
        ws.delete(permanent=True)
        if not killed:
            break
    assert number > 10


def test_an_ordinary_user_can_adopt_and_release():
    script = """
        mkdir shop; echo a >shop/a; cd shop; avfs adopt . >/dev/null; cd "$PWD"; echo b >b; cd ..
        avfs unmount shop >/dev/null; if touch shop/c; then exit 1; fi; avfs mount shop >/dev/null
        cd shop; avfs release >/dev/null; cd "$PWD"; cat a b; stat -f -c %T ."""
    with other_user() as run:
        *content, filesystem = run(script).split()
    assert content == ["a", "b"]
    assert not filesystem.startswith("fuse")


def test_an_adopted_folder_comes_back_after_its_daemon_and_worker_are_killed(daemon, tmp_path):
    with project(daemon.client, tmp_path) as folder:
        daemon.client.adopt(folder)
        sh("echo new >b; sync b", folder)
        worker = daemon.worker_pid("shop")
        daemon.stop(signal.SIGKILL)
        os.kill(worker, signal.SIGKILL)
        daemon.run("daemon", "start")
        assert (folder / "b").read_text() == "new\n"


@pytest.mark.skipif(os.geteuid() != 0, reason="mounts a small disk")
def test_a_deleted_workspace_gives_way_when_the_disk_fills(daemon):
    os.makedirs(daemon.home.store)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "small", daemon.home.store], check=True)
    try:
        old, new = (daemon.client.create(name, mount=False) for name in ("old", "new"))
        old.write("a", os.urandom(25 << 20))
        old.delete(force=True)
        assert daemon.client.list_deleted()
        new.write("b", os.urandom(20 << 20))
        wait_until(lambda: not daemon.client.list_deleted())
    finally:
        daemon.stop()
        subprocess.run(["umount", "--lazy", daemon.home.store], check=True)


@pytest.mark.skipif(os.geteuid() != 0, reason="makes a mount namespace")
@pytest.mark.parametrize("bound", [False, True])
def test_only_a_namespace_that_binds_the_folder_elsewhere_stops_a_release(client, folder, tmp_path_factory, bound):
    ws = client.adopt(folder)
    script = f"mount --bind {folder} {tmp_path_factory.mktemp('inner')}; " * bound + "echo; exec sleep 60"
    with subprocess.Popen(["unshare", "--mount", "sh", "-ec", script], cwd="/", stdout=subprocess.PIPE) as other:
        try:
            other.stdout.readline()
            with pytest.raises(avfs.FailedPrecondition, match="bind mount") if bound else nullcontext():
                ws.release()
            assert folder.is_mount() == bound
        finally:
            other.kill()


def test_a_backup_keeps_deleted_workspaces_and_a_compaction_ends_them(daemon, tmp_path):
    daemon.run("create", "ws", "--no-mount")
    daemon.run("write", "ws", "a", input="only-in-ws")
    daemon.run("delete", "ws", "--force")
    daemon.run("backup", tmp_path / "backup")
    daemon.run("gc", "--compact")
    daemon.run("undelete", "ws", status=1)
    daemon.run("backup", "--restore", tmp_path / "backup")
    daemon.run("undelete", "ws")
    assert daemon.run("cat", "ws", "a").stdout == "only-in-ws"
