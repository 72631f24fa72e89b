"""What each host writes into a remote while it lives: the leases that it holds, and the objects that it still needs."""

import time
from typing import Annotated

import msgspec
from msgspec import Meta

from avfs_common.errors import Damaged
from avfs_daemon.remotes.bucket import Bucket
from avfs_daemon.remotes.parallel import in_parallel
from avfs_daemon.remotes.pointers import Published, Roots
from avfs_daemon.remotes.storage import Entry
from avfs_store.packs.manifest import Number

_FOLDER = "hosts"
PIN_SECONDS = 120.0
"""How long a record's pins hold without renewal, before a collection's grace begins."""
MAX_LEASE_SECONDS = 86400.0


class HostRecord(msgspec.Struct, frozen=True):
    """One write renews all of a host's leases."""

    host: Annotated[str, Meta(max_length=255)]
    time: Number
    owners: frozenset[bytes] = frozenset()  # as in the pointers of the workspaces whose leases it renews
    pins: tuple[Roots, ...] = ()

    @property
    def age(self) -> float:
        return (time.time_ns() - self.time) / 1e9


def path_of(holder: bytes) -> str:
    return f"{_FOLDER}/{holder.hex()}"


def read(bucket: Bucket, holder: bytes) -> HostRecord | None:
    record = bucket.record(path_of(holder)) if holder else None
    return record.decoded(HostRecord) if record else None


def every(bucket: Bucket, needed_for: float = 0) -> dict[bytes, HostRecord]:
    """Read every host's record. A damaged one counts as empty, unless it is younger than `needed_for` seconds."""

    def read_listed(entry: Entry) -> HostRecord | None:
        try:
            return read(bucket, bytes.fromhex(entry.name))
        except Damaged as error:
            empty = HostRecord("", entry.modified)
            if needed_for and empty.age < needed_for:
                hint = "a host that lives writes it again within a minute; if its host is gone, delete that object"
                raise Damaged(f"it is not known what a host needs: {error.message}", hint) from None
            return empty

    listed = [] if bucket.is_old else bucket.storage.entries(_FOLDER)
    entries = [entry for entry in listed if len(entry.name) == 32 and not entry.name.strip("0123456789abcdef")]
    records = zip(entries, in_parallel(read_listed, entries), strict=True)
    return {bytes.fromhex(entry.name): record for entry, record in records if record}


def write(bucket: Bucket, holder: bytes, record: HostRecord) -> None:
    if record.owners or record.pins:
        bucket.storage.put(path_of(holder), bucket.sealed(record))
    else:
        bucket.storage.delete([path_of(holder)])


def lease_end(published: Published, record: HostRecord | None) -> int | None:
    """Return when a workspace's lease lapses, by its owner's clock, or None if it has none. A push renews it too."""
    if not published.lease:
        return None
    renewed = record.time if record and published.owner in record.owners else 0
    return max(renewed, published.manifest.time, published.since) + int(published.lease * 1e9)
