"""Listing the workspaces in a remote."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from avfs_daemon.remotes import host_records, pointers
from avfs_daemon.remotes.bucket import Bucket
from avfs_daemon.remotes.parallel import in_parallel
from avfs_daemon.remotes.pointers import Pointers, Published

_AT_ONCE = 32


class Listed(NamedTuple):
    published: Published
    lease_end: int | None


def every(bucket: Bucket) -> Iterator[Published]:
    """Yield each workspace in order of name. That takes a request for each name that has ever been used."""

    def read(place: tuple[str, dict[int, int]]) -> Published | None:
        found, number = Pointers(bucket, place[0]), max(place[1])
        return (found.read(number) or found.newest(number)).current

    return filter(None, in_parallel(read, pointers.every_number(bucket).items(), _AT_ONCE))


def labelled(bucket: Bucket, labels: Mapping[str, str]) -> Iterator[Listed]:
    """Yield the workspaces that have all of these labels, each with the end of its lease."""
    records = host_records.every(bucket)
    for published in every(bucket):
        if labels.items() <= published.manifest.labels.items():
            yield Listed(published, host_records.lease_end(published, records.get(published.holder)))
