"""Changing files through the API: an edit of many steps, and the writing of one file."""

import hashlib
from stat import S_IFREG

import msgspec
from blake3 import blake3
from msgspec.structs import replace

from avfs_common.errors import Conflict, InvalidArgument, LimitExceeded, Reason, quoted
from avfs_daemon.workspace.operation import Draft, Operation
from avfs_daemon.workspace.operations import calls
from avfs_store.db import free_space
from avfs_store.db.ids import NOTHING, ObjectId
from avfs_store.db.objects import Reader
from avfs_store.history import revisions
from avfs_store.history.calls import Call, Status
from avfs_store.tree import file_writer, files, trees
from avfs_store.tree.editor import Editor
from avfs_store.tree.entries import Entry

BLANK_FILE = Entry(b"", S_IFREG | 0o644, 0, 0, 0)

_ENTRY_BYTES = 128
_MAX_HASHED_BYTES = 256 << 20  # the mount waits while they are hashed


class _Step(msgspec.Struct, frozen=True, array_like=True, tag=True, gc=False):
    path: bytes


class WriteFile(_Step, frozen=True):
    entry: Entry  # its bytes are in the store, under the daemon's lease
    permissions: int | None


class Append(_Step, frozen=True):
    entry: Entry  # the added bytes, stored as for WriteFile


class Put(_Step, frozen=True):
    entry: Entry


class Delete(_Step, frozen=True):
    recursive: bool
    missing_ok: bool


class Move(_Step, frozen=True):
    to: bytes
    overwrite: bool
    into_folder: bool
    ends_in_slash: bool


class Mkdir(_Step, frozen=True):
    permissions: int
    exist_ok: bool


class Symlink(_Step, frozen=True):
    target: bytes
    overwrite: bool


class Chmod(_Step, frozen=True):
    permissions: int


class SetMtime(_Step, frozen=True):
    mtime: int


class Link(_Step, frozen=True):
    existing: bytes


Step = WriteFile | Append | Put | Delete | Move | Mkdir | Symlink | Chmod | SetMtime | Link


class Expectation(msgspec.Struct, frozen=True):
    """What a path must hold before the edit. With no version and no hash, the path must not exist."""

    path: bytes
    version: str | None = None
    sha256: bytes | None = None


class OwnCall(msgspec.Struct, frozen=True):
    tool: str
    input: str
    input_truncated: bool
    output: str
    output_truncated: bool
    agent: str = ""
    conversation: str = ""
    turn: int = 0


class Edited(msgspec.Struct, frozen=True):
    commit: ObjectId = NOTHING
    call: Call | None = None


class Edit(Operation[Edited], frozen=True):
    """Check the expectations, and apply the steps in order."""

    changes_files = True

    steps: list[Step]
    expectations: list[Expectation]
    message: str | None = None
    call: int | OwnCall | None = None  # the number of an open call, or a call to log
    if_no_open_call: bool = False

    def apply(self, draft: Draft) -> Edited:
        if self.if_no_open_call and draft.open_calls:
            message = f"call {draft.open_calls[0].number} is open in {draft.workspace.name}"
            raise Conflict(message, "try again when it has ended", Reason.CALL_OPEN)
        _check_expectations(draft, self.expectations)
        # Deleting must work on a full disk, since it is the way out.
        if new_names := sum(not isinstance(step, Delete | Move | Chmod | SetMtime) for step in self.steps):
            free_space.check(draft.writer.db, new_names * _ENTRY_BYTES)
        call = None
        if isinstance(self.call, OwnCall):
            call = replace(calls.begin(draft, self.call.tool), **msgspec.structs.asdict(self.call))
        elif self.call is not None:
            call = open_call(draft, self.call)
            draft.work_for(call)
        if self.message is not None:
            draft.snapshot("before-edit", "Before an edit", call)
        _apply_steps(draft, self.steps, call)
        commit = NOTHING if self.message is None else draft.commit("edit", self.message, call)
        if call is None or not isinstance(self.call, OwnCall):
            return Edited(commit)
        call = calls.end(draft, call, Status.SUCCESS)
        calls.record(draft, call)
        return Edited(draft.head, call)


