"""The Hosts service: apply and refresh, which exchange changes with a folder on the client's host."""

import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager
from itertools import chain

import msgspec
from msgspec.structs import replace

from avfs_common.errors import InvalidArgument, quoted
from avfs_common.git_outside import OutsideRules
from avfs_daemon.auth.required_access import rule
from avfs_daemon.lifecycle import guards
from avfs_daemon.services import messages
from avfs_daemon.services.base import Caller, Service, batches, conditions
from avfs_daemon.services.import_stream import Importer
from avfs_daemon.services.merges import resolution, responses
from avfs_daemon.workflows import apply, apply_notices
from avfs_daemon.workflows.apply import ApplyPlan
from avfs_daemon.workflows.host_folders import Facts, Folder
from avfs_proto.v1 import hosts_pb2 as api
from avfs_proto.v1.merges_pb2 import MergeResponse, Reporting
from avfs_proto.v1.workspaces_pb2 import Piece
from avfs_store.db.ids import ObjectId
from avfs_store.db.objects import Reader
from avfs_store.diff import changes, renames
from avfs_store.diff.changes import Change
from avfs_store.history.applicable import is_in_git
from avfs_store.records.receipts import Conditions
from avfs_store.tree import files, paths
from avfs_store.tree.paths import Selection

_PATHS_PER_MESSAGE = 64
_MAX_RULES_BYTES = 256 << 20


class Hosts(Service):
    """Every RPC is for admins: a folder's history is shared by every fork, and holds files that none of them has."""

    descriptor = api.DESCRIPTOR.services_by_name["Hosts"]

    @rule(admin=True)
    def list_host(self, request: api.ListHostRequest, caller: Caller) -> Iterator[api.ListHostResponse]:
        self.core.lifecycle.adoptions.prepare_exchange(request.folder.path)
        folder, applicable, git_commits = self._folder(request.folder, request.facts), None, []
        if request.applying:
            with folder.unapplied(ignored=request.ignored) as (reader, base, live, applicable):
                git_commits = [it.decode() for it in apply_notices.changed_tips(reader, base.root, live.root)]
        unread, read_anyway = folder.listing(applicable, ignored=request.ignored)
        exclude = [*folder.workspace.excluded, *(f"{pattern}/" for pattern in unread), *[".git"] * request.applying]
        yield api.ListHostResponse(commit=folder.head.hex(), exclude=exclude, takes_facts=True, git_commits=git_commits)
        for batch in batches(messages.entry(*pair) for pair in folder.entries(unread, git=not request.applying)):
            yield api.ListHostResponse(entries=batch)
        for some in _in_batches(read_anyway):
            yield api.ListHostResponse(read_anyway=some)

    @rule(admin=True)
    def update_host(self, stream: Iterator[api.UpdateHostRequest], caller: Caller) -> api.UpdateHostResponse:
        first = next(stream, api.UpdateHostRequest())
        folder = self._folder(first.folder)
        folder.check_head(first.commit)
        with self.core.writer() as writer:
            importer = Importer(writer, xattrs=folder.workspace.xattrs, memory=self.core.config.limits.import_memory)
            deleted: set[bytes] = set()
            for request in chain([first], stream):
                importer.take(request.items)
                deleted.update(map(paths.clean, request.deleted))
                if request.end:
                    break
            else:
                raise InvalidArgument("the folder's changes broke off before their end, so nothing was recorded")
            notices = folder.record_reading(writer, importer.finish().root, sorted(deleted))
        return api.UpdateHostResponse(commit=folder.head.hex(), notices=notices)

    @rule(admin=True)
    def refresh(self, request: api.RefreshRequest, caller: Caller) -> Iterator[MergeResponse]:
        folder, guard = self._folder(request.folder, request.facts), _conditions(request)
        with folder.refresh(resolution(request.resolution), guard, dry_run=request.reporting.dry_run) as report:
            yield from responses(report, request.reporting)

    @rule(admin=True)
    def apply(self, request: api.ApplyRequest, caller: Caller) -> Iterator[api.ApplyResponse]:
        folder, guard = self._folder(request.folder, request.facts), _conditions(request)
        if guards.earlier_result(self.core.db, guard) is None:
            folder.check_version(request.if_folder_version)
            selection, dry_run = Selection(request.paths), request.reporting.dry_run
            planning = apply.plan(folder, selection, guard, ignored=request.ignored, dry_run=dry_run)
            yield from _plan_responses(folder, planning, request.reporting)

    @rule(admin=True)
    def record_apply(self, request: api.RecordApplyRequest, caller: Caller) -> api.RecordApplyResponse:
        head = apply.finish(self._folder(request.apply.folder), _commit_id(request), _conditions(request.apply))
        return api.RecordApplyResponse(head=head.hex())

    @rule(admin=True)
    def undo_apply(self, request: api.ApplyRequest, caller: Caller) -> Iterator[api.ApplyResponse]:
        if request.paths:
            raise InvalidArgument("an apply is undone whole, so the request can have no paths")
        folder, guard = self._folder(request.folder, request.facts), _undo_conditions(request)
        if guards.earlier_result(self.core.db, guard) is None:
            if guard.if_version:
                self.core.save_writes(folder.workspace)
            folder.check_version(request.if_folder_version)
            yield from _plan_responses(folder, apply.plan_undo(folder, guard), request.reporting)

    @rule(admin=True)
    def record_undo(self, request: api.RecordApplyRequest, caller: Caller) -> api.RecordApplyResponse:
        folder = self._folder(request.apply.folder)
        head = apply.finish_undo(folder, _commit_id(request), _undo_conditions(request.apply))
        return api.RecordApplyResponse(head=head.hex())

    def _folder(self, given: api.HostFolder, facts: api.FolderFacts | None = None) -> Folder:
        return Folder(self.core, self.core.workspace(given.workspace), given.path, _facts(facts or api.FolderFacts()))


