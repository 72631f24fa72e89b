"""Turning the steps that a client streams into an Edit operation. File contents go into the store as they arrive."""

from collections.abc import Iterable

from blake3 import blake3
from msgspec.structs import replace

from avfs_common.errors import InvalidArgument, LimitExceeded, Reason, quoted
from avfs_daemon.services.import_stream import IncomingFile, entry_from
from avfs_daemon.workspace.operations import edit
from avfs_proto.v1 import files_pb2 as api
from avfs_store.db import free_space
from avfs_store.db.writer import Writer
from avfs_store.history.workspaces import Workspace
from avfs_store.tree import paths
from avfs_store.tree.entries import MAX_XATTR_BYTES, Entry

MAX_STEPS = 250_000
MAX_STEP_BYTES = 64 << 20
_MAX_TARGET = 4095


class EditCollector:
    """Checks and collects an edit's steps. The stored contents last as long as the writer's lease."""

    def __init__(self, writer: Writer, workspace: Workspace) -> None:
        self.steps: list[edit.Step] = []
        self.expectations: list[edit.Expectation] = []
        self._writer = writer
        self._workspace = workspace
        self._file: IncomingFile | None = None  # of the last step, while pieces may follow
        self._fingerprint = blake3()
        self._step_bytes = self._content_bytes = 0

    def take(self, steps: Iterable[api.EditStep]) -> None:
        for step in steps:
            if step.HasField("piece"):
                self._add_piece(step.piece.offset, step.piece.data)
                continue
            self._finish_file()
            encoded = step.SerializeToString(deterministic=True)
            self._fingerprint.update(len(encoded).to_bytes(8) + encoded)
            self._step_bytes += len(encoded)
            if len(self.steps) + len(self.expectations) == MAX_STEPS or self._step_bytes > MAX_STEP_BYTES:
                raise LimitExceeded(
                    f"an edit has at most {MAX_STEPS:,} steps, with {MAX_STEP_BYTES >> 20} MiB of paths", "split it"
                )
            self._add(step)

    def finish(self) -> bytes:
        """Store the remaining contents, and return a hash of all steps and bytes, which a retry must repeat."""
        self._finish_file()
        if self._content_bytes:
            self._writer.flush()
        return self._fingerprint.digest()

    def _add(self, step: api.EditStep) -> None:
        match step.WhichOneof("step"):
            case "write":
                self.steps.append(edit.WriteFile(file_path(step.write.path), edit.BLANK_FILE, _mode(step.write)))
                self._file = IncomingFile(self._writer, edit.BLANK_FILE, 0, digest=True)
            case "append":
                self.steps.append(edit.Append(file_path(step.append.path), edit.BLANK_FILE))
                self._file = IncomingFile(self._writer, edit.BLANK_FILE, 0, digest=True)
            case "put":
                entry = replace(entry_from(step.put, 0, xattrs=self._workspace.xattrs), uid=None, gid=None)
                _check_entry(step.put.path, entry)
                self.steps.append(edit.Put(paths.clean(step.put.path), entry))
                self._file = IncomingFile(self._writer, entry, step.put.size, digest=True) if entry.is_file else None
            case "delete":
                delete = step.delete
                self.steps.append(edit.Delete(_named(delete.path), delete.recursive, delete.missing_ok))
            case "move":
                move, to = step.move, paths.clean(step.move.to)
                self.steps.append(
                    edit.Move(_named(move.path), to, not move.no_replace, move.into_folder, move.to.endswith(b"/"))
                )
            case "mkdir":
                mkdir, mode = step.mkdir, _mode(step.mkdir)
                self.steps.append(
                    edit.Mkdir(paths.clean(mkdir.path), 0o755 if mode is None else mode, not mkdir.exclusive)
                )
            case "symlink":
                symlink = step.symlink
                _check_target(symlink.path, symlink.target)
                self.steps.append(edit.Symlink(file_path(symlink.path), symlink.target, symlink.replace))
            case "chmod":
                self.steps.append(edit.Chmod(_keeping_slash(step.chmod.path), checked_mode(step.chmod.mode)))
            case "set_mtime":
                self.steps.append(edit.SetMtime(_keeping_slash(step.set_mtime.path), step.set_mtime.mtime_ns))
            case "link":
                self.steps.append(edit.Link(file_path(step.link.path), paths.clean(step.link.existing)))
            case "expect":
                expect = step.expect
                version = expect.version if expect.HasField("version") else None
                sha256 = expect.sha256 if expect.HasField("sha256") else None
                self.expectations.append(edit.Expectation(paths.clean(expect.path), version, sha256))
            case _:
                raise InvalidArgument("the edit has a step that is empty, or that this daemon does not know")

    def _add_piece(self, offset: int, data: bytes) -> None:
        if self._file is None:
            raise InvalidArgument("an edit's pieces must follow the step that writes their file")
        # The operation checks the quota exactly. This stops an endless stream before it fills the disk.
        self._content_bytes += len(data)
        free_space.check_quota(self._workspace.name, self._workspace.quota, self._content_bytes)
        self._file.write(offset, data)

    def _finish_file(self) -> None:
        if self._file is not None:
            self.steps[-1] = replace(self.steps[-1], entry=self._file.finish())
            self._fingerprint.update(self._file.digest())
            self._file = None


def checked_mode(mode: int) -> int:
    if mode > 0o7777:
        raise InvalidArgument(f"{mode:#o} is not a file's mode")
    return mode


def _mode(step: api.WriteStep | api.MkdirStep) -> int | None:
    return checked_mode(step.mode) if step.HasField("mode") else None


def _named(path: bytes) -> bytes:
    """Clean a path that is to be deleted or moved. As with rm(1), `a/b/..` must not take `a` away."""
    if path.rstrip(b"/").rpartition(b"/")[2] in (b".", b".."):
        raise InvalidArgument(f"{quoted(path)} ends in '.' or '..', so it cannot be deleted or moved", "give its name")
    return _keeping_slash(path)


def _keeping_slash(path: bytes) -> bytes:
    """Clean a path, but keep a final slash, with which the editor takes only a folder."""
    return paths.clean(path) + b"/" * path.endswith(b"/")


def file_path(path: bytes) -> bytes:
    """Clean the path of a file or link that is to be made."""
    if path.endswith(b"/"):
        raise InvalidArgument(f"{quoted(path)} is written as a folder", "leave out the final slash", Reason.NOT_A_FILE)
    return paths.clean(path)


def _check_target(path: bytes, target: bytes) -> None:
    if not 0 < len(target) <= _MAX_TARGET or b"\0" in target:
        raise InvalidArgument(f"the symlink {quoted(path)} needs a target of 1 to {_MAX_TARGET} bytes, with no NUL")


def _check_entry(path: bytes, entry: Entry) -> None:
    if entry.is_symlink:
        _check_target(path, entry.target)
    if sum(len(name) + len(value) for name, value in entry.xattrs) > MAX_XATTR_BYTES:
        raise InvalidArgument(f"{quoted(path)} has more than {MAX_XATTR_BYTES} bytes of extended attributes")