class Write(Operation[int], frozen=True):
    """Replace one file as a rename over it would, and return its size. Workers of every release know this operation."""

    changes_files = True

    path: bytes
    permissions: int | None = None
    data: bytes = b""
    stored: Entry | None = None  # in the place of `data`: a large file that the daemon has stored under a lease

    def apply(self, draft: Draft) -> int:
        if self.permissions is not None and not 0 <= self.permissions <= 0o7777:
            raise InvalidArgument(
                f"{self.permissions:o} is not a file's permissions", "they run from 0 to 7777, in octal"
            )
        if self.data:
            free_space.check(draft.writer.db, len(self.data))
        file = self.stored or file_writer.with_bytes(draft.writer, BLANK_FILE, self.data)
        _apply_steps(draft, [WriteFile(self.path, file, self.permissions)], None)
        return file.size


def version_of(entry: Entry) -> str:
    """Return a token that changes with the entry's kind, mode or content."""
    return blake3(msgspec.msgpack.encode((entry.mode, entry.size, entry.content, entry.target))).hexdigest(16)


def _apply_steps(draft: Draft, steps: list[Step], call: Call | None) -> None:
    editor = Editor(draft.writer, draft.state.root, draft.now)
    for step in steps:
        kind, path, target, detail = _apply_step(editor, step)
        if path is not None:
            # The owner reads the "rename" events, to let open files follow their move.
            draft.log(kind, call=call.number if call else 0, path=path, target=target, detail=detail)
    draft.set_root(editor.finish())
    draft.appended |= editor.appended


def _apply_step(editor: Editor, step: Step) -> tuple[str, bytes | None, bytes, str]:
    """Apply one step, and return its event's kind, path, target and detail. With no path, there is no event."""
    match step:
        case WriteFile(path, entry, permissions):
            return "write", editor.write(path, entry, permissions), b"", "api"
        case Append(path, entry):
            return "write", editor.append(path, entry), b"", "api"
        case Put(path, entry):
            return "write" if entry.is_file else "create", editor.put(path, entry), b"", "api"
        case Delete(path, recursive, missing_ok):
            return "delete", editor.delete(path, recursive=recursive, missing_ok=missing_ok), b"", "api"
        case Move(path, to, overwrite, into_folder, ends_in_slash):
            old, new = editor.move(path, to, overwrite=overwrite, into_folder=into_folder, ends_in_slash=ends_in_slash)
            return "rename", None if old == new else old, new, "api"
        case Mkdir(path, permissions, exist_ok):
            return "create", editor.mkdir(path, permissions, exist_ok=exist_ok), b"", "api"
        case Symlink(path, target, overwrite):
            return "create", editor.symlink(path, target, overwrite=overwrite), b"", "api"
        case Chmod(path, permissions):
            return "mode", editor.chmod(path, permissions), b"", f"{permissions:04o}"
        case SetMtime(path, mtime):
            editor.set_mtime(path, mtime)
            return "", None, b"", ""  # As on a mount.
        case Link(path, existing):
            return "link", *editor.link(path, existing), "api"


def open_call(draft: Draft, number: int) -> Call:
    call = revisions.find_call(draft.writer, draft.workspace, number)
    if call.status != Status.PENDING:
        message = f"call {number} in {draft.workspace.name} has already ended, as '{call.status}'"
        raise Conflict(message, "", Reason.CALL_ENDED)
    return call


def _check_expectations(draft: Draft, expectations: list[Expectation]) -> None:
    reader, root, hashed = draft.writer, draft.state.root, 0
    for expected in expectations:
        itself, behind = (_entry_at(reader, root, expected.path, follow) for follow in (False, True))
        if expected.version is not None:
            holds = any(entry and version_of(entry) == expected.version for entry in (itself, behind))
        elif expected.sha256 is None:
            holds = itself is None
        elif behind is None or not behind.is_file:
            holds = False
        elif (hashed := hashed + behind.size) > _MAX_HASHED_BYTES:
            message = f"the files whose content the edit expects hold more than {_MAX_HASHED_BYTES >> 20} MiB"
            raise LimitExceeded(message, "expect what 'stat' gives in place of the bytes")
        else:
            holds = _sha256(reader, behind) == expected.sha256
        if not holds:
            message = f"{quoted(expected.path or b'.')} in {draft.workspace.name} is not as the edit expects"
            raise Conflict(message, "read it again, and retry", Reason.PATH_CHANGED)


def _entry_at(reader: Reader, root: Entry, path: bytes, follow: bool) -> Entry | None:
    try:
        return trees.follow(reader, root, path, last=follow)[1]
    except InvalidArgument:  # A symlink that loops or leads outside leads to nothing.
        return None


def _sha256(reader: Reader, file: Entry) -> bytes:
    digest = hashlib.sha256()
    for data in files.stream(reader, file):
        digest.update(data)
    return digest.digest()
