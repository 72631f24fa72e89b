"""A private, complete catalog of a remote, for one collection or check."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from avfs_common.errors import Damaged, Unavailable
from avfs_daemon.remotes.bucket import Bucket
from avfs_daemon.remotes.catalog import Catalog
from avfs_daemon.remotes.finder import Finder
from avfs_daemon.remotes.generations import Generation, PackLists
from avfs_daemon.remotes.storage import Entry, Missing

SCRATCH = "scratch-"


class Overtaken(Unavailable):
    """Another collection has begun, so what was read may be out of date."""


class Inventory(Finder):
    """A finder that stays in the generation in which it began, and knows every pack, doomed or not."""

    def __init__(self, bucket: Bucket, catalog: Catalog) -> None:
        super().__init__(bucket, catalog)
        self.began = super().generation()
        self.expected = self.began.number
        """The remote's generation as long as no other collection begins."""
        self.has_lost_index = False

    def generation(self) -> Generation:
        return self.began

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
