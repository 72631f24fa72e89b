import errno
import os
import pickle
import sys

import fsspec
import pandas
import pytest
from fsspec.tests import abstract

import avfs
from tests.support.conda import ROOT
from tests.support.daemons import sh


@pytest.fixture
def ws(remote_daemon):
    return remote_daemon.client.create(f"ws-{os.urandom(4).hex()}", mount=False)


@pytest.fixture
def remote_fs(remote_client, ws):
    """A filesystem over TLS, whose paths start at the workspace's root."""
    return fsspec.filesystem("dir", path=ws.name, fs=fsspec.filesystem("avfs", client=remote_client))


class TestFsspecsOwnSuite(
    abstract.AbstractCopyTests,
    abstract.AbstractGetTests,
    abstract.AbstractOpenTests,
    abstract.AbstractPipeTests,
    abstract.AbstractPutTests,
    abstract.AbstractFixtures,
):
    @pytest.fixture
    def fs(self, request, remote_daemon, remote_client):
        """Over TLS, but for the many cases of patterns, which the local socket makes quicker."""
        client = remote_daemon.client if "glob_edge_cases" in request.node.name else remote_client
        return fsspec.filesystem("avfs", client=client)

    @pytest.fixture
    def fs_path(self, ws):
        return ws.name

    @pytest.fixture
    def local_fs(self):
        """The suite's own is a kind of fixture that pytest warns of."""
        return fsspec.filesystem("file", auto_mkdir=True)


def test_pandas_reads_a_csv_from_an_old_revision(ws, remote_client):
    with ws.call("write"):
        ws.write("t.csv", "a,b\n1,2\n")
    ws.write("t.csv", "a,b\n3,4\n")
    read = [
        pandas.read_csv(f"avfs://{ws.name}{at}/t.csv", storage_options={"client": remote_client}).values.tolist()
        for at in ("@call:1", "")
    ]
    assert read == [[[1, 2]], [[3, 4]]]


def test_the_example_runs(shared):
    printed = sh(f"{sys.executable} examples/fsspec_pandas.py", ROOT, env=shared.env)
    assert printed.splitlines() == ["now: 14", "monday: 7"]


def test_a_filesystem_is_pickled_and_lists_the_workspaces(shared):
    shared.client.create("ws", mount=False).write("a", "1")
    fs = pickle.loads(pickle.dumps(fsspec.filesystem("avfs", home=str(shared.folder))))
    assert (fs.ls("", detail=False), fs.cat("avfs://ws/a")) == (["ws"], b"1")


def test_a_revision_is_copied_from_and_never_changed(ws, remote_client):
    fs = fsspec.filesystem("avfs", client=remote_client)
    ws.write("d/tool", "old", mode=0o755)
    ws.snapshot(name="v1")
    ws.rm("d", recursive=True)
    fs.cp(f"{ws.name}@v1/d", f"{ws.name}/d", recursive=True)
    assert (ws.read("d/tool"), ws.stat("d/tool").mode) == (b"old", 0o755)
    with pytest.raises(OSError, match="a revision cannot be changed"):
        fs.rm(f"{ws.name}@v1/d/tool")
    assert not fs.exists(f"{ws.name}@v2/d") and not fs.exists("missing/d")


def test_a_large_file_is_appended_to_and_read_in_ranges(remote_fs):
    data = os.urandom(9 << 20)
    remote_fs.pipe("big", data)
    with remote_fs.open("big", "ab") as file:
        file.write(b"end")
    assert remote_fs.cat_file("big", -5, -1) == data[-2:] + b"en"
    with remote_fs.open("big") as file:
        file.seek(6 << 20)
        assert file.read() == data[6 << 20 :] + b"end"


def test_a_write_that_fails_leaves_the_old_file(remote_fs):
    remote_fs.pipe("a", b"old")
    with pytest.raises(ZeroDivisionError), remote_fs.open("a", "wb") as file:
        file.write(b"half")
        file.write(1 / 0)
    assert remote_fs.cat("a") == b"old"


def test_an_exclusive_write_does_not_lose_one_that_came_between(remote_fs):
    with pytest.raises(OSError) as raised, remote_fs.open("a", "xb") as file:
        file.write(b"mine")
        remote_fs.pipe("a", b"theirs")
    assert (raised.value.errno, remote_fs.cat("a")) == (errno.EEXIST, b"theirs")


def test_an_append_follows_a_write_that_came_between(remote_fs):
    remote_fs.pipe("a", b"old")
    with remote_fs.open("a", "ab", permissions=0o600) as file:
        assert file.tell() == 3
        file.write(b" mine")
        remote_fs.pipe("a", b"theirs")
    assert (remote_fs.cat("a"), remote_fs.info("a")["mode"]) == (b"theirs mine", 0o600)


def test_a_folder_cannot_be_opened_for_appending(remote_fs):
    remote_fs.mkdir("folder")
    with pytest.raises(IsADirectoryError):
        remote_fs.open("folder", "ab")


def test_a_reader_never_mixes_two_versions(remote_fs):
    remote_fs.pipe("a", b"1111")
    with remote_fs.open("a", cache_type="none") as file:
        assert file.read(2) == b"11"
        remote_fs.pipe("a", b"2222")
        with pytest.raises(OSError, match="has changed"):
            file.read(2)


def test_a_transaction_writes_all_of_its_files_or_none(ws, remote_client):
    fs = fsspec.filesystem("avfs", client=remote_client)
    ws.mkdir("folder")
    with pytest.raises(IsADirectoryError), fs.transaction:
        fs.pipe({f"{ws.name}/a": b"1", f"{ws.name}/folder": b"2"})
    with fs.transaction:
        fs.pipe({f"{ws.name}/b": b"1", f"{ws.name}/c": b"2"})
        assert not fs.exists(f"{ws.name}/b")
    assert fs.cat(fs.find(ws.name)) == {f"{ws.name}/b": b"1", f"{ws.name}/c": b"2"}


def test_symlinks_are_not_walked_or_deleted_through(ws, remote_fs):
    ws.write("kept/a", "1")
    for name, target in {"circle": ".", "folder": "../kept", "file": "../kept/a"}.items():
        ws.symlink(f"d/{name}", target)
    found = {name: details["type"] for name, details in remote_fs.find("d", detail=True).items()}
    assert found == {"d/circle": "link", "d/file": "file", "d/folder": "link"}
    remote_fs.mv("d", "e", recursive=True)
    assert ws.stat("e/file", follow_symlinks=False).target == "../kept/a"
    remote_fs.rm("e", recursive=True)
    assert remote_fs.find("") == ["kept/a"]


def test_a_revoked_token_is_not_taken_for_a_missing_file(shared):
    with avfs.connect(home=shared.folder) as client:
        token = client.create_token(admin=True)
        with shared.connect_over_tls(token.secret) as guest:
            fs = fsspec.filesystem("avfs", client=guest)
            client.revoke_token(token)
            with pytest.raises(avfs.Unauthenticated):
                fs.exists("ws/a")
