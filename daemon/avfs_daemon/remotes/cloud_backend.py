"""The back end of a remote on S3, GCS or Azure. It repeats failed requests itself, and so can count each one."""

import random
import re
import time
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from typing import Any, TypeVar

from avfs_common.errors import FailedPrecondition, InvalidArgument
from avfs_common.extras import missing_extra
from avfs_daemon.remotes.backend import Entry, Meter, failed, unconditional
from avfs_daemon.remotes.cloud_answers import Failure

T = TypeVar("T")

_CLIENT_OPTIONS = frozenset(("allow_http", "connect_timeout", "timeout", "proxy_url", "root_certificate"))
_PAUSES = (0.1, 0.2, 0.4, 0.8, 1.6)
"""The least number of seconds before each repetition of a request."""
_RETRY_SECONDS = 60
_NO_RETRIES = {
    "max_retries": 0,
    "retry_timeout": timedelta(seconds=1),
    "backoff": {"init_backoff": timedelta(seconds=1), "max_backoff": timedelta(seconds=1), "base": 2},
}
_PAGE = {"s3": 1000, "gs": 1000, "az": 5000}
_BULK_DELETE = {"s3": 1000, "gs": 1, "az": 256}
_EPOCH = datetime.fromtimestamp(0, UTC)


class CloudBackend:
    """A folder in a bucket."""

    def __init__(self, url: str, options: Mapping[str, str], meter: Meter) -> None:
        try:
            from obstore import exceptions, store
        except ImportError:
            raise missing_extra("remote", "reaching a remote", "obstore") from None
        self._url, self._meter, self._scheme = url, meter, url[:2]
        self._errors = (exceptions.BaseError, OSError, ValueError)
        self._compatible = self._scheme == "s3" and "endpoint" in options
        # S3's directory buckets list in no order.
        self._ordered = not (url.split("/")[2].endswith(("--x-s3", "--xa-s3")) or options.get("s3_express"))
        client = {"timeout": "120s"} | {name: value for name, value in options.items() if name in _CLIENT_OPTIONS}
        config = {name: value for name, value in options.items() if name not in _CLIENT_OPTIONS}
        if config.get("endpoint", "").startswith("http://"):
            client.setdefault("allow_http", "true")
        if "endpoint" in config and not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w./~%-]*)?", config["endpoint"]):
            raise InvalidArgument("the endpoint is not a URL", "write it as https://HOST or http://HOST:PORT")
        opener: Any = store.from_url
        try:
            self._store = opener(url, config=config, client_options=client, retry_config=_NO_RETRIES)
        except (exceptions.BaseError, ValueError, TypeError) as error:
            cause = Failure.of(error).cause
            raise InvalidArgument(f"cannot use {url}: {cause}", "check the URL and its options") from None

    def get(self, path: str, start: int = 0, length: int | None = None) -> bytes | None:
        options = {} if length is None else {"range": (start, start + length)}
        return self._retrying(lambda: self._if_present(lambda: bytes(self._store.get(path, options=options).bytes())))

    def put(self, path: str, data: bytes) -> None:
        self._retrying(lambda: self._write(path, data, "overwrite"))

    def create(self, path: str, data: bytes) -> bool:
        def attempt() -> bool:
            try:
                self._write(path, data, "create")
            except NotImplementedError:
                raise unconditional(self._url) from None
            except Failure as failure:
                if failure.exists or (failure.conflict and self._if_present(lambda: self._store.head(path))):
                    return False
                if failure.status == 501:
                    raise unconditional(self._url) from None
                raise
            return True

        return self._retrying(attempt)

    def entries(self, folder: str, after: str, limit: int | None) -> list[Entry]:
        prefix = f"{folder}/" if folder else ""
        page_size = _PAGE[self._scheme]
        # SeaweedFS puts the folder "a" before "a-b", where S3 puts it after. Starting at "a" skips it in neither.
        start = re.split(r"[\0-.]", after)[0].rstrip("/") if self._compatible else after

        def attempt() -> list[Entry]:
            pages = self._store.list(folder or None, offset=prefix + start if start else None, chunk_size=page_size)
            found: list[Entry] = []
            ordered = self._ordered
            while page := self._once(lambda: next(pages, []), counted=False):
                listed = [_entry(item, prefix) for item in page]
                ordered = ordered and all(a.name < b.name for a, b in pairwise(found[-1:] + listed))
                self._meter.add(requests=1 if found else 0)
                found += listed
                if limit and ordered and sum(entry.name > after for entry in found) >= limit:
                    break
            return sorted(entry for entry in found if entry.name > after)[:limit]

        return self._retrying(lambda: self._once(attempt))

    def folders(self, folder: str) -> list[str]:
        listing = self._retrying(lambda: self._once(lambda: self._store.list_with_delimiter(folder or None)))
        count = len(listing["common_prefixes"]) + len(listing["objects"])
        self._meter.add(requests=max(count - 1, 0) // _PAGE[self._scheme])
        return [path.rpartition("/")[2] for path in listing["common_prefixes"]]

    def delete(self, paths: list[str]) -> None:
        size = _BULK_DELETE[self._scheme]
        for start in range(0, len(paths), size):
            self._delete_batch(paths[start : start + size])

    def _delete_batch(self, paths: list[str]) -> None:
        def attempt() -> bool | None:
            return self._if_present(lambda: self._store.delete(paths) or True)

        # obstore stops at the first object that is absent, and leaves the fate of the others unknown.
        if not self._retrying(attempt) and len(paths) > 1:
            for path in paths:
                self._delete_batch([path])

    def _write(self, path: str, data: bytes, mode: str) -> None:
        self._once(lambda: self._store.put(path, data, mode=mode, use_multipart=False))

    def _once(self, request: Callable[[], T], *, counted: bool = True) -> T:
        """Make a request, and raise `Failure` if it fails."""
        self._meter.add(requests=counted)
        try:
            return request()
        except self._errors as error:
            raise Failure.of(error) from None

    def _if_present(self, request: Callable[[], T]) -> T | None:
        """Make a request about an object, and return None if the answer is that there is no such object."""
        try:
            return self._once(request)
        except Failure as failure:
            if failure.no_object:
                return None
            raise

    def _retrying(self, attempt: Callable[[], T]) -> T:
        """Repeat an attempt while its failure is temporary, and turn the last failure into an error for the user."""
        pauses = iter(_PAUSES)
        deadline = time.monotonic() + _RETRY_SECONDS
        while True:
            try:
                return attempt()
            except Failure as failure:
                pause = next(pauses, None)
                if pause is None or not failure.temporary or time.monotonic() > deadline:
                    raise self._error(failure) from None
            time.sleep(pause * random.uniform(1, 1.5))

    def _error(self, failure: Failure) -> FailedPrecondition:
        if failure.no_bucket:
            return FailedPrecondition(
                f"the bucket of {self._url} does not exist", "check its name and the endpoint; avfs makes no bucket"
            )
        if failure.refused:
            return FailedPrecondition(
                f"{self._url} refuses access: {failure.cause}", "give the URL again, with credentials that it accepts"
            )
        return failed(self._url, failure.cause)


def _entry(item: Mapping[str, Any], prefix: str) -> Entry:
    modified = (item["last_modified"] - _EPOCH) // timedelta(microseconds=1) * 1000
    return Entry(item["path"].removeprefix(prefix), item["size"], modified)
