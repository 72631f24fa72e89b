import errno
import os
import random
import threading
from pathlib import Path

import pytest
import zstandard

import avfs
from tests.support.daemons import Daemon

SECRET = "sk-live-7Qz81mVbX0pLr4TnY6wc"


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def test_a_fork_stays_whole_while_its_parent_is_deleted_and_collected(client, ws):
    ws.write("shared", noise(500_000))
    fork = ws.fork("fork")
    ws.write("alone", noise(1_000_000, 1))

    def write():
        for number in range(40):
            with open(fork.path / f"f{number % 4}", "wb") as file:
                file.write(noise(50_000, 10 + number % 7))
                file.flush()
                os.fsync(file.fileno())

    writer = threading.Thread(target=write)
    writer.start()
    client.delete("ws", force=True)
    freed = client.gc().freed
    while writer.is_alive():
        client.gc()
        assert not client.check().problems
    assert freed >= 1_000_000
    assert fork.read("shared") == noise(500_000)
    assert [fork.read(f"f{n % 4}") for n in range(36, 40)] == [noise(50_000, 10 + n % 7) for n in range(36, 40)]


def test_prune_keeps_heads_names_and_merge_bases_and_usage_names_the_costly_call(client):
    ws = client.create("ws", mount=False)
    made = []
    for number in range(6):
        with ws.call("write"):
            ws.write("file", noise(900_000 if number == 3 else 100_000, number))
        made.append(ws.snapshot(name="named" if number == 1 else None))
        if number == 2:
            ws.fork("fork", mount=False).write("own", noise(200_000, 9))
    usage = client.usage()
    assert (usage.calls[0].workspace, usage.calls[0].call) == ("ws", 4)
    assert [round(row.exclusive, -5) for row in usage.workspaces] == [200_000, 1_100_000]
    with pytest.raises(avfs.InvalidArgument):
        client.prune()
    planned = client.prune(keep=1, dry_run=True)
    assert ws.read("file", made[0])
    assert client.prune(keep=1).commits == planned.commits
    assert [f"ws@{commit}" in planned.commits for commit in made] == [True, False, False, True, True, False]
    assert ws.read("file", "named") == noise(100_000, 1)
    assert {commit.id for commit in ws.log()} >= set(made)
    for attempt in (lambda: ws.read("file", made[0]), lambda: ws.restore(made[3])):
        with pytest.raises(avfs.Pruned):
            attempt()
    assert ws.log(paths=["file"])


def test_a_purged_secret_is_nowhere_after_compaction(daemon):
    client = daemon.client
    ws = client.create("ws")
    text = f"KEY={SECRET}\n" + "# padding\n" * 200
    with ws.call("bash", {"command": f"curl -H 'Bearer {SECRET}'"}) as call:
        (ws.path / ".env").write_text(text)
        call.output = text
    fork, other = ws.fork("fork"), client.create("other")
    (other.path / "copy").write_text(text)
    assert "other 'copy'" in daemon.run("purge", "ws", ".env", status=1).stderr
    assert (other.path / "copy").read_text() == (fork.path / ".env").read_text() == text
    daemon.run("purge", "ws", ".env", "--force")
    assert not (fork.path / ".env").exists()
    with pytest.raises(OSError, match=os.strerror(errno.EIO)):
        (other.path / "copy").read_text()
    with pytest.raises(avfs.Purged):
        ws.read(".env", "call:1")
    assert ".env" in daemon.run("diff", "ws", "--stat").stdout
    daemon.run("gc", "--compact")
    assert os.path.ismount(ws.path)
    assert not client.check().problems
    daemon.stop()
    data = b"".join(path.read_bytes() for path in Path(daemon.home.store).rglob("*") if path.is_file())
    assert SECRET.encode() not in data
    frames = [b"\x28\xb5\x2f\xfd" + rest for rest in data.split(b"\x28\xb5\x2f\xfd")[1:]]
    assert frames
    assert not any(SECRET.encode() in zstandard.ZstdDecompressor().decompressobj().decompress(f) for f in frames)


def test_a_backup_brings_unsnapshotted_work_back_and_a_cut_one_is_refused(shared, ws, tmp_path):
    (ws.path / "work").write_bytes(noise(300_000))
    shared.run("backup", tmp_path / "backup")
    (tmp_path / "cut").write_bytes((tmp_path / "backup").read_bytes()[:100_000])
    with Daemon() as second:
        assert "incomplete" in second.run("backup", "--restore", tmp_path / "cut", status=1).stderr
        second.run("backup", "--restore", tmp_path / "backup")
        assert second.client.workspace("ws").read("work") == noise(300_000)
    assert (ws.path / "work").read_bytes() == noise(300_000)


def test_a_budget_drops_the_oldest_commits_and_only_file_events_are_pruned(daemon):
    client = daemon.client
    ws = client.create("ws")
    made = []
    for number in range(5):
        (ws.path / "file").write_bytes(noise(1_000_000, number))
        made.append(ws.snapshot())
    done = client.prune(budget=2_600_000)
    assert [f"ws@{commit}" in done.commits for commit in made] == [True, True, True, False, False]
    assert done.events
    assert client.usage().stored <= 2_600_000
    assert client.prune(keep_events=1).events
    kinds = [event["kind"] for event in daemon.json("events", "ws")]
    assert (kinds.count("snapshot"), "write" in kinds, "prune" in kinds) == (5, False, True)


def test_an_install_with_only_the_client_leaves_the_daemon_running_when_asked_to_compact(daemon, monkeypatch):
    pid = daemon.client.status().pid
    with monkeypatch.context() as patch, pytest.raises(avfs.Error, match="avfs-client"):
        patch.setattr("avfs_common.extras.has_daemon", lambda: False)
        daemon.client.gc(compact=True)
    assert daemon.pid() == pid
