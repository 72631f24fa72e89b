"""What the answers of S3, GCS and Azure mean, and what a timeout does."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from avfs_common.errors import FailedPrecondition, InvalidArgument
from avfs_daemon.remotes import cloud_backend
from avfs_daemon.remotes.storage import Meter, Missing, Storage
from tests.support.scripted_bucket import ScriptedBucket, error


@pytest.fixture
def bucket(monkeypatch):
    monkeypatch.setattr(cloud_backend, "_PAUSES", (0, 0))
    with ScriptedBucket() as running:
        yield running


def opened(bucket, scheme="s3", **options):
    return Storage(f"{scheme}://bucket/top", bucket.options(scheme) | options, Meter())


@pytest.mark.parametrize(
    ("scheme", "status", "code"),
    [
        ("s3", 409, "ConditionalRequestConflict"),
        ("s3", 409, "OperationAborted"),
        ("s3", 412, "OperationAborted"),
        ("s3", 400, "RequestTimeout"),
        ("s3", 503, "SlowDown"),
        ("gs", 409, "Conflict"),
        ("gs", 429, "SlowDown"),
        ("gs", 408, ""),
        ("az", 409, "PendingCopyOperation"),
        ("az", 500, "OperationTimedOut"),
    ],
)
def test_a_write_returns_only_once_it_is_stored(bucket, scheme, status, code):
    storage = opened(bucket, scheme)
    for write in (storage.put, storage.create):
        bucket.script = lambda request: error(status, code) if request.command == "PUT" else None
        with pytest.raises(FailedPrecondition, match=str(status)) as raised:
            write("a", b"1")
        assert "not-a-real-secret" not in str(raised.value)
        bucket.answer_next(error(status, code))
        assert write("a", b"1") is not False
        assert bucket.objects.pop("top/a") == b"1"
    assert storage.meter.requests == len(bucket.seen)


@pytest.mark.parametrize(
    ("scheme", "status", "code"),
    [
        ("s3", 412, "PreconditionFailed"),
        ("s3", 304, ""),
        ("s3", 409, "ConditionalRequestConflict"),
        ("gs", 412, "PreconditionFailed"),
        ("az", 409, "BlobAlreadyExists"),
        ("az", 412, "ConditionNotMet"),
    ],
)
def test_a_create_that_lost_says_so(bucket, scheme, status, code):
    bucket.objects["top/a"] = b"theirs"
    bucket.answer_next(error(status, code))
    assert opened(bucket, scheme).create("a", b"ours") is False
    assert [method for method, _, _ in bucket.seen].count("PUT") == 1


@pytest.mark.parametrize(
    ("scheme", "status", "code", "message"),
    [
        ("s3", 404, "NoSuchBucket", "bucket of .* does not exist"),
        ("gs", 404, "NoSuchBucket", "bucket of .* does not exist"),
        ("az", 404, "ContainerNotFound", "bucket of .* does not exist"),
        ("s3", 403, "AccessDenied", "refuses access"),
        ("s3", 400, "ExpiredToken", "refuses access"),
        ("az", 401, "InvalidAuthenticationInfo", "refuses access"),
        ("s3", 301, "PermanentRedirect", "another region"),
    ],
)
def test_a_failure_is_never_taken_for_absence(bucket, scheme, status, code, message):
    bucket.script = lambda request: error(status, code)
    storage = opened(bucket, scheme)
    for request in (storage.get, storage.entries, lambda path: storage.delete([path])):
        with pytest.raises(FailedPrecondition, match=message):
            request("a")


@pytest.mark.parametrize(("scheme", "code"), [("s3", "NoSuchKey"), ("gs", "NoSuchKey"), ("az", "BlobNotFound")])
def test_each_provider_can_say_that_an_object_is_absent(bucket, scheme, code):
    bucket.script = lambda request: error(404, code)
    with pytest.raises(Missing):
        opened(bucket, scheme).get_range("a", 0, 1)


def test_a_404_from_the_server_of_credentials_is_no_absent_object(bucket):
    bucket.script = lambda request: error(404)
    options = {"endpoint": bucket.endpoint, "metadata_endpoint": bucket.endpoint}
    with pytest.raises(FailedPrecondition, match="404"):
        Storage("s3://bucket/top", options, Meter()).get("a")


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_delete_works_without_a_bulk_request(bucket, scheme):
    bucket.objects = {f"top/{name}": b"" for name in "bdz"}
    opened(bucket, scheme).delete(list("abcd"))
    assert list(bucket.objects) == ["top/z"]


def test_one_key_that_a_bulk_delete_refuses_is_an_error(bucket):
    refusal = "<Error><Key>top/b</Key><Code>AccessDenied</Code><Message>no</Message></Error>"
    bucket.answer_next((200, f"<DeleteResult>{refusal}</DeleteResult>".encode()))
    with pytest.raises(FailedPrecondition, match="refuses access"):
        opened(bucket).delete(["a", "b"])


@pytest.mark.parametrize("backwards", [False, True])
def test_a_listing_of_several_pages_is_sorted_and_counted(bucket, backwards):
    bucket.objects = {f"top/f/{number:04}": b"" for number in range(2100)}
    bucket.order = lambda keys: sorted(keys, reverse=backwards)
    storage = opened(bucket)
    assert storage.names("f", "0010") == [f"{number:04}" for number in range(11, 2100)]
    assert storage.meter.requests == len(bucket.seen) == 3


@pytest.mark.parametrize(
    ("option", "value"), [("timeout", "soon"), ("timeout", "0"), ("session_token", "a\nb"), ("endpoint_url", "host")]
)
def test_a_bad_option_is_refused_at_once(bucket, option, value):
    with pytest.raises(InvalidArgument, match=option.removesuffix("_url")):
        opened(bucket, **{option: value})


@pytest.mark.outside
def test_a_slow_steady_link_outlasts_the_timeout(bucket):
    bucket.rate, data = 1 << 20, os.urandom(1 << 20)
    storage = opened(bucket, timeout="2s")
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda name: storage.put(name, data), "abcdef"))
        assert list(pool.map(storage.get, "abcdef")) == [data] * 6
    assert len(bucket.seen) == 12


@pytest.mark.parametrize("size", [1, 1 << 20])
def test_an_upload_that_gets_no_answer_is_repeated(bucket, size):
    bucket.script = lambda request: bucket.closing.wait() and error(500) if len(bucket.seen) == 1 else None
    opened(bucket, timeout="300ms").put("a", bytes(size))
    assert len(bucket.objects["top/a"]) == size


def test_an_upload_that_nobody_reads_fails(bucket):
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        storage = opened(bucket, timeout="100ms", endpoint=f"http://127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(FailedPrecondition, match="nothing moved"):
            storage.put("a", bytes(8 << 20))


@pytest.mark.parametrize("scheme", ["s3", "gs", "az"])
def test_a_range_past_the_end_of_an_object_is_cut_short(bucket, scheme):
    bucket.answer_next(error(416, "InvalidRange"))
    assert Storage(f"{scheme}://bucket/top", bucket.options(scheme), Meter()).get_range("a", 5, 5) == b""
