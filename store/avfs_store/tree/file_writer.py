"""Writing files: new bytes are cut into chunks, and the extents that they do not cover are kept."""

from msgspec.structs import replace

from avfs_common.errors import Damaged, Purged
from avfs_store.db import chunker
from avfs_store.db.ids import NOTHING, Kind
from avfs_store.db.writer import Writer
from avfs_store.tree import files
from avfs_store.tree.entries import Entry
from avfs_store.tree.files import EXTENTS, Extent

_CUT_AT = 4 << 20

# A save can catch a file in the middle of being written. Cutting its last chunk again with what follows gives the
# chunks that it would have had otherwise. Below this ratio of new bytes to old, that would cost a log too much.
_RECUT_RATIO = 4


class FileWriter:
    """Makes a changed copy of one file. Writes must come in order of offset, and must not overlap."""

    def __init__(self, writer: Writer, file: Entry, keep: int | None = None) -> None:
        """Start from `file`, truncated to its first `keep` bytes if that is given."""
        self._writer = writer
        self._file = file if keep != 0 else replace(file, content=NOTHING, paged=False, used=0, size=0)
        self._keep = self._file.size if keep is None else min(keep, self._file.size)
        self._added: list[Extent] = []
        self._run: list[bytes | memoryview] = []
        self._run_start = self._run_end = 0

    def write(self, offset: int, data: bytes | memoryview) -> None:
        """Write bytes at an offset. `data` must not change until the writer has committed."""
        if offset != self._run_end:
            self._cut(final=True)
            self._run_start = offset
        self._run.append(data)
        self._run_end = offset + len(data)
        if self._run_end - self._run_start >= _CUT_AT:
            self._cut(final=False)

    def copy(self, offset: int, source: Entry) -> None:
        """Write another stored file's bytes at an offset, by sharing its chunks. Its holes write nothing."""
        self._cut(final=True)
        self._added += [replace(extent, end=offset + extent.end) for extent in files.extents(self._writer, source)]

    def finish(self, size: int) -> Entry:
        """Return the entry of the changed file, which is `size` bytes long."""
        self._cut(final=True)
        file, writer = self._file, self._writer
        changes, used = self._surviving()
        for extent in self._added:
            changes[extent.end] = extent
            used += extent.length
        if not file.paged:
            changes = {extent.end: extent for extent in files.extents(writer, file)} | changes
            left = [extent for extent in changes.values() if extent]
            if _is_plain(left):
                return replace(file, size=size, used=used, content=left[0].chunk if left else NOTHING)
        root, _ = EXTENTS.update(writer, file.content if file.paged else NOTHING, changes)
        page = EXTENTS.page(writer, root)
        if page.height == 0 and _is_plain(page.items):
            return replace(file, size=size, used=used, content=page.items[0].chunk if root else NOTHING, paged=False)
        return replace(file, size=size, used=used, content=root, paged=True)

    def _cut(self, final: bool) -> None:
        if not self._run:
            return
        self._take_back_last_chunk()
        chunks = chunker.cut(memoryview(self._run[0] if len(self._run) == 1 else b"".join(self._run)))
        # The last chunk ended with the data, not at a boundary.
        self._run = [] if final else [chunks.pop()]
        for chunk in chunks:
            self._run_start += len(chunk)
            self._added.append(Extent(self._run_start, len(chunk), self._writer.put(Kind.CHUNK, chunk), 0))

    def _take_back_last_chunk(self) -> None:
        """On a large append, put the file's last chunk before the new bytes, to be cut again with them."""
        start = self._run_start
        if start == 0 or start != self._file.size or start != self._keep:
            return
        last = next(files.extents(self._writer, self._file, start - 1), None)
        if last is None or (self._added and self._added[-1].end > last.start):
            return
        if self._run_end - start >= _RECUT_RATIO * last.length:
            try:
                self._run.insert(0, files.read(self._writer, self._file, last.start, last.length))
            except (Damaged, Purged):
                return  # the new bytes must be saved all the same
            self._run_start = last.start

    def _surviving(self) -> tuple[dict[int, Extent | None], int]:
        """Return the changes to the old extents, by key, and how many of their bytes are left."""
        file = self._file
        changes: dict[int, Extent | None] = {}
        used = file.used
        if not used:
            return changes, used
        cleared: list[list[int]] = []
        for start, end in [(extent.start, extent.end) for extent in self._added if extent.start < self._keep]:
            if cleared and cleared[-1][1] == start:
                cleared[-1][1] = min(end, self._keep)
            else:
                cleared.append([start, min(end, self._keep)])
        for start, end in [*cleared, [self._keep, file.size]]:
            for old in files.extents(self._writer, file, start):
                if old.start >= end:
                    break
                # An earlier range may have left only the far end of this extent, under the same key.
                extent = changes.get(old.end) or old
                changes[extent.end] = None
                used -= min(extent.end, end) - max(extent.start, start)
                if extent.start < start:
                    changes[start] = replace(extent, end=start, length=start - extent.start)
                if extent.end > end:
                    changes[extent.end] = replace(
                        extent, length=extent.end - end, skip=extent.skip + end - extent.start
                    )
        return changes, used


def _is_plain(extents: list[Extent]) -> bool:
    """Whether an entry can refer to this content with no extent list."""
    return not extents or (len(extents) == 1 and extents[0].start == 0 and extents[0].skip == 0)


def with_bytes(writer: Writer, file: Entry, data: bytes | memoryview) -> Entry:
    """Return a copy of a file's entry whose whole content is `data`."""
    size = len(data)
    if size <= chunker.MIN_CHUNK:
        content = writer.put(Kind.CHUNK, data) if size else NOTHING
        return replace(file, size=size, used=size, content=content, paged=False)
    contents = FileWriter(writer, file, keep=0)
    contents.write(0, data)
    return contents.finish(size)
