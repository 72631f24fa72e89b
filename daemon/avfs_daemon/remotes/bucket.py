"""The layout of a remote: its format file, its packs, and each workspace's numbered pointers."""

import io
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Annotated, NamedTuple, TypeVar

import msgspec

from avfs_common.errors import Damaged, NotFound
from avfs_daemon.remotes.credentials import Access
from avfs_daemon.remotes.storage import Meter, Storage, unconditional
from avfs_store.packs import encryption
from avfs_store.packs.encryption import Key
from avfs_store.packs.frames import HEADER_BYTES, VERSION, Frame, Header, Pack, decoded
from avfs_store.packs.manifest import Manifest, Number
from avfs_store.packs.replicated_tables import Marks

A = TypeVar("A")
B = TypeVar("B")

PACK_NAME = re.compile(r"\A([0-9a-f]{32})-([0-9]{1,10})-([0-9]{1,10})\Z")
"""The pack's id, and the offset and length of its index."""
PackName = Annotated[str, msgspec.Meta(pattern=PACK_NAME.pattern)]
_FORMAT = "avfs-remote"
_POINTER_NAME = re.compile(r"[0-9]{16}")
# Frames are sealed with their pack's header and read without it, so only the format file says which format it is.
_PACK_VERSION = 1


class FrameLocation(NamedTuple):
    """Where one frame lies in a remote's packs."""

    pack: PackName
    offset: Number
    length: Number


class RemotePointer(msgspec.Struct, frozen=True, omit_defaults=True):
    """The record of one push or takeover. Pointers are numbered and create-only, which fences other writers."""

    name: str
    number: Number
    owner: bytes
    host: Annotated[str, msgspec.Meta(max_length=255)]
    nonce: bytes
    manifest: Manifest
    takeover: bool = False
    packs: tuple[PackName, ...] = ()  # those that came with it
    rows: tuple[FrameLocation, ...] = ()  # those that are new since the pointer before
    marks: Marks = {}
    known_paths: Annotated[tuple[bytes, ...], msgspec.Meta(max_length=64)] = ()


