"""The daemon's steps around the store's maintenance: pruning, purging and making a backup."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, NamedTuple

from avfs_common.errors import Damaged, Error, FailedPrecondition, InvalidArgument, NoSpace, NotFound
from avfs_daemon.core import Core
from avfs_daemon.jobs.gc import Dropped, Limits
from avfs_daemon.lifecycle import guards
from avfs_daemon.workflows.remote_space import RemotePrune, RemotePurges
from avfs_daemon.workspace.operations.purge import ForgetPurged
from avfs_store.db import free_space
from avfs_store.db.database import Database
from avfs_store.db.pacing import Pace
from avfs_store.history.workspaces import Workspace
from avfs_store.maintenance import compact
from avfs_store.maintenance.check import Problem
from avfs_store.maintenance.purge import Purge, family_of
from avfs_store.records import events, receipts
from avfs_store.records.receipts import Conditions

_MAX_HOLDERS_NAMED = 10


class PurgeReport(NamedTuple):
    plan: Purge
    family: list[Workspace]
    refusal: Error | None  # set if nothing was purged, because the same bytes are elsewhere too
    remotes: Sequence[str] = ()


def prune(
    core: Core,
    workspace: Workspace | None,
    limits: Limits,
    pace: Pace,
    request: Conditions,
    *,
    dry_run: bool,
    remote: bool = False,
) -> tuple[Dropped, list[str]] | None:
    """Prune one workspace or all, by `limits` or else by the configured policy. Returns None for a retry.

    With `remote`, the result also has the URLs of the remotes that have been pruned.
    """
    if min(limits) < 0:
        raise InvalidArgument("an age cannot be negative")
    if limits.history and workspace is None:
        raise InvalidArgument("a history limit is for one workspace", "name it, or give --budget for the whole store")
    if not any(limits) and not any(limits := core.gc_job.policy):
        raise InvalidArgument(
            "nothing says what to prune, and by default all is kept",
            "give --older-than, --keep or --budget, or set [retention] in config.toml",
        )
    remotes = RemotePrune(core, workspace, pace) if remote else None
    with core.gc_job.turn:
        if not _should_run(core.db, workspace, request):
            return None
        dropped = core.gc_job.prune(limits, {workspace.id} if workspace else None, pace, dry_run=dry_run)
        if not dry_run:
            core.queries.drop_outdated()
            if remotes:
                remotes.execute()
            _write_receipt(core.db, request)
    if remotes and not dry_run:
        core.pin_release.run(pace)  # An earlier pin would keep what has just been pruned.
    return dropped, remotes.urls if remotes else []


def purge(
    core: Core,
    workspace: Workspace,
    path: bytes,
    pace: Pace,
    request: Conditions,
    *,
    force: bool,
    dry_run: bool,
    remote: bool = False,
) -> PurgeReport | None:
    """Remove every version of a path from a workspace and its relatives. Returns None for a retry."""
    if not path:
        raise InvalidArgument("the root of a workspace cannot be purged", "delete it, and run 'avfs gc --compact'")
    with core.gc_job.turn:
        if not _should_run(core.db, workspace, request):
            return None
        save_all(core)
        family = family_of(core.db, workspace)
        remotes = RemotePurges(core, family, pace) if remote else None
        urls, elsewhere = (remotes.urls, list(remotes.states())) if remotes else ([], [])
        with core.supervisor.holding(*family):
            for member in family:
                core.supervisor.live_state(member)
            plan = Purge(core.db, family, path, pace, elsewhere)
            if remotes:
                remotes.add_holders(plan, path)
            if dry_run:
                return PurgeReport(plan, family, None, urls)
            if plan.holders and not force:
                return PurgeReport(plan, family, _refusal(plan))
            plan.execute()
            for member in family:
                core.supervisor.perform(member, ForgetPurged(path))
        _drop_caches(core, {holder.workspace for holder in plan.holders})
        if remotes:
            remotes.execute(plan, force=force)
        _write_receipt(core.db, request)
    return PurgeReport(plan, family, None, urls)


@contextmanager
def backup(core: Core) -> Iterator[tuple[IO[bytes], int]]:
    """Copy the store to a file with no name, so that a slow client holds no transaction open. Gives it and its size."""
    save_all(core, strict=True)
    compact.check_room(core.db.path, bytes_in_use(core.db))
    with tempfile.TemporaryFile(dir=core.db.path) as copy:
        core.db.copy_to(copy.fileno())
        size = copy.seek(0, 2)
        log_event(core.db, "backup", f"{size} bytes")
        copy.seek(0)
        yield copy, size


def save_all(core: Core, *, strict: bool = False) -> None:
    """Save every live state. Unless `strict`, skip what cannot be saved: a full disk must not stop making room."""
    for workspace in core.workspaces():
        with suppress(NotFound if strict else Error):
            core.supervisor.live_state(workspace)


def check_save_logs(core: Core, *, repair: bool) -> list[Problem]:
    """Put what the save logs hold into the store, and list the damaged ones. `repair` keeps their sound part."""
    problems = []
    for workspace in core.workspaces():
        with suppress(Error):  # A full disk is no damage, and a deleted workspace has none.
            try:
                core.supervisor.store_save_log(workspace)
            except Damaged as error:
                problems.append(Problem(error.message, workspace.name))
                if repair:
                    with core.supervisor.holding(workspace):
                        core.supervisor.store_save_log(workspace, accept_damage=True)
                        if core.supervisor.mount_error(workspace):
                            core.supervisor.remount(workspace)
    return problems


def bytes_in_use(db: Database) -> int:
    with db.read() as txn:
        return free_space.in_use(txn)


def log_event(db: Database, kind: str, detail: str) -> None:
    """Log an event of the whole store, if there is room."""
    with suppress(NoSpace), db.write() as txn:
        events.log_for_store(txn, kind, detail)


def _refusal(plan: Purge) -> Error:
    places = [holder.describe() for holder in plan.holders[:_MAX_HOLDERS_NAMED]]
    more = f", and {len(plan.holders) - len(places)} more" if len(plan.holders) > len(places) else ""
    return FailedPrecondition(
        f"the same bytes are also in {', '.join(places)}{more}",
        "nothing has changed; --dry-run lists them all, and --force purges them there too",
    )


def _drop_caches(core: Core, names: set[str]) -> None:
    """Have the daemon and the named workspaces forget the bytes that they have read."""
    core.reader.forget_chunks()
    core.queries.drop_outdated()
    for workspace in core.workspaces():
        if workspace.name in names:
            with suppress(NotFound):
                core.supervisor.perform(workspace, ForgetPurged())


def _should_run(db: Database, workspace: Workspace | None, request: Conditions) -> bool:
    """Check a request's guard. Returns False if the request is a retry of one that has been done."""
    if guards.earlier_result(db, request) is not None:
        return False
    if workspace is not None:
        guards.check_head(db, workspace, request)
    elif request.if_head:
        raise InvalidArgument("an expected head needs a workspace")
    return True


def _write_receipt(db: Database, request: Conditions) -> None:
    with db.write() as txn:
        receipts.record(txn, request, None)
