"""What the back ends of `Storage` have in common: their requests, their counts and their errors."""

import threading
from typing import NamedTuple, Protocol

from avfs_common.errors import FailedPrecondition


class Entry(NamedTuple):
    """One object in a listing."""

    name: str
    """Its path below the folder that was listed."""
    size: int
    modified: int
    """When it was written, in nanoseconds by the back end's clock. Many back ends give only whole seconds."""


class Meter:
    """Counts the requests, bytes and objects of one push or pull. Threads share it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.requests = self.sent = self.received = self.objects = 0

    def add(self, *, requests: int = 0, sent: int = 0, received: int = 0, objects: int = 0) -> None:
        with self._lock:
            self.requests += requests
            self.sent += sent
            self.received += received
            self.objects += objects


class Backend(Protocol):
    """One kind of storage. `Storage` says what each request promises; a back end counts those that it makes."""

    def get(self, path: str, start: int = 0, length: int | None = None) -> bytes | None: ...

    def put(self, path: str, data: bytes) -> None: ...

    def create(self, path: str, data: bytes) -> bool: ...

    def entries(self, folder: str, after: str) -> list[Entry]: ...

    def delete(self, paths: list[str]) -> None: ...

    def discard_unfinished(self, folder: str) -> None: ...


def unconditional(url: str) -> FailedPrecondition:
    """Make the error for a back end that has no create-only writes."""
    return FailedPrecondition(
        f"{url} cannot create an object only if it is absent, so two hosts could overwrite each other",
        "use a back end that honours If-None-Match",
    )


def failed(url: str, cause: str) -> FailedPrecondition:
    """Make the error for a request that did not succeed."""
    return FailedPrecondition(
        f"the remote {url} failed: {cause}",
        "check that it exists and can be reached, and try again: what has been moved is not moved twice",
    )
