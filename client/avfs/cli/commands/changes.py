"""Commands that show changes: `status`, `diff` and `show`."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

import avfs
from avfs._escaping import escaped
from avfs.cli import options
from avfs.cli.command import Arguments, arg, command, flag, one_of
from avfs.cli.invocation import BadUsage, Invocation
from avfs.cli.output import Output, counted, local_time
from avfs.cli.views import reads, remotes
from avfs.cli.views.changes import print_names, print_patch, print_stat
from avfs_common.errors import Error, Reason, quoted

if TYPE_CHECKING:
    from avfs._api.changes import Detail

_ALL = flag("--all", "do not fold opaque and git-ignored folders")
_VIEW = one_of(
    flag("--stat", "count the lines added and removed"),
    flag("--name-status", "print A, M, D or R and the path of every change"),
)


@command(options.ONLY_WORKSPACE, _ALL, options.EXCLUDE, paths=True, example="avfs status agent-1")
def run_status(cli: Invocation, args: Arguments) -> None:
    """A line for each change: A, M, D or R, a tab, and the path. '*' marks a folded folder.
    How much is unapplied, in snapshots or not, is told on stderr."""
    target = cli.live(args.workspace)
    changes = target.workspace.iter_diff(
        paths=target.paths(args.paths), exclude=args.exclude, detail="paths", fold=not (args.all or args.json)
    )
    print_names(cli.out, changes)
    _tell_unapplied(cli.out, target.workspace)
    if remote := target.workspace.remote():
        cli.out.notice(remotes.summary(remote))


@command(
    arg(
        "old", metavar="FROM", nargs="?", help="alone, WS is its head against its live state, and WS@X is X against it"
    ),
    arg("new", metavar="TO", nargs="?", help="the newer side, which may be of another workspace"),
    flag("--unapplied", "all that WS has and its source folder or parent lacks"),
    _VIEW,
    _ALL,
    options.EXCLUDE,
    paths=True,
    example="avfs diff agent-1 --unapplied\n"
    "avfs diff agent-1@green | git apply\navfs diff agent-1 agent-2 --stat -- src",
)
def run_diff(cli: Invocation, args: Arguments) -> None:
    """Prints a patch that 'git apply' takes. What a patch cannot hold is told on stderr."""
    if args.unapplied:
        _diff_unapplied(cli, args)
        return
    old = cli.target(args.old)
    new = None if args.new is None else cli.target(args.new)
    changes = old.workspace.iter_diff(
        (old.revision or old.workspace) if new else old.revision,
        (new.revision or new.workspace) if new else None,
        paths=(new if new and new.is_implied else old).paths(args.paths),
        exclude=args.exclude,
        detail=_detail(cli.out, args),
        fold=_folds(args),
    )
    _print(cli.out, args, changes)


@command(options.ONLY_REVISION, _VIEW, _ALL, options.EXCLUDE, paths=True, example="avfs show agent-1@call:7")
def run_show(cli: Invocation, args: Arguments) -> None:
    """WS alone means its head."""
    target, out = cli.target(args.revision), cli.out
    shown = target.workspace.show(
        target.revision or "head",
        paths=target.paths(args.paths),
        exclude=args.exclude,
        detail=_detail(out, args),
        fold=_folds(args),
    )
    if args.json:
        out.json(shown)
        return
    if turn := re.search(r"(?:^|@)turn:([0-9]+)$", target.revision or ""):
        title, rows = _turn_heading(target.workspace.get_turn(int(turn[1])))
    else:
        title, rows = _call_heading(shown.call) if shown.call else _commit_heading(shown.commit)
    out.line(out.styled(title, "yellow"))
    for label, value in rows.items():
        if value:
            out.line(f"{label + ':':11}{escaped(value)}")
    if shown.reads:
        reads.print_reads(out, shown.reads, target.workspace.info().opaque if _folds(args) else ())
    if shown.changes:
        out.line()
    _print(out, args, shown.changes)


def _tell_unapplied(out: Output, workspace: avfs.Workspace) -> None:
    try:
        work = workspace.unapplied()
    except Error as error:
        if error.reason != Reason.DAEMON_TOO_OLD:
            out.notice(f"cannot tell how much is unapplied: {error.message}")
        return
    # With nowhere to apply it, only the work of calls is worth a word: their snapshots hide it from the list above.
    if work and (work.folder or work.parent or workspace.info().calls):
        out.notice(f"{work.summary}; see 'avfs diff {workspace.name} --unapplied'")


def _diff_unapplied(cli: Invocation, args: Arguments) -> None:
    if args.new is not None:
        raise BadUsage("--unapplied takes one workspace; paths go after '--'")
    target, out = cli.live(args.old), cli.out
    workspace = target.workspace
    _print(out, args, workspace._unapplied_changes(target.paths(args.paths), args.exclude, _detail(out, args)))
    work = workspace.unapplied()
    if work.git_commits:
        way = f"avfs apply {workspace.name} --branch NAME" if work.folder else f"avfs export {workspace.name} DIR"
        out.notice(f"its .git also has {counted(work.git_commits, 'new commit')}, which '{way}' delivers")
    if work.git_stashes:
        out.notice(f"its .git also has stashed work; see 'avfs run {workspace.name} -- git stash list'")
    if work.ignored and not args.paths:
        shown = work.ignored if args.all else work.ignored[:3]
        more = " and more" * (shown != work.ignored)
        out.notice(f"left out {', '.join(map(quoted, shown))}{more}: ignored, as an apply would find too")


def _detail(out: Output, args: Arguments) -> Detail:
    if args.name_status or args.stat:
        return "counts" if args.stat else "paths"
    return "patch" if out.is_terminal or args.json else "binary"


def _folds(args: Arguments) -> bool:
    return not (args.all or args.name_status or args.json)


def _print(out: Output, args: Arguments, changes: Iterable[avfs.Change]) -> None:
    if args.json:
        for change in changes:
            out.json(change)
    elif args.name_status:
        print_names(out, changes)
    elif args.stat:
        print_stat(out, changes)
    else:
        print_patch(out, changes)


def _commit_heading(commit: avfs.Commit) -> tuple[str, dict[str, str]]:
    return f"commit {commit.id}", {
        "Names": ", ".join(commit.names),
        "Parents": " ".join(parent[:12] for parent in commit.parents),
        "Workspace": commit.workspace,
        "Time": local_time(commit.time),
        "Message": commit.message,
    }


def _turn_heading(turn: avfs.Turn) -> tuple[str, dict[str, str]]:
    return f"turn {turn.id}", {
        "Agent": turn.agent or "",
        "Started": local_time(turn.started),
        "Calls": ", ".join(map(str, turn.calls)),
        "Prompt": turn.prompt or "",
    }


def _call_heading(call: avfs.Call) -> tuple[str, dict[str, str]]:
    import json

    def value(content: object, truncated: bool) -> str:
        return "" if content is None else json.dumps(content, ensure_ascii=False) + " (truncated)" * truncated

    return f"call {call.id}", {
        "Tool": call.tool,
        "Status": call.status,
        "Started": local_time(call.started),
        "Duration": "" if call.duration_ms is None else f"{call.duration_ms / 1000:.3f} s",
        "Commits": f"{call.before[:12]}..{(call.after or '')[:12]}",
        "Overlaps": ", ".join(map(str, call.overlaps)),
        "Input": value(call.input, call.input_truncated),
        "Output": value(call.output, call.output_truncated),
        "Error": call.error or "",
    }
