"""Working out what an apply, or the undo of one, must write into a host folder, and recording that it was written."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from msgspec.structs import replace

from avfs_common.errors import Conflict, FailedPrecondition, quoted
from avfs_daemon.core import Revision
from avfs_daemon.lifecycle import guards
from avfs_daemon.workflows import apply_notices, merges
from avfs_daemon.workflows.host_folders import Folder
from avfs_daemon.workflows.merges import Report
from avfs_daemon.workspace.operations.host_folders import RecordApply
from avfs_daemon.workspace.operations.merge import Outcome
from avfs_daemon.workspace.operations.snapshots import check_paths
from avfs_store.db.ids import NOTHING, ObjectId
from avfs_store.db.writer import Writer
from avfs_store.diff import changes, moves
from avfs_store.history import commits, host_folders, past_applies, workspaces
from avfs_store.history.applicable import applicable_changes, carry
from avfs_store.history.commits import State
from avfs_store.history.host_folders import HOSTS, HostFolder
from avfs_store.history.past_applies import PastApply
from avfs_store.merge import states
from avfs_store.merge.conflicts import Rules
from avfs_store.records import events, receipts
from avfs_store.records.events import Event
from avfs_store.records.receipts import Conditions
from avfs_store.tree import edits, paths
from avfs_store.tree.entries import Entry
from avfs_store.tree.lookup import Lookup
from avfs_store.tree.paths import Selection


class ApplyPlan(NamedTuple):
    """What a client is to do in the folder. The report's states are the folder's, before and after."""

    writer: Writer
    report: Report
    written: Entry  # the folder after the writes, and before the moves
    moves: dict[bytes, bytes]
    paths: list[bytes]  # all that is taken, also where the folder has it already
    pending: ObjectId | None  # the commit that the folder will have; None if there is nothing to do
    refusal: Conflict | None  # to raise once the conflicts are reported


@contextmanager
def plan(
    folder: Folder, selection: Selection, request: Conditions, *, ignored: bool, dry_run: bool
) -> Iterator[ApplyPlan]:
    """Snapshot the workspace, and work out how its selected changes merge into the folder."""
    core, workspace, outside, now = folder.core, folder.workspace, folder.facts.outside, time.time_ns()
    guards.check_head(core.db, workspace, request)
    if not dry_run and (worker := core.supervisor.worker(workspace)) and worker.outdated:
        # A worker that is too old to record an apply must say so before the folder is written.
        with suppress(Conflict):
            finish(folder, NOTHING, Conditions())
    with (
        core.writer() as writer,
        merges.as_commit(
            core, writer, Revision(workspace, None), "apply", dry_run=dry_run, if_version=request.if_version
        ) as commit,
    ):
        folder.settle_unfinished_undo(writer, dry_run=dry_run)
        base_id, base = folder.base(writer, commit)
        live, host = commits.state_of(writer, commit), commits.state_of(writer, folder.head)
        check_paths(writer, selection, base.root, live.root)
        found = applicable_changes(writer, workspace, base.root, live.root, outside, selection, ignored=ignored)
        _check_nothing_is_in_the_way(workspace.name, Lookup(writer, host.root), found.in_the_way)
        taken = replace(base, root=edits.apply(writer, base.root, found.edits, now))
        start = host if selection.paths else _before_unfinished_apply(writer, folder, base_id, host)
        merged = states.plan(writer, base, start, taken, _rules(folder, workspace.name), now)
        written = host.root if merged.conflicts else merged.state.root
        written = _with_hard_links(writer, folder.facts.hard_links, base.root, live.root, host.root, written)
        moved = {} if merged.conflicts else found.moves
        result = replace(merged.state, root=carry(writer, written, moved))
        notices = merged.notices + apply_notices.held_back(found.held_back)
        notices += apply_notices.about_git(writer, folder, base.root, live.root)
        notices += apply_notices.uncommitted_work(
            writer, folder, commit, live.root, start.root, result.root, may_refuse=not selection.paths
        )
        pending = refusal = None
        if merged.conflicts:
            hint = f"settle them with: avfs refresh {workspace.name} --from {quoted(folder.path)} --markers"
            refusal = states.conflict_error(f"applying {workspace.name}", merged.conflicts, hint)
        elif found.edits or start != host:
            # After an apply of some paths, the folder does not descend from the workspace's commit.
            parents = [base_id] if selection.paths or commit == base_id else [commit, base_id]
            taken = replace(taken, root=carry(writer, taken.root, moved))
            message = f"The part of {workspace.name} to apply"
            applied = host_folders.commit(writer, workspace, taken, "applied", message, *parents)
            before = folder.head if start == host else folder.commit(writer, start, "Read", folder.head)
            pending = folder.commit(writer, result, past_applies.WRITE, before, applied)
        report = Report(
            writer, workspace, Outcome(base=base_id, conflicts=merged.conflicts, notices=notices), host, result
        )
        yield ApplyPlan(writer, report, written, moved, list(found.edits), pending, refusal)


@contextmanager
def plan_undo(folder: Folder, request: Conditions) -> Iterator[ApplyPlan]:
    """Work out how the inverse of the last apply merges into the folder.

    The folder's history then goes on from before that apply, so every workspace has its earlier base again.
    """
    core, workspace = folder.core, folder.workspace
    guards.check_head(core.db, workspace, request)
    with core.writer() as writer, core.reading(Revision(workspace, folder.head)) as host:
        last = _apply_to_undo(writer, folder)
        before, after = commits.state_of(writer, last.before), commits.state_of(writer, last.id)
        rules = _rules(folder, "the undo")._replace(opaque=(".git",), folders_follow_files=True)
        merged = states.plan(writer, after, host, before, rules, time.time_ns())
        outcome = Outcome(base=last.id, conflicts=merged.conflicts, notices=merged.notices)
        if merged.conflicts:
            hint = "you have changed those since the apply; take your edits out first, or undo it by hand"
            refusal = states.conflict_error("undoing the apply", merged.conflicts, hint)
            yield ApplyPlan(writer, Report(writer, workspace, outcome, host, host), host.root, {}, [], None, refusal)
            return
        inverse = list(changes.changes(writer, after.root, before.root))
        added = {path for path, old, _, _ in inverse if old is None}
        moved = {old: new for old, new in moves.detect(writer, inverse).items() if new in added}
        result = replace(merged.state, root=carry(writer, merged.state.root, moved))
        pending = folder.commit(writer, result, "Undo an apply to", last.before)
        report = Report(writer, workspace, outcome, host, result)
        yield ApplyPlan(writer, report, merged.state.root, moved, [it.path for it in inverse], pending, None)


def finish(folder: Folder, pending: ObjectId, request: Conditions) -> ObjectId:
    """Record that the client has written a plan. Returns the workspace's new head."""
    # Planning has checked the head, and its snapshot may have moved it.
    operation = RecordApply(folder.key, folder.path, pending)
    return folder.core.supervisor.perform(folder.workspace, operation, replace(request, if_head="", if_version=""))


