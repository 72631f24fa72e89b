"""An evicted file is never lost: the remote is verified, and keeps it for just as long as this host needs it."""

import hashlib
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import avfs
from tests.support.changed_python import starting_with
from tests.support.daemons import Daemon, wait_until
from tests.support.evicting import SIZE, configure, contents, fill, folder_of, gated, packed_bytes, pushed, take_away
from tests.support.installs import Install, unpack_first_release
from tests.support.processes import ask

pytestmark = pytest.mark.outside

BEFORE_PINNING = "avfs_daemon.remotes.pins:Pins.hold_surely"
BEFORE_VERIFYING = "avfs_daemon.remotes.eviction:_verified"
BEFORE_DROPPING = "avfs_store.maintenance.eviction:evict"
BEFORE_REPACKING = "avfs_store.maintenance.repack:repack"


def delete_and_collect(client, place, name="ws"):
    client.delete_from_bucket(place.url, name, force=True)
    client.gc_bucket(place.url, grace=0)


def is_freed_down_to(client, place, size):
    client.gc_bucket(place.url, grace=0)
    return packed_bytes(place) < size


def largest_pack(place):
    return max(folder_of(place).glob("packs/*"), key=lambda pack: pack.stat().st_size)


def test_a_chunk_whose_copy_in_the_remote_is_damaged_stays_and_repairs_it(daemon, other, folder):
    ws, files = pushed(daemon.client, folder)
    pack = largest_pack(folder)
    pack.write_bytes(pack.read_bytes().replace(files["1"][100:132], bytes(32)))
    assert daemon.client.evict().unverified
    ws.push(repair=True)
    assert contents(other.pull("ws", folder.url, mount=False)) == contents(ws) == files


def test_nothing_is_evicted_from_a_remote_that_has_lost_a_pack(daemon, folder):
    ws, files = pushed(daemon.client, folder)
    largest_pack(folder).unlink()
    with pytest.raises(avfs.Damaged, match="lacks"):
        daemon.client.evict()
    assert contents(ws) == files


def test_nothing_is_evicted_if_the_pin_cannot_be_written(daemon, folder):
    pushed(daemon.client, folder)
    (folder_of(folder) / "hosts").touch()
    with pytest.raises(avfs.Error):
        daemon.client.evict()
    assert not daemon.client.usage().evicted


@pytest.mark.alone
def test_after_an_upgrade_the_remote_must_be_upgraded_and_a_released_worker_can_stay(
    daemon, programs, folder, tmp_path
):
    install = Install(daemon, tmp_path / "site-packages")
    install.put(unpack_first_release(tmp_path / "release"))
    daemon.run("create", "ws")
    shell = programs.start("bash", cwd=Path(daemon.home.mounts, "ws"))
    assert ask(shell, "exec 3>work; echo $?") == "0"
    daemon.run("push", "ws", folder.url)
    install.put()
    daemon.stop(signal.SIGKILL)
    assert "avfs bucket upgrade" in daemon.run("evict", status=1).stderr
    daemon.run("bucket", "upgrade", folder.url)
    ws = daemon.client.workspace("ws")
    files = {name: os.urandom(SIZE) for name in "12"}
    for name, data in files.items():
        ws.write(name, data)
    ws.push()
    assert daemon.client.evict().freed >= 2 * SIZE and daemon.client.status().format == 1
    assert ask(shell, "sha256sum <1").split()[0] == hashlib.sha256(files["1"]).hexdigest()
    shell.stdin.close()
    shell.wait(30)
    wait_until(lambda: daemon.client.status().format == 2, 120)
    assert ws.read("2") == files["2"]


def test_a_remote_that_is_gone_stops_neither_eviction_to_another_nor_reading_from_it(daemon, other, folder, tmp_path):
    gone = daemon.client.create("gone", mount=False)
    fill(gone)
    gone.push(f"file://{tmp_path}/gone")
    daemon.client.evict()
    take_away(tmp_path / "gone")
    ws, files = pushed(daemon.client, folder)
    assert len(daemon.client.evict().skipped) == 1
    other.gc_bucket(folder.url, grace=0)
    assert contents(ws) == files


@pytest.mark.parametrize("then", ["nothing", "forget", "restart", "compact"])
def test_evicted_files_outlive_their_workspace_in_the_remote(daemon, other, folder, then):
    ws, files = pushed(daemon.client, folder)
    daemon.client.evict()
    if then == "forget":
        ws.forget_remote()
    elif then == "restart":
        daemon.stop(signal.SIGKILL)
    elif then == "compact":
        assert daemon.client.gc(compact=True).file_size < 3 * SIZE
    delete_and_collect(other, folder)
    daemon.client.gc()
    assert contents(ws) == files


def test_evicted_files_outlive_a_takeover_and_a_prune_by_the_new_owner(daemon, other, folder):
    ws, files = pushed(daemon.client, folder)
    daemon.client.evict()
    fill(other.pull("ws", folder.url, take_over=True, mount=False))
    assert other.prune("ws", keep=1, remote=True).commits
    daemon.client.gc()
    other.gc_bucket(folder.url, grace=0)
    assert contents(ws) == files


def test_a_local_fork_keeps_the_pin_of_its_deleted_parent_until_it_is_pulled(daemon, folder):
    client = daemon.client
    ws, files = pushed(client, folder)
    fork = ws.fork("fork", mount=False)
    client.evict()
    client.delete("ws", permanent=True)
    client.gc()
    delete_and_collect(client, folder)
    client.pull("fork")
    wait_until(lambda: is_freed_down_to(client, folder, SIZE))
    assert contents(fork) == files


