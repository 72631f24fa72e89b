"""What `Storage` promises, on a folder and on a real S3 server."""

import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from avfs_common.errors import FailedPrecondition
from avfs_daemon.remotes.storage import Meter, Missing, Storage


@pytest.fixture(params=["folder", pytest.param("s3", marks=pytest.mark.outside)])
def storage(request):
    place = request.getfixturevalue(request.param)
    return Storage(place.url, place.options, Meter(), create=True)


def test_create_keeps_what_put_replaces(storage):
    assert storage.create("a/b", b"first")
    assert not storage.create("a/b", b"second")
    assert storage.get("a/b") == b"first"
    storage.put("a/b", b"third")
    assert storage.get_range("a/b", 1, 3) == b"hir"


def test_an_absent_object_is_told_from_a_failure(storage):
    assert storage.get("a/b") is None
    assert storage.entries("a") == []
    with pytest.raises(Missing):
        storage.get_range("a/b", 0, 1)


def test_a_listing_is_in_name_order_at_any_depth(storage):
    names = ["a-b/1", "a.c", "a/1", "a/2/x", "a0", "b/1"]
    for name in reversed(names):
        storage.put(f"top/{name}", name.encode())
    storage.put("top-not/1", b"1")
    assert [(entry.name, entry.size) for entry in storage.entries("top")] == [(name, len(name)) for name in names]
    assert abs(storage.entries("top")[0].modified / 1e9 - time.time()) < 600
    for index, after in enumerate(["", *names]):
        assert [entry.name for entry in storage.entries("top", after)] == names[index:]


def test_delete_passes_over_absent_objects(storage):
    for name in ("a/b/1", "a/b/2", "a/c/1"):
        storage.put(name, b"1")
    storage.delete(["a/b/0", "a/b/1", "x/y", "a/b/2"])
    assert storage.names("") == ["a/c/1"]


def test_a_delete_in_a_folder_leaves_no_empty_folder_and_fails_no_writer(folder, tmp_path):
    storage = Storage(folder.url, {}, Meter(), create=True)

    def churn(name):
        for _ in range(20):
            assert storage.create(f"a/b/{name}", b"1")
            storage.delete([f"a/b/{name}"])

    with ThreadPoolExecutor() as pool:
        list(pool.map(churn, "xyz"))
    assert not list((tmp_path / "remote").iterdir())


def test_a_half_written_file_is_never_listed_and_goes_once_it_is_old(folder, tmp_path):
    storage = Storage(folder.url, {}, Meter(), create=True)
    storage.put("a/whole", b"1")
    for name in ("old#1", "new#1"):
        (tmp_path / "remote/a" / name).write_text("half")
    os.utime(tmp_path / "remote/a/old#1", (0, 0))
    assert storage.names("a") == ["whole"]
    storage.delete(["a/whole"])
    assert os.listdir(tmp_path / "remote/a") == ["new#1"]


def test_a_folder_that_is_gone_is_not_an_empty_one(folder, tmp_path):
    storage = Storage(folder.url, {}, Meter(), create=True)
    shutil.rmtree(tmp_path / "remote")
    for request in (storage.get, storage.entries, lambda path: storage.put(path, b""), lambda p: storage.delete([p])):
        with pytest.raises(FailedPrecondition, match="No such file"):
            request("a/b")
