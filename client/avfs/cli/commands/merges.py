"""Commands that merge into a workspace: `merge` and `undo`."""

from functools import partial

import avfs
from avfs.cli import options, remote_options
from avfs.cli.command import Arguments, arg, command, flag
from avfs.cli.invocation import BadUsage, Invocation
from avfs.cli.output import counted
from avfs.cli.views import merges, turns

_LAST = object()


@command(
    options.REVISION,
    arg("--into", metavar="WS", help="the workspace to change; by default the one you are in"),
    merges.RESOLUTION,
    arg("--base", metavar="REV", help="compare both sides with this commit, not with their common ancestor"),
    *merges.REPORTING,
    arg("--remote", metavar="URL", help=f"REV is in this remote: {remote_options.WHERE}"),
    *remote_options.ACCESS,
    changes=True,
    example="avfs merge agent-2 --into agent-1\navfs merge agent-2@green --into agent-1 --dry-run --patch\n"
    "avfs merge try-a --remote s3://my-bucket/agents --into template",
)
def run_merge(cli: Invocation, args: Arguments) -> None:
    """Prints a line for each change. With conflicts it prints those, changes nothing and exits 3."""
    if args.remote is None:
        remote_options.check_unused(args)
        source, target = cli.target(args.revision), cli.workspace(args.into)
        merge = partial(target.merge, source.revision or source.workspace)
    else:
        merge = partial(
            cli.workspace(args.into).merge_remote, args.revision, args.remote, **remote_options.access(args)
        )
    base = None if args.base is None else cli.target(args.base)
    merges.run(cli, args, merge, base=base and (base.revision or base.workspace), resolve=merges.resolution(args))


@command(
    options.ONLY_WORKSPACE,
    arg("call", metavar="N", nargs="?", type=options.count, help="by default the last call that is worth undoing"),
    arg("--turn", metavar="N", nargs="?", const=_LAST, help="all that followed prompt N; by default the last prompt"),
    flag("--force", "also take back the changes that may be another call's"),
    *merges.REPORTING,
    changes=True,
    example="avfs undo agent-1\navfs undo agent-1 7 --dry-run --patch\navfs undo agent-1 --turn",
)
def run_undo(cli: Invocation, args: Arguments) -> None:
    """The undo is a call too, so it can be undone. If later work conflicts, it changes nothing and exits 3.

    Without N it skips undos, calls that are undone, and calls that changed only caches and git's index.
    With --turn it takes back all of a turn's calls or none. Repeat either to walk back.
    """
    if args.turn is not None:
        _undo_turn(cli, args)
        return
    if args.call is None and (args.workspace or "").isdecimal():  # No workspace's name starts with a digit.
        args.workspace, args.call = None, int(args.workspace)
    workspace = cli.workspace(args.workspace)
    done = merges.run(cli, args, workspace.undo, call=args.call, force=args.force)
    if not args.json:
        cli.out.notice(
            f"undid call {done.undone}, as call {done.call}" if done.call else f"would undo call {done.undone}"
        )


def _undo_turn(cli: Invocation, args: Arguments) -> None:
    # The word after --turn may be the workspace, and no workspace's name starts with a digit.
    words = [str(word) for word in (args.turn, args.workspace, args.call) if word not in (None, _LAST)]
    numbers, names = [word for word in words if word.isdecimal()], [word for word in words if not word.isdecimal()]
    if len(numbers) > 1 or len(names) > 1 or "" in names:
        raise BadUsage("with --turn, give at most a workspace and the turn's number")
    workspace = cli.workspace(names[0] if names else None)
    done = merges.run(cli, args, workspace.undo_turn, turn=int(numbers[0]) if numbers else None, force=args.force)
    assert isinstance(done, avfs.UndoneTurn)
    if not args.json:
        what = f"turn {done.turn.id} ({counted(len(done.calls), 'call')})"
        prompt = f": {turns.shortened(done.turn.prompt)}" if done.turn.prompt else ""
        cli.out.notice(f"undid {what}, as call {done.call}{prompt}" if done.call else f"would undo {what}{prompt}")
