"""What an operator sets up once, and what the space commands tell them."""

import random
import re
import time
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from avfs_store.db.database import Database
from avfs_store.db.objects import Reader
from avfs_store.db.pacing import Pace
from avfs_store.db.tables import Table
from avfs_store.history import blame, calls, commits, workspaces
from avfs_store.maintenance import gc
from avfs_store.maintenance.check import Check, Problem
from avfs_store.maintenance.gc import Collection
from avfs_store.maintenance.prune import Policy, Pruning
from avfs_store.records import receipts
from avfs_store.tree.paths import Selection
from tests.soak import churn
from tests.support.daemons import wait_until


def history(ws, count):
    made = []
    for number in range(count):
        with ws.call("write"):
            ws.write("file", f"first\n{random.Random(number).randbytes(50_000).hex()}\n")
        made.append(ws.head)
    return made


def pruned(ws, made):
    marks = {commit.id: commit.pruned for commit in ws.log()}
    return [marks[commit] for commit in made]


def test_space_that_is_written_and_deleted_in_a_mount_is_reused_with_nobody_asking(daemon):
    Path(daemon.home.config).write_text('[gc]\ngrowth = "2MiB"\n')
    churn.write_and_delete(daemon, 6 << 20)


def test_the_daemon_applies_its_retention_policy_by_itself_and_says_so(daemon):
    ws = daemon.client.create("ws", mount=False)
    made = history(ws, 4)
    Path(daemon.home.config).write_text('[retention]\nolder_than = "1h"\n')
    daemon.client.restart_daemon()
    assert daemon.client.prune().commits == ()
    Path(daemon.home.config).write_text("[retention]\nkeep = 2\n")
    daemon.client.restart_daemon()
    wait_until(lambda: "pruned 3 commits" in daemon.log())
    assert pruned(ws, made) == [True, True, False, False]
    assert [event.detail for event in ws.events(kinds=["prune"])] == ["3 commits"]


def test_an_age_drops_only_older_commits_and_keep_overrules_it(client):
    ws = client.create("ws", mount=False)
    made = history(ws, 4)
    assert client.prune(older_than=3600, events_older_than=3600).commits == ()
    client.prune(older_than=0.001, keep=3)
    assert pruned(ws, made) == [True, False, False, False]
    client.prune(older_than=0.001)
    assert pruned(ws, made) == [True, True, True, False]
    assert [(line.commit, line.boundary) for line in ws.blame("file")] == [(made[3], True)] * 2
    assert [commit.id for commit in ws.log(paths=["file"])] == [made[3]]
    assert ws.query("SELECT count(*) FROM changes").rows


def test_usage_shows_each_workspace_and_its_costly_calls(shared, client):
    history(client.create("ws", mount=False), 2)
    usage = shared.run("usage").stdout
    assert re.search(r"^ws +97\.7 KiB +1 +1\d\d\.\d KiB$", usage, re.MULTILINE), usage
    assert re.search(r"^ws@call:2 +write +\d\d\.\d KiB$", usage, re.MULTILINE), usage


def test_prune_and_the_log_say_which_commits_went(shared, client):
    made = history(client.create("ws", mount=False), 2)
    done = shared.run("prune", "--keep", "1")
    assert done.stdout.splitlines()[0] == f"ws@{made[0]}"
    assert "pruned 2 commits" in done.stderr
    assert ["[pruned]" in line for line in shared.run("log", "ws").stdout.splitlines()] == [False, True, True]


def test_a_collection_and_a_backup_are_logged_as_events(client, tmp_path):
    client.gc()  # of what earlier tests left
    client.gc()
    size = client.backup(tmp_path / "backup")
    logged = [(event.kind, event.detail) for event in client.events(limit=2)]
    assert logged == [("gc", "0 bytes"), ("backup", f"{size} bytes")]


@pytest.fixture
def copied(client, tmp_path):
    """A store of this process's own, with a workspace that has four versions of a file."""
    ws = client.create("ws", mount=False)
    history(ws, 4)
    for name in ("old", "new"):
        ws.snapshot(request_id=f"{tmp_path.name}-{name}")
    client.backup(tmp_path / "data.mdb")
    with closing(Database(tmp_path)) as db:
        yield db


def test_a_request_id_is_forgotten_after_a_week_and_no_sooner(copied, tmp_path):
    keys = [f"{tmp_path.name}-{name}".encode() for name in ("old", "new")]
    with copied.write() as txn:
        for key, margin in zip(keys, (60, -3600), strict=True):
            then = time.time_ns() - (gc.RECEIPT_SECONDS + margin) * 10**9
            receipts.RECEIPTS.put(txn, key, msgspec.structs.replace(receipts.RECEIPTS.get(txn, key), time=then))
    assert Collection(copied).run().receipts == 1
    with copied.read() as txn:
        assert [txn.get(Table.REQUESTS, key) is not None for key in keys] == [False, True]


@pytest.mark.parametrize("command", ["blame", "log"])
def test_history_that_is_pruned_while_it_is_read_is_not_taken_for_damage(copied, command):
    with copied.read() as txn:
        head = workspaces.pointer(txn, workspaces.named(txn, "ws")).head
    root = commits.load(Reader(copied), head).state.root

    class Overtaken(Reader):
        def rely_on(self, commit_id):
            if commit_id != head:
                Pruning(copied, Policy(keep=1), None, Pace()).execute()
                Collection(copied).run()

    if command == "blame":
        assert {run.commit for run in blame.blame(Overtaken(copied), root, head, b"file")} == {head}
    else:
        assert [it.id for it in blame.versions(Overtaken(copied), head, Selection([b"file"]))] == [head]


def test_a_workspace_that_is_deleted_during_a_check_is_not_taken_for_damage(copied, monkeypatch):
    # The check finds it at its first commit, so that its calls are newer than all that the check has pinned.
    with copied.read() as txn:
        ws = workspaces.named(txn, "ws")
        head = workspaces.pointer(txn, ws).head
    *_, (first, commit) = commits.first_parents(Reader(copied), head)
    with copied.write() as txn:
        workspaces.set_pointer(txn, ws, workspaces.Pointer(first, commit.state))
    timeline = calls.timeline

    def read_and_then_deleted(db, workspace_id):
        found = list(timeline(db, workspace_id))
        with db.write() as txn:
            workspaces.remove(txn, ws)
        assert found and Collection(db).run().objects
        return found

    monkeypatch.setattr(calls, "timeline", read_and_then_deleted)
    assert [found for found in Check(copied).run() if isinstance(found, Problem)] == []


def test_a_history_that_is_imported_again_after_its_collection_becomes_deltas_again(daemon, tmp_path):
    client, bundle = daemon.client, tmp_path / "ws.avfs"
    ws, data = client.create("ws", mount=False), random.Random(0).randbytes(12_000)
    for number in range(20):
        ws.write("file", b"%d" % number + data)
        ws.snapshot()
    daemon.run("export", "ws", "--to", str(bundle))
    client.gc()
    daemon.run("delete", "ws", "--permanent")
    client.gc()
    daemon.run("create", "ws", "--no-mount", "--from", str(bundle))
    client.gc()
    (share,) = client.usage().workspaces
    assert share.exclusive < 5 * len(data)
