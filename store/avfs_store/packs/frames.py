"""The container format of packs: a header, and then frames that can each be verified alone.

An end frame comes last, and shows that nothing was cut off.
"""

import enum
import os
import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple, Self, TypeVar

import msgspec

from avfs_common.errors import Damaged, FailedPrecondition
from avfs_store.packs import encryption
from avfs_store.packs.encryption import SALT_BYTES, TAG_BYTES, Key

T = TypeVar("T")

MAGIC = b"\x89avfs\r\n\x1a"
VERSION = 2
_HEADER = struct.Struct(">8sB?16s8s16s")
HEADER_BYTES = _HEADER.size
_HEAD = struct.Struct(">BI")
_MAX_FRAME = 65 << 20


class Frame(enum.IntEnum):
    OBJECTS = 1
    ROWS = 2
    MANIFEST = 3
    INDEX = 4
    RECORD = 5
    END = 6
    HINTS = 7


class Header(NamedTuple):
    """The start of a pack: whether and with which key it is encrypted, and its random id."""

    encrypted: bool
    salt: bytes
    check: bytes
    id: bytes
    version: int

    @classmethod
    def new(cls, key: Key | None, pack_id: bytes = b"", version: int = VERSION) -> Self:
        salt, check = (key.salt, key.check) if key else (bytes(SALT_BYTES), bytes(8))
        return cls(key is not None, salt, check, pack_id or os.urandom(16), version)

    @classmethod
    def parse(cls, data: bytes, what: str) -> Self:
        if not data or not MAGIC.startswith(data[: len(MAGIC)]):
            raise Damaged(f"{what} was not written by avfs")
        if len(data) < HEADER_BYTES:
            raise Damaged(f"{what} is cut short")
        _, version, encrypted, salt, check, pack_id = _HEADER.unpack_from(data)
        if version > VERSION:
            raise FailedPrecondition(
                f"{what} has format {version}, and this avfs reads up to {VERSION}", "upgrade avfs"
            )
        header = cls(encrypted, salt, check, pack_id, version)
        if not version or not data.startswith(header.encode()):
            raise Damaged(f"the header of {what} is damaged")
        return header

    def encode(self) -> bytes:
        return _HEADER.pack(MAGIC, self.version, self.encrypted, self.salt, self.check, self.id)

    def unlock(self, secret: bytes, what: str) -> Key | None:
        """Return the pack's key for this secret, or None for an unencrypted pack.

        A secret for an unencrypted pack is refused: whoever gives one counts on its protection.
        """
        if self.encrypted and not secret:
            raise FailedPrecondition(f"{what} is encrypted", "give its key with --key-file")
        if not self.encrypted:
            if secret:
                raise FailedPrecondition(f"{what} is not encrypted, and a key was given", "leave out --key-file")
            return None
        key = encryption.derive(secret, self.salt)
        if key.check != self.check:
            raise FailedPrecondition(f"{what} was encrypted with another key", "give its own key with --key-file")
        return key


class Pack:
    """Seals and opens the frames of one pack. `what` names the pack in error messages."""

    def __init__(self, header: Header, key: Key | None, what: str = "the pack") -> None:
        self.header = header
        self.what = what
        self.size = HEADER_BYTES
        self._seal: encryption.Seal = (
            encryption.Cipher(header.encode(), key) if key else encryption.Checksum(header.encode())
        )

    def add(self, kind: Frame, payload: bytes = b"") -> bytes:
        """Seal a payload as the next frame, which the caller must write right after the last."""
        head = _HEAD.pack(kind, len(payload) + TAG_BYTES)
        frame = head + self._seal.close(self.size.to_bytes(8, "big") + head, payload)
        self.size += len(frame)
        return frame

    def open(self, offset: int, frame: bytes, expected: Frame | None = None) -> bytes:
        """Verify the frame that lay at `offset`, and return its payload."""
        payload = self._seal.open(offset.to_bytes(8, "big") + frame[: _HEAD.size], frame[_HEAD.size :])
        if payload is None or (expected and frame[0] != expected):
            raise Damaged(f"{self.what} is damaged at byte {offset:,}")
        return payload

    def open_all(self, offset: int, data: bytes, expected: Frame) -> list[bytes]:
        """Verify the frames that lay from `offset` on, and return their payloads. Any after the first are hints."""
        payloads: list[bytes] = []
        start = 0
        while start < len(data) or not payloads:
            end = start + _HEAD.size + int.from_bytes(data[start + 1 : start + _HEAD.size], "big")
            payloads.append(self.open(offset + start, data[start:end], Frame.HINTS if payloads else expected))
            start = end
        return payloads

    def frames(self, read: Callable[[int], bytes]) -> Iterator[tuple[Frame, bytes]]:
        """Yield each frame's kind and payload, up to the end frame. `read` returns fewer bytes only at the end."""
        offset = HEADER_BYTES
        while True:
            head = self._exactly(read, _HEAD.size)
            kind, length = _HEAD.unpack(head)
            if not (TAG_BYTES <= length <= _MAX_FRAME and Frame.OBJECTS <= kind <= Frame.END):
                raise Damaged(f"{self.what} is damaged at byte {offset:,}")
            payload = self.open(offset, head + self._exactly(read, length))
            offset += _HEAD.size + length
            if kind == Frame.END:
                if read(1):
                    raise Damaged(f"{self.what} has bytes after its end")
                return
            yield Frame(kind), payload

    def _exactly(self, read: Callable[[int], bytes], length: int) -> bytes:
        data = read(length)
        if len(data) < length:
            raise Damaged(f"{self.what} is cut short", "copy it again")
        return data


def decoded(payload: bytes, shape: type[T], what: str) -> T:
    """Decode untrusted MessagePack as `shape`. Raises Damaged, naming `what`."""
    try:
        return msgspec.msgpack.decode(payload, type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Damaged(f"{what} is malformed: {error}") from None
