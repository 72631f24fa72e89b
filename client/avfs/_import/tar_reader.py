"""Parsing the tar format (v7, ustar, GNU and pax) from a stream, with the meaning that GNU tar gives it.

Python's tarfile is not used. It takes a damaged header for the end of the archive, keeps headers of any size in
memory, and misreads GNU's incremental archives and some sparse files. None of that can be changed by its public API.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal

from avfs._import.compression import Broken, DecompressedStream, is_tar_header
from avfs._wire import PIECE_BYTES
from avfs_common.errors import quoted

BLOCK = 512
FILE, HARD_LINK, SYMLINK, CHARACTER_DEVICE, BLOCK_DEVICE, FOLDER, FIFO = b"0", b"1", b"2", b"3", b"4", b"5", b"6"
_WITHOUT_DATA = (HARD_LINK, SYMLINK, CHARACTER_DEVICE, BLOCK_DEVICE, FOLDER, FIFO)
_INCREMENTAL_FOLDER, _CONTINUED_FILE, _OLD_SPARSE_FILE, _VOLUME_LABEL = b"D", b"M", b"S", b"V"
_PAX, _SOLARIS_PAX, _GLOBAL_PAX, _LONG_NAME, _LONG_LINK = b"x", b"X", b"g", b"L", b"K"

_MAX_HEADER_BYTES = 2 << 20
_MAX_HEADER_BYTES_PER_MEMBER = 8 << 20
_CONTINUED_NAME = b"GNU.volume.filename"
_GLOBAL_KEYS = (b"path", b"linkpath", b"uid", b"gid", b"mtime", _CONTINUED_NAME)
_XATTR_PREFIX = b"SCHILY.xattr."
_PAX_RECORD = re.compile(rb"([0-9]{1,9}) ([^=]+)=")

_Records = list[tuple[bytes, bytes]]


@dataclass(slots=True)
class TarMember:
    """One entry of a tar, with its extended headers applied."""

    name: bytes
    type: bytes
    """One of this module's public type constants."""
    mode: int
    uid: int
    gid: int
    mtime_ns: int
    link_target: bytes
    xattrs: dict[bytes, bytes]
    size: int
    data_ranges: list[tuple[int, int]]
    """The offset and length of each part of a file that is not a hole."""

    @property
    def stored_bytes(self) -> int:
        return sum(length for _, length in self.data_ranges)


