"""Daemons that are killed between two requests to a remote, and what follows."""

import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.daemon.remotes.test_upkeep import SECRET, leaks, pushed, stored
from tests.support.daemons import wait_until


def kill_at(daemon, hold):
    assert hold.reached.wait(60)
    daemon.stop(signal.SIGKILL)
    hold.release()


@pytest.mark.outside
def test_repeating_a_killed_fork_finishes_it(client, daemon, s3, proxy):
    def fork(revision, status):
        options = [f"--option={name}={value}" for name, value in s3.options.items()]
        daemon.run("fork", revision, "a", "b", "--remote", s3.url, "--sync", "--no-mount", *options, status=status)

    client.create("ws", mount=False).push(s3.url, options=s3.options)
    hold = proxy.hold("PUT", "/workspaces/b/")
    with ThreadPoolExecutor() as pool:
        pool.submit(fork, "ws", 4)
        kill_at(daemon, hold)
    fork("ws@head~1", 1)
    fork("ws", 0)
    assert [each.name for each in client.list_bucket(s3.url)] == ["a", "b", "ws"]
    assert daemon.json("remote", "b")[0]["sync"]
    fork("ws", 1)


@pytest.mark.outside
def test_a_standby_that_is_killed_as_it_takes_over_still_waits_for_its_pushes(client, daemon, s3, proxy):
    ws = client.create("ws", mount=False)
    ws.push(s3.url, options=s3.options, sync=True, lease=600)
    daemon.client.pull("ws", s3.url, options=s3.options, standby=True, mount=False)
    ws.push(lease=4)
    daemon.client.pull("ws")
    hold = proxy.hold("PUT", "/workspaces/ws/")
    ws.forget_remote()
    kill_at(daemon, hold)
    wait_until(lambda: not client.list_bucket(s3.url, options=s3.options)[0].owned)
    wait_until(lambda: daemon.json("remote", "ws")[0]["owned"])
    assert daemon.json("remote", "ws")[0]["sync"]


def test_a_purge_removes_the_pack_that_a_killed_push_had_begun(client, folder):
    pushed(client, folder, "ws", env=SECRET)
    (pack,) = leaks(folder)
    Path(f"{pack}#123").write_bytes(pack.read_bytes())
    client.purge("ws", "env", remote=True)
    assert not leaks(folder)


def test_a_purge_drops_the_calls_of_a_first_push_that_was_never_confirmed(client, other, folder):
    pushed(client, folder, "ws", env=SECRET)
    copy = other.pull("ws", folder.url, mount=False).fork("fork", mount=False)
    with copy.call("read", input={"found": SECRET}):
        pass
    copy.push(folder.url)
    stored(folder, "workspaces/fork")[-1].unlink()
    client.purge("ws", "env", remote=True)
    assert not leaks(folder)