class Bucket:
    """An open remote, with its format and key checked."""

    def __init__(self, access: Access, meter: Meter, *, secret: bytes = b"", create: bool = False) -> None:
        """Open a remote. `secret` replaces the key in `access`. With `create`, an empty folder becomes a remote."""
        if secret:
            encryption.check_secret(secret)
        self.url, self.meter = access.url, meter
        self._storage = Storage(access.url, access.options, meter, create=create)
        data = self._storage.get(_FORMAT)
        if data is None and create:
            # A remote that was wiped must not come back unencrypted by itself.
            key = encryption.derive(secret, Header.new(None).id) if secret else access.key
            pack = Pack(Header.new(key), key)
            self._storage.create(_FORMAT, pack.header.encode() + pack.add(Frame.END))
            data = self._storage.get(_FORMAT)
            if key and data and data.startswith(pack.header.encode()):
                access, secret = Access(access.url, access.options, key), b""
        if data is None:
            raise NotFound(f"there is no avfs remote at {self.url}", "check the URL; a push that names it makes one")
        self._format = data
        header = Header.parse(data, f"the remote {self.url}")
        if access.key and not secret and (access.key.salt, access.key.check) == (header.salt, header.check):
            self.key: Key | None = access.key
        elif access.key and not header.encrypted:
            raise Damaged(f"{self.url} was encrypted, and no longer is", "'avfs remote WS --forget' drops its key")
        else:
            self.key = header.unlock(secret, f"the remote {self.url}")
        self._frames(_FORMAT, data)
        self.id, self.version = header.id, header.version
        self.access = Access(access.url, access.options, self.key)

    def upgrade(self) -> None:
        """Raise the remote's format, which hosts with an older avfs then refuse. Its packs stay as they are."""
        if self.version < VERSION:
            pack = Pack(Header.new(self.key, self.id), self.key)
            data = pack.header.encode() + pack.add(Frame.END)
            self._storage.put(_FORMAT, data)
            self._format, self.version = data, VERSION

    def probe(self) -> None:
        """Raise unless the back end honours create-only writes, on which fencing rests.

        A back end that fails the test has only written the same bytes again.
        """
        if self._storage.create(_FORMAT, self._format):
            raise unconditional(self.url)

    def pointer_numbers(self, name: str, start: int = 0) -> list[int]:
        """List the numbers of a workspace's pointers, from `start` on."""
        found = self._storage.names(f"workspaces/{name}", f"{start - 1:016}" if start > 1 else "")
        return [int(number) for number in found if _POINTER_NAME.fullmatch(number)]

    def pointer(self, name: str, number: int) -> RemotePointer:
        path = f"workspaces/{name}/{number:016}"
        data = self._storage.get(path)
        if data is None:
            raise Damaged(f"{self.url}/{path} is missing")
        frames = self._frames(path, data)
        pointer = decoded(frames[0] if frames else b"", RemotePointer, f"{self.url}/{path}")
        if (pointer.name, pointer.number) != (name, number):
            raise Damaged(f"{self.url}/{path} belongs elsewhere")
        return pointer

    def newest(self, name: str, known: int = 0) -> RemotePointer | None:
        """Return a workspace's newest pointer, or None.

        `known` is a number that was seen before. Without it, a remote that lost pointers would just look older.
        """
        numbers = self.pointer_numbers(name, known)
        if known and not numbers and self.pointer_numbers(name):
            raise Damaged(
                f"{self.url} has lost the newest pushes of {name}", "push to another URL, or under another name"
            )
        return self.pointer(name, numbers[-1]) if numbers else None

    def claim(self, pointer: RemotePointer) -> bool:
        """Write a pointer unless its number is taken, and return whether the number is now this pointer's."""
        pack = self.new_pack()
        data = pack.header.encode() + pack.add(Frame.POINTER, msgspec.msgpack.encode(pointer)) + pack.add(Frame.END)
        if self._storage.create(f"workspaces/{pointer.name}/{pointer.number:016}", data):
            return True
        # The request may have been repeated because its answer was lost.
        return self.pointer(pointer.name, pointer.number).nonce == pointer.nonce

    def new_pack(self) -> Pack:
        return Pack(Header.new(self.key, version=_PACK_VERSION), self.key)

    def pack_names(self) -> list[str]:
        return [name for name in self._storage.names("packs") if PACK_NAME.match(name)]

    def put_pack(self, name: str, data: bytes) -> None:
        self._storage.put(f"packs/{name}", data)

    def read(self, locations: list[FrameLocation], kind: Frame) -> list[bytes]:
        """Read the payloads of some frames of one pack, given in rising order, with one request."""
        name, start = locations[0].pack, locations[0].offset
        data = self._storage.get_range(f"packs/{name}", start, locations[-1].offset + locations[-1].length - start)
        header = Header.new(self.key, bytes.fromhex(name[:32]), _PACK_VERSION)
        pack = Pack(header, self.key, f"{self.url}/packs/{name}")
        return [pack.open(at, data[at - start : at - start + length], kind) for _, at, length in locations]

    def _frames(self, path: str, data: bytes) -> list[bytes]:
        what = f"{self.url}/{path}"
        pack = Pack(Header.parse(data, what), self.key, what)
        return [payload for _, payload in pack.frames(io.BytesIO(data[HEADER_BYTES:]).read)]


def in_parallel(work: Callable[[A], B], items: Iterable[A], width: int = 8) -> Iterator[B]:
    """Map `work` over items on threads, and yield the results in order.

    Items are taken only as results are consumed, which bounds the memory that both hold.
    """
    with ThreadPoolExecutor(width, thread_name_prefix="remote") as pool:
        running: deque[Future[B]] = deque()
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) >= width:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
