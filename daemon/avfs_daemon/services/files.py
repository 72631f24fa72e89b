"""The Files service: listing, reading and editing a workspace's files, with or without a mount."""

import time
from collections.abc import Iterable, Iterator
from itertools import chain

from blake3 import blake3
from msgspec.structs import replace

from avfs_common.errors import Conflict, Damaged, InvalidArgument, NotFound, Reason, quoted
from avfs_common.masking import Masker
from avfs_daemon.auth.required_access import rule
from avfs_daemon.secrets import scan, vault
from avfs_daemon.services import messages
from avfs_daemon.services.base import Caller, Service, batches, conditions
from avfs_daemon.services.edit_stream import EditCollector, checked_mode, file_path
from avfs_daemon.services.exports import export_items, log_export
from avfs_daemon.workflows import turns
from avfs_daemon.workspace.operations.edit import BLANK_FILE, Edit, Edited, OwnCall, Write, version_of
from avfs_proto.v1 import files_pb2 as api
from avfs_store.db.objects import Reader
from avfs_store.diff import changes as diff
from avfs_store.history import calls, commits, names
from avfs_store.history.workspaces import Workspace
from avfs_store.records.receipts import Conditions
from avfs_store.tree import files, paths, trees
from avfs_store.tree.entries import Entry
from avfs_store.tree.file_writer import FileWriter

_FILE_OPEN_WAIT = 1.0
_FILE_OPEN_PAUSE = 0.01


class Files(Service):
    descriptor = api.DESCRIPTOR.services_by_name["Files"]

    @rule(reads="revision")
    def list_files(self, request: api.ListFilesRequest, caller: Caller) -> Iterator[api.ListFilesResponse]:
        reader, path = self.core.reader, paths.clean(request.path)
        with self.core.reading(self.core.resolve(request.revision)) as state:
            entry = _existing(reader, state.root, path, request.revision, follow=False)
            if entry.is_symlink and not request.itself:
                entry = _folder_behind(reader, state.root, path) or entry
            found: Iterable[tuple[bytes, Entry]]
            if request.itself or not entry.is_folder:
                found = [(path, entry)]
            elif request.recursive:
                found = trees.walk(reader, entry, path)
            else:
                found = ((paths.join(path, child.name), child) for child in trees.children(reader, entry))
            for batch in batches(messages.entry(*pair) for pair in found):
                yield api.ListFilesResponse(entries=batch)

    @rule(reads="revision")
    def stat(self, request: api.StatRequest, caller: Caller) -> api.StatResponse:
        path = paths.clean(request.path)
        with self.core.reading(self.core.resolve(request.revision)) as state:
            entry = _existing(self.core.reader, state.root, path, request.revision, follow=not request.itself)
        return api.StatResponse(entry=messages.entry(path, entry), version=version_of(entry))

    @rule(reads="revision")
    def read(self, request: api.ReadRequest, caller: Caller) -> Iterator[api.ReadResponse]:
        reader, path = self.core.reader, paths.clean(request.path)
        with self.core.reading(self.core.resolve(request.revision)) as state:
            file = _existing(reader, state.root, path, request.revision, follow=True)
            if not file.is_file:
                hint = "'avfs ls' lists a folder" if file.is_folder else ""
                raise InvalidArgument(f"{quoted(path or b'.')} is not a regular file", hint, Reason.NOT_A_FILE)
            stop = min(file.size, request.offset + request.length) if request.HasField("length") else file.size
            try:
                ranges = _data_ranges(reader, file, request.offset) if request.sparse else [(request.offset, stop)]
                for offset, end in ranges:
                    for data in files.stream(reader, file, offset, min(end, stop)):
                        yield api.ReadResponse(data=data, offset=offset)
                        offset += len(data)
            except Damaged as error:
                raise Damaged(f"{quoted(path)} cannot be read: {error.message}", error.hint) from None

    @rule(reads="revision")
    def download(self, request: api.DownloadRequest, caller: Caller) -> Iterator[api.DownloadResponse]:
        reader, path, revision = self.core.reader, paths.clean(request.path), self.core.resolve(request.revision)
        with self.core.reading(revision) as state:
            top = _existing(reader, state.root, path, request.revision, follow=True)
            if not (top.is_file or top.is_folder):
                raise InvalidArgument(f"{quoted(path)} is neither a regular file nor a folder", "", Reason.NOT_A_FILE)
            log_export(self.core, revision, "download")
            for batch in batches(export_items(reader, diff.changes(reader, None, top), False)):
                yield api.DownloadResponse(items=batch)

    @rule(writes="workspace")
    def write(self, request: api.WriteRequest, caller: Caller) -> api.WriteResponse:
        operation = Write(file_path(request.path), _permissions(request), request.data)
        workspace = self.core.workspace(request.workspace)
        return api.WriteResponse(
            size=self.core.supervisor.perform(workspace, operation, conditions(request.guard, request))
        )

    @rule(writes="write.workspace")
    def upload(self, requests: Iterator[api.UploadRequest], caller: Caller) -> api.UploadResponse:
        first = next(requests, api.UploadRequest())
        write = first.write
        workspace, guard = self.core.workspace(write.workspace), conditions(write.guard, write)
        path, permissions = file_path(write.path), _permissions(write)
        with self.core.writer() as writer:
            contents, size, content_hash = FileWriter(writer, BLANK_FILE), 0, blake3()
            for request in chain([api.UploadRequest(data=write.data), first], requests):
                if data := request.data:
                    contents.write(size, data)
                    content_hash.update(data)
                    size += len(data)
                if request.end:
                    break
            else:
                raise InvalidArgument("the upload broke off before its end, so nothing was written")
            operation = Write(path, permissions, stored=contents.finish(size))
            writer.flush()
            if size > len(write.data):
                guard = _covering(guard, content_hash.digest())
            return api.UploadResponse(size=self.core.supervisor.perform(workspace, operation, guard))

    @rule(writes="workspace", commits=True)
    def edit(self, requests: Iterator[api.EditRequest], caller: Caller) -> api.EditResponse:
        first = next(requests, api.EditRequest())
        options = api.EditRequest()
        options.CopyFrom(first)
        options.ClearField("steps")
        options.ClearField("end")
        workspace, guard = self.core.workspace(first.workspace), conditions(first.guard, options)
        names.check_length("the message", first.message, commits.MAX_MESSAGE_BYTES)
        message = first.message if first.HasField("message") else None
        call = _call_of(first, vault.masker(self.core.db))
        if isinstance(call, OwnCall) and (turn := turns.of_call(self.core, workspace, first.own_call.turn, "", "")):
            call = replace(call, agent=turn.agent, conversation=turn.conversation, turn=turn.number)
        with self.core.writer() as writer:
            collector = EditCollector(writer, workspace)
            for request in chain([first], requests):
                collector.take(request.steps)
                if request.end:
                    break
            else:
                raise InvalidArgument("the edit broke off before its end, so nothing was changed")
            guard = _covering(guard, collector.finish())
            if first.if_no_open_call or call is not None:
                self.core.stale_calls.sweep(workspace.id)
            warnings = scan.Warnings(self.core.db, workspace)
            operation = Edit(collector.steps, collector.expectations, message, call, first.if_no_open_call)
            edited = self._perform_edit(workspace, operation, guard)
        return api.EditResponse(
            commit=edited.commit.hex(),
            call=messages.call(edited.call) if edited.call else None,
            notices=warnings.texts() if edited.commit else [],
        )

    def _perform_edit(self, workspace: Workspace, operation: Edit, guard: Conditions) -> Edited:
        """Wait a little for a file that is open: the kernel tells a worker of a `close` only after it has returned."""
        deadline = time.monotonic() + _FILE_OPEN_WAIT
        while True:
            try:
                return self.core.supervisor.perform(workspace, operation, guard)
            except Conflict as error:
                if error.reason != Reason.FILE_OPEN or time.monotonic() > deadline:
                    raise
            time.sleep(_FILE_OPEN_PAUSE)


