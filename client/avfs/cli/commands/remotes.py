"""Commands for object storage: `push`, `pull` and `remote`."""

from __future__ import annotations

from argparse import BooleanOptionalAction

from avfs.cli import options, remote_options
from avfs.cli.command import Arguments, arg, command, flag, one_of
from avfs.cli.invocation import Invocation
from avfs.cli.output import counted, size_text
from avfs.cli.views.remotes import summary

_URL = arg("url", metavar="URL", nargs="?", help=f"{remote_options.WHERE}; by default the one used last")
_REMOTE = (
    *remote_options.ACCESS,
    arg("--remote-name", metavar="NAME", help="the workspace's name in the remote, if that differs"),
)


@command(
    options.ONLY_WORKSPACE,
    _URL,
    *remote_options.PUSHING,
    arg("--depth", metavar="N", type=options.count, help="send the files of only the newest N commits; 0 for all"),
    flag("--repair", "read all of the workspace in the remote, and send again what is lost or damaged"),
    flag("--allow-secrets", "go ahead even if a secret would go along"),
    *_REMOTE,
    changes=True,
    example="avfs push agent-1 s3://my-bucket/agents --auto\navfs push agent-1",
)
def run_push(cli: Invocation, args: Arguments) -> None:
    """Snapshots, sends what the remote lacks, and prints the commit. Exits with 3 if another host owns the workspace.
    The URL, its options and key, and credentials from the usual variables are remembered."""
    workspace = cli.workspace(args.workspace)
    with cli.out.progress(f"Pushing {workspace.name}", "objects") as progress:
        pushed = workspace.push(
            args.url,
            **remote_options.pushing(args),
            repair=args.repair,
            depth=args.depth,
            allow_secrets=args.allow_secrets,
            **remote_options.access(args),
            remote_name=args.remote_name,
            progress=progress,
            **cli.guard,
        )
    cli.out.result(pushed, pushed.head)
    if pushed.repaired:
        cli.out.notice("the remote had lost part of the workspace, which has been sent again")
    if cli.out.is_terminal and not args.json:
        cli.out.notice(f"sent {counted(pushed.objects, 'object')}, {size_text(pushed.size)}")


@command(
    options.WORKSPACE,
    _URL,
    one_of(
        flag("--take-over", "become its owner, so that the old owner can no longer push"),
        flag("--if-lapsed", "take over if the owner's lease has lapsed, and otherwise exit with 3"),
    ),
    arg(
        "--standby", action=BooleanOptionalAction, help="from now on keep pulling, and take over once the lease lapses"
    ),
    flag("--lazy", "mount at once; files are fetched when they are read, and in the background"),
    *_REMOTE,
    options.PLACEMENT,
    changes=True,
    example='cd "$(avfs pull agent-1 s3://my-bucket/agents --take-over --lazy)"',
)
def run_pull(cli: Invocation, args: Arguments) -> None:
    """Makes the workspace or brings it up to date, and prints its mount path. Work that only this host has is kept
    as a fork."""
    name = cli.workspace(".").name if args.workspace == "." else args.workspace
    with cli.out.progress(f"Pulling {name}", "objects") as progress:
        workspace = cli.client().pull(
            name,
            args.url,
            take_over=args.take_over,
            if_lapsed=args.if_lapsed,
            standby=args.standby,
            lazy=args.lazy,
            **remote_options.access(args),
            remote_name=args.remote_name,
            at=args.at,
            mount=not args.no_mount,
            progress=progress,
            **cli.guard,
        )
    info = workspace.info()
    cli.out.result(info, str(info.path) if info.path else None)
    for notice in workspace.notices:
        cli.out.notice(notice)


@command(
    options.ONLY_WORKSPACE,
    flag("--forget", "drop the link to the remote, where nothing is deleted"),
    changes=True,
    example="avfs remote agent-1 --json",
)
def run_remote(cli: Invocation, args: Arguments) -> int:
    """Says how far behind the remote is. Exits with 1 if there is none, or if the last push failed."""
    workspace = cli.workspace(args.workspace)
    if args.forget:
        url = workspace.forget_remote(**cli.guard)
        cli.out.result({"url": url}, url)
        return 0
    remote = workspace.remote()
    if remote is None:
        cli.out.notice(f"{workspace.name} has no remote; 'avfs push {workspace.name} URL' gives it one")
        return 1
    cli.out.result(remote, summary(remote))
    return 1 if remote.error else 0
