"""Folders that a process has cached, that were then collected, and that a lazy fork or pull brings back as markers."""

import pytest


@pytest.fixture
def theirs(other, folder):
    """Its file is small, so that no cache of chunks has it."""
    ws = other.create("ws", mount=False)
    ws.write("deep/file", folder.url)
    ws.push(folder.url)
    return ws


def test_a_template_can_be_forked_again_after_its_first_fork_was_collected(client, theirs, folder):
    for name in ("first", "second"):
        fork = client.fork_remote("ws", name, folder.url, mount=False)
        assert fork.read("deep/file") == folder.url.encode()
        client.delete(name, permanent=True)
        client.gc()


def test_a_mount_gets_back_lazily_a_folder_that_it_had_before_a_prune(client, theirs, folder):
    start, ws = theirs.head, client.pull("ws", folder.url)
    assert (ws.path / "deep/file").read_text() == folder.url
    theirs.rm("deep", recursive=True)
    theirs.push()
    client.pull("ws")
    client.prune("ws", keep=1)
    client.gc()
    theirs.restore(start)
    theirs.push()
    client.pull("ws", lazy=True)
    assert (ws.path / "deep/file").read_text() == folder.url
