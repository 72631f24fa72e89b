"""bisect and try: commands that run something in throw-away forks."""

from __future__ import annotations

from avfs.cli import options
from avfs.cli.command import Arguments, arg, command
from avfs.cli.commands.runs import COMMAND, SANDBOX, sandbox_options
from avfs.cli.invocation import Invocation


@command(
    options.WORKSPACE,
    COMMAND,
    arg("--good", metavar="N", type=options.count, help="a call after which CMD passes; by default the start"),
    arg("--bad", metavar="N", type=options.count, help="a call after which CMD fails; by default the last"),
    *SANDBOX,
    example="avfs bisect agent-1 -- pytest -x tests/test_login.py",
)
def run_bisect(cli: Invocation, args: Arguments) -> None:
    """Prints the call's number. CMD runs in the root of throw-away forks, so the workspace is untouched.
    CMD exits 125 for a state that it cannot judge. A timeout counts as a failure.
    """
    settings = sandbox_options(args)
    _clean_up_when_ended()
    found = cli.workspace(args.workspace).bisect(
        args.command,
        good=args.good,
        bad=args.bad,
        on_step=None if args.json else lambda step: cli.out.notice(f"{step.revision} {step.verdict}"),
        **settings,
    )
    cli.out.result(found, str(found.call))
    if found.before_call:
        cli.out.notice(f"it failed already when call {found.call} began, after a change outside any call")
    elif found.also_possible:
        cli.out.notice(f"skipped or overlapping calls may be the cause too: {', '.join(map(str, found.also_possible))}")
    elif not args.json:
        cli.out.notice(f"call {found.call} ({found.tool}) is the first after which the command fails")


def _clean_up_when_ended() -> None:
    """Being terminated, or losing the terminal, deletes the forks as Ctrl-C does."""
    import signal

    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
