"""examples/ray_rollouts.py on two local nodes, each with a daemon. scripts/test-ray runs this with no network."""

import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest
from ray.cluster_utils import Cluster

from tests.support.conda import ROOT
from tests.support.daemons import Daemon, wait_until
from tests.support.s3 import Proxy, seaweedfs

ROLLOUTS, WINNER, LEFTOVER_BYTES = 50, 7, 20_000
COMMAND = (
    f"cat src/part-$ROLLOUT > answer && head -c {LEFTOVER_BYTES} /dev/urandom > leftover"
    f" && echo $((100 - (ROLLOUT - {WINNER}) * (ROLLOUT - {WINNER})))"
)
# A fork creates its first two pointers, so the third begins the push of a rollout's work.
THIRD_POINTER = f"/{3:016}"


class Host:
    """A running daemon, whose remote `fleet` is behind a proxy of its own."""

    def __init__(self, held, port):
        self.proxy = held.enter_context(Proxy(port))
        self.daemon = held.enter_context(Daemon())
        options = ", ".join(f'{name} = "{value}"' for name, value in self.proxy.options.items())
        config = f'[remotes.fleet]\nurl = "s3://bucket/fleet"\noptions = {{ {options} }}\n'
        Path(self.daemon.home.config).write_text(config)
        self.client = self.daemon.client

    def join(self, cluster):
        self.node = cluster.add_node(
            num_cpus=2, include_dashboard=False, env_vars={"AVFS_HOME": str(self.daemon.folder)}
        )

    def pushed(self):
        """The rollouts whose work this host has begun to push."""
        paths = [path for method, path, _ in self.proxy.seen if method == "PUT" and path.endswith(THIRD_POINTER)]
        return [path.split("/")[-2] for path in paths]

    def lose_power(self, cluster):
        """Kill the node's and the daemon's processes, with no time for any of them to notice the others go."""
        roots = [psutil.Process(pid) for pid in (self.node.all_processes["raylet"][0].process.pid, self.daemon.pid())]
        processes = [each for root in roots for each in (root, *root.children(recursive=True))]
        for end in (psutil.Process.suspend, psutil.Process.kill):
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    end(process)
        cluster.remove_node(self.node, allow_graceful=False)


@pytest.fixture
def hosts(tmp_path):
    (tmp_path / "s3").mkdir()
    with seaweedfs(tmp_path / "s3") as port, ExitStack() as held:
        yield [Host(held, port) for _ in range(3)]


@pytest.fixture
def cluster(hosts):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run this with scripts/test-ray"
    cluster = Cluster()
    try:
        for host in hosts[1:]:
            host.join(cluster)
        yield cluster
    finally:
        cluster.shutdown()


def test_the_best_rollout_is_merged_at_home_although_a_node_dies_halfway(hosts, cluster, tmp_path):
    home, survivor, lost = hosts
    (tmp_path / "project/src").mkdir(parents=True)
    for number in range(ROLLOUTS):
        (tmp_path / f"project/src/part-{number}").write_text(f"part {number}\n")
    command = [sys.executable, "examples/ray_rollouts.py", "job", tmp_path / "project", COMMAND, str(ROLLOUTS)]
    env = home.daemon.env | {"RAY_ADDRESS": cluster.address}
    with open(output := tmp_path / "output", "w") as file:
        example = subprocess.Popen(command, cwd=ROOT, env=env, stdout=file, stderr=file)

    def while_running(condition):
        wait_until(lambda: condition() or example.poll() is not None, 200)
        assert example.poll() is None, output.read_text()

    try:
        while_running(lambda: len(survivor.pushed() + lost.pushed()) >= ROLLOUTS // 2)
        # So that at least one rollout dies with its fork in the remote, and its work not.
        while_running(lost.proxy.hold("PUT", THIRD_POINTER).reached.is_set)
        lost.lose_power(cluster)
        assert example.wait(200) == 0, output.read_text()
    finally:
        example.kill()
        example.wait()

    printed = output.read_text()
    assert set(lost.pushed()) - set(survivor.pushed()), "what the lost node had finished still counts"
    assert set(lost.pushed()) & set(survivor.pushed()) and "starts over" in printed
    assert {*lost.pushed(), *survivor.pushed()} == {f"job-{number}" for number in range(ROLLOUTS)}
    assert f"job-{WINNER} won with 100," in printed and f"Deleted {ROLLOUTS} rollouts" in printed
    assert (home.client.workspace("job").path / "answer").read_text() == f"part {WINNER}\n"
    assert not survivor.client.list()
    assert [each.name for each in home.client.list_bucket("fleet")] == ["job"]
    assert not home.client.check_bucket("fleet").problems
    assert home.client.gc_bucket("fleet", dry_run=True).size < 3 * LEFTOVER_BYTES
    assert survivor.client.pull("job", "fleet").read("answer") == f"part {WINNER}\n".encode()
