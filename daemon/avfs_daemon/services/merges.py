"""The Merges service: merging a revision into a workspace, and undoing a call."""

from collections.abc import Iterator
from itertools import chain

from avfs_common.errors import InvalidArgument
from avfs_daemon.auth.required_access import rule
from avfs_daemon.services.base import Caller, Service, batches, conditions, version
from avfs_daemon.services.history import change_messages, folds_moves, key_change_messages
from avfs_daemon.workflows import merges
from avfs_daemon.workflows.merges import Report
from avfs_daemon.workspace.operations.undo import Undo
from avfs_proto.v1 import merges_pb2 as api
from avfs_store.db.pacing import while_caller_waits
from avfs_store.diff.report import report
from avfs_store.merge import undo_choice
from avfs_store.merge.conflicts import MergeConflict, Resolution

_RESOLUTIONS = {
    api.RESOLUTION_UNSPECIFIED: Resolution.NONE,
    api.RESOLUTION_OURS: Resolution.OURS,
    api.RESOLUTION_THEIRS: Resolution.THEIRS,
    api.RESOLUTION_MARKERS: Resolution.MARKERS,
}


class Merges(Service):
    descriptor = api.DESCRIPTOR.services_by_name["Merges"]

    @rule(reads=("revision", "base"), writes="into", commits=True)
    def merge(self, request: api.MergeRequest, caller: Caller) -> Iterator[api.MergeResponse]:
        core, guard, dry_run = self.core, conditions(request.guard, request), request.reporting.dry_run
        target, source = core.workspace(request.into), core.resolve(request.revision)
        base, how = core.resolve(request.base) if request.base else None, resolution(request.resolution)
        expected = version(request.if_source_version)
        with merges.merge(
            core, target, source, request.revision, base, how, guard, dry_run=dry_run, source_version=expected
        ) as merged:
            yield from responses(merged, request.reporting)

    @rule(writes="workspace", commits=True)
    def undo(self, request: api.UndoRequest, caller: Caller) -> Iterator[api.MergeResponse]:
        core, workspace = self.core, self.core.workspace(request.workspace)
        operation, guard = Undo(request.call, request.force), conditions(request.guard, request)
        with (
            core.writer() as writer,
            merges.run(core, writer, workspace, operation, guard, dry_run=request.reporting.dry_run) as merged,
        ):
            yield from responses(merged, request.reporting)

    @rule(reads="workspace")
    def list_undone(self, request: api.ListUndoneRequest, caller: Caller) -> Iterator[api.ListUndoneResponse]:
        workspace = self.core.workspace(request.workspace)
        for call, undone_by in undo_choice.history(self.core.reader, workspace, self.core.pointer(workspace).head):
            if call.number <= request.after:
                break
            if undone_by:
                yield api.ListUndoneResponse(call=call.number, undone_by=undone_by)


def resolution(given: api.Resolution.ValueType) -> Resolution:
    if given not in _RESOLUTIONS:
        raise InvalidArgument(f"{given} is not a resolution")
    return _RESOLUTIONS[given]


def responses(merged: Report, reporting: api.Reporting) -> Iterator[api.MergeResponse]:
    """Stream a report: the summary, and then conflicts, stale reads and changes."""
    reader, workspace, outcome, old, new, stale_reads, folder_version = merged
    summary = api.MergeSummary(
        before=outcome.before.hex(),
        after=outcome.after.hex(),
        base=outcome.base.hex(),
        undone=outcome.undone,
        call=outcome.call,
        notices=outcome.notices,
        redo_base=outcome.redo_base.hex(),
        folder_version=folder_version,
    )
    yield api.MergeResponse(summary=summary)
    for conflicts in batches(map(_conflict, outcome.conflicts)):
        yield api.MergeResponse(conflicts=conflicts)
    for reads in batches(api.StaleRead(**read._asdict()) for read in stale_reads):
        yield api.MergeResponse(stale_reads=reads)
    opaque, moves = workspace.opaque if reporting.fold else None, folds_moves(reporting.fold, reporting.detail)
    with while_caller_waits():
        rows = report(reader, old.root, new.root, fold=opaque, fold_moves=moves)
        files = change_messages(reader, rows, reporting.detail, new.root)
        for batch in batches(chain(files, key_change_messages(reader, old, new))):
            yield api.MergeResponse(changes=batch)


def _conflict(found: MergeConflict) -> api.MergeConflict:
    return api.MergeConflict(
        kind=api.ConflictKind.Value(f"CONFLICT_KIND_{found.reason.name}"),
        path=found.path,
        key=found.key,
        our_path=found.ours,
        their_path=found.theirs,
        hunks=[api.ConflictHunk(**hunk._asdict()) for hunk in found.hunks],
        our_label=found.labels[0],
        their_label=found.labels[1],
        base_path=found.base_path,
        related_paths=found.related,
        later_calls=found.later_calls,
        marked=found.marked,
        description=found.describe(),
    )
