"""Workspaces as an fsspec filesystem, with no mount: `avfs://WS/PATH`, or `avfs://WS@X/PATH` for an old revision."""

import errno
import os
import posixpath
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime
from typing import IO, Any

import avfs
from avfs import Kind, Reason
from avfs_common.extras import needing

with needing("fsspec", "the fsspec filesystem"):
    from fsspec import AbstractFileSystem
    from fsspec.spec import AbstractBufferedFile
    from fsspec.transaction import Transaction
    from fsspec.utils import stringify_path

__all__ = ["AvfsFileSystem"]

_SPOOLED_BYTES = 8 << 20
_TYPES = {Kind.FILE: "file", Kind.FOLDER: "directory", Kind.SYMLINK: "link"}
_ERRNOS: dict[str, int] = {
    Reason.NO_SUCH_WORKSPACE: errno.ENOENT,
    Reason.NO_SUCH_REVISION: errno.ENOENT,
    Reason.NO_SUCH_CALL: errno.ENOENT,
    Reason.NO_SUCH_TURN: errno.ENOENT,
    Reason.NO_SUCH_PATH: errno.ENOENT,
    Reason.PATH_OUTSIDE: errno.ENOENT,
    Reason.PATH_EXISTS: errno.EEXIST,
    Reason.PATH_CHANGED: errno.ESTALE,
    Reason.FILE_OPEN: errno.EBUSY,
    Reason.NOT_A_FILE: errno.EISDIR,
    Reason.NOT_A_FOLDER: errno.ENOTDIR,
    Reason.FOLDER_NOT_EMPTY: errno.ENOTEMPTY,
    "permission_denied": errno.EACCES,
    "quota_exceeded": errno.EDQUOT,
    "no_space": errno.ENOSPC,
}


@contextmanager
def _as_os_errors(path: str) -> Iterator[None]:
    """Raise what a file's reader expects, such as FileNotFoundError. Other failures stay `avfs.Error`."""
    try:
        yield
    except avfs.Error as error:
        if error.reason not in _ERRNOS:
            raise
        raise OSError(_ERRNOS[error.reason], error.message, path) from error


class _Transaction(Transaction):  # type: ignore[misc]
    """Writes its files as one edit for each workspace."""

    def complete(self, commit: bool = True) -> None:
        files = list(self.files)
        self.files.clear()
        try:
            for name in dict.fromkeys(file.workspace.name for file in files) if commit else ():
                _write([file for file in files if file.workspace.name == name])
        finally:
            for file in files:
                file.discard()
            super().complete(commit)


