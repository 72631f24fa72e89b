"""The Workspaces service: creating, importing, forking, mounting, listing and deleting workspaces."""

import builtins
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import chain

from msgspec.structs import replace

from avfs_common.errors import InvalidArgument, NotFound
from avfs_daemon.auth import token_scope
from avfs_daemon.auth.required_access import rule
from avfs_daemon.core import Core, Revision
from avfs_daemon.lifecycle import workspace_settings
from avfs_daemon.lifecycle.create_and_delete import check_fork_names
from avfs_daemon.lifecycle.placement import Placement
from avfs_daemon.secrets import scan, vault
from avfs_daemon.services import absolute_paths, messages
from avfs_daemon.services.base import Caller, Service, batches, conditions
from avfs_daemon.services.import_stream import Importer
from avfs_daemon.system import processes, users
from avfs_daemon.workflows import deleting
from avfs_proto.v1 import workspaces_pb2 as api
from avfs_store.db.ids import Kind, WorkspaceId
from avfs_store.history import commits, deleted, names, workspaces
from avfs_store.history.commits import State
from avfs_store.history.workspaces import Workspace
from avfs_store.tree.entries import ROOT_INODE, empty_folder


class Workspaces(Service):
    descriptor = api.DESCRIPTOR.services_by_name["Workspaces"]

    @rule(admin=True, owner=("placement.at", "owner", "all_users"))
    def create(self, request: api.CreateRequest, caller: Caller) -> api.CreateResponse:
        guard, workspace = conditions(request.guard, request), settings(request)
        state = State(empty_folder(b"", ROOT_INODE, workspace.created))
        if earlier := self.core.lifecycle.made_earlier(guard):
            return api.CreateResponse(workspace=describe(self.core, earlier[0]))
        self.core.lifecycle.check_new(workspace.name, placement(request.placement))
        with self.core.writer() as writer:
            made = self.core.lifecycle.create(workspace, writer, state, "", placement(request.placement), guard)
        return api.CreateResponse(workspace=describe(self.core, made))

    @rule(admin=True, owner=("create.placement.at", "create.owner", "create.all_users"))
    def import_(self, requests: Iterator[api.ImportRequest], caller: Caller) -> api.ImportResponse:
        first = next(requests, api.ImportRequest())
        guard = conditions(first.create.guard, api.ImportRequest(create=first.create, source=first.source))
        if earlier := self.core.lifecycle.made_earlier(guard):
            return api.ImportResponse(workspace=describe(self.core, earlier[0]))
        workspace, place = settings(first.create), placement(first.create.placement)
        names.check_length("the message", first.message, commits.MAX_MESSAGE_BYTES)
        if first.source:
            workspace = workspace_settings.imported_from(workspace, first.source)
        self.core.lifecycle.check_new(workspace.name, place)
        with self.core.writer() as writer:
            importer = Importer(writer, xattrs=workspace.xattrs, memory=self.core.config.limits.import_memory)
            for request in chain([first], requests):
                importer.take(request.items)
                if request.end:
                    break
            else:
                raise InvalidArgument("the import broke off before its end, so nothing was created")
            state = importer.finish()
            notices = absolute_paths.warnings(writer, state.root)
            masker = vault.masker(self.core.db)
            notices += [found.warning() for found in scan.to_warn_of(writer, masker, None, state)]
            made = self.core.lifecycle.create(
                workspace, writer, state, masker.text(first.message) or "Import", place, guard, importer.records.calls
            )
        return api.ImportResponse(workspace=describe(self.core, made), notices=notices)

    @rule(writes="revision", owner="placement.at")
    def fork(self, request: api.ForkRequest, caller: Caller) -> api.ForkResponse:
        guard = conditions(request.guard, request)
        check_fork_names(request.names, placement(request.placement))
        ttl = _ttl(request)
        made = self.core.lifecycle.made_earlier(guard)
        if made is None:
            parent, commit = self.core.resolve(request.revision)
            labels, scope = workspace_settings.checked_labels(request.labels), _scope()
            quota = workspace_settings.fork_quota(parent, request.quota if request.HasField("quota") else None, scope)
            forks = [workspace_settings.new_fork(parent, name, labels, quota, ttl) for name in request.names]
            made = self.core.lifecycle.fork(parent, commit, forks, placement(request.placement), guard)
        root = commits.load(self.core.reader, made[0].fork_point).state.root
        notices = absolute_paths.warnings(self.core.reader, root)
        return api.ForkResponse(workspaces=[describe(self.core, fork) for fork in made], notices=notices)

    @rule(writes="workspace", owner="at")
    def mount(self, request: api.MountRequest, caller: Caller) -> api.MountResponse:
        workspace = self.core.workspace(request.workspace)
        notices = self.core.lifecycle.mounting.mount(workspace, request.at.encode(), conditions(request.guard, request))
        return api.MountResponse(workspace=describe(self.core, self.core.workspace(request.workspace)), notices=notices)

    @rule(writes="workspace")
    def unmount(self, request: api.UnmountRequest, caller: Caller) -> api.UnmountResponse:
        workspace = self.core.workspace(request.workspace)
        path = self.core.lifecycle.mounting.unmount(workspace, request.force, conditions(request.guard, request))
        return api.UnmountResponse(path=messages.host_path(path))

    @rule(reads="workspace")
    def get(self, request: api.GetRequest, caller: Caller) -> api.GetResponse:
        workspace, version = self.core.workspace(request.workspace), ""
        if request.with_version:
            with self.core.reading(Revision(workspace, None)) as live:
                version = workspaces.version(workspace, replace(self.core.pointer(workspace), state=live))
        return api.GetResponse(workspace=describe(self.core, workspace), version=version)

    @rule(narrows=True)
    def list(self, request: api.ListRequest, caller: Caller) -> Iterator[api.ListResponse]:
        def described() -> Iterator[api.Workspace]:
            for workspace in self._labelled(request.labels, caller):
                # It may have been deleted since the list was read.
                with suppress(NotFound):
                    yield describe(self.core, workspace)

        for batch in batches(described()):
            yield api.ListResponse(workspaces=batch)

    @rule(writes="workspaces", narrows=True)
    def delete(self, request: api.DeleteRequest, caller: Caller) -> api.DeleteResponse:
        if bool(request.workspaces) == bool(request.labels):
            raise InvalidArgument("say which workspaces to delete, either by name or by label")
        guard = conditions(request.guard, request)
        lifecycle, removed, behind = self.core.lifecycle, None, []
        if lifecycle.deleted_earlier(guard) is None:
            named = [self.core.workspace(name) for name in dict.fromkeys(request.workspaces)]
            doomed = named or self._labelled(request.labels, caller)
            behind = self.core.pushes.finish(doomed)
            removed = lifecycle.delete(doomed, request.force, guard, permanent=request.permanent)
        if removed is None:
            return api.DeleteResponse(workspaces=lifecycle.deleted_earlier(guard))
        notices = [] if request.permanent else deleting.notices(self.core, removed)
        if behind:
            more = f" and {len(behind) - 3:,} more" * (len(behind) > 3)
            notices.append(f"the last automatic push was not made for {', '.join(behind[:3])}{more}")
        return api.DeleteResponse(workspaces=[each.workspace.name for each in removed], notices=notices)

    @rule(narrows=True)
    def list_deleted(self, request: api.ListDeletedRequest, caller: Caller) -> Iterator[api.ListDeletedResponse]:
        with self.core.db.read() as txn:
            records = deleted.every(txn)
        wanted = dict(request.labels).items()
        chosen = (it for it in records if caller.may_read(it.workspace) and wanted <= it.workspace.labels.items())
        for batch in batches(map(_describe_deleted, chosen)):
            yield api.ListDeletedResponse(workspaces=batch)

    @rule(writes="name", narrows=True)
    def undelete(self, request: api.UndeleteRequest, caller: Caller) -> api.UndeleteResponse:
        guard = conditions(request.guard, request)
        if earlier := self.core.lifecycle.made_earlier(guard):
            return api.UndeleteResponse(workspace=describe(self.core, earlier[0]))
        record = deleting.find(self.core, request.name, request.id, caller.may_read)
        workspace, notices = deleting.undelete(self.core, record, request.new_name, guard)
        return api.UndeleteResponse(workspace=describe(self.core, workspace), notices=notices)

    @rule(writes="workspaces")
    def set_expiry(self, request: api.SetExpiryRequest, caller: Caller) -> api.SetExpiryResponse:
        if not request.workspaces:
            raise InvalidArgument("say which workspaces' time to live to set")
        named = [self.core.workspace(name) for name in dict.fromkeys(request.workspaces)]
        self.core.lifecycle.set_expiry(named, _ttl(request), _scope(), conditions(request.guard, request))
        return api.SetExpiryResponse()

    def _labelled(self, labels: Mapping[str, str], caller: Caller) -> builtins.list[Workspace]:
        visible = filter(caller.may_read, self.core.workspaces())
        return [workspace for workspace in visible if dict(labels).items() <= workspace.labels.items()]


