"""`avfs nfs` with nfs-ganesha, read and written by libnfs. Each test has a network of its own, with only loopback."""

import json
import os
import re
import shlex
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.daemons import AVFS, wait_until

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="the server and the network namespace need root")

OTHER_ADDRESS = "192.0.2.1"


class Network:
    def __init__(self, environment):
        self._environment = environment
        script = f"ip link set lo up; ip address add {OTHER_ADDRESS}/32 dev lo; echo up; exec cat"
        self._holder = self._popen(["unshare", "--net", "sh", "-ec", script])
        self._started = [self._holder]
        assert self._holder.stdout.readline() == "up\n"
        self._inside = ["nsenter", f"--net=/proc/{self._holder.pid}/ns/net"]

    def _popen(self, command):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(command, env=self._environment, text=True, process_group=0, **pipes)

    def run(self, *command):
        return subprocess.run([*self._inside, *command], env=self._environment, capture_output=True, timeout=60)

    def start(self, arguments):
        self._started.append(self._popen([*self._inside, AVFS, "nfs", "--json", *shlex.split(arguments)]))
        return self._started[-1]

    def serve(self, arguments):
        server = self.start(arguments)
        server.record = json.loads(server.stdout.readline() or pytest.fail(server.stderr.read()))
        return server

    def close(self):
        for process in reversed(self._started):
            with process:
                process.terminate()


@pytest.fixture
def network(shared, ws):
    (ws.path / "hello").write_text("from the host")
    made = Network(shared.env)
    yield made
    made.close()


def url(path, version=4, host="127.0.0.1", port=2049):
    return f"nfs://{host}{path}?version={version}&nfsport={port}&mountport={port}"


def descendants(pid):
    """The names of the processes below one, by pid."""
    children = [
        child for task in Path(f"/proc/{pid}/task").iterdir() for child in (task / "children").read_text().split()
    ]
    found = {int(child): Path(f"/proc/{child}/comm").read_text().strip() for child in children}
    return found | {pid: name for child in children for pid, name in descendants(child).items()}


