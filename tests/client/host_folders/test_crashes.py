"""An apply that is cut short: by a power cut, a kill or a failed write."""

import os
import re
import subprocess
from contextlib import ExitStack

import pytest

import avfs
from tests.support.daemons import AVFS, sh
from tests.support.host_folders import changed, contents, kill


@pytest.fixture
def worked(ws):
    with ws.edit() as edit:
        edit.write("f", ws.read("f").replace(b"1", b"agent"))
        edit.write("new/b", "b\n")
        edit.move("d/a", "z")
    return ws


@pytest.fixture
def loop_mount(tmp_path):
    """Mounts an ext4 image at a new folder."""
    with ExitStack() as mounts:

        def mount(image, folder):
            (tmp_path / folder).mkdir()
            if subprocess.run(["mount", "-o", "loop,commit=600", image, folder], cwd=tmp_path, check=False).returncode:
                pytest.skip("needs root and a loop device")
            mounts.callback(sh, f"umount {folder}", tmp_path)
            return tmp_path / folder

        yield mount


def test_what_was_reported_is_on_the_disk_at_a_power_cut(client, loop_mount, tmp_path):
    sh("truncate -s 16M image; PATH=$PATH:/usr/sbin mkfs.ext4 -qF image", tmp_path)
    disk = loop_mount("image", "disk")
    sh("mkdir -p p/d p/gone; cd p; seq 3 > d/a; echo old | tee edited gone/g d/.env; sync -f .", disk)
    ws = client.create("ws", disk / "p", exclude=[".env"])
    sh("echo better > edited; mv d e; rm -r gone; mkdir -p n/m; seq 9999 > n/m/added; ln -s edited l", ws.path)
    ws.apply()
    sh("cp --sparse=always image cut", tmp_path)
    assert contents(loop_mount("cut", "after") / "p") == contents(disk / "p")


def test_bytes_are_synced_before_names_and_names_before_deletions_and_the_record(shared, worked, host, tmp_path):
    calls = "fsync,rename,renameat,renameat2,unlinkat,sendto,sendmsg"
    sh(f"strace -fy -s 200 -e trace={calls} -o trace {AVFS} apply ws", tmp_path, env=shared.env)
    lines = (tmp_path / "trace").read_text().splitlines()

    def at(pattern):
        return [number for number, line in enumerate(lines) if re.search(pattern, line)]

    staged, renames = at(r"fsync\(\d+<.*/\.avfs-apply-\w+/\d+>"), at(r"rename\w*\(")
    (deletion,), (record,) = at(r'unlinkat.*/d>, "a"'), at("RecordApply")
    assert len(staged) == len(renames) == 3 and max(staged) < min(renames)
    for folder in (host, host / "new"):
        assert any(max(renames) < number < deletion for number in at(rf"fsync\(\d+<{folder}>"))
    assert any(deletion < number < record for number in at(rf"fsync\(\d+<{host}/d>"))


@pytest.mark.parametrize("moment", ["os.rename b", "os.rename z", "os.remove a"])
def test_a_killed_apply_loses_nothing_and_the_next_one_does_the_rest(shared, worked, host, moment):
    sh("sed -i s/9/user/ f; sed -i s/3/three/ d/a", host)
    kill(shared, "apply", moment)
    assert list(host.glob(".avfs-apply-*")) and (host / "d/a").exists()
    assert not [path for path in changed(worked.refresh(dry_run=True)) if "avfs" in path]
    worked.apply()
    assert sh("sed -n '1p;9p' f; cat new/b z; stat -c %a new; ls -A . d", host).split() == [
        *("agent", "user", "b", "1", "2", "three", "755"),
        *(".:", ".git", ".gitignore", "d", "f", "new", "z", "d:", ".env"),
    ]


def test_a_killed_apply_and_its_rest_are_undone_as_one(shared, worked, host):
    before = contents(host)
    kill(shared, "apply", "os.rename z")
    with pytest.raises(avfs.FailedPrecondition, match="cut short"):
        worked.undo_apply()
    worked.apply()
    worked.undo_apply()
    assert contents(host) == before


def test_a_write_that_fails_half_way_is_taken_back(worked, host):
    before = contents(host)
    if subprocess.run(["chattr", "+i", host / "d/a"], check=False).returncode:
        pytest.skip("needs root, and a filesystem with immutable files")
    try:
        with pytest.raises(avfs.FailedPrecondition, match="nothing changed"):
            worked.apply()
    finally:
        sh("chattr -i d/a", host)
    assert contents(host) == before


def lose_all(host):
    sh("rm -r f new z d; cp -a ../was/f ../was/d .; touch -r ../was .", host)


def lose_a_name(host):
    sh("rm z; touch -r ../was .", host)


def lose_the_bytes(host):
    for path, keeps_size in ((host / "f", True), (host / "new/b", False)):
        status = path.stat()
        path.write_bytes(bytes(status.st_size * keeps_size))
        os.utime(path, ns=(status.st_mtime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("power_cut", [lose_all, lose_a_name, lose_the_bytes])
def test_an_apply_that_a_power_cut_lost_is_made_again(worked, host, power_cut):
    sh("cp -a . ../was; touch -d '1 minute ago' ../was", host)
    worked.apply()
    applied = contents(host)
    power_cut(host)
    assert "power cut" in worked.apply().notices[0]
    assert contents(host) == applied


def test_a_refresh_does_not_delete_work_that_a_power_cut_lost(worked, host):
    sh("cp -a . ../was", host)
    worked.apply()
    lose_all(host)
    assert not worked.refresh().changes


def test_the_users_own_way_back_is_not_taken_for_a_power_cut(worked, host):
    worked.apply()
    sh("git checkout -q .; rm -r new z", host)
    done = worked.apply()
    assert not done.changes and not done.notices


def test_a_folder_that_had_to_stay_is_not_taken_for_a_power_cut(agent):
    ws = agent("rm -r d/sub", after="mkdir d/sub; touch d/sub/.env d/sub/b; touch -d '1 minute ago' d")
    assert "kept the folder" in ws.apply().notices[-1]
    assert not ws.apply().notices
