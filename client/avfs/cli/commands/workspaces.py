"""The commands create, fork, list, delete and undelete."""

from __future__ import annotations

import sys

import avfs
from avfs import _wire
from avfs._api.create import IncompleteImport
from avfs.cli import key_files, options, remote_options
from avfs.cli.command import Arguments, arg, command, flag
from avfs.cli.invocation import BadUsage, Invocation
from avfs.cli.output import counted, local_time, size_text
from avfs_common.errors import quoted

_QUOTA = arg("--quota", metavar="SIZE", type=options.size, help="the most that its files and keys may hold, such as 2G")
_TTL = arg(
    "--ttl", metavar="TIME", type=options.duration, help="delete it, whatever it holds, after this long, such as 7d"
)


@command(
    arg("name", metavar="WS", help="a letter, then up to 63 letters, digits, '.', '_' or '-'"),
    arg(
        "--from",
        dest="source",
        metavar="SOURCE",
        help="a folder; a git URL; a tar, zip, saved image, .avfs, git bundle or AgentFS database; or - for stdin",
    ),
    arg("--ref", metavar="REF", help="the branch, tag or commit of a git source, or the name of a saved image"),
    key_files.option("the key of an encrypted .avfs bundle"),
    arg("--base", metavar="DIR", help="of an AgentFS overlay: the folder that it holds the changes to"),
    options.PLACEMENT,
    options.EXCLUDE,
    flag("--xattrs", "keep extended attributes, which makes each write slower"),
    options.labels("a label to list and delete it by"),
    arg("--opaque", metavar="GLOB", action="append", default=[], help="treat folders of this name as .git is treated"),
    arg("--owner", metavar="USER", help="give the mount to this user (a name, UID or UID:GID) and keep the others out"),
    flag("--all-users", "let every user into the mount, as far as modes allow: for a container with several users"),
    _QUOTA,
    arg("--history-limit", metavar="SIZE", type=options.size, help="prune its oldest commits once they hold more"),
    _TTL,
    flag("--no-audit", "do not log what programs open and change in the mount"),
    changes=True,
    example='cd "$(avfs create agent-1 --from ./repo --exclude node_modules)"',
)
def run_create(cli: Invocation, args: Arguments) -> None:
    """Prints the mount path. The source is only read, and becomes the first commit.
    If some files cannot be read, the workspace is made without them and the exit code is 1."""
    if args.exclude and args.source is None:
        raise BadUsage("--exclude needs --from")
    if args.source == "-" and sys.stdin.isatty():
        raise BadUsage("--from - needs a tar on standard input, which is a terminal")
    try:
        with cli.out.progress(f"Creating {args.name}", "entries") as progress:
            workspace = cli.client().create(
                args.name,
                sys.stdin.buffer if args.source == "-" else args.source,
                ref=args.ref,
                key=args.key,
                base=args.base,
                at=args.at,
                mount=not args.no_mount,
                exclude=args.exclude,
                xattrs=args.xattrs,
                labels=dict(args.labels),
                opaque=args.opaque,
                owner=args.owner,
                all_users=args.all_users,
                quota=args.quota,
                history_limit=args.history_limit,
                ttl=args.ttl,
                audit=not args.no_audit,
                progress=progress,
                **cli.guard,
            )
    except IncompleteImport as error:
        _print_new(cli, [error.workspace])
        for path, reason in error.reasons.items():
            cli.out.notice(f"cannot read {quoted(path)}: {reason}")
        raise
    _print_new(cli, [workspace])