class AvfsFileSystem(AbstractFileSystem):  # type: ignore[misc]
    """A path starts with `WS`, the live state, or with `WS@X`, a revision, which is read-only.

    It uses `client`, or else connects as `avfs.connect` does. Only then can it be pickled, for dask and the like.
    """

    protocol = "avfs"
    transaction_type = _Transaction

    def __init__(
        self,
        address: str | None = None,
        *,
        home: str | None = None,
        token: str | None = None,
        client: avfs.Client | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self._client = client or avfs.connect(address, home=home, token=token)
        self._workspaces: dict[str, avfs.Workspace] = {}

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        stripped = super()._strip_protocol(path)
        return stripped if isinstance(stripped, list) else stripped.lstrip("/")

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        if not (path := self._strip_protocol(path)):
            return {"name": "", "type": "directory", "size": 0}
        stat = self._stat(path)
        return _details(path, stat) | {"version": stat.version}

    def ls(self, path: str, detail: bool = True, **_: Any) -> list[Any]:
        found = [info := self.info(path)]
        if not (path := info["name"]):
            found = [{"name": listed.name, "type": "directory", "size": 0} for listed in self._client.list()]
        elif info["type"] == "directory":
            with self._reading(path) as (workspace, inside, revision):
                found = [self._listed(f"{path}/{entry.name}", entry) for entry in workspace.ls(inside, revision)]
        return found if detail else [details["name"] for details in found]

    def exists(self, path: str, **_: Any) -> bool:
        """Unlike fsspec's own, this does not take a daemon that is out of reach for a missing file."""
        try:
            return bool(self.info(path))
        except (FileNotFoundError, NotADirectoryError):
            return False

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(self.info(path)["mtime"], UTC)

    def cat_file(self, path: str, start: int | None = None, end: int | None = None, **_: Any) -> bytes:
        if min(start or 0, end or 0) < 0:
            start, end, _step = slice(start, end).indices(self.size(path))
        length = None if end is None else max(end - (start or 0), 0)
        with self._reading(path) as (workspace, inside, revision):
            return workspace.read(inside, revision, offset=start or 0, length=length)

    def mkdir(self, path: str, create_parents: bool = True, **_: Any) -> None:
        if not create_parents:
            self.info(self._parent(path))
        self.makedirs(path)

    def makedirs(self, path: str, exist_ok: bool = False) -> None:
        """Make a folder and those above it, but never a workspace."""
        with self._changing(path) as (workspace, inside):
            workspace.mkdir(inside or ".", exist_ok=exist_ok)

    def rmdir(self, path: str) -> None:
        if self.info(path)["type"] != "directory":
            raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), path)
        self.rm_file(path)

    def rm_file(self, path: str) -> None:
        with self._changing(path) as (workspace, inside):
            workspace.rm(inside)

    def rm(self, path: str | list[str], recursive: bool = False, maxdepth: int | None = None) -> None:
        if maxdepth is not None:
            super().rm(path, recursive, maxdepth)
            return
        # The daemon deletes a folder in one step, and follows no symlink in it.
        for found in reversed(self.expand_path(path)):
            with self._changing(found) as (workspace, inside):
                workspace.rm(inside, recursive=recursive)

    def cp_file(self, path1: str, path2: str, **_: Any) -> None:
        with self._reading(path1) as (workspace, inside, revision):
            entry = workspace.stat(inside, revision, follow_symlinks=False)
        if entry.target and not self.isfile(path1):
            with self._changing(path2) as (workspace, inside):
                workspace.symlink(inside, entry.target, replace=True)
        elif entry.kind == Kind.FOLDER:
            self.makedirs(path2, exist_ok=True)
        else:
            with self.open(path1) as source, self.open(path2, "wb", permissions=source.details["mode"]) as copy:
                while data := source.read(source.blocksize):
                    copy.write(data)

    def mv(self, path1: Any, path2: Any, recursive: bool = False, maxdepth: int | None = None, **_: Any) -> None:
        """Within a workspace, one path moves by a rename. Anything else is copied and then deleted."""
        if not isinstance(path1, list) and not isinstance(path2, list) and maxdepth is None:
            old, new = stringify_path(path1), stringify_path(path2)
            names = [self._strip_protocol(path).partition("/")[0] for path in (old, new)]
            if names[0] == names[1] and not old.endswith("/") and self.exists(old):
                with self._changing(old) as (workspace, inside), self._changing(new) as (_same, target):
                    name = posixpath.basename(inside)
                    workspace.mv(
                        inside, posixpath.join(target, name) if new.endswith("/") else target or ".", into=True
                    )
                return
        super().mv(path1, path2, recursive=recursive, maxdepth=maxdepth)

    def _open(self, path: str, mode: str = "rb", permissions: int | None = None, **options: Any) -> Any:
        if mode == "rb":
            return _Reader(self, path, **options)
        return _Writer(self, path, mode, permissions, **options)

    def _stat(self, path: str) -> avfs.Stat:
        with self._reading(path) as (workspace, inside, revision):
            return workspace.stat(inside, revision)

    def _listed(self, path: str, entry: avfs.Entry) -> dict[str, Any]:
        """A symlink to a file counts as that file. Any other is a link, so that no walk goes in circles."""
        if entry.kind == Kind.SYMLINK and self.isfile(path):
            return _details(path, self._stat(path))
        return _details(path, entry)

    @contextmanager
    def _reading(self, path: str) -> Iterator[tuple[avfs.Workspace, str, str | None]]:
        """Give the path's workspace, the path inside it, and its revision."""
        top, _, inside = self._strip_protocol(path).partition("/")
        name, at, _ = top.partition("@")
        with _as_os_errors(path):
            if name not in self._workspaces:
                self._workspaces[name] = self._client.workspace(name)
            yield self._workspaces[name], inside, top if at else None

    @contextmanager
    def _changing(self, path: str) -> Iterator[tuple[avfs.Workspace, str]]:
        with self._reading(path) as (workspace, inside, revision):
            if revision:
                raise OSError(errno.EROFS, f"a revision cannot be changed; write to {workspace.name}/{inside}", path)
            yield workspace, inside