def _covering(guard: Conditions, streamed: bytes) -> Conditions:
    """Extend the guard's fingerprint to a hash of what was streamed, so that a retry with other content is refused."""
    return replace(guard, fingerprint=blake3(guard.fingerprint + streamed).digest(16))


def _call_of(request: api.EditRequest, masker: Masker) -> int | OwnCall | None:
    if not request.HasField("own_call"):
        return request.call_id if request.HasField("call_id") else None
    call = request.own_call
    if not call.tool:
        raise InvalidArgument("a call needs the name of its tool")
    names.check_length("the tool's name", call.tool, calls.MAX_LABEL_BYTES)
    input, input_cut = calls.bounded_json("input", masker.json_text(call.input))
    output, output_cut = calls.bounded_json("output", masker.json_text(call.output))
    return OwnCall(
        masker.text(call.tool), input, input_cut or call.input_truncated, output, output_cut or call.output_truncated
    )


def _permissions(request: api.WriteRequest) -> int | None:
    return checked_mode(request.mode) if request.HasField("mode") else None


def _existing(reader: Reader, root: Entry, path: bytes, revision: str, *, follow: bool) -> Entry:
    entry = trees.follow(reader, root, path, last=follow)[1]
    if entry is None:
        # Released clients recognise this error by the words "no path ".
        hint = f"'avfs ls {revision}' shows what is there"
        raise NotFound(f"no path {quoted(path)} in {revision}", hint, Reason.NO_SUCH_PATH)
    return entry


def _folder_behind(reader: Reader, root: Entry, symlink: bytes) -> Entry | None:
    try:
        entry = trees.follow(reader, root, symlink)[1]
    except InvalidArgument:
        return None
    return entry if entry and entry.is_folder else None


def _data_ranges(reader: Reader, file: Entry, offset: int) -> Iterator[tuple[int, int]]:
    start = end = offset
    for extent in files.extents(reader, file, offset):
        if extent.start > end:
            yield start, end
            start = extent.start
        end = extent.end
    yield start, end
