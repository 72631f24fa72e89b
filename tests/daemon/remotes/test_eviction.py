"""Evicting what a remote holds: what goes, in which order, and how it comes back."""

import io
import random
import tarfile
from pathlib import Path

import pytest

import avfs
from tests.support.daemons import wait_until
from tests.support.evicting import SIZE, configure, contents, fill, folder_of, pushed, take_away


@pytest.fixture(autouse=True)
def _no_markers_of_other_tests(client):
    client.gc()
    yield
    if names := [workspace.name for workspace in client.list()]:
        client.delete(*names, force=True, permanent=True)
    client.gc()


def test_evicted_files_are_read_through_the_mount_and_the_api(client, folder):
    ws, files = pushed(client, folder)
    before = client.usage().stored
    done = client.evict()
    assert done.freed >= 3 * SIZE and done.stored <= before - 3 * SIZE
    assert ws.read("0") == files["0"]
    assert {path.name: path.read_bytes() for path in ws.mount().iterdir()} == files


def test_usage_and_status_say_how_much_is_only_in_the_remote(shared, client, folder):
    ws, _ = pushed(client, folder)
    assert shared.json("evict", "ws")[0]["freed"] == client.usage().evicted >= 3 * SIZE
    assert client.usage().workspaces[0].remote_only == ws.remote().remote_only == 3 * SIZE
    assert "only in the remote" in shared.run("status", "ws").stderr


def test_a_dry_run_says_what_would_go_and_changes_nothing(client, folder):
    pushed(client, folder)
    planned = client.evict(dry_run=True)
    assert client.usage().evicted == 0 and not list(folder_of(folder).glob("hosts/*"))
    assert planned.freed == client.evict().freed


def test_unpushed_and_unsnapshotted_work_stays(client, folder):
    ws, _ = pushed(client, folder)
    files = fill(ws, "unpushed")
    files["unsaved"] = random.randbytes(SIZE)
    (ws.mount() / "unsaved").write_bytes(files["unsaved"])
    assert client.evict(budget=1).over_budget
    take_away(folder_of(folder))
    assert {name: ws.read(name) for name in files} == files


def test_a_workspace_that_was_never_pushed_keeps_bytes_that_the_remote_happens_to_have(client, folder):
    _, files = pushed(client, folder)
    client.create("private", mount=False).write("copy", files["0"])
    client.evict()
    assert {row.name: row.remote_only for row in client.usage().workspaces} == {"private": 0, "ws": 2 * SIZE}


def test_evicting_one_workspace_leaves_what_another_has_live(client, folder):
    ws, _ = pushed(client, folder)
    ws.fork("fork", mount=False)
    fill(ws, "own", 1)
    ws.push()
    client.evict("ws")
    assert {row.name: row.remote_only for row in client.usage().workspaces} == {"fork": 0, "ws": SIZE}


def test_without_a_remote_the_error_says_to_push(client):
    client.create("ws", mount=False)
    with pytest.raises(avfs.FailedPrecondition, match="ws has no remote"):
        client.evict("ws")


def test_old_commits_go_first_and_then_the_workspace_that_was_unused_longest(client, folder):
    used, _ = pushed(client, folder, "used")
    fill(used)
    used.push()
    pushed(client, folder, "idle")
    used.read("0")
    stored = client.gc().stored
    assert not client.evict(budget=stored - 2 * SIZE).over_budget
    assert [row.remote_only for row in client.usage().workspaces] == [0, 0]
    assert not client.evict(budget=stored - 5 * SIZE).over_budget
    assert [bool(row.remote_only) for row in client.usage().workspaces] == [True, False]


def test_an_unpushed_version_outlives_the_eviction_of_its_delta_base(client, folder):
    ws, base = client.create("ws", mount=False), random.randbytes(15_000)
    ws.write("file", base)
    ws.push(folder.url)
    ws.write("file", base + b"unpushed")
    unpushed = ws.snapshot()
    ws.write("file", base)
    ws.snapshot()
    client.gc()
    assert client.evict().chunks == 1
    take_away(folder_of(folder))
    assert ws.read("file", unpushed) == base + b"unpushed"


