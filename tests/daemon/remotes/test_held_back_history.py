"""A fork of a remote has only markers for its parent commits, until the background fill brings them."""

import io
import signal
from typing import NamedTuple

import pytest

import avfs
from tests.support.daemons import wait_until
from tests.support.evicting import configure, contents, fill, gated, pushed

pytestmark = pytest.mark.outside

BEFORE_FILLING = "avfs_daemon.remotes.lazy_fetch:LazyFetch._fetch_next_level"
BEFORE_SEARCHING = "avfs_daemon.remotes.lazy_fetch:LazyFetch._left_by_pulls"


class Template(NamedTuple):
    ws: avfs.Workspace
    old: str
    old_files: dict


@pytest.fixture
def template(client, folder):
    ws, files = pushed(client, folder)
    old = ws.log()[0].id
    fill(ws, count=1)
    ws.snapshot(name="named")
    ws.write("text", "line\n")
    ws.push()
    return Template(ws, old, files)


@pytest.fixture
def fork(daemon, template, folder):
    with gated(daemon, BEFORE_FILLING):
        yield daemon.client.fork_remote("ws", "fork", folder.url)


def test_log(fork, template):
    assert [commit.id for commit in fork.log()] == [commit.id for commit in template.ws.log()]


def test_blame(fork, template):
    assert [line.commit for line in fork.blame("text")] == [line.commit for line in template.ws.blame("text")]


def test_a_commit_named_by_digits(fork, template):
    assert contents(fork, template.old[:10]) == template.old_files


def test_a_restore_of_a_named_snapshot(fork):
    fork.restore("named")
    assert "text" not in contents(fork)


def test_a_local_fork_and_its_merge(fork):
    (local := fork.fork("local", mount=False)).write("new", "new")
    fork.write("other", "other")
    fork.merge(local)
    assert fork.read("new") == b"new"


def test_a_merge_of_a_fork_of_an_earlier_commit(daemon, fork, template, folder):
    early = daemon.client.fork_remote(f"ws@{template.old}", "early", folder.url, mount=False)
    early.write("new", "new")
    fork.merge(early)
    assert (fork.read("new"), fork.read("text")) == (b"new", b"line\n")


def test_undo(fork):
    with fork.call("tool") as call:
        (fork.path / "text").write_text("changed")
    fork.undo(call.id)
    assert fork.read("text") == b"line\n"


def test_check_gc_usage_and_evict(daemon, fork, template):
    fork.write("new", "new")
    fork.push()
    assert not daemon.client.check().problems
    daemon.client.gc()
    assert daemon.client.usage().workspaces[0].remote_only
    assert daemon.client.evict().chunks
    assert contents(fork, template.old) == template.old_files


def test_compaction(daemon, fork, template):
    daemon.client.gc(compact=True)
    assert contents(fork, template.old) == template.old_files


def test_prune(daemon, fork, template):
    assert f"ws@{template.old}" in daemon.client.prune(keep=1).commits


def test_purge(daemon, fork):
    assert daemon.client.purge("fork", "0").versions == 2


def test_delete_and_undelete(daemon, fork, template):
    daemon.client.delete("fork")
    assert contents(daemon.client.undelete("fork"), template.old) == template.old_files


def test_export(fork, template, other):
    fork.export(file := io.BytesIO(), format="avfs")
    assert contents(other.create("back", io.BytesIO(file.getvalue()), mount=False), template.old) == template.old_files


def test_a_restart_fills_the_rest(daemon, fork, template, folder, tmp_path):
    daemon.stop(signal.SIGKILL)
    wait_until(lambda: not fork.remote().fetching)
    (tmp_path / "remote").rename(tmp_path / "away")
    assert contents(fork, template.old) == template.old_files


def test_the_retention_job(daemon, fork):
    daemon.stop()
    configure(daemon, "[retention]\nkeep = 1\n")
    with gated(daemon, BEFORE_FILLING):
        wait_until(lambda: "pruned" in daemon.log())
    assert "cannot collect" not in daemon.log()


def test_the_fill_of_forks_never_searches_the_store_for_markers(daemon, template, folder, tmp_path):
    with gated(daemon, BEFORE_SEARCHING) as gate:
        forks = [daemon.client.fork_remote("ws", name, folder.url, mount=False) for name in ("a", "b")]
        wait_until(lambda: gate.arrivals() or not forks[1].remote().fetching)
        assert not gate.arrivals()
    (tmp_path / "remote").rename(tmp_path / "away")
    assert contents(forks[0], template.old) == template.old_files
