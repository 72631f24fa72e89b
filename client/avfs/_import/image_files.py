"""The files of a saved container image, in a folder or a tar, and telling such a source from any other."""

import io
import os
import posixpath
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any, Protocol

from avfs._import import tar_reader
from avfs._import.compression import Broken, DecompressedStream, decompressor_for
from avfs._import.job import SourceFile
from avfs._import.options import member_path
from avfs._wire import PIECE_BYTES
from avfs_common.errors import NoSpace, quoted

_OWN_NAME = re.compile(
    rb"|oci-layout|index\.json|manifest\.json|repositories|blobs(/\w+(/[0-9a-f]{64,})?)?"
    rb"|(sha256:)?[0-9a-f]{64}(\.json|\.tar|\.tar\.gz|/VERSION|/json|/layer\.tar)?"
)
_MAX_ENTRIES = 100_000
# A tar with more than this beside an image's own names is a plain tar, and is read no further here.
_MAX_OTHER_ENTRIES, _MAX_OTHER_BYTES = 16, 64 << 10


class ImageFiles(Protocol):
    def has(self, name: str) -> bool: ...

    def open(self, name: str) -> IO[bytes]:
        """Open a file that `has` has found."""


class FolderFiles:
    def __init__(self, path: str) -> None:
        self._path = path

    def has(self, name: str) -> bool:
        return os.path.isfile(os.path.join(self._path, name))

    def open(self, name: str) -> IO[bytes]:
        try:
            return open(os.path.join(self._path, name), "rb")
        except OSError as error:
            raise Broken(f"cannot be read: {quoted(name)}: {error.strerror}") from None


class _TarFiles:
    def __init__(self, file: IO[bytes], places: dict[bytes, tuple[int, int]]) -> None:
        self._file, self._places = file, places

    def has(self, name: str) -> bool:
        return posixpath.normpath(name).encode(errors="replace") in self._places

    def open(self, name: str) -> IO[bytes]:
        return io.BufferedReader(_Slice(self._file, *self._places[posixpath.normpath(name).encode(errors="replace")]))


class _Slice(io.RawIOBase):
    def __init__(self, file: IO[bytes], start: int, size: int) -> None:
        self._file, self._position, self._end = file, start, start + size

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = os.pread(self._file.fileno(), min(len(buffer), self._end - self._position), self._position)
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


class _Replayable(io.RawIOBase):
    """A pipe that can be read from its start once more, because what is read first is also kept in `copy`."""

    def __init__(self, pipe: IO[bytes], copy: IO[bytes]) -> None:
        self._pipe, self._copy, self._replaying = pipe, copy, False

    def readable(self) -> bool:
        return True

    def replay(self) -> None:
        self._copy.seek(0)
        self._replaying = True

    def readinto(self, buffer: Any) -> int:
        if self._replaying:
            data = self._copy.read(len(buffer)) or self._pipe.read(len(buffer))
        else:
            self._copy.write(data := self._pipe.read(len(buffer)))
        buffer[: len(data)] = data
        return len(data)


def is_layout(files: ImageFiles) -> bool:
    return files.has("oci-layout") and files.has("index.json")


def is_image_folder(path: str) -> bool:
    """Whether a folder is an OCI layout. One that is also a git checkout is somebody's project."""
    return is_layout(FolderFiles(path)) and not os.path.lexists(os.path.join(path, ".git"))


@contextmanager
def in_tar(source: SourceFile) -> Iterator[tuple[ImageFiles | None, IO[bytes]]]:
    """Look into a tar. Give its files if their names are those of an image, and in any case the whole tar's stream."""
    with ExitStack() as held:
        stream = source.stream
        if source.path is not None:
            raw: IO[bytes] = held.enter_context(open(source.path, "rb"))
            places = _places(raw)
        else:
            raw = held.enter_context(tempfile.SpooledTemporaryFile(4 << 20))
            replayable: Any = _Replayable(stream, raw)
            places = _places(replayable)
            replayable.replay()
            stream = io.BufferedReader(replayable)
        if not places.keys() & {b"oci-layout", b"manifest.json"}:
            yield None, stream
            return
        raw.seek(0)
        plain = raw
        if decompressor_for(raw.read(512)):
            _check_temporary_room(source.name, max(start + size for start, size in places.values()))
            raw.seek(0)
            plain, unpacked = held.enter_context(tempfile.TemporaryFile()), DecompressedStream(raw)
            while data := unpacked.read(PIECE_BYTES):
                plain.write(data)
            plain.flush()
        raw.seek(0)
        yield _TarFiles(plain, places), stream


def _check_temporary_room(name: str, size: int) -> None:
    folder = tempfile.gettempdir()
    if size > (free := shutil.disk_usage(folder).free):
        raise NoSpace(
            f"{name} expands to at least {size} bytes, and {quoted(folder)} has room for {free}",
            "a compressed image is first expanded there; set TMPDIR to a folder on a larger disk",
        )


def _places(file: IO[bytes]) -> dict[bytes, tuple[int, int]]:
    """Find each file's offset and size in the uncompressed tar. Empty if the tar cannot be an image."""
    places: dict[bytes, tuple[int, int]] = {}
    links: dict[bytes, bytes] = {}
    others = other_bytes = 0
    with suppress(Broken):  # The reader of plain tars will name the damage.
        stream = DecompressedStream(file)
        for count, member in enumerate(tar_reader.TarReader(stream).members()):
            path = member_path(member.name)
            if not _OWN_NAME.fullmatch(path):
                others, other_bytes = others + 1, other_bytes + member.size
            if count > _MAX_ENTRIES or others > _MAX_OTHER_ENTRIES or other_bytes > _MAX_OTHER_BYTES:
                return {}
            if member.type == tar_reader.FILE:
                places[path] = stream.position, member.size
            elif member.type == tar_reader.SYMLINK:  # `docker save` writes a repeated layer so.
                links[path] = posixpath.normpath(posixpath.join(posixpath.dirname(path), member.link_target))
            elif member.type == tar_reader.HARD_LINK:
                links[path] = member_path(member.link_target)
        return places | {path: places[target] for path, target in links.items() if target in places}
    return {}
