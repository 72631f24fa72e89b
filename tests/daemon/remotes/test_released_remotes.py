"""Remotes that the real first release wrote: sharing one with it, repairing one, and upgrading one."""

import compileall
import threading
from pathlib import Path

import pytest

import avfs
from tests.support.daemons import Daemon
from tests.support.installs import Install, unpack_first_release
from tests.support.s3 import KEYS
from tests.support.store import noise

pytestmark = pytest.mark.alone


@pytest.fixture(scope="module")
def _released_daemon(tmp_path_factory):
    folder = unpack_first_release(tmp_path_factory.mktemp("release"))
    compileall.compile_dir(folder, quiet=1)
    with Daemon() as running:
        Install(running, tmp_path_factory.mktemp("install") / "site-packages").put(folder)
        running.run("list")
        yield running


@pytest.fixture
def released(_released_daemon):
    yield _released_daemon.client
    for each in _released_daemon.client.list():
        _released_daemon.client.delete(each.name, force=True)


def with_three_pushes(host, place):
    ws = host.create("ws", mount=False)
    for number in range(3):
        with ws.call(f"call-{number}"):
            ws.write(f"d/{number}", noise(5000, seed=f"{place.url} {number}"))
        ws.push(place.url, options=place.options)
    return ws


def second_pack(place):
    return sorted(Path(place.url[7:], "packs").iterdir(), key=lambda path: path.stat().st_mtime_ns)[1]


def calls_and_events(ws):
    return [call.tool for call in ws.timeline()], sorted(it.detail for it in ws.events() if it.kind == "call-begin")


def test_nothing_is_deleted_from_a_released_remote_until_it_is_upgraded(client, released, folder):
    theirs = with_three_pushes(released, folder)
    ws = client.pull("ws", folder.url, take_over=True, mount=False)
    before = sorted(Path(folder.url[7:]).rglob("*"))
    for refused in (
        lambda: client.gc_bucket(folder.url, grace=0),
        lambda: client.delete_from_bucket(folder.url, "ws"),
        lambda: client.prune("ws", keep=1, remote=True),
        lambda: client.purge("ws", "d/0", remote=True),
        lambda: client.fork_remote("ws", "fork", folder.url),
        lambda: ws.push(lease=60),
    ):
        with pytest.raises(avfs.FailedPrecondition, match="first release's format"):
            refused()
    assert sorted(Path(folder.url[7:]).rglob("*")) == before and ws.read("d/0", "call:1")
    assert client.list_bucket(folder.url)[0].head == theirs.head and not client.check_bucket(folder.url).damaged


def test_an_upgraded_remote_keeps_its_history_across_a_collection(client, other, released, folder):
    theirs = with_three_pushes(released, folder)
    ws = client.pull("ws", folder.url, take_over=True, mount=False)
    client.upgrade_bucket(folder.url)
    assert client.gc_bucket(folder.url, grace=0).packs_deleted >= 3
    ws.write("later", "1")
    ws.push()
    copy = other.pull("ws", folder.url, mount=False)
    assert calls_and_events(copy) == calls_and_events(theirs) and copy.read("d/0", "call:1") == theirs.read("d/0")
    assert other.fork_remote("ws@call:2", "fork", folder.url, mount=False).read("d/1") == theirs.read("d/1")


def test_a_push_of_the_release_that_stalls_across_an_upgrade_and_a_collection_is_refused(client, released, s3, proxy):
    theirs = with_three_pushes(released, s3)
    theirs.write("late", "1")
    held, outcome = proxy.hold("PUT", "/workspaces/"), []

    def push():
        with pytest.raises(avfs.FailedPrecondition, match="has format 2") as refusal:
            theirs.push()
        outcome.append(refusal)

    (pusher := threading.Thread(target=push)).start()
    assert held.reached.wait(30)
    client.upgrade_bucket(s3.url, options=s3.options)
    client.pull("ws", s3.url, options=s3.options, take_over=True, mount=False).push()
    assert client.gc_bucket(s3.url, grace=0).pointers_deleted
    held.release()
    pusher.join(30)
    assert outcome


@pytest.mark.parametrize("upgraded", [False, True], ids=["format 1", "upgraded"])
def test_a_plain_push_repairs_what_the_release_left_damaged(daemon, other, released, folder, upgraded):
    install = Install(daemon, Path(folder.url[7:]).with_name("site-packages"))
    install.put(unpack_first_release(Path(folder.url[7:]).parent))
    daemon.run("list")
    ws = with_three_pushes(daemon.client, folder)
    second_pack(folder).unlink()
    daemon.stop()
    install.put()
    daemon.run("list")
    if upgraded:
        other.upgrade_bucket(folder.url)
    assert other.check_bucket(folder.url).damaged
    ws.write("new", "1")
    assert ws.push().repaired and not other.check_bucket(folder.url).damaged
    for host in [other] if upgraded else [other, released]:
        copy = host.pull("ws", folder.url, mount=False)
        assert (copy.read("d/1"), calls_and_events(copy)) == (ws.read("d/1"), calls_and_events(ws))


@pytest.mark.outside
def test_a_login_of_the_release_is_found_under_any_name_of_its_options(daemon, s3, tmp_path):
    install = Install(daemon, tmp_path / "site-packages")
    install.put(unpack_first_release(tmp_path))
    daemon.run("list")
    server = f"--option=endpoint_url={s3.options['endpoint']}"
    keys = [f"--option={name}={value}" for name, value in KEYS.items()]
    daemon.run("create", "ws", "--no-mount")
    daemon.run("push", "ws", s3.url, server, *keys, "--option=allow_http=true")
    daemon.stop()
    install.put()
    daemon.run("push", "ws", s3.url, server)
    assert [each.name for each in daemon.client.list_bucket(s3.url)] == ["ws"]