class TarReader:
    """Reads members in order, and raises `Broken` for an archive that is cut short, damaged or over a limit."""

    def __init__(self, stream: DecompressedStream) -> None:
        self.found_header = False
        """False while nothing has shown that the stream is a tar at all."""
        self._stream = stream
        self._global_fields: dict[bytes, bytes] = {}
        self._global_bytes = 0
        self._header_budget = 0
        self._next_header = 0

    def members(self) -> Iterator[TarMember]:
        while True:
            while (unread := self._next_header - self._stream.position) > 0:
                self._stream.read_exactly(min(unread, PIECE_BYTES))
            if (found := self._read_headers()) is None:
                break
            member = self._member(*found)
            if member.type != _VOLUME_LABEL:
                yield member
        # Reading to the end verifies the compression's checksum, and finds entries behind a zeroed header.
        while rest := self._stream.read(PIECE_BYTES):
            if rest.strip(b"\0"):
                raise Broken("is damaged: data follows its end. If it is several tars, unpack it with 'tar -xi'")

    def content(self, member: TarMember) -> Iterator[tuple[int, bytes]]:
        """Read the current member's data, as pairs of an offset and bytes."""
        for offset, length in member.data_ranges:
            for start in range(offset, offset + length, PIECE_BYTES):
                yield start, self._stream.read_exactly(min(PIECE_BYTES, offset + length - start))

    def _read_headers(self) -> tuple[bytes, _Records] | None:
        """Read the next member's header block and the extended headers before it. None at the end of the archive."""
        self._header_budget = _MAX_HEADER_BYTES_PER_MEMBER
        records: _Records = []
        while any(block := self._read_header_bytes(BLOCK)):
            if not is_tar_header(block):
                raise Broken("is damaged: a header has a wrong checksum")
            self.found_header = True
            kind, size = block[156:157], _number(block[124:136])
            if kind not in (_PAX, _SOLARIS_PAX, _GLOBAL_PAX, _LONG_NAME, _LONG_LINK):
                return block, records
            if not 0 <= size <= _MAX_HEADER_BYTES:
                raise Broken(f"is damaged: a header claims {size} bytes")
            data = self._read_header_bytes(_padded(size))[:size]
            if kind == _GLOBAL_PAX:
                self._global_bytes += size
                if self._global_bytes > _MAX_HEADER_BYTES:
                    raise Broken("is refused: its global headers are too large")
                self._global_fields |= {key: value for key, value in _pax_records(data) if key in _GLOBAL_KEYS}
            elif kind in (_LONG_NAME, _LONG_LINK):  # In front, so that a pax record overrides it.
                records.insert(0, (b"path" if kind == _LONG_NAME else b"linkpath", _string(data)))
            else:
                records += _pax_records(data)
        self.found_header = True
        if records:
            raise Broken("is damaged: an extended header has no entry")
        return None

    def _read_header_bytes(self, size: int) -> bytes:
        self._header_budget -= size
        if self._header_budget < 0:
            raise Broken("is refused: the headers of one entry are too large")
        return self._stream.read_exactly(size)

    def _member(self, block: bytes, records: _Records) -> TarMember:
        fields = self._global_fields | dict(records)

        def number(key: bytes, start: int, end: int) -> int:
            return _decimal(fields[key]) if fields.get(key) else _number(block[start:end])

        name = fields.get(b"GNU.sparse.name") or fields.get(b"path") or _name_in(block)
        kind = block[156:157]
        if kind == _CONTINUED_FILE or _CONTINUED_NAME in fields:
            continued = quoted(fields.get(_CONTINUED_NAME, name))
            raise Broken(f"is one volume of several: {continued} starts in another. Unpack them, and give the folder")
        stored = 0 if kind in _WITHOUT_DATA else number(b"size", 124, 136)
        if stored < 0:
            raise Broken(f"is damaged: a header claims {stored} bytes")
        old_map = self._read_old_sparse_map(block) if kind == _OLD_SPARSE_FILE else None
        data_end = self._stream.position + stored
        self._next_header = _padded(data_end)
        size, ranges = stored, [(0, stored)]
        if old_map is not None:
            size, ranges = _number(block[483:495]), old_map
        elif any(key.startswith(b"GNU.sparse.") for key in fields):
            ranges = self._read_pax_sparse_map(fields, records)
            size = _decimal(fields.get(b"GNU.sparse.realsize") or fields.get(b"GNU.sparse.size", b""))
        if not _is_valid_map(ranges, size, data_end - self._stream.position):
            raise Broken(f"is damaged: {quoted(name)} has an impossible map of holes")
        return TarMember(
            name=name,
            type=_member_type(kind, name),
            mode=_number(block[100:108]) & 0o7777,
            uid=number(b"uid", 108, 116),
            gid=number(b"gid", 116, 124),
            mtime_ns=_nanoseconds(fields.get(b"mtime") or b"%d" % _number(block[136:148])),
            link_target=fields.get(b"linkpath") or _string(block[157:257]),
            xattrs={_xattr_name(key): value for key, value in records if key.startswith(_XATTR_PREFIX)},
            size=size,
            data_ranges=ranges,
        )

    def _read_old_sparse_map(self, header: bytes) -> list[tuple[int, int]]:
        """Read the map of GNU's own format: 4 ranges in the header, and 21 in each block that extends it."""
        table, is_extended = bytearray(header[386:482]), header[482]
        while is_extended:
            block = self._read_header_bytes(BLOCK)
            table += block[:504]
            is_extended = block[504]
        numbers = [_number(bytes(table[at : at + 12])) for at in range(0, len(table), 12)]
        return list(zip(numbers[::2], numbers[1::2], strict=True))

    def _read_pax_sparse_map(self, fields: dict[bytes, bytes], records: _Records) -> list[tuple[int, int]]:
        """Read the map of GNU's pax format. Version 1.0 puts it before the data, and 0.1 and 0.0 in the records."""
        if fields.get(b"GNU.sparse.major") == b"1":
            text = bytearray(self._read_header_bytes(BLOCK))
            wanted, lines = 1 + 2 * _decimal(bytes(text.partition(b"\n")[0])), text.count(b"\n")
            while lines < wanted:
                text += (block := self._read_header_bytes(BLOCK))
                lines += block.count(b"\n")
            words = bytes(text).split(b"\n")[1:wanted]
        elif listed := fields.get(b"GNU.sparse.map"):
            words = listed.split(b",")
        else:
            words = [value for key, value in records if key in (b"GNU.sparse.offset", b"GNU.sparse.numbytes")]
        numbers = [_decimal(word) for word in words]
        return list(zip(numbers[::2], numbers[1::2], strict=False))


