"""Three daemons on SeaweedFS, of which two stand still at the worst moment while the third takes over and collects."""

import os
import random
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest

import avfs
from avfs_daemon.remotes.storage import Meter, Storage
from tests.support.daemons import Daemon, wait_until
from tests.support.s3 import Proxy

pytestmark = pytest.mark.outside

# A push creates two pointers: one that proposes it, and one that confirms it.
PROPOSAL, CONFIRMATION = 1, 2
# Enough chunks that a push asks which of them the remote has already.
DATA = {f"data-{number}": random.Random(number).randbytes(8000) for number in range(64)}


class Host:
    """A daemon with a proxy of its own, so that its requests alone can be held."""

    def __init__(self, held, port, url):
        self.url = url
        self.proxy = held.enter_context(Proxy(port))
        self.daemon = held.enter_context(Daemon())
        self.client = self.daemon.client
        self.acknowledged = []
        """The workspace's name, the commit and its files, for each push that has returned."""

    def push(self, workspace, files, **options):
        for path, data in files.items():
            (workspace.path / path).write_bytes(data)
        everything = {path.name: path.read_bytes() for path in workspace.path.iterdir()}
        head = workspace.push(self.url, options=self.proxy.options, **options).head
        self.acknowledged.append((workspace.name, head, everything))

    def pointers(self, name):
        names = Storage(self.url, self.proxy.options, Meter()).names(f"workspaces/{name}")
        return [int(name) for name in names if name.isdigit()]

    @contextmanager
    def stopped_in_push(self, workspace, files, step):
        """Stop the daemon as it creates a pointer. Gives that pointer's number, and the push as a future."""
        number = max(self.pointers(workspace.name)) + step
        hold, pid = self.proxy.hold("PUT", f"/workspaces/{workspace.name}/{number:016}"), self.daemon.pid()
        self.proxy.reset()
        with ThreadPoolExecutor(1) as pool:
            push = pool.submit(self.push, workspace, files)
            try:
                wait_until(lambda: hold.reached.is_set() or push.done(), 60)
                assert not push.done(), push.exception()
                os.kill(pid, signal.SIGSTOP)
                yield number, push
            finally:
                hold.release()
                os.kill(pid, signal.SIGCONT)


@pytest.fixture
def hosts(proxy, s3):
    with ExitStack() as held:
        yield [Host(held, proxy.upstream, s3.url) for _ in range(3)]


@pytest.mark.parametrize("owners_step", [PROPOSAL, CONFIRMATION], ids=["proposal", "confirmation"])
def test_hosts_that_are_stopped_across_a_takeover_and_a_collection_lose_nothing(hosts, s3, other, owners_step):
    owner, pusher, successor = hosts
    owner.push(agent := owner.client.create("agent"), {"notes": b"first"}, lease=1)
    owner.push(agent, {"notes": b"second"})
    pusher.push(report := pusher.client.create("report"), {"title": b"Results"})
    successor.push(successor.client.create("discarded"), DATA)
    successor.client.delete_from_bucket(s3.url, "discarded")

    with (
        owner.stopped_in_push(agent, {"notes": b"only on the old owner"}, owners_step) as (number, owners_push),
        pusher.stopped_in_push(report, DATA, PROPOSAL) as (_, pushers_push),
    ):
        data_size = sum(map(len, DATA.values()))
        assert pusher.proxy.sent < data_size / 10, "the pusher counts on the chunks of the deleted workspace"
        taken = successor.client.pull("agent", s3.url, standby=True)
        wait_until(lambda: taken.remote().owned)
        successor.push(taken, {"notes": b"third"})
        successor.push(taken, {"more": b"fourth"})
        assert successor.client.gc_bucket(s3.url, grace=0).freed > data_size
        assert number not in successor.pointers("agent"), "nothing stands in the way of the old owner's pointer"

    assert number in successor.pointers("agent")
    with pytest.raises(avfs.Conflict, match="kept as the fork"):
        owners_push.result()
    pushers_push.result()
    assert (agent.remote().owned, taken.remote().owned) == (False, True)
    for host in hosts:
        listed = {each.name: each.owned for each in host.client.list_bucket(s3.url)}
        assert listed == {"agent": host is successor, "report": host is pusher}
    [kept] = [each.name for each in owner.client.list() if each.name.startswith("agent-kept-")]
    assert owner.client.workspace(kept).read("notes") == b"only on the old owner"
    # Before any further push, which could repair what was lost.
    assert other.check_bucket(s3.url, options=s3.options) == avfs.BucketCheckReport(2, 0, ())

    successor.push(taken, {"notes": b"fifth"})
    pulled = {name: other.pull(name, s3.url, options=s3.options) for name in ("agent", "report")}
    for name, commit, files in (push for host in hosts for push in host.acknowledged if push[0] != "discarded"):
        fork = pulled[name].fork(f"at-{commit[:12]}", revision=commit)
        assert {path.name: path.read_bytes() for path in fork.path.iterdir()} == files
