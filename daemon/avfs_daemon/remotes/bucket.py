"""An open remote: its format and key, the sealed records in it, and its packs."""

import io
import re
from collections.abc import Sequence
from typing import Annotated, NamedTuple, TypeVar

import msgspec

from avfs_common.errors import Damaged, FailedPrecondition, NotFound
from avfs_daemon.remotes.credentials import Access
from avfs_daemon.remotes.storage import Entry, Storage, unconditional
from avfs_store.packs import encryption
from avfs_store.packs.encryption import Key
from avfs_store.packs.frames import HEADER_BYTES, VERSION, Frame, Header, Pack, decoded
from avfs_store.packs.manifest import Number

T = TypeVar("T")

PACK_NAME = re.compile(r"\A([0-9a-f]{32})-([0-9]{1,10})-([0-9]{1,10})\Z")
"""The pack's id, and the offset and length of its index."""
PackName = Annotated[str, msgspec.Meta(pattern=PACK_NAME.pattern)]
_FORMAT = "avfs-remote"
# Frames are sealed with their pack's header and read without it, so only the format file says which format it is.
_PACK_VERSION = 1


class FrameLocation(NamedTuple):
    """Where one frame lies in a remote's packs. A frame of objects counts with the hints that follow it."""

    pack: PackName
    offset: Number
    length: Number


class Record(NamedTuple):
    """The content of a file that holds one frame."""

    version: int
    payload: bytes
    what: str

    def decoded(self, shape: type[T]) -> T:
        return decoded(self.payload, shape, self.what)


class Bucket:
    """An open remote, with its format and key checked."""

    def __init__(
        self, access: Access, storage: Storage, *, secret: bytes = b"", create: bool = False, keys: Sequence[Key] = ()
    ) -> None:
        """Open a remote. `secret` replaces the key in `access`. With `create`, an empty folder becomes a remote.

        `keys` are tried too, for a remote that has moved to another server.
        """
        if secret:
            encryption.check_secret(secret)
        self.access, self.storage, self.meter = access, storage, storage.meter
        data = storage.get(_FORMAT)
        if data is None and create:
            # A remote that was wiped must not come back unencrypted by itself.
            key = encryption.derive(secret, Header.new(None).id) if secret else access.key
            pack = Pack(Header.new(key), key)
            storage.create(_FORMAT, pack.header.encode() + pack.add(Frame.END))
            data = storage.get(_FORMAT)
            if key and data and data.startswith(pack.header.encode()):
                access, secret = msgspec.structs.replace(access, key=key), b""
        if data is None:
            raise NotFound(f"there is no avfs remote at {self.url}", "check the URL; a push that names it makes one")
        self._format = data
        header = Header.parse(data, f"the remote {self.url}")
        fitting = [key for key in (access.key, *keys) if key and (key.salt, key.check) == (header.salt, header.check)]
        if fitting and not secret:
            self.key: Key | None = fitting[0]
        elif access.key and not header.encrypted:
            raise Damaged(f"{self.url} was encrypted, and no longer is", "'avfs remote WS --forget' drops its key")
        else:
            self.key = header.unlock(secret, f"the remote {self.url}")
        self._opened(_FORMAT, data)
        self.id, self.version = header.id, header.version
        self.access = msgspec.structs.replace(access, key=self.key, bucket=self.id)

    @property
    def url(self) -> str:
        """The URL under which this host keeps the remote, which may have a tag; see `logins.py`."""
        return self.access.url

    @property
    def is_old(self) -> bool:
        """Whether hosts with the first release may push here, which know none of the safeguards around deleting."""
        return self.version < 2

    def refuse_if_old(self, action: str) -> None:
        if self.is_old:
            raise FailedPrecondition(
                f"{self.url} has the first release's format, so avfs cannot {action} there",
                f"upgrade avfs on every host that uses it, and run 'avfs bucket upgrade {self.url}'",
            )

    def upgrade(self) -> None:
        """Raise the remote's format, which hosts with an older avfs then refuse. Its packs stay as they are."""
        if self.version < VERSION:
            pack = Pack(Header.new(self.key, self.id), self.key)
            data = pack.header.encode() + pack.add(Frame.END)
            self.storage.put(_FORMAT, data)
            self._format, self.version = data, VERSION

    def probe(self) -> None:
        """Raise unless the back end honours create-only writes, on which fencing rests.

        A back end that fails the test has only written the same bytes again.
        """
        if self.storage.create(_FORMAT, self._format):
            raise unconditional(self.url)

    def sealed(self, record: object, version: int = VERSION) -> bytes:
        """Return the bytes of a file that holds one record."""
        pack = Pack(Header.new(self.key, version=version), self.key)
        return pack.header.encode() + pack.add(Frame.RECORD, msgspec.msgpack.encode(record)) + pack.add(Frame.END)

    def record(self, path: str) -> Record | None:
        """Read a file that `sealed` made, or return None if there is none."""
        data = self.storage.get(path)
        return None if data is None else self._opened(path, data)

    def new_pack(self) -> Pack:
        return Pack(Header.new(self.key, version=_PACK_VERSION), self.key)

    def packs(self) -> dict[str, Entry]:
        """List the remote's packs, by name."""
        return {entry.name: entry for entry in self.storage.entries("packs") if PACK_NAME.match(entry.name)}

    def read(self, locations: list[FrameLocation], kind: Frame) -> list[list[bytes]]:
        """Read some locations of one pack, given in rising order, with one request. Raises `Missing` if it is gone.

        Each gives the payload of its frame, which must be of this `kind`, and then that of its hints if it has any.
        """
        name, start = locations[0].pack, locations[0].offset
        data = self.storage.get_range(f"packs/{name}", start, locations[-1].offset + locations[-1].length - start)
        return self.open_frames(locations, kind, data, start)

    def open_frames(self, locations: list[FrameLocation], kind: Frame, data: bytes, start: int) -> list[list[bytes]]:
        """As `read`, from the bytes that a pack has from `start` on."""
        name = locations[0].pack
        header = Header.new(self.key, bytes.fromhex(name[:32]), _PACK_VERSION)
        pack = Pack(header, self.key, f"{self.url}/packs/{name}")
        return [pack.open_all(at, data[at - start : at - start + length], kind) for _, at, length in locations]

    def _opened(self, path: str, data: bytes) -> Record:
        what = f"{self.url}/{path}"
        header = Header.parse(data, what)
        frames = list(Pack(header, self.key, what).frames(io.BytesIO(data[HEADER_BYTES:]).read))
        return Record(header.version, frames[0][1] if frames else b"", what)


def index_location(pack: str) -> FrameLocation:
    """Return where a pack has its index, which its name says."""
    _, offset, length = pack.split("-")
    return FrameLocation(pack, int(offset), int(length))
