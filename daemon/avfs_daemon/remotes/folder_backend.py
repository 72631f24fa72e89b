"""The back end of a file:// remote: objects as files, each on the disk before its write returns."""

import errno
import math
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from avfs_common.atomic_write import sync_folder
from avfs_daemon.remotes.backend import Entry, Meter, failed, unconditional

T = TypeVar("T")

# A file that is still being written. The first release gave it the suffix, so both skip the other's.
_STAGED = re.compile(r"#[0-9]+\Z")
_ABANDONED_SECONDS = 3600
_ATTEMPTS = 100


class FolderBackend:
    """A folder that several processes and hosts may use at once."""

    def __init__(self, url: str, root: str, meter: Meter, *, create: bool) -> None:
        self._url, self._root, self._meter = url, root, meter
        try:
            if create and not os.path.isdir(root):
                os.makedirs(root, mode=0o700, exist_ok=True)
                sync_folder(os.path.dirname(root))
            self._require_root()
        except OSError as error:
            raise failed(url, str(error)) from None

    def get(self, path: str, start: int = 0, length: int | None = None) -> bytes | None:
        with self._request():
            try:
                with open(os.path.join(self._root, path), "rb") as file:
                    file.seek(start)
                    return file.read(length)
            except FileNotFoundError:
                self._require_root()
                return None

    def put(self, path: str, data: bytes) -> None:
        with self._request():
            self._write(path, data, os.replace)

    def create(self, path: str, data: bytes) -> bool:
        with self._request():
            return self._write(path, data, self._link)

    def _link(self, staged: str, target: str) -> bool:
        try:
            os.link(staged, target)
        except FileExistsError:
            return False
        except OSError as error:
            if error.errno in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
                raise unconditional(self._url) from None
            raise
        return True

    def _write(self, path: str, data: bytes, publish: Callable[[str, str], T]) -> T:
        """Stage `data` and give it its name. Start over if the staged file has been discarded meanwhile."""
        for _ in range(_ATTEMPTS):
            with self._staged(path, data) as staged, suppress(FileNotFoundError):
                return publish(staged, os.path.join(self._root, path))
        raise FileNotFoundError(errno.ENOENT, "cannot write", path)

    def entries(self, folder: str, after: str) -> list[Entry]:
        with self._request():
            return list(self._walk(folder, "", after))

    def delete(self, paths: list[str]) -> None:
        with self._request():
            self._require_root()
            for path in paths:
                with suppress(FileNotFoundError):
                    os.unlink(os.path.join(self._root, path))
            for folder in {os.path.dirname(path) for path in paths}:
                self._remove_staged(folder, time.time() - _ABANDONED_SECONDS)
            # The longest first, so that a folder is tried after those inside it.
            for folder in sorted({folder for path in paths for folder in _parents(path)}, key=len, reverse=True):
                if not (folder and self._remove_if_empty(folder)):
                    with suppress(FileNotFoundError):
                        sync_folder(os.path.join(self._root, folder))

    def discard_unfinished(self, folder: str) -> None:
        with self._request():
            self._remove_staged(folder, math.inf)

    def _remove_staged(self, folder: str, before: float) -> None:
        """Remove the staged files that were last written before some time."""
        with suppress(FileNotFoundError), os.scandir(os.path.join(self._root, folder)) as found:
            for item in found:
                with suppress(FileNotFoundError):
                    if _STAGED.search(item.name) and item.stat().st_mtime < before:
                        os.unlink(item.path)

    def _remove_if_empty(self, folder: str) -> bool:
        try:
            os.rmdir(os.path.join(self._root, folder))
        except OSError:
            return False
        return True

    def _walk(self, folder: str, prefix: str, after: str) -> Iterator[Entry]:
        """Yield the objects below `folder/prefix` in name order, and open no folder that lies wholly before `after`."""
        for child in self._children(os.path.join(folder, prefix)):
            name = prefix + child
            if name.endswith("/"):
                if name > after or after.startswith(name):
                    yield from self._walk(folder, name, after)
            elif name > after:
                with suppress(FileNotFoundError):
                    status = os.stat(os.path.join(self._root, folder, name))
                    yield Entry(name, status.st_size, status.st_mtime_ns)

    def _children(self, folder: str) -> list[str]:
        """List a folder in order. A subfolder's name ends with a slash, and so sorts where its objects do."""
        try:
            with os.scandir(os.path.join(self._root, folder)) as found:
                return sorted(item.name + "/" * item.is_dir() for item in found if not _STAGED.search(item.name))
        except FileNotFoundError:
            self._require_root()
            return []

    @contextmanager
    def _staged(self, path: str, data: bytes) -> Iterator[str]:
        """Give a synced file beside `path` that holds `data`. Afterwards, remove it and sync the folders above."""
        staged = os.path.join(self._root, f"{path}#{int.from_bytes(os.urandom(7))}")
        try:
            with open(self._open_new(staged, path), "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            yield staged
        finally:
            with suppress(FileNotFoundError):
                os.unlink(staged)
        for folder in reversed(_parents(path)):
            with suppress(FileNotFoundError):  # deleted meanwhile, with the object
                sync_folder(os.path.join(self._root, folder))

    def _open_new(self, staged: str, path: str) -> int:
        # A delete elsewhere may remove a folder again while it is still empty.
        for _ in range(_ATTEMPTS):
            with suppress(FileNotFoundError):
                return os.open(staged, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
            self._require_root()
            for folder in _parents(path)[1:]:
                with suppress(FileExistsError, FileNotFoundError):
                    os.mkdir(os.path.join(self._root, folder))
        raise FileNotFoundError(errno.ENOENT, "cannot make the folder of", path)

    def _require_root(self) -> None:
        """Raise if the remote itself is gone, which must not pass for one absent object."""
        os.stat(os.path.join(self._root, ""))

    @contextmanager
    def _request(self) -> Iterator[None]:
        self._meter.add(requests=1)
        try:
            yield
        except OSError as error:
            raise failed(self._url, str(error)) from None


def _parents(path: str) -> list[str]:
    """List the folders above an object, from the remote's own, which is the empty name."""
    names = path.split("/")
    return ["/".join(names[:depth]) for depth in range(len(names))]
