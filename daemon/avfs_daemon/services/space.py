"""The Space service: measuring the store, making room in it, and backing it up."""

from collections.abc import Iterator

from avfs_daemon.auth.required_access import rule
from avfs_daemon.jobs.gc import Limits
from avfs_daemon.services.base import Caller, Service, batches, conditions
from avfs_daemon.workflows import space
from avfs_proto.v1 import space_pb2 as api
from avfs_store.db.pacing import Pace
from avfs_store.history import deleted
from avfs_store.maintenance import unfetched
from avfs_store.maintenance.usage import Usage
from avfs_store.tree import paths

_ROWS_PER_MESSAGE = 1000
_PIECE_BYTES = 1 << 20


class Space(Service):
    descriptor = api.DESCRIPTOR.services_by_name["Space"]

    @rule(admin=True)
    def gc(self, request: api.GcRequest, caller: Caller) -> api.GcResponse:
        space.save_all(self.core)
        deleted.forget(self.core.db)
        done = self.core.gc_job.collect(_pace(caller))
        space.log_event(self.core.db, "gc", f"{done.freed} bytes")
        return api.GcResponse(
            objects=done.objects,
            freed=done.freed,
            stored=space.bytes_in_use(self.core.db),
            file_size=self.core.db.file_size(),
        )

    @rule(admin=True)
    def usage(self, request: api.UsageRequest, caller: Caller) -> Iterator[api.UsageResponse]:
        only = self.core.workspace(request.workspace).id if request.workspace else None
        space.save_all(self.core)
        with self.core.gc_job.turn:
            usage = Usage(self.core.db, _pace(caller))
        lazy_fetch = self.core.lazy_fetch
        rows = (
            api.WorkspaceUsage(
                name=one.workspace.name,
                logical=one.logical,
                files=one.files,
                exclusive=one.exclusive,
                remote_only=lazy_fetch.remote_only(one.pointer),
            )
            for one in usage.shares
            if only in (None, one.workspace.id)
        )
        for batch in batches(rows):
            yield api.UsageResponse(workspaces=batch)
        calls = [
            api.CallCost(workspace=cost.workspace, call=cost.call, tool=cost.tool, stored=cost.stored)
            for cost in usage.costliest(min(request.calls, _ROWS_PER_MESSAGE), only)
        ]
        yield api.UsageResponse(
            calls=calls,
            stored=space.bytes_in_use(self.core.db),
            file_size=self.core.db.file_size(),
            evicted=unfetched.evicted_bytes(self.core.db) if lazy_fetch.is_needed() else 0,
        )

    @rule(admin=True)
    def evict(self, request: api.EvictRequest, caller: Caller) -> api.EvictResponse:
        only = self.core.workspace(request.workspace) if request.workspace else None
        space.save_all(self.core)
        done = self.core.evictor.run(only, request.budget, _pace(caller), dry_run=request.dry_run)
        if done.chunks and not request.dry_run:
            space.log_event(self.core.db, "evict", f"{done.freed} bytes")
        return api.EvictResponse(
            chunks=done.chunks,
            freed=done.freed,
            stored=done.stored,
            over_budget=max(done.stored - request.budget, 0) if request.budget else 0,
            unverified=done.unverified,
            skipped=done.skipped,
        )

    @rule(admin=True)
    def prune(self, request: api.PruneRequest, caller: Caller) -> Iterator[api.PruneResponse]:
        ages = [age.ToNanoseconds() / 10**9 for age in (request.older_than, request.events_older_than)]
        limits = Limits(ages[0], request.keep, request.budget, ages[1], request.keep_events, request.history_limit)
        workspace = self.core.workspace(request.workspace) if request.workspace else None
        guard = conditions(request.guard, request)
        result = space.prune(
            self.core, workspace, limits, _pace(caller), guard, dry_run=request.dry_run, remote=request.remote
        )
        if result is None:
            return
        done, remotes = result
        for start in range(0, len(done.commits), _ROWS_PER_MESSAGE):
            some = done.commits[start : start + _ROWS_PER_MESSAGE]
            yield api.PruneResponse(commits=[f"{one.workspace}@{one.id.hex()}" for one in some])
        yield api.PruneResponse(events=done.events, freed=done.freed, over_budget=done.over_budget, remotes=remotes)

    @rule(admin=True)
    def purge(self, request: api.PurgeRequest, caller: Caller) -> Iterator[api.PurgeResponse]:
        path, guard = paths.clean(request.path), conditions(request.guard, request)
        workspace = self.core.workspace(request.workspace)
        done = space.purge(
            self.core,
            workspace,
            path,
            _pace(caller),
            guard,
            force=request.force,
            dry_run=request.dry_run,
            remote=request.remote,
        )
        if done is None:
            return
        plan, family, refusal, remotes = done
        for batch in batches(api.PurgeHolder(**holder._asdict()) for holder in plan.holders):
            yield api.PurgeResponse(holders=batch)
        if refusal:
            raise refusal
        yield api.PurgeResponse(
            versions=plan.versions,
            calls=plan.calls,
            turns=plan.turns,
            workspaces=[one.name for one in family],
            forgotten=[one.name for one in plan.forgotten],
            remotes=remotes,
        )

    @rule(admin=True)
    def backup(self, request: api.BackupRequest, caller: Caller) -> Iterator[api.BackupResponse]:
        needs_remote = self.core.lazy_fetch.is_needed()
        with space.backup(self.core) as (copy, size):
            needs_remote |= self.core.lazy_fetch.is_needed()
            while data := copy.read(_PIECE_BYTES):
                yield api.BackupResponse(data=data, size=size, needs_remote=needs_remote)


def _pace(caller: Caller) -> Pace:
    return Pace(lambda: not caller.stopping.is_set())
