"""Acting on a whole remote. Each method takes its URL, or its name in the daemon's config."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from avfs import _wire
from avfs._api import remote_access
from avfs._api.base import ClientHandle
from avfs_proto.v1 import buckets_pb2 as pb
from avfs_proto.v1 import remotes_pb2


@dataclass(frozen=True, slots=True)
class RemoteWorkspace:
    """A workspace in a remote, as of its last push."""

    name: str
    owner: str
    """The name of the host that may push it."""
    owned: bool
    """Whether that is this daemon."""
    labels: dict[str, str]
    head: str
    pushed: datetime
    lease_end: datetime | None
    """When the owner's lease lapses, or did. None if the owner keeps none."""
    forked_from: str | None
    files: int
    size: int
    calls: int


@dataclass(frozen=True, slots=True)
class BucketGcReport:
    """What a collection of a remote freed, or in a dry run would free."""

    freed: int
    size: int
    """The bytes of the packs afterwards."""
    waiting: int
    """Unused bytes that stay until the grace has passed."""
    packs_deleted: int
    packs_written: int
    pointers_deleted: int
    requests: int


@dataclass(frozen=True, slots=True)
class BucketProblem:
    """What one workspace in a remote lacks."""

    workspace: str
    message: str


@dataclass(frozen=True, slots=True)
class BucketCheckReport:
    """How many workspaces of a remote were checked, how many are damaged, and the problems of the first 1,000."""

    workspaces: int
    damaged: int
    problems: tuple[BucketProblem, ...]


class BucketMethods(ClientHandle):
    def list_bucket(
        self,
        url: str,
        labels: Mapping[str, str] | None = None,
        *,
        key: str | bytes | None = None,
        options: Mapping[str, str] | None = None,
    ) -> list[RemoteWorkspace]:
        """List the workspaces in a remote, or those with all of `labels`. `key` and `options` are as for a push."""
        request = pb.ListBucketRequest(
            remote=remote_access.access(url, key, options, None), labels=_wire.labels(labels)
        )
        parts = self._connection.stream("Buckets/ListBucket", request, pb.ListBucketResponse)
        return [_workspace_from(found) for part in parts for found in part.workspaces]

    def delete_from_bucket(
        self,
        url: str,
        names: str | Iterable[str] = (),
        *,
        labels: Mapping[str, str] | None = None,
        force: bool = False,
        key: str | bytes | None = None,
        options: Mapping[str, str] | None = None,
        request_id: str | None = None,
        if_head: str | None = None,
    ) -> list[str]:
        """Delete workspaces from a remote for good, by name or by label, and return their names.

        Copies on hosts stay, and `gc_bucket` frees the space. Raises `Conflict` if another host holds a lease on one,
        unless `force` is set.
        """
        request = pb.DeleteFromBucketRequest(
            remote=remote_access.access(url, key, options, None),
            workspaces=_wire.texts(names),
            labels=_wire.labels(labels),
            force=force,
            guard=_wire.guard(request_id, if_head),
        )
        return [*self._connection.unary("Buckets/DeleteFromBucket", request, pb.DeleteFromBucketResponse).workspaces]

    def gc_bucket(
        self,
        url: str,
        *,
        grace: float | timedelta | None = None,
        dry_run: bool = False,
        key: str | bytes | None = None,
        options: Mapping[str, str] | None = None,
    ) -> BucketGcReport:
        """Free the space that no workspace in a remote needs, while other hosts push and read.

        For `grace`, by default a day, it spares new packs and what a silent host had yet to fetch.
        """
        request = pb.CollectBucketRequest(
            remote=remote_access.access(url, key, options, None),
            grace=_wire.duration_or_zero("a grace", grace),
            dry_run=dry_run,
        )
        done = self._connection.unary("Buckets/CollectBucket", request, pb.CollectBucketResponse)
        return BucketGcReport(
            done.freed,
            done.size,
            done.waiting,
            done.packs_deleted,
            done.packs_written,
            done.pointers_deleted,
            done.requests,
        )

    def check_bucket(
        self,
        url: str,
        names: str | Iterable[str] = (),
        *,
        quick: bool = False,
        key: str | bytes | None = None,
        options: Mapping[str, str] | None = None,
    ) -> BucketCheckReport:
        """Verify the named workspaces of a remote, or all of them. `quick` leaves out the files' bytes."""
        request = pb.CheckBucketRequest(
            remote=remote_access.access(url, key, options, None), workspaces=_wire.texts(names), quick=quick
        )
        done = self._connection.unary("Buckets/CheckBucket", request, pb.CheckBucketResponse)
        problems = tuple(BucketProblem(one.workspace, one.message) for one in done.problems)
        return BucketCheckReport(done.workspaces, done.damaged, problems)

    def upgrade_bucket(
        self, url: str, *, key: str | bytes | None = None, options: Mapping[str, str] | None = None
    ) -> int:
        """Raise the format of a remote that an older avfs made, and return the format that it has now.

        Later pushes are smaller, space can be freed, and hosts with the older avfs can no longer push or pull.
        """
        request = remotes_pb2.UpgradeBucketRequest(remote=remote_access.access(url, key, options, None))
        return self._connection.unary("Remotes/UpgradeBucket", request, remotes_pb2.UpgradeBucketResponse).format


def _workspace_from(found: pb.RemoteWorkspace) -> RemoteWorkspace:
    return RemoteWorkspace(
        name=found.name,
        owner=found.owner,
        owned=found.owned,
        labels=dict(sorted(found.labels.items())),
        head=found.head,
        pushed=_wire.moment(found.pushed),
        lease_end=_wire.moment(found.lease_end) if found.HasField("lease_end") else None,
        forked_from=found.forked_from or None,
        files=found.files,
        size=found.size,
        calls=found.calls,
    )
