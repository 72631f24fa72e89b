"""The back end of a remote on S3, GCS or Azure. It repeats failed requests itself, and so can count each one."""

import random
import re
import time
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from functools import cached_property, partial
from typing import Any, TypeVar

from avfs_common.errors import FailedPrecondition
from avfs_daemon.remotes import upload_watch
from avfs_daemon.remotes.backend import Entry, Meter, failed, unconditional
from avfs_daemon.remotes.cloud_answers import Failure
from avfs_daemon.remotes.cloud_client import CloudClient

T = TypeVar("T")

_PAUSES = (0.1, 0.2, 0.4, 0.8, 1.6)
"""The least number of seconds before each repetition of a request."""
_SILENCE_RETRY_SECONDS = 60
"""A request that met silence is repeated only this soon after it was first made."""
_SMALL_UPLOAD = 64 << 10
_PAGE = {"s3": 1000, "gs": 1000, "az": 5000}
_BULK_DELETE = {"s3": 1000, "gs": 0, "az": 256}
_SINGLE_DELETES = 50
"""How many objects obstore is given at once where each takes a request of its own."""
_EPOCH = datetime.fromtimestamp(0, UTC)


class CloudBackend:
    """A folder in a bucket."""

    def __init__(self, url: str, options: Mapping[str, str], meter: Meter) -> None:
        self._url, self._meter, self._scheme = url, meter, url[:2]
        self._client = CloudClient(url, options)
        self._store = self._client.open()
        self._deleter = self._store
        self._bulk = _BULK_DELETE[self._scheme]
        settings = self._client.config
        self._may_sort_by_folder = self._scheme == "s3" and "endpoint" in settings

    def get(self, path: str, start: int = 0, length: int | None = None) -> bytes | None:
        options = {} if length is None else {"range": (start, start + length)}

        def attempt() -> bytes | None:
            try:
                return self._if_present(lambda: bytes(self._store.get(path, options=options).bytes()))
            except Failure as failure:
                if options and failure.past_the_end:
                    return b""  # As from a file that is cut short: the reader finds it damaged.
                raise

        return self._retrying(attempt)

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

    def entries(self, folder: str, after: str) -> list[Entry]:
        prefix = f"{folder}/" if folder else ""
        page_size = _PAGE[self._scheme]
        start = _start_before(after) if self._may_sort_by_folder else after

        def attempt() -> list[Entry]:
            pages = self._store.list(folder or None, offset=prefix + start if start else None, chunk_size=page_size)
            found: list[Entry] = []
            while page := self._once(lambda: next(pages, None), counted=False):
                self._meter.add(requests=1 if found else 0)
                found += [_entry(item, prefix) for item in page]
            return sorted(entry for entry in found if entry.name > after)

        return self._retrying(lambda: self._once(attempt))

    def discard_unfinished(self, folder: str) -> None:
        """Each upload is one request, so one that breaks off leaves nothing."""

    def delete(self, paths: list[str]) -> None:
        size = self._bulk or _SINGLE_DELETES
        for start in range(0, len(paths), size):
            self._delete_batch(paths[start : start + size])

    def _delete_batch(self, paths: list[str]) -> None:
        def attempt() -> bool | None:
            self._meter.add(requests=0 if self._bulk else len(paths) - 1)
            try:
                return self._if_present(lambda: self._deleter.delete(paths) or True)
            except Failure as failure:
                # Some servers that speak S3 have no bulk delete.
                if not (self._scheme == "s3" and self._bulk and failure.status in (400, 405, 501)):
                    raise
            self._deleter, self._bulk = self._client.open(disable_bulk_delete="true"), 0
            return attempt()

        # obstore stops at the first object that is absent, and leaves the fate of the others unknown.
        if not self._retrying(attempt) and len(paths) > 1:
            self._delete_batch(paths[: len(paths) // 2])
            self._delete_batch(paths[len(paths) // 2 :])

    def _write(self, path: str, data: bytes, mode: str) -> None:
        if len(data) <= _SMALL_UPLOAD:
            self._once(lambda: self._store.put(path, data, mode=mode, use_multipart=False))
        else:
            upload = partial(self._uploader.put_async, path, data, mode=mode, use_multipart=False)
            self._once(lambda: upload_watch.run(upload, len(data), self._client.timeout))

    @cached_property
    def _uploader(self) -> Any:
        return self._client.open(timed=False)

    def _once(self, request: Callable[[], T], *, counted: bool = True) -> T:
        """Make a request, and raise `Failure` if it fails."""
        self._meter.add(requests=counted)
        self._client.sign_in()
        try:
            return request()
        except self._client.errors as error:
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
        deadline = time.monotonic() + _SILENCE_RETRY_SECONDS
        while True:
            try:
                return attempt()
            except Failure as failure:
                pause = next(pauses, None)
                if pause is None or (failure.silent and time.monotonic() > deadline):
                    raise self._error(failure) from None
                if not (failure.temporary or (failure.refused and self._client.renew())):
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
        if failure.wrong_region:
            return FailedPrecondition(
                f"the bucket of {self._url} is in another region", "set AWS_REGION, or the option region"
            )
        return failed(self._url, failure.cause)


def _start_before(name: str) -> str:
    """Give a start for a listing that skips nothing after `name`, even on a server that sorts folder by folder.

    SeaweedFS puts the folder "a" before "a-b", where S3 puts it after, and skips a folder that it is told to start at.
    """
    stem = re.split(r"[^/-~]", name)[0].rstrip("/")
    return stem and stem[:-1] + chr(ord(stem[-1]) - 1).replace("/", ".") + "~"


def _entry(item: Mapping[str, Any], prefix: str) -> Entry:
    modified = (item["last_modified"] - _EPOCH) // timedelta(microseconds=1) * 1000
    return Entry(item["path"].removeprefix(prefix), item["size"], modified)
