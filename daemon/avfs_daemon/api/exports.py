"""avfs.v1.Exports"""

from collections.abc import Iterator
from contextlib import nullcontext

from avfs_daemon.api import messages
from avfs_daemon.api.rules import rule
from avfs_daemon.api.service import Caller, Service, batches
from avfs_proto.v1 import exports_pb2 as api
from avfs_proto.v1.workspaces_pb2 import HardLink, Piece
from avfs_store import diff, files, paths
from avfs_store.entries import Entry
from avfs_store.errors import Damaged, quoted
from avfs_store.objects import Reader

_BLOCK = 4096
"""GNU tar misreads a sparse file whose ranges are not whole blocks."""


class Exports(Service):
    descriptor = api.DESCRIPTOR.services_by_name["Exports"]

    @rule(reads=("revision", "since"))
    def export_files(self, request: api.ExportFilesRequest, caller: Caller) -> Iterator[api.ExportFilesResponse]:
        core, skipped = self.core, set(request.skip_names)
        with (
            core.reading(core.resolve(request.revision)) as new,
            core.reading(core.resolve(request.since)) if request.since else nullcontext() as old,
        ):
            changes = diff.changes(
                core.reader, old.root if old else None, new.root, skip=lambda one: paths.split(one.path)[1] in skipped
            )
            for batch in batches(_items(core.reader, changes, request.copy_links)):
                yield api.ExportFilesResponse(items=batch)


def _items(reader: Reader, changes: Iterator[diff.Change], copy_links: bool) -> Iterator[api.ExportItem]:
    first_names: dict[int, bytes] = {}
    for path, _, entry, _ in changes:
        if entry is None:
            yield api.ExportItem(removed=path)
            continue
        if files.is_purged(reader, entry):
            yield api.ExportItem(purged=path)
            continue
        shared = entry.links > 1 and not (entry.is_folder or copy_links)
        if shared and (first := first_names.setdefault(entry.inode, path)) != path:
            yield api.ExportItem(link=HardLink(path=path, existing=first))
            continue
        yield api.ExportItem(entry=messages.entry(path, entry))
        if entry.is_file:
            try:
                yield from _content(reader, entry)
            except Damaged as error:
                raise Damaged(f"{quoted(path)} cannot be read: {error.message}", error.hint) from None


def _content(reader: Reader, file: Entry) -> Iterator[api.ExportItem]:
    ranges = list(_data_ranges(reader, file))
    for start, end in ranges:
        yield api.ExportItem(range=api.DataRange(offset=start, length=end - start))
    for offset, end in ranges:
        for data in files.stream(reader, file, offset, end):
            yield api.ExportItem(piece=Piece(offset=offset, data=data))
            offset += len(data)


def _data_ranges(reader: Reader, file: Entry) -> Iterator[tuple[int, int]]:
    start = end = 0
    for extent in files.extents(reader, file):
        if (block := extent.start - extent.start % _BLOCK) > end:
            if end > start:
                yield start, end
            start = block
        end = min(extent.end + -extent.end % _BLOCK, file.size)
    if end > start:
        yield start, end
