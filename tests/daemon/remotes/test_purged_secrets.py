"""A purge in a remote beside the other hosts of a fleet: their pins, their prunes, and their evicted files."""

import os

import pytest

from tests.daemon.remotes.test_upkeep import leaks
from tests.support.evicting import contents, fill, folder_of


@pytest.fixture
def secret():
    """One that no other test has purged from the shared daemons."""
    return f"sk-live-{os.urandom(10).hex()}"


def test_a_prune_by_a_host_that_was_not_purged_does_not_bring_the_secret_back(client, other, folder, secret):
    ws = client.create("ws", mount=False)
    ws.write(".env", f"KEY={secret}\n")
    ws.push(folder.url)
    fork = other.fork_remote("ws", "fork", folder.url, mount=False)
    with fork.turn(f"use {secret}"), fork.call("read", {"found": secret}, command=f"echo {secret}") as call:
        fork.report_output(call.id, stdout=f"it is {secret}\n".encode())
        fork.write("file", "1")
    fork.push()
    client.purge("ws", ".env", remote=True)
    with fork.call("later"):
        fork.write("file", "2")
    other.prune("fork", keep=1, remote=True)
    assert not leaks(folder, secret)
    copy = client.pull("fork", folder.url, mount=False)
    assert [(call.tool, call.input) for call in copy.timeline()] == [("read", {"found": "[purged]"}), ("later", None)]


def test_a_purge_finds_the_versions_that_only_another_hosts_pin_keeps(client, daemon, folder, secret):
    ws = client.create("ws", mount=False)
    ws.write(".env", f"KEY={secret}\n")
    files = fill(ws)
    ws.push(folder.url)
    follower = daemon.client.pull("ws", folder.url, mount=False)
    daemon.client.evict()
    ws.write(".env", "KEY=\n")
    ws.snapshot()
    client.prune("ws", keep=1, remote=True)
    client.purge("ws", ".env", remote=True)
    assert not leaks(folder, secret)
    assert {name: follower.read(name) for name in files} == files


def test_a_purge_finds_the_versions_that_a_deleted_forks_pin_keeps(client, daemon, folder, secret):
    ws = client.create("ws", mount=False)
    ws.write(".env", "KEY=\n")
    ws.push(folder.url)
    fork = daemon.client.fork_remote("ws", "fork", folder.url, mount=False)
    fork.write(".env", f"KEY={secret}\n")
    fork.push()
    daemon.client.pull("fork")
    daemon.client.evict()
    client.delete_from_bucket(folder.url, "fork")
    client.purge("ws", ".env", remote=True)
    assert not leaks(folder, secret)


def test_a_purge_of_a_fork_leaves_what_a_pin_keeps_of_its_parent(client, daemon, folder, secret):
    parent = daemon.client.create("parent", mount=False)
    parent.snapshot(name="start")
    parent.write(".env", "the parent's own settings")
    parent.push(folder.url)
    daemon.client.evict()
    fork = client.fork_remote("parent@start", "fork", folder.url, mount=False)
    fork.write(".env", f"KEY={secret}\n")
    fork.push()
    client.delete_from_bucket(folder.url, "parent")
    client.purge("fork", ".env", remote=True)
    assert not leaks(folder, secret) and parent.read(".env") == b"the parent's own settings"


def test_a_purge_does_not_need_the_remote_of_an_unrelated_evicted_file(daemon, folder, secret, tmp_path):
    client = daemon.client
    unrelated, ws = client.create("unrelated", mount=False), client.create("ws", mount=False)
    unrelated.write("same-size", secret[::-1])
    unrelated.push(folder.url)
    client.evict()
    ws.write(".env", secret)
    folder_of(folder).rename(tmp_path / "away")
    client.purge("ws", ".env")
    (tmp_path / "away").rename(folder_of(folder))
    assert contents(unrelated) == {"same-size": secret[::-1].encode()} and not contents(ws)