def is_running(pid):
    try:
        return "(zombie)" not in Path(f"/proc/{pid}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.mark.parametrize("version", [3, 4])
def test_a_client_writes_and_sees_a_restore_at_once(network, ws, tmp_path, version):
    network.serve("ws")
    ws.snapshot(name="before")
    # With version 4, libnfs 4.0 cannot encode a write of 4 KiB.
    (tmp_path / "sent").write_bytes(content := os.urandom(5 << 20 if version == 3 else 3000))
    assert network.run("nfs-cp", tmp_path / "sent", url("/ws/sent", version)).returncode == 0
    assert ws.read("sent") == content
    ws.write("large", large := os.urandom(5 << 20))
    assert network.run("nfs-cat", url("/ws/large", version)).stdout == large
    ws.write("hello", "changed")
    assert network.run("nfs-cat", url("/ws/hello", version)).stdout == b"changed"
    ws.restore("before")
    assert network.run("nfs-cat", url("/ws/hello", version)).stdout == b"from the host"
    assert [line.split()[-1] for line in network.run("nfs-ls", url("/ws", version)).stdout.splitlines()] == [b"hello"]


def test_by_default_it_opens_one_port_on_loopback_and_warns(network):
    server = network.serve("ws")
    assert [line.split()[4] for line in network.run("ss", "-Hlntu").stdout.splitlines()] == [b"127.0.0.1:2049"]
    assert "NFS has no authentication" in server.stderr.readline()


def test_only_named_clients_are_admitted(network):
    server = network.serve(f"ws --listen 0.0.0.0:2049 --allow {OTHER_ADDRESS}")
    for version in (3, 4):
        assert network.run("nfs-cat", url("/ws/hello", version, OTHER_ADDRESS)).stdout == b"from the host"
        refused = network.run("nfs-cat", url("/ws/hello", version))
        assert refused.returncode and b"from the host" not in refused.stdout
    server.terminate()
    assert server.stderr.read().count("refused 127.0.0.1") == 1


def test_an_ipv4_client_may_be_named_in_ipv6_form(network):
    network.serve("ws --listen [::]:2049 --allow ::ffff:127.0.0.1")
    assert network.run("nfs-cat", url("/ws/hello")).stdout == b"from the host"


def test_another_workspace_that_takes_the_name_is_not_served(network, ws, client):
    server = network.serve("ws")
    ws.delete(force=True)
    client.create("ws")
    assert server.wait(30) == 1
    printed = server.stderr.read()
    assert "ws now names another" in printed and "serving again" not in printed


def test_two_workspaces_are_served_side_by_side_and_one_is_read_only(network, ws, client):
    fork = ws.fork("fork")
    network.serve("ws")
    port = network.serve("fork --listen 127.0.0.1:0 --read-only").record["port"]
    for version in (3, 4):
        assert network.run("nfs-cat", url("/fork/hello", version, port=port)).stdout == b"from the host"
        assert network.run("nfs-cp", ws.path / "hello", url("/fork/new", version, port=port)).returncode
        assert network.run("nfs-cp", ws.path / "hello", url(f"/ws/new-{version}", version)).returncode == 0
    assert os.listdir(fork.path) == ["hello"]
    taken = network.run(AVFS, "nfs", "ws")
    assert taken.returncode == 1 and b"cannot listen on 127.0.0.1:2049: Address already in use" in taken.stderr


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_nothing_is_left_running_when_the_command_ends(network, ws, how):
    server = network.serve("ws")
    below = descendants(server.pid)
    assert {"ganesha.nfsd", "rpcbind"} <= set(below.values())
    server.send_signal(how)
    assert server.wait(30) == (0 if how == signal.SIGINT else -how)
    wait_until(lambda: not any(map(is_running, below)))
    ws.unmount()


def test_ctrl_c_while_the_server_starts_ends_it_quietly(network):
    server = network.start("ws")
    children = Path(f"/proc/{server.pid}/task/{server.pid}/children")
    supervisor = Path("/proc", wait_until(children.read_text).strip())

    def is_importing():
        """Python has chosen what the signal does, which it does first of all."""
        masks = re.findall(r"Sig(?:Ign|Cgt):\t(\w+)", (supervisor / "status").read_text())
        return any(int(mask, 16) >> (signal.SIGINT - 1) & 1 for mask in masks)

    wait_until(lambda: b"supervisor" in (supervisor / "cmdline").read_bytes() and is_importing())
    os.killpg(server.pid, signal.SIGINT)
    assert "Traceback" not in server.stderr.read()
    assert server.wait(30) == 0


def test_serving_keeps_only_that_workspace_in_use(network, ws, client):
    other = client.create("other")
    network.serve("ws")
    other.unmount()
    assert b"in use" in network.run(AVFS, "unmount", "ws").stderr


def test_it_serves_again_after_ganesha_or_the_worker_is_killed(network, ws, client):
    ws.snapshot()
    server = network.serve("ws")
    (ganesha,) = (pid for pid, name in descendants(server.pid).items() if name == "ganesha.nfsd")
    for victim in (ganesha, client.status().workers[0].pid):
        os.kill(victim, signal.SIGKILL)
        assert any("serving again" in line for line in server.stderr)
        assert network.run("nfs-cat", url("/ws/hello")).stdout == b"from the host"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (f"--listen {OTHER_ADDRESS}:2049", "name each client with --allow"),
        ("--listen 0.0.0.0:2049 --allow 0.0.0.0/0", "would admit everyone"),
        ("--allow my-mac", "neither an IP address nor a network"),
        ("--allow 192.0.2.7/24", "write 192.0.2.7 or 192.0.2.0/24"),
        ("--allow 192.0.2.7", "no client that --allow names can reach 127.0.0.1"),
        ("--allow ::1", "no client that --allow names can reach 127.0.0.1"),
        ("--listen 0.0.0.0:2049 --allow ::1", "no client that --allow names can reach 0.0.0.0"),
        ("--listen [::]:2049 --allow ::ffff:0:0/96", "would admit everyone"),
        ("--listen 2049", "write HOST:PORT"),
        ("--listen 127.0.0.1:65536", "write HOST:PORT"),
    ],
)
def test_a_bad_address_is_refused_before_anything_starts(network, arguments, cause):
    done = network.run(AVFS, "nfs", "ws", *arguments.split())
    assert (done.returncode, done.stdout) == (2, b"")
    assert cause in done.stderr.decode()
