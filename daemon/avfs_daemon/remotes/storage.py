"""The few requests that avfs makes of object storage, and what each of them promises."""

import os
from collections.abc import Mapping
from urllib.parse import unquote_to_bytes

from avfs_common.errors import FailedPrecondition, InvalidArgument
from avfs_common.remote_settings import normal_url
from avfs_daemon.remotes.backend import Backend, Entry, Meter, unconditional
from avfs_daemon.remotes.cloud_backend import CloudBackend
from avfs_daemon.remotes.folder_backend import FolderBackend

__all__ = ["Entry", "Meter", "Missing", "Storage", "normal_url", "unconditional"]


class Missing(FailedPrecondition):
    """The remote answered that it has no such object."""

    def __init__(self, message: str, hint: str = "", reason: str = "failed_precondition") -> None:
        super().__init__(message, hint, reason)


class Storage:
    """A folder in object storage, which threads can share. Requests that fail temporarily are retried.

    An object counts as absent only if the back end says so. A missing bucket or a refusal raises.
    """

    def __init__(self, url: str, options: Mapping[str, str], meter: Meter, *, create: bool = False) -> None:
        self.url = url
        self.meter = meter
        self._backend: Backend
        if not url.startswith("file://"):
            self._backend = CloudBackend(url, options, meter)
        elif options:
            raise InvalidArgument("a file:// remote takes no options")
        else:
            self._backend = FolderBackend(url, os.fsdecode(unquote_to_bytes(url[7:])), meter, create=create)

    def get(self, path: str) -> bytes | None:
        """Return an object's bytes, or None if there is no such object."""
        data = self._backend.get(path)
        self.meter.add(received=len(data or b""))
        return data

    def get_range(self, path: str, start: int, length: int) -> bytes:
        """Return part of an object, cut short where the object ends. Raises `Missing` if there is no such object."""
        data = self._backend.get(path, start, length)
        if data is None:
            raise Missing(f"{self.url}/{path} is missing")
        self.meter.add(received=len(data))
        return data

    def put(self, path: str, data: bytes) -> None:
        """Write an object, over any that has its name. Returns only once the back end has stored it."""
        self._backend.put(path, data)
        self.meter.add(sent=len(data))

    def create(self, path: str, data: bytes) -> bool:
        """Write an object and return True, or return False if it exists.

        The object that exists may be this call's own, if an answer was lost and the request was repeated.
        """
        created = self._backend.create(path, data)
        self.meter.add(sent=len(data))
        return created

    def entries(self, folder: str, after: str = "") -> list[Entry]:
        """List the objects below a folder, at any depth, whose names sort after `after`, in order."""
        return self._backend.entries(folder, after)

    def names(self, folder: str, after: str = "") -> list[str]:
        """List the names of a folder's `entries`."""
        return [entry.name for entry in self.entries(folder, after)]

    def delete(self, paths: list[str]) -> None:
        """Delete objects, in no particular order. Those that are absent are no error."""
        if paths:
            self._backend.delete(paths)

    def discard_unfinished(self, folder: str) -> None:
        """Remove what killed writers have left in a folder, which no listing shows. A live writer starts over."""
        self._backend.discard_unfinished(folder)
