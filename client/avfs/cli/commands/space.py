"""Commands that manage the store's space: `gc`, `usage`, `evict`, `prune`, `purge` and `backup`."""

import os

from avfs._escaping import escaped_path
from avfs.cli import options
from avfs.cli.command import Arguments, arg, command, flag
from avfs.cli.invocation import Invocation
from avfs.cli.output import counted, size_text
from avfs_common.errors import InvalidArgument

_SOME_WORKSPACE = arg("workspace", metavar="WS", nargs="?", help="only this workspace; by default all")
_FORCE = flag("--force", "stop the daemon although programs are using its mounts")
_DRY_RUN = flag("--dry-run", "say what would go, and change nothing")
_STOPPING = "this needs the daemon stopped; if one is running, it is stopped and started again, with its mounts"


@command(flag("--compact", "also give the space back to the host"), _FORCE, example="avfs gc\navfs gc --compact")
def run_gc(cli: Invocation, args: Arguments) -> None:
    """The daemon also does this by itself. With --compact it is stopped meanwhile, and every workspace is remounted."""
    client = cli.client(start=not args.compact)
    if args.compact:
        cli.out.notice(_STOPPING)
    done = client.gc(compact=args.compact, force=args.force)
    freed = f"freed {size_text(done.freed)} in {counted(done.objects, 'object')}"
    cli.out.result(done, f"{freed}; {size_text(done.stored)} in use, in a file of {size_text(done.file_size)}")


@command(
    _SOME_WORKSPACE,
    arg("--calls", metavar="N", type=options.count, default=5, help="how many of the costliest calls to name"),
    example="avfs usage\navfs usage agent-1 --calls 20",
)
def run_usage(cli: Invocation, args: Arguments) -> None:
    """ALONE is the stored size of what no other workspace holds: about what deleting it would free."""
    found = cli.client().usage(_name(cli, args), calls=args.calls)
    stored = f"{size_text(found.stored)} stored, in a file of {size_text(found.file_size)}"
    stored += f"; {size_text(found.evicted)} evicted" if found.evicted else ""
    cli.out.result(found, f"{size_text(found.logical)} of live files; {stored}")
    if args.json:
        return
    rows = [(row.name, size_text(row.logical), f"{row.files:,}", size_text(row.exclusive)) for row in found.workspaces]
    if any(row.remote_only for row in found.workspaces):
        longer = [(*cells, size_text(row.remote_only)) for cells, row in zip(rows, found.workspaces, strict=True)]
        cli.out.table(("WORKSPACE", "LOGICAL", "FILES", "ALONE", "ONLY IN REMOTE"), longer)
    else:
        cli.out.table(("WORKSPACE", "LOGICAL", "FILES", "ALONE"), rows)
    if found.calls:
        cli.out.line()
        costs = [(f"{cost.workspace}@call:{cost.call}", cost.tool, size_text(cost.stored)) for cost in found.calls]
        cli.out.table(("CALL", "TOOL", "ADDED"), costs)


@command(
    _SOME_WORKSPACE,
    arg("--budget", metavar="SIZE", type=options.size, help="stop once the store fits; by default all goes that can"),
    _DRY_RUN,
    example="avfs evict --budget 20G\navfs evict agent-1 --dry-run",
)
def run_evict(cli: Invocation, args: Arguments) -> None:
    """Each file is first verified in the remote. It is fetched again when read, and 'avfs pull WS' brings all back."""
    done = cli.client().evict(_name(cli, args), budget=args.budget, dry_run=args.dry_run)
    what = f"{'would evict' if args.dry_run else 'evicted'} {size_text(done.freed)} in {counted(done.chunks, 'chunk')}"
    cli.out.result(done, f"{what}; {size_text(done.stored)} in use{' then' if args.dry_run else ''}")
    for reason in done.skipped:
        cli.out.notice(f"left out {reason}")
    if done.unverified:
        cli.out.notice(f"kept {size_text(done.unverified)} that the remote has lost; run 'avfs push WS --repair'")
    if done.over_budget:
        cli.out.notice(f"what must stay is {size_text(done.over_budget)} over the budget; only pushed files can go")