def describe(core: Core, workspace: Workspace) -> api.Workspace:
    """Build the message that describes a workspace as it is now."""
    pointer, (worker, delay) = core.pointer(workspace), core.supervisor.worker_or_delay(workspace)
    return api.Workspace(
        name=workspace.name,
        id=workspace.id.hex(),
        path=messages.host_path(worker.mount_path) if worker else "",
        mount_id=f"{processes.boot_id()}/{worker.mount_id}" if worker else "",
        head=pointer.head.hex(),
        created=messages.timestamp(workspace.created),
        labels=workspace.labels,
        xattrs=workspace.xattrs,
        source=messages.host_path(workspace.source),
        known_paths=map(messages.host_path, workspace.known_paths),
        forked_from=workspace.forked_from,
        parent_id=_parent_id(core, workspace).hex(),
        fork_point=workspace.fork_point.hex(),
        files=pointer.state.root.files,
        size=pointer.state.root.used,
        calls=pointer.calls,
        opaque=workspace.opaque,
        head_time=messages.timestamp(commits.load(core.reader, pointer.head).time),
        idle=workspace.idle and not worker,
        mount_error=delay or core.supervisor.mount_error(workspace),
        mounting=bool(delay),
        owner="{}:{}".format(*workspace.owner) if workspace.owner else "",
        quota=workspace.quota,
        history_limit=workspace.history_limit,
        expires=messages.timestamp(workspace.expires),
        audit=workspace.audit,
        adopted=messages.host_path(worker.mount_path if worker and workspace.adopted else workspace.adopted),
        purged=workspace.purged,
    )


