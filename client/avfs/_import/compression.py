"""Reading an archive's bytes, whichever way it was compressed. Its content decides the codec, not its name."""

import io
import re
from collections.abc import Callable
from functools import partial
from typing import IO, Any

from avfs_common.errors import InvalidArgument

_MAX_WINDOW = 256 << 20
_OTHER_CODECS = {b"\x1f\x9d": "compress", b"\x89LZO\0": "lzop", b"\x04\x22\x4d\x18": "lz4"}


class Broken(Exception):
    """A source is cut short, damaged or refused. The text completes a sentence that starts with the source's name."""


def unknown_source(name: str) -> InvalidArgument:
    """Make the error for a file that no reader recognises."""
    return InvalidArgument(
        f"{name} is not a tar, or its start is damaged", "'avfs create --help' lists the kinds of source"
    )


class DecompressedStream:
    """An archive's uncompressed bytes. It reads forwards only, so the archive can be a pipe."""

    def __init__(self, file: IO[bytes]) -> None:
        start = _read_start(file, 512)
        self.position = 0
        self._raw = _Rewound(start, file)
        buffered = io.BufferedReader(self._raw, 1 << 16)
        self._stream = decompressor(buffered) if (decompressor := decompressor_for(start)) else buffered

    def read_exactly(self, size: int) -> bytes:
        parts = []
        while size:
            if not (data := self.read(size)):
                raise Broken("is cut short")
            parts.append(data)
            size -= len(data)
        return b"".join(parts)

    def read(self, size: int) -> bytes:
        """Read up to `size` bytes, and none only at the end."""
        try:
            data: bytes = self._stream.read(size)
        except EOFError:
            raise Broken("is cut short") from None
        except Exception as error:  # Each codec has its own type.
            if error is self._raw.failure:
                raise
            raise Broken(f"is damaged: {error}") from None
        self.position += len(data)
        return data


def peeked(file: IO[bytes], size: int = 512) -> tuple[bytes, IO[bytes]]:
    """Return a stream's first bytes, and a stream that starts with those bytes again."""
    start = _read_start(file, size)
    return start, io.BufferedReader(_Rewound(start, file))


def _read_start(file: IO[bytes], size: int) -> bytes:
    start = bytearray()
    while len(start) < size and (more := file.read(size - len(start))):
        start += more
    return bytes(start)


class _Rewound(io.RawIOBase):
    """A stream that first repeats the bytes that were already read from it."""

    def __init__(self, start: bytes, file: IO[bytes]) -> None:
        self._start = start
        self._file = file
        self.failure: Exception | None = None
        """What the caller's own stream raised, which is no fault of the archive."""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            data = self._start[: len(buffer)] or self._file.read(len(buffer))
        except Exception as error:
            self.failure = error
            raise
        self._start = self._start[len(data) :]
        buffer[: len(data)] = data
        return len(data)


class _Xz:
    """Reads xz, lzma and lzip with a limit on the memory that an archive may ask for, which `lzma.LZMAFile` lacks."""

    def __init__(self, file: IO[bytes]) -> None:
        import lzma

        self._file = file
        self._new = partial(lzma.LZMADecompressor, memlimit=_MAX_WINDOW + (1 << 20))
        self._stream = self._new()

    def read(self, size: int) -> bytes:
        data = b""
        while not data:
            packed = b""
            if self._stream.eof:  # Zeros, and then another stream, may follow.
                packed = self._stream.unused_data.lstrip(b"\0")
                while not packed:
                    if not (packed := self._file.read(1 << 16)):
                        return b""
                    packed = packed.lstrip(b"\0")
                self._stream = self._new()
            elif self._stream.needs_input and not (packed := self._file.read(1 << 16)):
                raise EOFError
            data = self._stream.decompress(packed, size)
        return data


def is_tar_header(block: bytes) -> bool:
    """Whether a block has the checksum of a tar header. Old Unix tars summed the bytes as signed."""
    digits = block[148:156].strip(b"\0 ").partition(b"\0")[0].strip()
    if len(block) != 512 or not re.fullmatch(b"[0-7]+", digits):
        return False
    summed = block[:148] + b" " * 8 + block[156:]
    return int(digits, 8) == sum(summed) or int(digits, 8) == sum(memoryview(summed).cast("b"))


def decompressor_for(start: bytes) -> Callable[[IO[bytes]], Any] | None:
    """Choose the codec for a file that starts with these bytes. None if the file is not compressed."""
    # A tar starts with its first entry's name, which can look like a codec's signature.
    if start[257:262] == b"ustar" or is_tar_header(start):
        return None
    if start.startswith(b"\x1f\x8b"):
        import gzip

        return lambda file: gzip.GzipFile(fileobj=file, mode="rb")
    if start.startswith(b"BZh"):
        import bz2

        return bz2.BZ2File
    if start.startswith((b"\xfd7zXZ\0", b"\x5d\0\0", b"LZIP\x01")):
        return _Xz
    # The second form is a skippable frame, which pzstd writes first.
    if start.startswith(b"\x28\xb5\x2f\xfd") or start[1:4] == b"\x2a\x4d\x18":
        import zstandard

        return partial(zstandard.ZstdDecompressor(max_window_size=_MAX_WINDOW).stream_reader, read_across_frames=True)
    for signature, program in _OTHER_CODECS.items():
        if start.startswith(signature):
            raise InvalidArgument(
                f"the source is compressed with {program}, which avfs does not read",
                f"pipe it in: {program} -dc < FILE | avfs create NAME --from -",
            )
    return None