def _name_in(header: bytes) -> bytes:
    # Only POSIX headers have a prefix. GNU's keep times in the same bytes.
    prefix = _string(header[345:500]) if header[257:263] == b"ustar\0" else b""
    return prefix + b"/" * bool(prefix) + _string(header[:100])


def _member_type(flag: bytes, name: bytes) -> bytes:
    """Reduce a header's type flag to the common ones. As POSIX says, an unknown type is a regular file."""
    if flag in (*_WITHOUT_DATA, _VOLUME_LABEL):
        return flag
    return FOLDER if flag == _INCREMENTAL_FOLDER or name.endswith(b"/") else FILE


def _is_valid_map(ranges: list[tuple[int, int]], size: int, stored: int) -> bool:
    """Whether the ranges are in order, lie inside the file, and account for all the stored bytes."""
    reached = 0
    for offset, length in ranges:
        if length:
            if not reached <= offset < offset + length <= size:
                return False
            reached = offset + length
    return sum(length for _, length in ranges) == stored


def _pax_records(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Split a pax header. Each record is `LENGTH KEY=VALUE` and a newline, and LENGTH counts the whole record."""
    start = 0
    while start < len(data) and data[start]:
        found = _PAX_RECORD.match(data, start)
        end = start + int(found[1]) if found else 0
        if not found or end <= found.end() or data[end - 1 : end] != b"\n":
            raise Broken("is damaged: an extended header cannot be read")
        yield found[2], data[found.end() : end - 1]
        start = end


def _xattr_name(key: bytes) -> bytes:
    return key.removeprefix(_XATTR_PREFIX).replace(b"%3D", b"=").replace(b"%25", b"%")


def _number(field: bytes) -> int:
    """Parse a header's number: octal text, or GNU's base 256 for values that do not fit."""
    if field[0] in (0x80, 0xFF):
        return int.from_bytes(field[1:]) if field[0] == 0x80 else int.from_bytes(field, signed=True)
    if not re.fullmatch(b"[0-7]*", digits := _string(field).strip()):
        raise _not_a_number(field)
    return int(digits or b"0", 8)


def _decimal(text: bytes) -> int:
    if not re.fullmatch(b"[0-9]{1,30}", text):
        raise _not_a_number(text)
    return int(text)


def _nanoseconds(seconds: bytes) -> int:
    """Convert a time to 64-bit nanoseconds exactly, which a float cannot do."""
    if not re.fullmatch(rb"-?[0-9]{1,30}(\.[0-9]{0,30})?(e[+-]?[0-9]{1,3})?", seconds):
        raise _not_a_number(seconds)
    return max(-(1 << 63), min(int(Decimal(seconds.decode()) * 10**9), (1 << 63) - 1))


def _not_a_number(text: bytes) -> Broken:
    return Broken(f"is damaged: a header cannot be read: {quoted(text)} is not a number")


def _string(field: bytes) -> bytes:
    return field.partition(b"\0")[0]


def _padded(size: int) -> int:
    return size + -size % BLOCK