def _parent_id(core: Core, workspace: Workspace) -> bytes:
    """Find a fork's parent. For a fork that was made in another store, only the commit that it starts at can tell."""
    if not workspace.forked_from:
        return b""
    with core.db.read() as txn:
        if found := workspaces.parent_id(txn, workspace.id):
            return found
    with core.reader.pinning([(Kind.COMMIT, workspace.fork_point)]) as present:
        start = commits.load(core.reader, workspace.fork_point) if present else None
    return start.workspace_id if start and start.workspace == workspace.forked_from else b""


def _describe_deleted(record: deleted.Deleted) -> api.DeletedWorkspace:
    return api.DeletedWorkspace(
        name=record.workspace.name,
        id=record.workspace.id.hex(),
        head=record.pointer.head.hex(),
        deleted=messages.timestamp(record.time),
        kept_until=messages.timestamp(record.kept_until),
        expired=record.reason == "expired",
        labels=record.workspace.labels,
        files=record.pointer.state.root.files,
        size=record.pointer.state.root.used,
    )


def placement(given: api.Placement) -> Placement:
    return Placement(not given.no_mount, given.at.encode())


def settings(request: api.CreateRequest) -> Workspace:
    """Make the record of the workspace that a request asks for."""
    if request.guard.if_head:
        raise InvalidArgument("a new workspace has no head to make its creation conditional on")
    workspace, ttl = workspace_settings.new_workspace(request.name), _ttl(request)
    return replace(
        workspace,
        owner=users.find(request.owner) if request.owner else None,
        all_users=request.all_users,
        quota=request.quota,
        history_limit=workspace_settings.checked_history_limit(request.history_limit),
        expires=workspace_settings.expiry(workspace.created, ttl),
        audit=not request.no_audit,
        labels=workspace_settings.checked_labels(request.labels),
        xattrs=request.xattrs,
        excluded=tuple(request.exclude),
        opaque=workspace_settings.opaque_patterns(request.opaque),
    )


def _ttl(request: api.CreateRequest | api.ForkRequest | api.SetExpiryRequest) -> int:
    return messages.span("a time to live", request.ttl) if request.HasField("ttl") else 0


def _scope() -> WorkspaceId | None:
    """Return the workspace that the caller's token was made for, or None if the caller may use them all."""
    scoped = token_scope.scoped()
    return scoped.scope if scoped else None
