"""The `up` command, which makes a workspace from a recipe."""

import sys

from avfs.cli import options
from avfs.cli.command import Arguments, arg, command, flag, one_of
from avfs.cli.invocation import Invocation


@command(
    arg("name", metavar="WS", help="the new workspace's name"),
    arg("--file", metavar="FILE", default="avfs.toml", help="the recipe, or its folder; by default ./avfs.toml"),
    flag("--rebuild", "run the setup even if its result is cached"),
    one_of(arg("--at", metavar="DIR", help="mount it here"), flag("--no-mount", "do not mount it")),
    options.labels("a label for the new workspace"),
    changes=True,
    example="echo 'setup = [\"npm ci\"]' > avfs.toml\navfs up agent-1",
)
def run_up(cli: Invocation, args: Arguments) -> None:
    """Prints the mount's path. The setup runs once, in the sandbox, with its output on stderr. Later calls fork the
    result, until the recipe or its source changes or max_age passes. A setup that fails is not kept.

    A recipe's keys: source, ref, exclude, setup, secrets, max_age, timeout, network, shared_cache, image, root,
    all_users, and [env]."""
    workspace = cli.client().up(
        args.name,
        args.file,
        rebuild=args.rebuild,
        at=args.at,
        mount=not args.no_mount,
        labels=dict(args.labels),
        on_output=_show,
        **cli.guard,
    )
    info = workspace.info()
    cli.out.result(info, str(info.path) if info.path else None)
    for notice in workspace.notices:
        cli.out.notice(notice)


def _show(_: str, data: bytes) -> None:
    sys.stderr.buffer.write(data)
    sys.stderr.buffer.flush()