def test_a_prune_that_reaches_the_remote_frees_evicted_history_there(daemon, folder):
    ws, _ = pushed(daemon.client, folder)
    files = fill(ws)
    ws.push()
    daemon.client.evict()
    daemon.client.prune("ws", keep=1, remote=True)
    assert is_freed_down_to(daemon.client, folder, 4 * SIZE)
    delete_and_collect(daemon.client, folder)
    assert contents(ws) == files


def test_the_pin_of_a_deleted_workspace_goes_while_that_of_another_stays(daemon, folder):
    client = daemon.client
    pushed(client, folder, "gone")
    ws, files = pushed(client, folder)
    client.evict()
    client.delete_from_bucket(folder.url, ["gone", "ws"])
    client.delete("gone", permanent=True)
    client.gc()
    wait_until(lambda: is_freed_down_to(client, folder, 4 * SIZE))
    assert contents(ws) == files


def test_repeated_evictions_of_a_workspace_leave_one_pin(daemon, folder):
    ws, _ = pushed(daemon.client, folder)
    daemon.client.evict()
    (record,) = folder_of(folder).glob("hosts/" + "?" * 32)  # and no half-written renewal
    one_pin = record.stat().st_size
    for _ in range(15):
        fill(ws, count=1)
        ws.push()
        daemon.client.evict()
    wait_until(lambda: record.stat().st_size < 2 * one_pin)


def test_a_purge_by_another_host_reaches_the_evicted_copy(daemon, other, folder):
    ws, files = pushed(daemon.client, folder)
    daemon.client.evict()
    other.pull("ws", folder.url, mount=False)
    other.purge("ws", "0", remote=True)
    assert ws.read("1") == files["1"]
    with pytest.raises(avfs.Purged):
        ws.read("0")


def test_a_silent_hosts_pin_outlasts_a_purge_but_not_a_collection_with_no_grace(daemon, folder):
    ws, files = pushed(daemon.client, folder)
    daemon.client.evict()
    every_host_is_silent = "from avfs_daemon.remotes import host_records; host_records.PIN_SECONDS = 0"
    with Daemon() as second, starting_with(every_host_is_silent) as env:
        second.run("daemon", "start", env=env)
        pushed(second.client, folder, "leaky")
        second.client.delete_from_bucket(folder.url, "ws")
        second.client.purge("leaky", "0", remote=True)
        assert ws.read("1") == files["1"]
        ws.push(folder.url)
        daemon.client.evict()
        delete_and_collect(second.client, folder)
    with pytest.raises(avfs.Damaged, match="no remote has"):
        ws.read("0")


def test_what_the_budget_kept_a_fork_from_fetching_stays_pinned_by_few_pins(daemon, other, folder):
    configure(daemon, '[evict]\nbudget = "1MiB"\n')
    fill(daemon.client.create("ballast", mount=False), count=12)
    ws, files = pushed(other, folder)
    fork = daemon.client.fork_remote("ws", "fork", folder.url, mount=False)
    for number in range(12):
        ws.write("count", str(number))
        ws.push()
        daemon.client.pull("ws", folder.url, lazy=True, mount=False)
    (record,) = folder_of(folder).glob("hosts/" + "?" * 32)  # and no half-written renewal
    daemon.client.gc()
    wait_until(lambda: record.stat().st_size < 1200)
    other.delete_from_bucket(folder.url, ["ws", "fork"], force=True)
    other.gc_bucket(folder.url, grace=0)
    assert contents(fork) == files
    assert daemon.client.workspace("ws").read("count", "head~5") == b"6"


def test_a_backup_says_what_it_lacks_and_gets_it_from_the_remote_on_another_host(daemon, folder, tmp_path):
    _, files = pushed(daemon.client, folder)
    daemon.client.evict()
    assert "only in a remote" in daemon.run("backup", tmp_path / "backup").stderr
    with Daemon() as second:
        second.client.restore_backup(tmp_path / "backup")
        ws = second.client.pull("ws", folder.url)
        take_away(folder_of(folder))
        assert contents(ws) == files


@pytest.mark.parametrize("step", [BEFORE_PINNING, BEFORE_VERIFYING, BEFORE_DROPPING])
def test_a_delete_and_a_collection_in_the_middle_of_an_eviction_lose_nothing(daemon, other, folder, step):
    with ThreadPoolExecutor(1) as pool, gated(daemon, step) as gate:
        ws, files = pushed(daemon.client, folder)
        evicting = pool.submit(daemon.client.evict)
        wait_until(gate.arrivals)
        delete_and_collect(other, folder)
        gate.open()
        if step == BEFORE_PINNING:
            assert "no longer has ws" in str(evicting.exception())
        else:
            assert evicting.result().freed >= 3 * SIZE
        assert contents(ws) == files


@pytest.mark.parametrize("step", [BEFORE_DROPPING, BEFORE_REPACKING])
def test_a_kill_in_the_middle_of_an_eviction_loses_nothing(daemon, other, folder, step):
    with ThreadPoolExecutor(1) as pool, gated(daemon, step) as gate:
        ws, files = pushed(daemon.client, folder)
        evicting = pool.submit(daemon.run, "evict", status=1)
        wait_until(gate.arrivals)
        os.kill(daemon.pid(), signal.SIGKILL)
        evicting.exception()  # It fails, or is sent again to a new daemon.
    assert daemon.client.evict(budget=2 * SIZE).stored < 2 * SIZE
    delete_and_collect(other, folder)
    assert contents(ws) == files
