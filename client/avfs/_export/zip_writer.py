"""Writing the zip format to a stream, as PKWARE's APPNOTE.TXT defines it.

Python's zipfile is not used, because its public API cannot write a name that is not UTF-8, although the format can.
"""

import stat
import struct
import time
import zlib
from collections.abc import Iterable
from typing import IO

MAX_NAME_BYTES = 0xFFFF
_ZIP64_FROM = 0xF000_0000
"""Sizes and offsets from here on get 64-bit fields. It is under 4 GiB, as deflate can make data a little larger."""
_SEE_ZIP64 = 0xFFFF_FFFF
_STORED, _DEFLATED = 0, 8
_SIZES_FOLLOW_FLAG, _UTF8_FLAG = 0x8, 0x800
_MADE_ON_UNIX = 3 << 8
_VERSION, _ZIP64_VERSION = 20, 45
_DOS_FOLDER = 0x10
_DOS_TIMES = (315619200, 4354732800)
"""1980 to 2107, less a day for time zones."""


class ZipWriter:
    """Writes entries in order and never seeks, so the target can be a pipe. Call `finish` after the last entry."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._position = 0
        self._central_directory: list[bytes] = []

    def add(self, name: bytes, mode: int, mtime: int, size: int, content: Iterable[bytes]) -> None:
        """Write one entry. `mode` includes the type, a folder's name ends in `/`, and a symlink holds its target."""
        offset, is_large = self._position, size >= _ZIP64_FROM
        method = _DEFLATED if stat.S_ISREG(mode) and size else _STORED
        flags = _UTF8_FLAG * _is_non_ascii_utf8(name) | _SIZES_FOLLOW_FLAG * (method == _DEFLATED)
        version = _ZIP64_VERSION if is_large or offset >= _ZIP64_FROM else _VERSION
        shared_fields = struct.pack("<HHHI", version, flags, method, _dos_time(mtime))
        # Readers take the 32 bits as unsigned if the DOS time is after 2037.
        times = _extra_field(b"UT", struct.pack("<BI", 1, mtime % (1 << 32))) if -(1 << 31) <= mtime < 1 << 32 else b""

        def write_local_header(crc: int, size: int, extra: bytes) -> None:
            self._write(b"PK\3\4" + shared_fields + struct.pack("<IIIHH", crc, size, size, len(name), len(extra)))
            self._write(name + extra)

        if method == _STORED:
            data = b"".join(content)
            crc, stored = zlib.crc32(data), size
            write_local_header(crc, size, times)
            self._write(data)
        else:
            write_local_header(0, _SEE_ZIP64 * is_large, _zip64_field([0, 0] * is_large) + times)
            crc, stored = self._write_deflated(content)
            self._write(b"PK\7\x08" + struct.pack("<IQQ" if is_large else "<III", crc, stored, size))

        extra = times
        if version == _ZIP64_VERSION:
            extra = _zip64_field([size, stored, offset]) + times
            size = stored = offset = _SEE_ZIP64
        attributes = mode << 16 | _DOS_FOLDER * stat.S_ISDIR(mode)
        own_fields = struct.pack("<IIIHH6xII", crc, stored, size, len(name), len(extra), attributes, offset)
        made_by = struct.pack("<H", _MADE_ON_UNIX | version)
        self._central_directory.append(b"PK\1\2" + made_by + shared_fields + own_fields + name + extra)

    def finish(self) -> None:
        """Write the central directory, which lists the entries, and the records that say where it is."""
        start, count = self._position, len(self._central_directory)
        for record in self._central_directory:
            self._write(record)
        end, size = self._position, self._position - start
        if count >= 0xFFFF or end >= _ZIP64_FROM:
            self._write(b"PK\6\6" + struct.pack("<QHH8xQQQQ", 44, *[_ZIP64_VERSION] * 2, count, count, size, start))
            self._write(b"PK\6\7" + struct.pack("<4xQI", end, 1))
            count, size, start = min(count, 0xFFFF), min(size, _SEE_ZIP64), min(start, _SEE_ZIP64)
        self._write(b"PK\5\6" + struct.pack("<4xHHII2x", count, count, size, start))

    def _write_deflated(self, content: Iterable[bytes]) -> tuple[int, int]:
        """Compress and write a file's content. Return its CRC and its compressed size."""
        start, crc, compressor = self._position, 0, zlib.compressobj(wbits=-zlib.MAX_WBITS)
        for data in content:
            crc = zlib.crc32(data, crc)
            self._write(compressor.compress(data))
        self._write(compressor.flush())
        return crc, self._position - start

    def _write(self, data: bytes) -> None:
        self._file.write(data)
        self._position += len(data)


def _is_non_ascii_utf8(name: bytes) -> bool:
    return not name.isascii() and name.decode(errors="ignore").encode() == name


def _dos_time(seconds: int) -> int:
    year, month, day, hour, minute, second = time.localtime(max(_DOS_TIMES[0], min(seconds, _DOS_TIMES[1])))[:6]
    return (year - 1980) << 25 | month << 21 | day << 16 | hour << 11 | minute << 5 | min(second, 59) // 2


def _zip64_field(numbers: list[int]) -> bytes:
    return _extra_field(b"\1\0", struct.pack(f"<{len(numbers)}Q", *numbers)) if numbers else b""


def _extra_field(tag: bytes, data: bytes) -> bytes:
    return tag + struct.pack("<H", len(data)) + data
