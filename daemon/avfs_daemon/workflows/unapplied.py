"""Reading a workspace's unapplied work, saying how much there is, and noting a delivery as a git branch."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from avfs_common.errors import quoted
from avfs_common.git_outside import OutsideRules
from avfs_daemon.auth import token_scope
from avfs_daemon.core import Core, Revision
from avfs_daemon.workspace import owner
from avfs_store.db.ids import NOTHING, ObjectId
from avfs_store.history import workspaces
from avfs_store.history.unapplied import Unapplied, file_digest
from avfs_store.history.workspaces import Workspace
from avfs_store.records import events, receipts
from avfs_store.records.events import Event
from avfs_store.records.receipts import Conditions
from avfs_store.tree.paths import Selection

_MAX_BRANCHED_FILES = 1000
"""Their digests are in the workspace's record, which every request reads. Any others still count as unapplied."""


@contextmanager
def reading(core: Core, workspace: Workspace, outside: OutsideRules) -> Iterator[Unapplied]:
    """Give the unapplied work of the live state, which can be read until the block ends."""
    with core.reading(Revision(workspace, None)) as live:
        yield Unapplied(core.reader, workspace, replace(core.pointer(workspace), state=live), outside)


def parent_name(workspace: Workspace, work: Unapplied) -> str:
    """Name the workspace's parent. A token learns no name that the workspace's own record does not show."""
    scoped = token_scope.scoped()
    if work.parent and scoped and not scoped.covers(work.parent.id):
        return workspace.forked_from
    return work.parent.name if work.parent else ""


def summary(workspace: Workspace, work: Unapplied) -> str:
    """Say in one sentence how much is unapplied. Empty if nothing is."""
    counts = {
        ("changed file", "changed files"): len(work.files),
        ("changed key", "changed keys"): len(work.keys),
        ("git commit", "git commits"): work.git_commits,
        ("git stash", "git stashes"): work.git_stashes,
    }
    parts = [f"{count:,} {one if count == 1 else many}" for (one, many), count in counts.items() if count]
    if not parts:
        return ""
    amount = " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
    verb = "is" if sum(counts.values()) == 1 else "are"
    places = [*filter(None, [parent_name(workspace, work), workspace.source and quoted(workspace.source)])]
    return f"{amount} {verb} " + (f"not in {' or '.join(map(str, places))}" if places else f"only in {workspace.name}")


def file_digests(
    core: Core, workspace: Workspace, commit: ObjectId, selection: Selection, outside: OutsideRules
) -> list[bytes]:
    """Return the digests of the selected files that were unapplied at a commit."""
    with core.reading(Revision(workspace, commit)) as state:
        work = Unapplied(core.reader, workspace, replace(core.pointer(workspace), head=commit, state=state), outside)
        return [file_digest(row) for row in work.files if selection.includes(row.path)]


def record_branch(
    core: Core, workspace: Workspace, commit: ObjectId, branch: str, only: list[bytes] | None, request: Conditions
) -> None:
    """Note that a branch has a commit's work. If it has only some of the files, `only` gives their digests."""
    with core.supervisor.holding(workspace), core.db.write() as txn:
        if receipts.earlier_result(txn, request) is not None:
            return
        workspace = workspaces.by_id(txn, workspace.id)
        owner.check_head(workspace, workspaces.pointer(txn, workspace), request)
        if only is None:
            workspace = replace(workspace, branched=commit, partly_branched=NOTHING, branched_files=())
        else:
            digests = (*workspace.branched_files, *only)[-_MAX_BRANCHED_FILES:]
            workspace = replace(workspace, partly_branched=commit, branched_files=digests)
        workspaces.WORKSPACES.put(txn, workspace.id, workspace)
        events.append(txn, workspace, [Event(time.time_ns(), "apply", commit=commit, detail=branch)])
        receipts.record(txn, request, None)
