"""Changing a workspace's files in one operation, with or without a mount."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO

from avfs import _json_text, _wire
from avfs._api.base import WorkspaceHandle
from avfs._api.calls import Call, OpenCall
from avfs._api.current_turn import current_turn
from avfs._api.files import Content, Stat, checked_mode, pieces
from avfs_common.errors import FailedPrecondition, InvalidArgument
from avfs_proto.v1 import files_pb2 as pb
from avfs_proto.v1.workspaces_pb2 import Piece

_IN_MEMORY_BYTES = 16 << 20


class Edit:
    """The steps of a `with ws.edit()` block, which are applied in order when the block ends.

    A step that makes a name also makes the missing folders above it. Steps wait in a temporary file once they hold
    16 MiB, and the daemon reports a wrong one when the block ends.
    """

    def __init__(self, spool: IO[bytes]) -> None:
        self.output: object = None
        """Set it to record the output of an edit that is a call of its own."""
        self.commit: str | None = None
        """After the block: the commit that holds the edit, if the edit has a message or a tool."""
        self.call: int | None = None
        """After the block: the number of the call, if the edit has a tool."""
        self._spool = spool

    def write(self, path: _wire.PathLike, data: Content, *, mode: int | None = None) -> None:
        """Replace or make a file. An open file is read now. Without `mode`, a file keeps its own, or gets 0o644."""
        self._add_with_bytes(pb.EditStep(write=pb.WriteStep(path=os.fsencode(path), mode=checked_mode(mode))), data)

    def append(self, path: _wire.PathLike, data: Content) -> None:
        """Add to the end of a file, or make it. A `Conflict` if a program on the mount has it open for writing."""
        self._add_with_bytes(pb.EditStep(append=pb.AppendStep(path=os.fsencode(path))), data)

    def delete(self, path: _wire.PathLike, *, recursive: bool = False, missing_ok: bool = False) -> None:
        """Remove a file, a symlink or an empty folder, or with `recursive` any folder."""
        self._add(pb.EditStep(delete=pb.DeleteStep(path=os.fsencode(path), recursive=recursive, missing_ok=missing_ok)))

    def move(self, old: _wire.PathLike, new: _wire.PathLike, *, replace: bool = True, into: bool = False) -> None:
        """Rename as `os.rename` does. With `into`, a folder at `new` receives the entry, as with `mv`."""
        step = pb.MoveStep(path=os.fsencode(old), to=os.fsencode(new), no_replace=not replace, into_folder=into)
        self._add(pb.EditStep(move=step))

    def mkdir(self, path: _wire.PathLike, *, mode: int = 0o755, exist_ok: bool = True) -> None:
        """Make a folder, as `mkdir -p` does."""
        step = pb.MkdirStep(path=os.fsencode(path), mode=checked_mode(mode), exclusive=not exist_ok)
        self._add(pb.EditStep(mkdir=step))

    def symlink(self, path: _wire.PathLike, target: _wire.PathLike, *, replace: bool = False) -> None:
        """Make `path` a symlink that points to `target`."""
        step = pb.SymlinkStep(path=os.fsencode(path), target=os.fsencode(target), replace=replace)
        self._add(pb.EditStep(symlink=step))

    def chmod(self, path: _wire.PathLike, mode: int) -> None:
        """Set the permission bits of a file or folder, following a symlink."""
        checked_mode(mode)
        self._add(pb.EditStep(chmod=pb.ChmodStep(path=os.fsencode(path), mode=mode)))

    def set_mtime(self, path: _wire.PathLike, mtime_ns: int) -> None:
        """Set the modification time of a file or folder, in nanoseconds since 1970, following a symlink."""
        if not -(1 << 63) <= mtime_ns < 1 << 63:
            raise InvalidArgument("a file's time must lie in the years 1677 to 2262")
        self._add(pb.EditStep(set_mtime=pb.SetMtimeStep(path=os.fsencode(path), mtime_ns=mtime_ns)))

    def expect(self, path: _wire.PathLike, state: bytes | str | Stat | None) -> None:
        """Fail the edit with `Conflict` unless `path`, before the first step, is in this state.

        `state` is the file's content, or what `stat` gave for a file or folder in any revision, or None for absent.
        Unlike `if_head`, this sees writes that no snapshot has yet.
        """
        step = pb.ExpectStep(path=os.fsencode(path))
        if isinstance(state, Stat):
            step.version = state.version
        elif state is not None:
            import hashlib  # Slow to load.

            step.sha256 = hashlib.sha256(state.encode() if isinstance(state, str) else state).digest()
        self._add(pb.EditStep(expect=step))

    def _open_spool(self) -> IO[bytes]:
        if self._spool.closed:
            raise FailedPrecondition("the edit is over", "add steps inside its 'with' block")
        return self._spool

    def _add(self, step: pb.EditStep) -> None:
        encoded = step.SerializeToString()
        self._open_spool().write(len(encoded).to_bytes(4) + encoded)

    def _add_with_bytes(self, step: pb.EditStep, data: Content) -> None:
        start, offset = self._open_spool().tell(), 0
        try:
            self._add(step)
            for piece in pieces(data):
                self._add(pb.EditStep(piece=Piece(offset=offset, data=piece)))
                offset += len(piece)
        except BaseException:  # The block may catch this and go on, and must not then write half a file.
            self._spool.truncate(self._spool.seek(start))
            raise

    def _steps(self) -> Iterator[pb.EditStep]:
        self._spool.seek(0)
        while length := self._spool.read(4):
            yield pb.EditStep.FromString(self._spool.read(int.from_bytes(length)))


class EditMethods(WorkspaceHandle):
    @contextmanager
    def edit(
        self,
        *,
        message: str | None = None,
        call: Call | OpenCall | int | None = None,
        tool: str | None = None,
        input: object = None,
        if_no_open_call: bool = False,
        request_id: str | None = None,
        if_head: str | None = None,
    ) -> Iterator[Edit]:
        """Collect up to 250,000 steps, and apply all or none when the block ends. An exception applies none.

        With `message`, the edit is a commit of its own, even if it changes nothing. With `call`, it is part of that
        open call. With `tool` and `input`, it is logged as a call of its own, in the enclosing turn.
        """
        if tool is None and input is not None:
            raise InvalidArgument("an edit's input needs the name of its tool")
        if tool is not None and call is not None:
            raise InvalidArgument("an edit is either part of an open call or a call of its own", "give call or tool")
        first = self._edit_request(message, request_id, if_head)
        first.if_no_open_call = if_no_open_call
        if call is not None:
            first.call_id = _wire.count("a call's number", call if isinstance(call, int) else call.id)
        if tool is not None:
            first.own_call.tool, first.own_call.turn = _wire.text(tool), current_turn(self)
            first.own_call.input, first.own_call.input_truncated = _json_text.encode(input)
        import tempfile  # Slow to load.

        with tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES) as spool:
            edit = Edit(spool)
            yield edit
            if tool is not None:
                first.own_call.output, first.own_call.output_truncated = _json_text.encode(edit.output)
            answer = self._send_edit(first, edit._steps())
        edit.commit, edit.call = answer.commit or None, answer.call.id or None

    def rm(
        self,
        path: _wire.PathLike,
        *,
        recursive: bool = False,
        missing_ok: bool = False,
        request_id: str | None = None,
        if_head: str | None = None,
    ) -> None:
        """Remove a file, a symlink or an empty folder, or with `recursive` any folder, as an edit of its own."""
        with self.edit(request_id=request_id, if_head=if_head) as edit:
            edit.delete(path, recursive=recursive, missing_ok=missing_ok)

    def mv(
        self,
        old: _wire.PathLike,
        new: _wire.PathLike,
        *,
        replace: bool = True,
        into: bool = False,
        request_id: str | None = None,
        if_head: str | None = None,
    ) -> None:
        """Rename a file or folder by the rules of `Edit.move`, as an edit of its own."""
        with self.edit(request_id=request_id, if_head=if_head) as edit:
            edit.move(old, new, replace=replace, into=into)

    def mkdir(
        self,
        path: _wire.PathLike,
        *,
        mode: int = 0o755,
        exist_ok: bool = True,
        request_id: str | None = None,
        if_head: str | None = None,
    ) -> None:
        """Make a folder and the missing ones above it, as an edit of its own."""
        with self.edit(request_id=request_id, if_head=if_head) as edit:
            edit.mkdir(path, mode=mode, exist_ok=exist_ok)

    def symlink(
        self,
        path: _wire.PathLike,
        target: _wire.PathLike,
        *,
        replace: bool = False,
        request_id: str | None = None,
        if_head: str | None = None,
    ) -> None:
        """Make `path` a symlink that points to `target`, as an edit of its own."""
        with self.edit(request_id=request_id, if_head=if_head) as edit:
            edit.symlink(path, target, replace=replace)

    def chmod(
        self, path: _wire.PathLike, mode: int, *, request_id: str | None = None, if_head: str | None = None
    ) -> None:
        """Set the permission bits of a file or folder, as an edit of its own."""
        with self.edit(request_id=request_id, if_head=if_head) as edit:
            edit.chmod(path, mode)

    def _edit_request(self, message: str | None, request_id: str | None, if_head: str | None) -> pb.EditRequest:
        text = None if message is None else _wire.text(message)
        return pb.EditRequest(workspace=self.name, guard=_wire.guard(request_id, if_head), message=text)

    def _send_edit(self, first: pb.EditRequest, steps: Iterable[pb.EditStep]) -> pb.EditResponse:
        answer = self._connection.upload("Files/Edit", _requests(first, steps), pb.EditResponse)
        self._notices = tuple(answer.notices)
        return answer


def _requests(request: pb.EditRequest, steps: Iterable[pb.EditStep]) -> Iterator[pb.EditRequest]:
    size = 0
    for step in steps:
        request.steps.append(step)
        size += step.ByteSize() + 8
        if size >= _wire.PIECE_BYTES:
            yield request
            request, size = pb.EditRequest(), 0
    request.end = True
    yield request
