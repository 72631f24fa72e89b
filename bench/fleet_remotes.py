"""Remotes with many workspaces or many pushes, made by real calls and pushes to a bucket in memory."""

import random
import socket
import tempfile
from bisect import bisect_right, insort
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import msgspec

import avfs
from avfs._transport.connection import Connection
from avfs_common.home import Home
from avfs_daemon.core import Core
from avfs_daemon.remotes import storage
from avfs_daemon.remotes.backend import Entry
from avfs_daemon.rpc import standard_services
from avfs_daemon.rpc.dispatcher import Dispatcher
from avfs_daemon.rpc.local_socket import LocalServer
from bench import trees
from bench.harness import note, run

TEMPLATE = "template"
_KEYS = {"access_key_id": "none", "secret_access_key": "none", "region": "us-east-1"}


class Size(NamedTuple):
    """The template has the pushes. The other workspaces are forks of it, each with one edit."""

    workspaces: int
    pushes: int

    @property
    def name(self) -> str:
        return f"fleet-{self.workspaces}-{self.pushes}"

    @property
    def url(self) -> str:
        return f"s3://bucket/{self.name}"


def make(folder: Path, tree: Path, size: Size) -> None:
    """Make a folder with the remote's `objects`, and the `store` of the template's owner."""
    bucket, generator = _MemoryBucket(), random.Random(0)
    sources = [name for name in trees.files(tree) if name.endswith(".js") and not (tree / name).is_symlink()]

    def edit(workspace: avfs.Workspace, number: int) -> None:
        path, line = generator.choice(sources), f"// edit {number}\n"
        with workspace.call("edit", {"path": path, "append": line}) as call:
            workspace.write(path, workspace.read(path) + line.encode())
            call.output = f"Added a line to {path}."

    folder.mkdir()
    # In memory, where the sync of each call and push costs nothing.
    with (
        tempfile.TemporaryDirectory(dir="/dev/shm") as scratch,
        mock.patch.object(storage, "CloudBackend", lambda *_: bucket),
        socket.socket() as unused,
    ):
        # Should a request miss the bucket in memory, it is refused on this machine.
        unused.bind(("127.0.0.1", 0))
        options = _KEYS | {"endpoint": f"http://127.0.0.1:{unused.getsockname()[1]}"}
        with _host(Path(scratch, "owner")) as owner:
            template = owner.create(TEMPLATE, tree, mount=False)
            template.push(size.url, options=options)
            for number in range(1, size.pushes):
                edit(template, number)
                template.push()
                if number % 1000 == 0:
                    note(f"{number:,} pushes")
        with _host(Path(scratch, "other")) as other:
            parent = other.pull(TEMPLATE, size.url, options=options, mount=False)
            for number in range(1, size.workspaces):
                fork = parent.fork(f"try-{number}", mount=False)
                edit(fork, -number)
                fork.push(size.url, options=options)
        run("cp", "-a", "--sparse=always", Home(f"{scratch}/owner").store, folder / "store")
    (folder / "objects").write_bytes(msgspec.msgpack.encode(bucket.objects))


def objects(folder: Path) -> dict[str, bytes]:
    """Return the objects of a remote that `make` has made, by their paths in it."""
    return msgspec.msgpack.decode((folder / "objects").read_bytes(), type=dict[str, bytes])


@contextmanager
def _host(folder: Path) -> Iterator[avfs.Client]:
    """Serve the API from this process, so that its pushes reach the bucket in memory."""
    home = Home(str(folder))
    Path(home.run).mkdir(parents=True, mode=0o700)
    core = Core(home)
    with closing(core.db):
        dispatcher = Dispatcher(core)
        standard_services.add_to(dispatcher)
        server = LocalServer(home.local_socket, dispatcher)
        try:
            # `avfs.connect` would start a real daemon, which would look for a real bucket.
            with avfs.Client(Connection(None, str(folder), None, start=False)) as client:
                yield client
        finally:
            server.stop(1)


class _MemoryBucket:
    """A back end whose listings cost only what they return. A folder's would read all 20,000 pointers each time."""

    def __init__(self) -> None:
        self.objects: dict[str, bytes] = {}
        self._paths: list[str] = []

    def get(self, path: str, start: int = 0, length: int | None = None) -> bytes | None:
        data = self.objects.get(path)
        return data and data[start : None if length is None else start + length]

    def put(self, path: str, data: bytes) -> None:
        is_new = path not in self.objects
        self.objects[path] = bytes(data)
        if is_new:
            insort(self._paths, path)

    def create(self, path: str, data: bytes) -> bool:
        if is_new := path not in self.objects:
            self.put(path, data)
        return is_new

    def entries(self, folder: str, after: str) -> list[Entry]:
        prefix = f"{folder}/"
        later = self._paths[bisect_right(self._paths, prefix + after) :]
        paths = takewhile(lambda path: path.startswith(prefix), later)
        return [Entry(path.removeprefix(prefix), len(self.objects[path]), 0) for path in paths]

    def delete(self, paths: list[str]) -> None:
        for path in self.objects.keys() & paths:
            self._paths.remove(path)
            del self.objects[path]
