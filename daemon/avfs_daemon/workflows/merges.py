"""Performing or previewing a merge or an undo, and gathering what there is to report about it."""

import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from avfs_common.errors import Conflict, Error, InvalidArgument, Reason
from avfs_daemon.core import Core, Revision
from avfs_daemon.lifecycle import guards
from avfs_daemon.workflows.dry_run import Preview, preview
from avfs_daemon.workspace.operations.merge import Merge, Outcome
from avfs_daemon.workspace.operations.snapshots import Snapshot
from avfs_daemon.workspace.operations.undo import Undo
from avfs_store.db import pacing
from avfs_store.db.ids import NOTHING, ObjectId
from avfs_store.db.objects import Reader
from avfs_store.db.writer import Writer
from avfs_store.history import commits
from avfs_store.history.commits import State
from avfs_store.history.workspaces import Workspace
from avfs_store.merge import planner, stale_reads
from avfs_store.merge.conflicts import Resolution
from avfs_store.merge.planner import Preparation, Prepared
from avfs_store.records import events
from avfs_store.records.receipts import Conditions

_LOCKED_SECONDS = 0.02
_MAX_PLANNINGS = 2


class StaleRead(NamedTuple):
    """A file that one side of a merge read while the other side changed it."""

    path: bytes
    workspace: str
    call: int


class Report(NamedTuple):
    """What a merge did, or would do. Its states can be read through `reader` in the block that gave the report."""

    reader: Reader
    workspace: Workspace
    outcome: Outcome
    old: State
    new: State
    stale_reads: Iterable[StaleRead] = ()
    folder_version: str = ""  # for an apply


@contextmanager
def merge(
    core: Core,
    target: Workspace,
    source: Revision,
    label: str,
    base: Revision | None,
    resolution: Resolution,
    request: Conditions,
    *,
    dry_run: bool,
    source_version: str = "",
) -> Iterator[Report]:
    """Merge a revision, which messages call `label`, into a workspace. A live source is snapshotted first."""
    if source == Revision(target, None):
        raise InvalidArgument(f"{target.name} cannot be merged into itself", "name a fork, or a commit")
    base_id = base.commit if base else NOTHING
    if base_id is None:
        raise InvalidArgument(
            "the base must be a commit, not a live state", f"as in {(base or source).workspace.name}@head"
        )
    if source_version and source.commit:
        raise InvalidArgument(f"{label} is a commit, and only a live state has a version", "name the commit by its id")
    if source_version and guards.earlier_result(core.db, request) is not None:
        source_version = ""  # This is a retry, and the first attempt's snapshot has changed the version.
    with (
        core.writer() as writer,
        as_commit(core, writer, source, "merge", dry_run=dry_run, if_version=source_version) as commit,
    ):
        operation = Merge(commit, label, base_id, resolution)
        with run(core, writer, target, operation, request, dry_run=dry_run) as report:
            yield report._replace(stale_reads=_stale_reads(report, source, commit))


@contextmanager
def as_commit(
    core: Core, writer: Writer, revision: Revision, action: str, *, dry_run: bool, if_version: str = ""
) -> Iterator[ObjectId]:
    """Give a commit that holds a revision. A live state is snapshotted; in a dry run, into `writer` alone."""
    snapshot = Snapshot(f"Before the {action}", cause=f"before-{action}")
    expected = Conditions(if_version=if_version)
    if revision.commit is None and dry_run:
        with preview(core, writer, revision.workspace, snapshot, expected) as previewed:
            yield previewed.result.commit
    else:
        commit = revision.commit or core.supervisor.perform(revision.workspace, snapshot, expected).commit
        with core.reading(Revision(revision.workspace, commit)):
            yield commit


@contextmanager
def run(
    core: Core, writer: Writer, workspace: Workspace, operation: Merge | Undo, request: Conditions, *, dry_run: bool
) -> Iterator[Report]:
    """Perform or preview an operation. If conflicts stop a real run, report them, and raise when the block ends."""
    refusal = None
    with ExitStack() as pinned:
        attempts = _Attempts(core, writer, workspace, operation, request, pinned)
        if not dry_run:
            try:
                outcome = attempts.perform()
            except Conflict as error:
                # A worker's error carries only text, so the conflicts themselves come from a dry run.
                refusal = error
            else:
                old = pinned.enter_context(core.reading(Revision(workspace, outcome.before)))
                new = pinned.enter_context(core.reading(Revision(workspace, outcome.after)))
                yield Report(core.reader, workspace, outcome, old, new)
                return
        previewed = attempts.preview()
        # The draft's commits and call will never exist.
        outcome = replace(previewed.result, before=NOTHING, after=NOTHING, call=0)
        yield Report(writer, workspace, outcome, previewed.before, previewed.before if refusal else previewed.after)
    if refusal:
        raise refusal


@dataclass
class _Attempts:
    """The runs of one operation. Each may use the plans of the last preview, which `pinned` keeps readable."""

    core: Core
    writer: Writer
    workspace: Workspace
    operation: Merge | Undo
    request: Conditions
    pinned: ExitStack
    plans: tuple[Prepared, ...] = ()
    last_event: int = 0  # when the plans were begun

    def perform(self) -> Outcome:
        """Perform the operation. If its merges would hold up the mount for long, plan them in the daemon first."""
        for _ in range(_MAX_PLANNINGS):
            try:
                return self._send(_LOCKED_SECONDS)
            except Error as error:
                if error.reason == Reason.WORKER_TOO_OLD:
                    return self.core.supervisor.perform(self.workspace, self.operation, self.request)
                if error.message != planner.TOO_SLOW:
                    raise
            self.preview()
            self.writer.flush()  # The workspace's owner reads the planned states from the store.
        # If programs still write to the very files that are being merged, only holding them up gets it done.
        return self._send(0)

    def preview(self) -> Preview[Outcome]:
        """Run the operation on a draft, for as long as its caller waits."""
        with self.core.db.read() as txn:
            last_event = events.last_number(txn)
        drafting = preview(self.core, self.writer, self.workspace, self._prepared(0), self.request)
        with pacing.while_caller_waits():
            previewed = self.pinned.enter_context(drafting)
        self.plans, self.last_event = previewed.plans, last_event
        return previewed

    def _send(self, seconds: float) -> Outcome:
        with self.core.supervisor.holding(self.workspace):  # No purge comes between the check and the change.
            return self.core.supervisor.perform(self.workspace, self._prepared(seconds), self.request)

    def _prepared(self, seconds: float) -> Merge | Undo:
        # A merged file would bring back the lines of a version that has been purged since.
        if self.plans and any(events.read(self.core.db, None, self.last_event, kinds=["purge"])):
            self.plans = ()
        return replace(self.operation, preparation=Preparation(self.plans, seconds))


def _stale_reads(report: Report, source: Revision, commit: ObjectId) -> Iterator[StaleRead]:
    reader, base = report.reader, report.outcome.base
    if base == commit:
        return
    since, now = commits.load(reader, base).time, time.time_ns()
    until = commits.load(reader, commit).time if source.commit else now
    old, ours, theirs = commits.state_of(reader, base).root, report.old.root, commits.state_of(reader, commit).root
    for side, end, own, other in ((source.workspace, until, theirs, ours), (report.workspace, now, ours, theirs)):
        for path, call in stale_reads.find(reader, side, range(since, end), old, own, other):
            yield StaleRead(path, side.name, call)