def finish_undo(folder: Folder, pending: ObjectId, request: Conditions) -> ObjectId:
    """Record that the client has written the plan of an undo. Returns the workspace's head, which stays."""
    head = folder.core.pointer(folder.workspace).head
    with folder.core.db.write() as txn:
        stored = HOSTS.get(txn, folder.key)
        if not (stored and pending and pending in (stored.pending, stored.head)):
            raise folder.overtaken()
        HOSTS.put(txn, folder.key, HostFolder(pending))
        if stored.head != pending:
            events.append(txn, folder.workspace, [Event(time.time_ns(), "apply", 0, folder.path, detail="undo")])
        receipts.record(txn, request, head)
    return head


def _check_nothing_is_in_the_way(name: str, host: Lookup, in_the_way: dict[bytes, bytes]) -> None:
    """Raise Conflict if a folder that is to become a file still has something that an apply may not delete."""
    for path, replaced in in_the_way.items():
        if host.find(path):
            raise Conflict(
                f"{name} has replaced the folder {quoted(replaced)} with a file or a link, but yours holds "
                f"{quoted(path)}, which apply holds back, so nothing changed",
                f"move that away and run 'avfs refresh {name}'; if it is ignored, --ignored applies its change too",
            )


def _rules(folder: Folder, their_label: str) -> Rules:
    return Rules(
        folder.workspace.opaque,
        labels=("the folder", their_label),
        action="apply",
        users_side="ours",
        outside=folder.facts.outside,
    )


def _apply_to_undo(writer: Writer, folder: Folder) -> PastApply:
    """Return the folder's last apply, or raise if it cannot be undone from this workspace."""
    where, last = quoted(folder.path), past_applies.last(writer, folder.head)
    unfinished = folder.unfinished_apply(writer)
    root = commits.state_of(writer, folder.head).root
    if unfinished and any(changes.changes(writer, root, past_applies.without(writer, unfinished, root))):
        name = unfinished.commit.workspace
        raise FailedPrecondition(
            f"the last apply to {where} was cut short", f"finish it with 'avfs apply {name}', and then undo it"
        )
    if last is None:
        raise FailedPrecondition(f"there is no apply to {where} to undo")
    with writer.db.read() as txn:
        other = workspaces.WORKSPACES.get(txn, last.commit.workspace_id)
    if other and other.id != folder.workspace.id:
        raise FailedPrecondition(
            f"the last apply to {where} was of {other.name}", f"undo that first: avfs apply {other.name} --undo"
        )
    if not host_folders.can_go_back(writer, folder.origin, last):
        raise FailedPrecondition(f"the last apply to {where} cannot be undone: what it replaced has been pruned")
    return last


def _before_unfinished_apply(writer: Writer, folder: Folder, base: ObjectId, host: State) -> State:
    """Return the folder without what a killed attempt at this same apply wrote, so that the two count as one."""
    found = folder.unfinished_apply(writer)
    if not found or found.commit.workspace_id != folder.workspace.id:
        return host
    if commits.load(writer, found.applied).parents[-1] != base:
        return host
    return replace(host, root=past_applies.without(writer, found, host.root))


def _with_hard_links(
    writer: Writer, groups: Iterable[list[bytes]], base: Entry, live: Entry, host: Entry, merged: Entry
) -> Entry:
    """Give a replaced file's other names in the folder its new content, unless the workspace has them apart."""
    in_base, in_live, in_host, in_merged = (Lookup(writer, root) for root in (base, live, host, merged))
    found: dict[bytes, Entry | None] = {}
    for names in groups:
        changed = [path for path in names if not changes.same(writer, in_host.find(path), in_merged.find(path))]
        first, new = next(((at, new) for at in changed if (new := in_merged.find(at)) and new.is_file), (b"", None))
        for path in set(names).difference(changed) if new else ():
            is_unknown = in_live.find(path) is None and in_base.find(path) is None
            if (
                new
                and in_host.find(path)
                and (is_unknown or changes.same(writer, in_live.find(path), in_live.find(first)))
            ):
                found[path] = replace(new, name=paths.split(path)[1])
    return edits.place(writer, merged, found) if found else merged