@command(
    _SOME_WORKSPACE,
    arg("--older-than", metavar="AGE", type=options.duration, help="drop commits older than this"),
    arg("--keep", metavar="N", type=options.count, help="keep each workspace's newest N; alone, drop the rest"),
    arg("--budget", metavar="SIZE", type=options.size, help="drop the oldest until the store fits"),
    arg("--history-limit", metavar="SIZE", type=options.size, help="drop WS's oldest until the rest hold no more"),
    arg("--events-older-than", metavar="AGE", type=options.duration, help="drop file events older than this"),
    arg("--keep-events", metavar="N", type=options.count, help="keep the newest N events; alone, drop the rest"),
    flag("--remote", "also in the remotes of the workspaces that this host owns; 'avfs bucket gc' frees the space"),
    _DRY_RUN,
    changes=True,
    example="avfs prune --older-than 30d --keep 100 --dry-run\navfs prune --budget 20G",
)
def run_prune(cli: Invocation, args: Arguments) -> None:
    """Prints each pruned commit. Heads, named snapshots and merge bases stay. With no limit, [retention] applies."""
    limits = {
        name: getattr(args, name)
        for name in ("older_than", "keep", "budget", "history_limit", "events_older_than", "keep_events")
    }
    done = cli.client().prune(_name(cli, args), **limits, remote=args.remote, dry_run=args.dry_run, **cli.guard)
    if args.json:
        cli.out.json(done)
        return
    for commit in done.commits:
        cli.out.line(commit)
    what = f"{counted(len(done.commits), 'commit')} ({size_text(done.freed)}) and {counted(done.events, 'file event')}"
    cli.out.notice(f"{'would prune' if args.dry_run else 'pruned'} {what}")
    for url in () if args.dry_run else done.remotes:
        cli.out.notice(f"pruned in the remote too; 'avfs bucket gc {url}' frees the space there")
    if done.over_budget:
        cli.out.notice(f"what must stay is {size_text(done.over_budget)} over the budget; see 'avfs usage'")


@command(
    options.WORKSPACE,
    arg("path", metavar="PATH", help="a file, or a folder with all below it"),
    flag("--force", "purge the same bytes from other paths and workspaces too"),
    flag("--remote", "also in its remote, with the forks that other hosts have pushed there"),
    _DRY_RUN,
    changes=True,
    example="avfs purge agent-1 .env && avfs gc --compact",
)
def run_purge(cli: Invocation, args: Arguments) -> None:
    """Every version goes, from the workspace, its forks, their commits, calls and prompts. It cannot be undone."""
    target = cli.live(args.workspace)
    path = target.paths([args.path])[0]
    done = cli.client().purge(
        target.workspace.name, path, force=args.force, remote=args.remote, dry_run=args.dry_run, **cli.guard
    )
    what = f"{counted(done.versions, 'version')} and {counted(done.calls, 'call record')}"
    if done.turns:
        what = f"{what.replace(' and', ',')} and {counted(done.turns, 'prompt')}"
    cli.out.result(
        done, f"{'would purge' if args.dry_run else 'purged'} {what} in {', '.join([*done.workspaces, *done.remotes])}"
    )
    for holder in () if args.json else done.holders:
        record = (
            f"call {holder.call}" if holder.call else f"turn {holder.turn}" if holder.turn else f"event {holder.event}"
        )
        cli.out.line(f"also in {holder.workspace}: {escaped_path(holder.path or record)}")
    for name in () if args.json else done.forgotten:
        cli.out.line(f"and the deleted workspace {name}, which then cannot be brought back")
    if not args.dry_run:
        cli.out.notice("the bytes stay in the store's file until 'avfs gc --compact', and in earlier backups")
        beyond = "other hosts have pulled" if args.remote else "was pushed, without --remote,"
        cli.out.notice(f"a purge cannot reach what {beyond} or what was exported")


@command(
    arg("file", metavar="FILE", help="a new file; with --restore, an earlier backup"),
    flag("--restore", "check FILE and make it the store; the present store is kept beside it"),
    flag("--accept-damage", "with --restore, take all that is sound from a damaged backup"),
    _FORCE,
    example="avfs backup /backups/avfs.mdb\navfs backup --restore /backups/avfs.mdb",
)
def run_backup(cli: Invocation, args: Arguments) -> None:
    """The whole store at one moment, unsnapshotted work included. Workspaces can be used meanwhile."""
    if args.restore:
        cli.out.notice(_STOPPING)
        kept = cli.client(start=False).restore_backup(args.file, force=args.force, accept_damage=args.accept_damage)
        cli.out.result({"kept": kept}, f"restored; the earlier store is in {kept}" if kept else "restored")
        return
    if args.force or args.accept_damage:
        raise InvalidArgument("--force and --accept-damage go with --restore", "to make a backup, name a new file")
    notices: list[str] = []
    with cli.out.progress("Backing up", "MiB") as progress:
        size = cli.client().backup(args.file, progress=progress, on_notice=notices.append)
    for notice in notices:
        cli.out.notice(notice)
    path = os.path.abspath(args.file)
    cli.out.result({"path": path, "size": size}, path)


def _name(cli: Invocation, args: Arguments) -> str | None:
    return None if args.workspace is None else cli.workspace(args.workspace).name