def test_a_full_pull_brings_back_that_workspace_with_its_history(client, folder):
    ws, first = pushed(client, folder)
    old, second = ws.snapshot(), fill(ws)
    ws.push()
    pushed(client, folder, "unrelated")
    client.evict()
    client.pull("ws")
    take_away(folder_of(folder))
    assert (contents(ws, old), contents(ws)) == (first, second)
    assert client.usage("unrelated").workspaces[0].remote_only == 3 * SIZE


def test_offline_a_read_fails_but_writing_goes_on(client, folder, tmp_path):
    ws, files = pushed(client, folder)
    client.evict()
    folder_of(folder).rename(tmp_path / "away")
    mount = ws.mount()
    with pytest.raises(OSError, match="Input/output"):
        (mount / "0").read_bytes()
    (mount / "again").write_bytes(files["1"])
    with (mount / "2").open("ab") as file:
        file.write(b"more")
    ws.snapshot()
    assert ws.read("1") == files["1"]
    with pytest.raises(avfs.Error):
        client.evict()
    (tmp_path / "away").rename(folder_of(folder))
    client.pull("ws")
    assert ws.read("2") == files["2"] + b"more"


def test_maintenance_needs_no_remote_and_fetches_nothing(client, folder, tmp_path):
    ws, _ = pushed(client, folder)
    files = fill(ws)
    ws.push()
    client.evict()
    folder_of(folder).rename(tmp_path / "away")
    assert client.prune(keep=1).commits
    client.gc()
    assert not client.check(repair=True).problems
    assert 3 * SIZE <= client.usage().evicted < 4 * SIZE
    (tmp_path / "away").rename(folder_of(folder))
    assert contents(ws) == files


def test_an_export_and_a_push_to_another_remote_are_whole(client, other, folder, tmp_path):
    ws, files = pushed(client, folder)
    client.evict()
    ws.export(file := io.BytesIO(), format="tar")
    with tarfile.open(fileobj=io.BytesIO(file.getvalue())) as archive:
        assert {Path(one.name).name: archive.extractfile(one).read() for one in archive if one.isfile()} == files
    client.evict()
    ws.push(f"file://{tmp_path}/second")
    assert contents(other.pull("ws", f"file://{tmp_path}/second", mount=False)) == files


def test_a_purged_file_is_not_fetched_again(client, folder):
    ws, files = pushed(client, folder)
    old = ws.snapshot()
    client.evict()
    client.purge("ws", "0")
    client.evict()
    client.pull("ws")
    assert ws.read("1") == files["1"]
    with pytest.raises(avfs.Purged):
        ws.read("0", old)


@pytest.mark.outside
def test_the_daemon_keeps_the_budget_by_itself_and_the_file_stops_growing(daemon, folder):
    configure(daemon, '[evict]\nbudget = "2MiB"\n')
    ws, files = daemon.client.create("ws", mount=False), {}
    for number in range(8):
        files |= fill(ws, f"{number}-", 25)
        ws.push(folder.url)
        wait_until(lambda: daemon.client.usage().stored <= 2 << 20)
    assert daemon.client.usage().file_size < 120 * SIZE
    assert contents(ws) == files


@pytest.mark.outside
def test_a_lazy_fork_fills_its_history_but_stops_at_the_budget(client, daemon, folder):
    ws, _ = pushed(client, folder)
    files = fill(ws, count=30)
    ws.push()
    configure(daemon, '[evict]\nbudget = "2MiB"\n')
    fork = daemon.client.fork_remote("ws", "fork", folder.url, mount=False)
    wait_until(lambda: not fork.remote().fetching)
    assert 5 * SIZE < fork.remote().remote_only < 20 * SIZE
    assert daemon.client.usage().stored < 2.3 * (1 << 20)
    assert contents(fork) == files
