"""A private, complete catalog of a remote, for one collection or check."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from avfs_common.errors import Damaged, Unavailable
from avfs_daemon.remotes.bucket import Bucket, FrameLocation, index_location
from avfs_daemon.remotes.catalog import Catalog
from avfs_daemon.remotes.credentials import write_privately
from avfs_daemon.remotes.finder import Finder
from avfs_daemon.remotes.generations import Generation, PackLists
from avfs_daemon.remotes.hints import Hints
from avfs_daemon.remotes.storage import Entry, Missing
from avfs_store.packs.frames import Frame

SCRATCH = "scratch-"
_SMALL_PACK_BYTES = 256 << 10
_KEPT_BYTES = 1 << 30


class Overtaken(Unavailable):
    """Another collection has begun, so what was read may be out of date."""


class Inventory(Finder):
    """A finder that stays in the generation in which it began, and knows every pack, doomed or not."""

    def __init__(self, bucket: Bucket, catalog: Catalog) -> None:
        super().__init__(bucket, catalog)
        self._room = min(_KEPT_BYTES, shutil.disk_usage(catalog.path).free // 10)
        self.began = super().generation()
        self.expected = self.began.number
        """The remote's generation as long as no other collection begins."""
        self.has_lost_index = False

    def generation(self) -> Generation:
        return self.began

    def add_hints(self, given: Hints, own_pack: str = "") -> None:
        """Take no hints, since every index is read."""

    def take_stock(self) -> dict[str, Entry]:
        """List the packs, and read the index of each that is new. Read the pointers first, so that none is ahead."""
        try:
            there = self.list_packs(self.began)
        except (Missing, Damaged):
            self.check_alone()
            self.catalog.add_lists(self.began, PackLists())
            there = self.bucket.packs()
        self.learn_shards(self.began, None)
        self.has_lost_index |= self.replace_lost_shards(self.began, range(self.began.shards), there)
        if len(self.catalog.shards()) < self.began.shards:
            self.check_alone()
        self.learn_packs(self.began, there, doomed=True)
        return there

    def _payloads(self, locations: list[FrameLocation], kind: Frame) -> list[list[bytes]]:
        """Download a small pack whole and only once, since its index, its pages and its chunks are read in turn."""
        name, index = locations[0].pack, index_location(locations[0].pack)
        size, kept = index.offset + index.length, self.catalog.path.with_name(name)
        if not kept.exists():
            if size > _SMALL_PACK_BYTES or size > self._room:
                return super()._payloads(locations, kind)
            self._room -= size
            data = self.bucket.storage.get_range(f"packs/{name}", 0, size)
            write_privately(kept, data, sync=False)
        return self.bucket.open_frames(locations, kind, kept.read_bytes(), 0)

    def check_alone(self) -> None:
        if self.generations.newest_number(self.expected) != self.expected:
            raise Overtaken(f"another collection of {self.bucket.url} has begun meanwhile", "try again once it is done")


@contextmanager
def inventory(bucket: Bucket, folder: Path) -> Iterator[Inventory]:
    """Give an empty inventory, whose file is in `folder` during the block."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(prefix=SCRATCH, dir=folder) as scratch,
        closing(Catalog(Path(scratch, "catalog"))) as catalog,
    ):
        yield Inventory(bucket, catalog)