def _details(path: str, entry: avfs.Entry) -> dict[str, Any]:
    size = 0 if entry.kind == Kind.FOLDER else entry.size
    kind = _TYPES.get(entry.kind, "other")
    return {"name": path, "type": kind, "size": size, "mode": entry.mode, "mtime": entry.mtime_ns / 1e9}


class _Reader(AbstractBufferedFile):  # type: ignore[misc]
    """Reads in ranges, and fails where it would otherwise mix two versions of the file."""

    def __init__(self, fs: AvfsFileSystem, path: str, **options: Any) -> None:
        self.closed = True  # for `__del__`, if opening fails
        self.details = fs.info(path)
        if self.details["type"] == "directory":
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
        super().__init__(fs, path, "rb", **options)

    def _fetch_range(self, start: int, end: int) -> bytes:
        data: bytes = self.fs.cat_file(self.path, start, end)
        if self.fs.info(self.path)["version"] != self.details["version"]:
            raise OSError(errno.ESTALE, "the file has changed since it was opened; read it from a revision", self.path)
        return data


class _Writer(AbstractBufferedFile):  # type: ignore[misc]
    """Keeps the bytes in a temporary file, and replaces or extends the workspace's file when it is closed."""

    def __init__(self, fs: AvfsFileSystem, path: str, mode: str, permissions: int | None, **options: Any) -> None:
        self.closed = True  # for `__del__`, if opening fails
        self.permissions, size = permissions, 0
        with fs._changing(path) as (self.workspace, self.inside), ExitStack() as unless_opened:
            self.spool: IO[bytes] = unless_opened.enter_context(tempfile.SpooledTemporaryFile(_SPOOLED_BYTES))
            if mode in ("xb", "ab") and fs.exists(path):
                if mode == "xb":
                    raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), path)
                if (found := fs._stat(path)).kind == Kind.FOLDER:
                    raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
                size = found.size
            super().__init__(fs, path, mode, **options)
            self.loc = size
            unless_opened.pop_all()

    def __exit__(self, kind: object, *_: object) -> None:
        """A block that fails leaves the workspace's file as it was."""
        if kind:
            self.discard()
        self.close()

    def _upload_chunk(self, final: bool = False) -> bool:
        self.spool.write(self.buffer.getbuffer())
        if final and self.autocommit:
            self.commit()
        return True

    def commit(self) -> None:
        with closing(self.spool):
            _write([self])

    def discard(self) -> None:
        self.closed = True
        self.spool.close()


def _write(files: Iterable[_Writer]) -> None:
    """Write files of one workspace as one edit, but for those that were discarded."""
    if not (kept := [file for file in files if not file.spool.closed]):
        return
    try:
        with _as_os_errors(kept[0].path), kept[0].workspace.edit() as edit:
            for file in kept:
                if not file.autocommit:
                    file.close()
                if file.mode == "xb":
                    edit.expect(file.inside, None)
                file.spool.seek(0)
                if file.mode != "ab":
                    edit.write(file.inside, file.spool, mode=file.permissions)
                    continue
                edit.append(file.inside, file.spool)
                if file.permissions is not None:
                    edit.chmod(file.inside, file.permissions)
    except OSError as error:
        if error.errno == errno.ESTALE and all(file.mode == "xb" for file in kept):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), kept[0].path) from error
        raise