def outside_rules(facts: api.FolderFacts) -> OutsideRules:
    """Decode the rules that a client has read outside a folder."""
    if not facts.outside_rules:
        return OutsideRules()
    try:
        return msgspec.msgpack.decode(
            zlib.decompressobj().decompress(facts.outside_rules, _MAX_RULES_BYTES), type=OutsideRules
        )
    except (zlib.error, msgspec.DecodeError):
        raise InvalidArgument(f"the outside rules are malformed, or larger than {_MAX_RULES_BYTES:,} bytes") from None


def _facts(given: api.FolderFacts) -> Facts:
    hard_links = [[paths.clean(path) for path in names.paths] for names in given.hard_links]
    return Facts(outside_rules(given), given.head_ref, [it.encode() for it in given.git_commits], hard_links)


def _conditions(request: api.ApplyRequest | api.RefreshRequest) -> Conditions:
    """Return a request's conditions, and drop its facts: a retry is the same request even if those have changed."""
    request.ClearField("facts")
    return conditions(request.guard, request)


def _undo_conditions(request: api.ApplyRequest) -> Conditions:
    guard = _conditions(request)
    return replace(guard, fingerprint=guard.fingerprint + b"undo")


def _commit_id(request: api.RecordApplyRequest) -> ObjectId:
    try:
        return ObjectId(bytes.fromhex(request.commit))
    except ValueError:
        raise InvalidArgument(f"{quoted(request.commit)} is not a commit id") from None


def _plan_responses(
    folder: Folder, planning: AbstractContextManager[ApplyPlan], reporting: Reporting
) -> Iterator[api.ApplyResponse]:
    with planning as plan:
        for part in responses(plan.report._replace(folder_version=folder.head.hex()), reporting):
            yield api.ApplyResponse(report=part)
        if plan.refusal and not reporting.dry_run:
            raise plan.refusal
        if reporting.dry_run or plan.pending is None:
            return
        changed = [
            it for it in changes.changes(plan.writer, plan.report.old.root, plan.written) if not is_in_git(it.path)
        ]
        for batch in batches(_writes(plan.writer, changed)):
            yield api.ApplyResponse(writes=batch)
        moves = (api.FolderMove(old=old, new=new) for old, new in sorted(plan.moves.items(), reverse=True))
        for moved in batches(move for move in moves if not is_in_git(move.old) and not is_in_git(move.new)):
            yield api.ApplyResponse(moves=moved)
        unwritten = set(plan.paths).difference(change.path for change in changed)
        for some in _in_batches(sorted(path for path in unwritten if path and not is_in_git(path))):
            yield api.ApplyResponse(unwritten=some)
        folder.set_pending(plan.writer, plan.pending)
    yield api.ApplyResponse(commit=plan.pending.hex())


def _in_batches(found: list[bytes]) -> Iterator[list[bytes]]:
    return (found[start : start + _PATHS_PER_MESSAGE] for start in range(0, len(found), _PATHS_PER_MESSAGE))


def _writes(reader: Reader, changed: list[Change]) -> Iterator[api.HostWrite]:
    sources = {change.path: change.old_path for change in renames.detect(reader, changed)}
    for path, old, new, _ in changed:
        yield api.HostWrite(
            old=messages.entry(path, old) if old else None,
            new=messages.entry(path, new) if new else None,
            moved_from=sources.get(path, b""),
        )
        if new and new.is_file:
            for extent in files.extents(reader, new):
                offset = extent.start
                for data in files.stream(reader, new, offset, extent.end):
                    yield api.HostWrite(piece=Piece(offset=offset, data=data))
                    offset += len(data)
