"""The Remotes service: pushing workspaces to object storage, and pulling, forking and merging them from there."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial

from google.protobuf.duration_pb2 import Duration

from avfs_common.errors import InvalidArgument, Unavailable
from avfs_daemon.auth.required_access import REMOTE_FIELDS, rule
from avfs_daemon.lifecycle import workspace_settings
from avfs_daemon.remotes import conversion, logins
from avfs_daemon.remotes.context import RemoteSpec
from avfs_daemon.remotes.pull import Pull, PullOptions
from avfs_daemon.remotes.push import Push, PushOptions
from avfs_daemon.remotes.remote_fork import ForkOptions, RemoteFork
from avfs_daemon.remotes.storage import Meter
from avfs_daemon.services import messages
from avfs_daemon.services.base import Caller, Service, conditions
from avfs_daemon.services.merges import resolution, responses
from avfs_daemon.services.workspaces import describe, placement
from avfs_daemon.workflows import merges, remote_merges
from avfs_daemon.workflows.remotes import forget_remote
from avfs_proto.v1 import remotes_pb2 as api
from avfs_proto.v1.merges_pb2 import MergeResponse
from avfs_store.history import workspaces
from avfs_store.packs import outgoing, remote_links, replicated_tables
from avfs_store.packs.remote_links import LINKS, Link

_REPORT_SECONDS = 0.2


class Remotes(Service):
    descriptor = api.DESCRIPTOR.services_by_name["Remotes"]

    @rule(writes="workspace", owner=REMOTE_FIELDS)
    def push(self, request: api.PushRequest, caller: Caller) -> Iterator[api.TransferResponse]:
        workspace, meter = self.core.workspace(request.workspace), Meter()
        settings = _pushing(request)._replace(
            depth=request.depth if request.HasField("depth") else None,
            allow_secrets=request.allow_secrets,
            repair=request.repair,
        )
        push = Push(self.core.remotes, workspace, meter, still_wanted(caller))
        guard = conditions(request.guard, request)
        work = partial(push.run, remote_spec(request.remote), settings, guard)
        for report in self._transfer(request.workspace, work, meter, is_push=True):
            report.repaired = push.repaired
            yield report

    @rule(admin=True, owner=(*REMOTE_FIELDS, "placement.at"))
    def pull(self, request: api.PullRequest, caller: Caller) -> Iterator[api.TransferResponse]:
        standby, meter = request.standby if request.HasField("standby") else None, Meter()
        manner = PullOptions(request.take_over, request.lazy, placement(request.placement), request.if_lapsed, standby)
        pull = Pull(self.core.remotes, self.core.lazy_fetch, manner, meter, still_wanted(caller))
        guard = conditions(request.guard, request)
        yield from self._transfer(
            request.workspace,
            lambda: pull.run(request.workspace, remote_spec(request.remote), guard),
            meter,
            is_push=False,
        )

    @rule(admin=True, owner=(*REMOTE_FIELDS, "placement.at"))
    def fork_remote(self, request: api.ForkRemoteRequest, caller: Caller) -> api.ForkRemoteResponse:
        core, labels = self.core, workspace_settings.checked_labels(request.labels)
        ttl = messages.span("a time to live", request.ttl) if request.HasField("ttl") else 0
        options = ForkOptions(labels, request.quota, ttl, placement(request.placement), _pushing(request))
        fork = RemoteFork(core.remotes, core.lazy_fetch, options, Meter(), still_wanted(caller))
        made = fork.run(
            request.revision, request.names, remote_spec(request.remote), conditions(request.guard, request)
        )
        self._watch()
        return api.ForkRemoteResponse(workspaces=[describe(core, workspace) for workspace in made])

    @rule(admin=True, writes="merge.into", owner=REMOTE_FIELDS, commits=True)
    def merge_remote(self, request: api.MergeRemoteRequest, caller: Caller) -> Iterator[MergeResponse]:
        core, asked = self.core, request.merge
        if asked.if_source_version:
            raise InvalidArgument("a workspace in a remote has no live state, so no version", "name a commit there")
        target, guard = core.workspace(asked.into), conditions(asked.guard, asked)
        base, how = core.resolve(asked.base) if asked.base else None, resolution(asked.resolution)
        with (
            remote_merges.fetched(
                core, target, asked.revision, remote_spec(request.remote), still_wanted(caller)
            ) as source,
            merges.merge(
                core, target, source, asked.revision, base, how, guard, dry_run=asked.reporting.dry_run
            ) as merged,
        ):
            yield from responses(merged, asked.reporting)

    def _watch(self) -> None:
        self.core.pushes.watch()
        self.core.leases.watch()

    def _transfer(
        self, name: str, work: Callable[[], bytes | None], meter: Meter, *, is_push: bool
    ) -> Iterator[api.TransferResponse]:
        """Run a push or a pull on another thread, and stream its progress and then its result."""

        def report() -> api.TransferResponse:
            size = meter.sent if is_push else meter.received
            return api.TransferResponse(objects=meter.objects, size=size, requests=meter.requests)

        with ThreadPoolExecutor(1, thread_name_prefix="transfer") as pool:
            running = pool.submit(work)
            running.add_done_callback(lambda _: self._watch())
            while wait([running], _REPORT_SECONDS).not_done:
                yield report()
        head, last = running.result(), report()
        workspace = self.core.workspace(name)
        last.workspace.CopyFrom(describe(self.core, workspace))
        if link := self.core.remotes.link(workspace):
            last.head, last.kept_as = (head or link.head).hex(), "" if is_push else link.kept_as
            last.remote.CopyFrom(_settings_of(link))
        if last.kept_as:
            # The fork has the calls that were open, with their deadlines.
            self.core.stale_calls.watch()
        yield last

    @rule(reads="workspace")
    def get_remote(self, request: api.GetRemoteRequest, caller: Caller) -> api.GetRemoteResponse:
        core, workspace = self.core, self.core.workspace(request.workspace)
        with core.db.read() as txn:
            link, pointer = LINKS.get(txn, workspace.id), workspaces.pointer(txn, workspace)
            marks = replicated_tables.marks(txn, workspace, pointer)
        if link is None:
            return api.GetRemoteResponse()
        access = core.remotes.keyring.recall(link.url)
        known = api.Remote(
            encrypted=bool(access and access.key),
            head=link.head.hex(),
            behind=len(outgoing.commits_since(core.reader, [pointer.head], link.head)),
            up_to_date=not remote_links.has_unpushed_work(link, pointer, marks),
            synced=messages.timestamp(link.synced),
            fetching=core.lazy_fetch.is_fetching(link.url),
            error=link.error or core.lazy_fetch.errors.get(link.url, "") or core.leases.error(workspace, link),
        )
        known.remote_only = 0 if known.fetching else core.lazy_fetch.remote_only(pointer)
        known.MergeFrom(_settings_of(link))
        return api.GetRemoteResponse(remote=known)

    @rule(admin=True)
    def forget_remote(self, request: api.ForgetRemoteRequest, caller: Caller) -> api.ForgetRemoteResponse:
        workspace = self.core.workspace(request.workspace)
        url = forget_remote(self.core, workspace, conditions(request.guard, request))
        self._watch()
        return api.ForgetRemoteResponse(url=logins.untagged(url))

    @rule(admin=True, owner=REMOTE_FIELDS)
    def upgrade_bucket(self, request: api.UpgradeBucketRequest, caller: Caller) -> api.UpgradeBucketResponse:
        bucket = self.core.remotes.reach(remote_spec(request.remote), Meter())
        bucket.upgrade()
        conversion.convert_all(self.core.remotes.finder(bucket))
        return api.UpgradeBucketResponse(format=bucket.version)


def remote_spec(access: api.RemoteAccess) -> RemoteSpec:
    return RemoteSpec(access.url, dict(access.options), access.key, access.name)


def still_wanted(caller: Caller) -> Callable[[], None]:
    """Make the check with which long work on a remote ends once its caller has left."""

    def check() -> None:
        if not caller.wait(0):
            raise Unavailable("the transfer was stopped", "start it again: what has been moved is not moved twice")

    return check


def _pushing(request: api.PushRequest | api.ForkRemoteRequest) -> PushOptions:
    return PushOptions(
        auto=request.auto if request.HasField("auto") else None,
        sync=request.sync if request.HasField("sync") else None,
        lease=messages.seconds("a lease", request.lease) if request.HasField("lease") else None,
    )


def _settings_of(link: Link) -> api.Remote:
    return api.Remote(
        url=logins.untagged(link.url),
        name=link.name,
        owned=link.owned,
        owner=link.owner,
        auto=link.auto,
        depth=link.depth,
        sync=link.sync,
        lease=Duration(seconds=int(link.lease), nanos=int(link.lease % 1 * 1e9)) if link.lease else None,
        standby=link.standby,
    )
