"""The saved options and key of each remote. They are in files beside the store, so that no backup holds a key."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec
from blake3 import blake3

from avfs_common.atomic_write import atomic_file
from avfs_common.errors import Damaged
from avfs_store.packs.encryption import Key
from avfs_store.packs.frames import decoded


class Access(msgspec.Struct, frozen=True):
    """All that is needed to open one remote."""

    url: str
    options: dict[str, str] = {}
    key: Key | None = None
    name: str = ""  # in the config, if that has the options
    bucket: bytes = b""  # the remote's id, once it has been opened


class Keyring:
    """The folder with this host's id and an `Access` for each URL."""

    def __init__(self, store: Path) -> None:
        self.folder = store / "remotes"

    def host_id(self) -> bytes:
        """Return this host's random id, which is made on first use.

        It is not in the store: a restored backup is another host, and must take its workspaces over.
        """
        path = self.folder / "host"
        if not path.exists():
            write_privately(path, os.urandom(16), replace=False)
        return path.read_bytes()

    def recall(self, url: str) -> Access | None:
        return _read(self._path(url))

    def every(self) -> list[Access]:
        """Return the logins in order of URL. One that is damaged stops only the requests that `recall` it."""
        found = []
        for path in self.folder.glob("*.access"):
            with suppress(Damaged):
                found.append(_read(path))
        return sorted(filter(None, found), key=lambda access: access.url)

    def remember(self, access: Access) -> None:
        if self.recall(access.url) != access:
            write_privately(self._path(access.url), msgspec.msgpack.encode(access))

    def forget(self, url: str) -> None:
        self._path(url).unlink(missing_ok=True)

    def _path(self, url: str) -> Path:
        return self.folder / f"{blake3(url.encode()).hexdigest(16)}.access"


def _read(path: Path) -> Access | None:
    try:
        return decoded(path.read_bytes(), Access, str(path))
    except FileNotFoundError:
        return None


def write_privately(path: Path, data: bytes, *, replace: bool = True, sync: bool = True) -> None:
    """Write a file that only its owner can read, whole or not at all. Without `replace`, an existing file stays."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with suppress(FileExistsError), atomic_file(path, mode=0o600, replace=replace, sync=sync) as file:
        file.write(data)
