"""The Buckets service: listing, deleting from, collecting and checking a whole remote."""

from collections.abc import Iterable, Iterator

import msgspec

from avfs_common.errors import Damaged, InvalidArgument, NotFound
from avfs_daemon.auth.required_access import REMOTE_FIELDS, rule
from avfs_daemon.lifecycle import guards
from avfs_daemon.remotes import collector, deletion, listing, lost_pointers
from avfs_daemon.remotes.checker import Checker
from avfs_daemon.remotes.finder import Finder
from avfs_daemon.remotes.inventory import inventory
from avfs_daemon.remotes.parallel import in_parallel
from avfs_daemon.remotes.pointers import Pointers, Published
from avfs_daemon.remotes.storage import Meter
from avfs_daemon.services import messages
from avfs_daemon.services.base import Caller, Service, batches, conditions
from avfs_daemon.services.remotes import remote_spec, still_wanted
from avfs_proto.v1 import buckets_pb2 as api
from avfs_proto.v1.remotes_pb2 import RemoteAccess
from avfs_store.history import names
from avfs_store.records import receipts

_MAX_NAMES = 10_000
_MAX_PROBLEMS = 1000


class Buckets(Service):
    descriptor = api.DESCRIPTOR.services_by_name["Buckets"]

    @rule(admin=True, owner=REMOTE_FIELDS)
    def list_bucket(self, request: api.ListBucketRequest, caller: Caller) -> Iterator[api.ListBucketResponse]:
        bucket, holder = self.core.remotes.reach(remote_spec(request.remote), Meter()), self.core.remotes.holder_id()
        described = (
            api.RemoteWorkspace(
                name=found.name,
                owner=found.host,
                owned=found.holder == holder,
                labels=found.manifest.labels,
                head=found.manifest.head.hex(),
                pushed=messages.timestamp(found.manifest.time),
                lease_end=messages.timestamp(lease_end or 0),
                forked_from=found.family.forked_from if found.family else "",
                files=found.files,
                size=found.size,
                calls=found.manifest.calls,
            )
            for found, lease_end in listing.labelled(bucket, dict(request.labels))
        )
        for batch in batches(described):
            yield api.ListBucketResponse(workspaces=batch)

    @rule(admin=True, owner=REMOTE_FIELDS)
    def delete_from_bucket(self, request: api.DeleteFromBucketRequest, caller: Caller) -> api.DeleteFromBucketResponse:
        if bool(request.workspaces) == bool(request.labels):
            raise InvalidArgument("say which workspaces to delete, either by name or by label")
        context, guard = self.core.remotes, conditions(request.guard, request)
        if (earlier := guards.earlier_result(self.core.db, guard)) is not None:
            return api.DeleteFromBucketResponse(workspaces=msgspec.msgpack.decode(earlier, type=list[str]))
        finder = self._open(request.remote)
        finder.bucket.refuse_if_old("delete anything")
        lost: list[str] = []

        def current(name: str) -> Published | None:
            try:
                return Pointers(finder.bucket, name).current()
            except (Damaged, NotFound):
                if not (request.force and not guard.if_head and lost_pointers.replace_any(finder, name)):
                    raise
                lost.append(name)
                return None

        if request.labels:
            doomed = [found for found, _ in listing.labelled(finder.bucket, dict(request.labels))]
        else:
            doomed = list(filter(None, in_parallel(current, _names(request.workspaces))))
        list(in_parallel(lambda each: deletion.check(context, finder, each, guard, force=request.force), doomed))
        list(in_parallel(lambda each: deletion.delete(context, finder, each, guard, force=request.force), doomed))
        with self.core.db.write() as txn:
            receipts.record(txn, guard, deleted := [each.name for each in doomed] + lost)
        self.core.leases.watch()
        return api.DeleteFromBucketResponse(workspaces=deleted)

    @rule(admin=True, owner=REMOTE_FIELDS)
    def collect_bucket(self, request: api.CollectBucketRequest, caller: Caller) -> api.CollectBucketResponse:
        grace = (
            messages.seconds("a grace", request.grace) if request.HasField("grace") else collector.DEFAULT_GRACE_SECONDS
        )
        finder = self._open(request.remote)
        with inventory(finder.bucket, self.core.remotes.keyring.folder) as stock:
            done = collector.Collector(stock, finder, grace, still_wanted(caller)).run(dry_run=request.dry_run)
        return api.CollectBucketResponse(
            freed=max(done.freed, 0),
            size=done.size,
            waiting=done.waiting,
            packs_deleted=done.packs_deleted,
            packs_written=done.packs_written,
            pointers_deleted=done.pointers_deleted,
            requests=finder.bucket.meter.requests,
        )

    @rule(admin=True, owner=REMOTE_FIELDS)
    def check_bucket(self, request: api.CheckBucketRequest, caller: Caller) -> api.CheckBucketResponse:
        finder = self._open(request.remote)
        with inventory(finder.bucket, self.core.remotes.keyring.folder) as stock:
            done = Checker(stock, still_wanted(caller), quick=request.quick).run(_names(request.workspaces))
        if done.problems:
            finder.catalog.note_loss()
        problems = [api.BucketProblem(**problem._asdict()) for problem in done.problems[:_MAX_PROBLEMS]]
        return api.CheckBucketResponse(workspaces=done.workspaces, damaged=len(done.problems), problems=problems)

    def _open(self, access: RemoteAccess) -> Finder:
        return self.core.remotes.finder(self.core.remotes.reach(remote_spec(access), Meter()))


def _names(given: Iterable[str]) -> list[str]:
    found = list(dict.fromkeys(given))
    if len(found) > _MAX_NAMES:
        raise InvalidArgument(f"one request can name up to {_MAX_NAMES:,} workspaces")
    for name in found:
        names.check_workspace_name(name)
    return found