@command(
    options.REVISION,
    arg("names", metavar="NEW", nargs="+", help="a name for each fork"),
    options.PLACEMENT,
    options.labels("a label for each fork"),
    _QUOTA,
    _TTL,
    arg("--remote", metavar="URL", help=f"REV is in this remote: {remote_options.WHERE}"),
    *remote_options.ACCESS,
    *remote_options.PUSHING,
    changes=True,
    example="avfs fork agent-1 try-a try-b --ttl 2h\navfs fork agent-1@green agent-2\n"
    "avfs fork template try-a --remote s3://my-bucket/agents --auto",
)
def run_fork(cli: Invocation, args: Arguments) -> None:
    """Prints each mount path. A fork of the live state includes work that no snapshot held.

    With --remote, each fork is in that remote too, and fetches its files when they are read.
    """
    if args.at is not None and len(args.names) > 1:
        raise BadUsage("--at takes a single fork")
    settings = {"at": args.at, "mount": not args.no_mount, "labels": dict(args.labels), "quota": args.quota}
    settings |= {"ttl": args.ttl, **cli.guard}
    if args.remote is None:
        remote_options.check_unused(args)
        target = cli.target(args.revision)
        forks = target.workspace.fork_many(args.names, revision=target.revision, **settings)
    else:
        settings |= remote_options.access(args) | remote_options.pushing(args)
        forks = cli.client().fork_remote_many(args.revision, args.names, args.remote, **settings)
    _print_new(cli, forks)


@command(
    options.labels("only those with this label"),
    flag("--deleted", "those that 'avfs undelete' can bring back"),
    example="avfs list --label job=nightly --json",
)
def run_list(cli: Invocation, args: Arguments) -> None:
    if args.deleted:
        _print_deleted(cli, cli.client().list_deleted(dict(args.labels)))
        return
    infos = cli.client().list(dict(args.labels))
    if args.json:
        for info in infos:
            cli.out.json(info)
        return
    rows = [
        (
            info.name,
            info.head[:12],
            counted(info.files, "file"),
            size_text(info.size),
            str(info.path or ("(idle)" if info.idle else "-")),
        )
        for info in infos
    ]
    cli.out.table(("NAME", "HEAD", "FILES", "SIZE", "PATH"), rows)
    for info in infos:
        if info.mount_error:
            state = "is not mounted yet" if info.mounting else "could not be mounted"
            cli.out.notice(f"{info.name} {state}: {info.mount_error}")


@command(
    arg("names", metavar="WS", nargs="*", default=[], help="the workspaces"),
    options.labels("in the place of names: all with this label"),
    flag("--force", "also those that are in use or have changes that no snapshot holds"),
    flag("--permanent", "keep nothing for 'avfs undelete'"),
    changes=True,
    example="avfs delete try-a try-b\navfs delete --label job=nightly --force",
)
def run_delete(cli: Invocation, args: Arguments) -> None:
    """Deletes all of them or none, and says what was unapplied. 'avfs undelete' works for a day."""
    if bool(args.names) == bool(args.labels):
        raise BadUsage("give either names or --label")
    names = [cli.workspace(name).name if name == "." else name for name in args.names]
    client = cli.client()
    cli.leave_mount()
    done = client._delete(names, dict(args.labels), args.force, args.permanent, _wire.guard(**cli.guard))
    for name in done.workspaces:
        cli.out.result({"name": name}, name if args.labels else None)
    for notice in done.notices:
        cli.out.notice(notice)


@command(
    arg("name", metavar="WS", help="the name that it had; of several, the one that was deleted last"),
    arg("--as", dest="new_name", metavar="NEW", help="give it another name, as when its own is in use again"),
    arg("--id", metavar="ID", help="choose among several by the id that 'avfs list --deleted' shows"),
    changes=True,
    example="avfs undelete agent-1\navfs undelete agent-1 --as agent-1-old",
)
def run_undelete(cli: Invocation, args: Arguments) -> None:
    """Prints the mount path. It works for a day after the delete; a gc, a purge or a full disk ends that sooner."""
    _print_new(cli, [cli.client().undelete(args.name, id=args.id, new_name=args.new_name, **cli.guard)])


def _print_deleted(cli: Invocation, found: list[avfs.DeletedWorkspace]) -> None:
    if cli.out.as_json:
        for each in found:
            cli.out.json(each)
        return
    rows = [
        (
            it.name,
            it.id[:12],
            counted(it.files, "file"),
            size_text(it.size),
            local_time(it.deleted) + " (expired)" * it.expired,
        )
        for it in found
    ]
    cli.out.table(("NAME", "ID", "FILES", "SIZE", "DELETED"), rows)


def _print_new(cli: Invocation, workspaces: list[avfs.Workspace]) -> None:
    for workspace in workspaces:
        info = workspace.info()
        cli.out.result(info, str(workspace._reported_path()) if info.path else None)
    for notice in workspaces[0].notices:
        cli.out.notice(notice)
