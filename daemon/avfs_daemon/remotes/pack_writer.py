"""Filling packs with frames, and uploading them."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

import msgspec

from avfs_daemon.remotes import hints
from avfs_daemon.remotes.bucket import FrameLocation
from avfs_daemon.remotes.catalog import Index
from avfs_daemon.remotes.finder import Finder
from avfs_daemon.remotes.generations import Generation
from avfs_store.db import codec
from avfs_store.db.ids import ObjectId
from avfs_store.packs.frames import Frame
from avfs_store.packs.object_frames import ObjectFrame

PACK_BYTES = 8 << 20
_UPLOADS = 6


class PackWriter:
    """Writes packs in one generation, and tells the catalog of each. Make one with `writing`."""

    def __init__(
        self, finder: Finder, generation: Generation, pool: ThreadPoolExecutor, check_cancelled: Callable[[], None]
    ) -> None:
        self.finder = finder
        self._bucket = finder.bucket
        self._generation = generation
        self._pool = pool
        self._check_cancelled = check_cancelled
        self._uploads: list[Future[None]] = []
        self._unfinished: dict[str, dict[ObjectId, tuple[int, int]]] = {}  # by pack, until the catalog has it
        self._lock = threading.Lock()
        self.packs: dict[str, int] = {}
        """The name and size of each pack that has been closed."""
        self.rows: list[FrameLocation] = []
        self._begin_pack()

    def add(self, frame: ObjectFrame, references: Iterable[ObjectId] = (), *, is_leaf: bool = False) -> None:
        """Add a frame, with hints for its `references`. `is_leaf` says that its objects refer to nothing."""
        self._check_cancelled()
        offset, inside = self._pack.size, {key for key, _ in frame.objects}
        self._parts.append(self._pack.add(Frame.OBJECTS, frame.payload))
        if not self._bucket.is_old and (found := hints.gather((r for r in references if r not in inside), self.locate)):
            self._parts.append(self._pack.add(Frame.HINTS, codec.compress(msgspec.msgpack.encode(found))))
        span, whole = (offset, self._pack.size - offset), [key for key, value in frame.objects if value]
        self._placed.update(dict.fromkeys(whole, span))
        self._index.frames.append((*span, b"".join(whole)))
        self._index.purged.extend(key for key, value in frame.objects if not value)
        self._objects += len(frame.objects)
        self._only_leaves &= is_leaf
        self._close_if_full()

    def add_rows(self, payload: bytes) -> None:
        """Add a frame of rows, as format 1 has them."""
        self._check_cancelled()
        offset = self._pack.size
        self._parts.append(self._pack.add(Frame.ROWS, payload))
        self._rows.append((offset, self._pack.size - offset))
        self._only_leaves = False
        self._close_if_full()

    def locate(self, object_id: ObjectId) -> FrameLocation | None:
        """Return where an object is, as far as is known. The pack that is being filled has no name yet."""
        if span := self._placed.get(object_id):
            return FrameLocation(hints.SAME_PACK, *span)
        with self._lock:
            for pack, placed in self._unfinished.items():
                if span := placed.get(object_id):
                    return FrameLocation(pack, *span)
        return self.finder.catalog.locate(object_id)

    def finish(self) -> None:
        """Upload the last pack, and wait until the remote has them all."""
        if len(self._parts) > 1:
            self._close()
        self._wait(0)

    def _begin_pack(self) -> None:
        self._pack = self._bucket.new_pack()
        self._parts = [self._pack.header.encode()]
        self._index = Index([], [])
        self._placed: dict[ObjectId, tuple[int, int]] = {}
        self._rows: list[tuple[int, int]] = []
        self._objects = 0
        self._only_leaves = True

    def _close_if_full(self) -> None:
        if self._pack.size >= PACK_BYTES:
            self._close()

    def _close(self) -> None:
        offset = self._pack.size
        index = self._pack.add(Frame.INDEX, msgspec.msgpack.encode(self._index))
        name = f"{self._pack.header.id.hex()}-{offset}-{len(index)}"
        data = b"".join([*self._parts, index, self._pack.add(Frame.END)])
        # The first release takes a page in any pack for all that is below it. So what a kill leaves must be complete.
        self._wait(_UPLOADS - 1 if self._only_leaves or not self._bucket.is_old else 0)
        with self._lock:
            self._unfinished[name] = self._placed
        self.packs[name] = len(data)
        self.rows += [FrameLocation(name, *span) for span in self._rows]
        self._uploads.append(self._pool.submit(self._upload, name, data, self._index, self._objects))
        self._begin_pack()

    def _upload(self, name: str, data: bytes, index: Index, objects: int) -> None:
        self._bucket.storage.put(f"packs/{name}", data)
        self.finder.catalog.add_index(self._generation, name, index)
        self._bucket.meter.add(objects=objects)
        with self._lock:
            del self._unfinished[name]

    def _wait(self, under_way: int) -> None:
        while len(self._uploads) > under_way:
            self._uploads.pop(0).result()


@contextmanager
def writing(
    finder: Finder, generation: Generation, check_cancelled: Callable[[], None] = lambda: None
) -> Iterator[PackWriter]:
    """Give a writer, all of whose packs are in the remote once the block has ended."""
    with ThreadPoolExecutor(_UPLOADS, thread_name_prefix="remote") as pool:
        writer = PackWriter(finder, generation, pool, check_cancelled)
        yield writer
        writer.finish()
