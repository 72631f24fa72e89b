"""The `bucket` commands, which act on a whole remote."""

from __future__ import annotations

from datetime import UTC, datetime

import avfs
from avfs._escaping import escaped
from avfs.cli import options, remote_options
from avfs.cli.command import Arguments, arg, command, flag
from avfs.cli.invocation import BadUsage, Invocation
from avfs.cli.output import counted, local_time, size_text
from avfs.cli.remote_options import ACCESS

_URL = arg("url", metavar="URL", help=remote_options.WHERE)


@command(
    _URL,
    options.labels("only those with this label"),
    *ACCESS,
    example="avfs bucket list s3://my-bucket/agents --label job=nightly",
)
def run_bucket_list(cli: Invocation, args: Arguments) -> None:
    """Prints each workspace with its head, its last push, its owner, the owner's lease and its labels."""
    found = cli.client().list_bucket(args.url, dict(args.labels), **remote_options.access(args))
    rows = [
        (
            each.name,
            each.head[:12],
            local_time(each.pushed),
            each.owner,
            _lease(each),
            ",".join(f"{key}={value}" for key, value in each.labels.items()) or "-",
        )
        for each in found
    ]
    cli.out.listing(found, ("NAME", "HEAD", "PUSHED", "OWNER", "LEASE", "LABELS"), rows)


def _lease(workspace: avfs.RemoteWorkspace) -> str:
    return "-" if workspace.lease_end is None else "held" if workspace.lease_end > datetime.now(UTC) else "lapsed"


@command(
    _URL,
    arg("names", metavar="WS", nargs="*", default=[], help="the workspaces' names there"),
    options.labels("in the place of names: all with this label"),
    flag("--force", "also those on which another host holds a lease"),
    *ACCESS,
    changes=True,
    example="avfs bucket delete s3://my-bucket/agents try-a try-b\navfs bucket delete fleet --label job=nightly",
)
def run_bucket_delete(cli: Invocation, args: Arguments) -> None:
    """It cannot be undone. Copies on hosts stay, and so do forks. 'avfs bucket gc' then frees the space."""
    if bool(args.names) == bool(args.labels):
        raise BadUsage("give either names or --label")
    deleted = cli.client().delete_from_bucket(
        args.url, args.names, labels=dict(args.labels), force=args.force, **remote_options.access(args), **cli.guard
    )
    for name in deleted:
        cli.out.result({"name": name}, name if args.labels else None)


@command(
    _URL,
    arg(
        "--grace",
        metavar="TIME",
        type=options.duration_or_zero,
        help="spare new packs, and what a silent host had yet to fetch, for this long; by default 1d",
    ),
    flag("--dry-run", "say what would be freed, and change nothing"),
    *ACCESS,
    example="avfs bucket gc s3://my-bucket/agents\navfs bucket gc fleet --grace 1h",
)
def run_bucket_gc(cli: Invocation, args: Arguments) -> None:
    """Frees what no workspace there needs, and merges small packs. Other hosts can push and read meanwhile."""
    done = cli.client().gc_bucket(args.url, grace=args.grace, dry_run=args.dry_run, **remote_options.access(args))
    verb, left = ("would free", "would be left") if args.dry_run else ("freed", "is left")
    cli.out.result(done, f"{verb} {size_text(done.freed)}; {size_text(done.size)} {left}")
    if done.waiting:
        cli.out.notice(f"{size_text(done.waiting)} more is unused, but younger than the grace; --grace shortens that")


@command(
    _URL,
    arg("names", metavar="WS", nargs="*", default=[], help="the workspaces' names there; by default all"),
    flag("--quick", "do not download the files' bytes: find lost packs, but not damaged ones"),
    *ACCESS,
    example="avfs bucket check s3://my-bucket/agents",
)
def run_bucket_check(cli: Invocation, args: Arguments) -> int:
    """Reads and verifies all that the workspaces need. Prints each that is damaged, and then exits with 1."""
    done = cli.client().check_bucket(args.url, args.names, quick=args.quick, **remote_options.access(args))
    cli.out.result(
        done, None if done.damaged else f"{counted(done.workspaces, 'workspace')} checked, and no problem found"
    )
    for problem in () if args.json else done.problems:
        cli.out.line(escaped(f"{problem.workspace}: {problem.message}"))
    if done.damaged:
        cli.out.notice(
            f"{done.damaged:,} of {counted(done.workspaces, 'workspace')} cannot be pulled whole; "
            "on each one's owner, run 'avfs push WS --repair'"
        )
    return 1 if done.damaged else 0


@command(_URL, *ACCESS, example="avfs bucket upgrade s3://my-bucket/agents")
def run_bucket_upgrade(cli: Invocation, args: Arguments) -> None:
    """Prints the remote's format. Afterwards space can be freed there, and hosts with an older avfs can no longer push
    or pull, so upgrade them first. It cannot be taken back, and is safe to repeat."""
    version = cli.client().upgrade_bucket(args.url, **remote_options.access(args))
    cli.out.result({"url": args.url, "format": version}, str(version))
