"""A real S3 server behind a proxy that counts, fails and loses answers."""

import errno
import os
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import avfs
from tests.support.daemons import sh, wait_until

pytestmark = pytest.mark.outside


def test_a_small_edit_costs_a_small_push(ws, s3, proxy):
    sh("mkdir d; cd d; for n in $(seq 500); do echo $n > $n; done", ws.path)
    ws.push(s3.url, options=s3.options)
    ws.write("d/7", "edited")
    proxy.seen.clear()
    pushed = ws.push()
    assert pushed.requests == len(proxy.seen) <= 10
    assert pushed.size == sum(size for _, _, size in proxy.seen) < 20_000


def test_a_back_end_that_overwrites_is_refused(ws, s3, proxy):
    proxy.meddle = lambda method, path, status: 200 if status == 412 else status
    with pytest.raises(avfs.FailedPrecondition, match="only if it is absent"):
        ws.push(s3.url, options=s3.options)


def test_a_push_survives_the_loss_of_each_first_answer(ws, s3, proxy):
    answered = set()
    proxy.meddle = lambda *request: request[2] if request[:2] in answered else answered.add(request[:2]) or 503
    ws.write("a", "1")
    assert ws.push(s3.url, options=s3.options).head == ws.head
    proposal_and_confirmation = {path for method, path, _ in proxy.seen if method == "PUT" and "/workspaces/" in path}
    assert len(proposal_and_confirmation) == 2


def test_wrong_credentials_are_an_error(ws, s3):
    with pytest.raises(avfs.FailedPrecondition, match="refuses access"):
        ws.push(s3.url, options=s3.options | {"secret_access_key": "wrong"})


@pytest.mark.parametrize("moment", ["/packs/", "/workspaces/"])
def test_a_killed_push_goes_on_where_it_was(daemon, other, s3, proxy, moment):
    ws = daemon.client.create("ws", mount=False)
    ws.write("big", data := random.Random(moment).randbytes(1 << 20))

    def kill(method, path, status):
        if method == "PUT" and moment in path:
            proxy.meddle = lambda method, path, status: status
            daemon.stop(signal.SIGKILL)
        return status

    proxy.meddle = kill
    killed = daemon.pid()
    # If the daemon dies before its first word of progress, the SDK tries again by itself.
    with suppress(avfs.Unreachable):
        ws.push(s3.url, options=s3.options)
    # The kill comes from the proxy's thread, and a dying process can close its socket before its lock.
    assert wait_until(lambda: daemon.pid() != killed)
    assert ws.push(s3.url, options=s3.options).size < 10_000
    assert len(data) < sum(size for method, _, size in proxy.seen if method == "PUT") < len(data) + 20_000
    assert other.pull("ws", s3.url, options=s3.options).read("big") == data


def test_a_lazy_read_fails_while_the_remote_is_gone_and_works_when_it_is_back(ws, daemon, s3, proxy):
    ws.write("f", data := random.Random(1).randbytes(5000))
    ws.push(s3.url, options=s3.options)
    # It goes away after the pull's three reads: the index, the commits and the rows.
    reads = iter(range(3))
    proxy.meddle = lambda method, path, status: 403 if "/packs/" in path and next(reads, None) is None else status
    lazy = daemon.client.pull("ws", s3.url, options=s3.options, lazy=True)
    with pytest.raises(OSError) as caught:
        (lazy.path / "f").read_bytes()
    assert caught.value.errno == errno.EIO and lazy.remote().error
    daemon.client.gc()
    daemon.client.usage()
    daemon.client.prune(keep=1)
    assert not daemon.client.check().problems
    daemon.stop(signal.SIGKILL)
    proxy.meddle = lambda method, path, status: status
    wait_until(lambda: not lazy.remote().fetching)
    assert lazy.read("f") == data


def test_a_mount_answers_other_requests_while_a_read_waits_for_the_remote(ws, other, s3, proxy):
    ws.write("far/away", data := random.Random(1).randbytes(5 << 20))
    ws.push(s3.url, options=s3.options)
    # The pull makes three reads, and the mount one more for its root.
    reads, asked, go_on = iter(range(4)), threading.Event(), threading.Event()

    def hold_back(method, path, status):
        if "/packs/" in path and next(reads, None) is None:
            asked.set()
            go_on.wait(60)
        return status

    proxy.meddle = hold_back
    path = other.pull("ws", s3.url, options=s3.options, lazy=True).path
    with ThreadPoolExecutor() as pool:
        try:
            waiting = pool.submit((path / "far/away").read_bytes)
            assert asked.wait(30)
            for _ in range(100):
                pool.submit(os.statvfs, path).result(10)
            assert not waiting.done()
        finally:
            go_on.set()
        assert waiting.result() == data


def test_a_push_is_not_done_while_its_pack_is_on_the_way(ws, other, s3, proxy):
    ws.write("f", "1")
    hold = proxy.hold("PUT", "/packs/")
    with ThreadPoolExecutor() as pool:
        pushing = pool.submit(ws.push, s3.url, options=s3.options)
        try:
            assert hold.reached.wait(30)
            with pytest.raises(avfs.NotFound):
                other.pull("ws", s3.url, options=s3.options, mount=False)
        finally:
            hold.release()
        pushing.result()
    proxy.reset()
    assert other.pull("ws", s3.url, options=s3.options, mount=False).read("f") == b"1"
    assert proxy.received > proxy.sent == 0
