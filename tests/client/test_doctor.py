"""`avfs doctor` names what is wrong with a host, and the cure."""

import json
import os
import re
import shutil
import signal
from pathlib import Path

import pytest

import avfs
from tests.support.daemons import AVFS, sh
from tests.support.other_user import NOBODY, other_user


def test_doctor_starts_no_daemon_and_finds_a_running_one(daemon):
    findings = {finding["check"]: finding for finding in daemon.json("doctor")}
    assert list(findings) == [
        *("fuse", "fusermount3", "mounting", "kernel", "sandbox", "launch"),
        *("socket", "disk", "store", "mounts", "daemon"),
    ]
    assert not list(daemon.folder.iterdir())
    assert daemon.pid() is None
    pid = daemon.client.status().pid
    assert f"pid {pid}" in daemon.run("doctor").stdout


def test_a_missing_fusermount_names_its_cure(daemon):
    assert "apt-get install fuse3" in daemon.run("doctor", env={"PATH": "/nonexistent"}, status=1).stdout


def test_a_missing_fuse_device_names_its_cure_and_all_but_mounting_works(daemon):
    script = f"""
        mount -t tmpfs none /dev && mknod -m 666 /dev/null c 1 3 && mknod -m 444 /dev/urandom c 1 9
        trap '{AVFS} daemon stop' EXIT
        {AVFS} doctor || echo doctor $?
        {AVFS} create ws --no-mount && {AVFS} snapshot ws
        {AVFS} mount ws 2>&1 || echo mount $?
    """
    if os.geteuid() != 0:
        pytest.skip("only root can hide /dev/fuse in a mount namespace")
    output = sh('unshare -m bash -ec "$SCRIPT"', "/", env=daemon.env | {"SCRIPT": script})
    from_doctor, from_mount = output.split("doctor 1\n")
    assert "modprobe fuse" in from_doctor
    assert "/dev/fuse" in from_mount and "hint: " in from_mount and "mount 1\n" in from_mount


def test_doctor_names_a_mount_that_does_not_answer(daemon, monkeypatch):
    monkeypatch.setattr("avfs._doctor._MOUNT_SECONDS", 0.3)
    ws = daemon.client.create("ws")
    worker = daemon.worker_pid("ws")
    os.kill(worker, signal.SIGSTOP)
    try:
        failed = [finding for finding in avfs.doctor(home=daemon.folder) if finding.verdict == "failed"]
    finally:
        os.kill(worker, signal.SIGCONT)
    assert str(ws.path) in failed[0].detail and "fusermount3 -uz" in failed[0].cure


def test_doctor_names_a_full_disk(daemon, monkeypatch):
    usage = shutil.disk_usage(daemon.folder)._replace(free=1 << 20)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    (disk,) = [finding for finding in avfs.doctor(home=daemon.folder) if finding.check == "disk"]
    assert disk.verdict == "failed" and "free some space" in disk.cure


def failures(findings):
    return {finding["check"]: finding for finding in findings if finding["verdict"] == "failed"}


def test_doctor_names_the_line_of_a_config_with_which_no_daemon_would_start(daemon):
    Path(daemon.home.config).write_text("[gc]\nnonsense\n")
    assert "config.toml:2" in failures(daemon.json("doctor", status=1))["daemon"]["detail"]


def test_doctor_names_a_store_that_no_daemon_could_open(daemon):
    store = Path(daemon.home.store)
    store.mkdir()
    (store / "data.mdb").write_bytes(b"damaged!" * 4096)
    assert "backup --restore" in failures(daemon.json("doctor", status=1))["daemon"]["cure"]
    assert os.listdir(store) == ["data.mdb"]
    shutil.rmtree(store)  # The fixture checks the store at the end.


def test_doctor_leaves_the_store_of_a_stopped_daemon_as_it_is(daemon):
    daemon.run("create", "ws", "--no-mount")
    daemon.run("daemon", "stop")
    data = Path(daemon.home.store, "data.mdb")
    before = data.read_bytes()
    assert "not running" in daemon.run("doctor").stdout
    assert data.read_bytes() == before


def test_doctor_fails_an_address_space_that_is_too_small_for_a_daemon(daemon):
    printed = sh(f"ulimit -v 300000; {AVFS} doctor --json || true", "/", env=daemon.env)
    assert "ulimit -v" in failures(map(json.loads, printed.splitlines()))["store"]["cure"]


@pytest.mark.parametrize(("blocked", "check"), [("daemon.log", "socket"), ("store/lock.mdb", "disk")])
def test_doctor_names_a_file_that_a_daemon_could_not_write(blocked, check):
    with other_user() as run:
        printed = run(f"install -D -m 444 /dev/null avfs/{blocked}; avfs doctor --json || true")
    assert failures(map(json.loads, printed.splitlines()))[check]["detail"].endswith(blocked)


@pytest.mark.parametrize(
    ("start", "cure"),
    [("cp $(command -v fusermount3) .; PATH=$PWD:$PATH", "setuid root"), ("setpriv --no-new-privs", "NoNewPrivileges")],
)
def test_doctor_asks_for_no_container_rights_when_fusermount_only_cannot_become_root(start, cure):
    with other_user() as run:
        printed = run(f"{start} python -c 'import avfs._doctor as doctor; print(doctor._mounting_cure())'")
    assert cure in printed and "SYS_ADMIN" not in printed


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can damage a host in a mount namespace")
@pytest.mark.parametrize(
    ("damage", "check", "cure"),
    [
        ("chmod 600 ../stage/fuse", "fuse", "run 'sudo chmod 666 /dev/fuse'$"),
        ("mount --bind /dev/null /dev/fuse", "fuse", "run 'sudo modprobe fuse'"),
        (
            "echo 'passwd: files' > files; mount --bind files /etc/nsswitch.conf; mount --bind /dev/null /etc/passwd",
            "mounting",
            f"fusermount3 needs a name for user {NOBODY}",
        ),
        ("mkdir avfs", "disk", f"run 'sudo chown -R {NOBODY} /.*/home/avfs', or "),
    ],
    ids=["closed device", "other device", "nameless user", "home made under sudo"],
)
def test_doctor_names_the_narrowest_cure_to_an_ordinary_user(damage, check, cure):
    with other_user() as run:
        printed = run("avfs doctor --json || true", first=damage)
    assert re.match(cure, failures(map(json.loads, printed.splitlines()))[check]["cure"])


@pytest.mark.parametrize(("name", "check"), [("store", "disk"), ("run", "socket")])
def test_doctor_names_a_symlink_to_a_folder_that_is_missing(daemon, name, check):
    home = daemon.folder / "home"
    home.mkdir()
    (home / name).symlink_to(home / "other-disk")
    (finding,) = [finding for finding in avfs.doctor(home=home) if finding.check == check]
    assert finding.verdict == "failed" and str(home / "other-disk") in finding.cure


def test_a_home_whose_path_is_not_utf8_is_refused_by_doctor_and_by_commands(daemon):
    env = {"AVFS_HOME": str(daemon.folder / os.fsdecode(b"caf\xe9"))}
    assert "not UTF-8" in daemon.run("doctor", env=env, status=1).stdout
    assert "not UTF-8" in daemon.run("list", env=env, status=4).stderr
