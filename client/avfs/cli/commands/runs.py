"""The command run, and the options of every command that runs something."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING, TypedDict, cast

from avfs._escaping import escaped
from avfs.cli import options
from avfs.cli.command import Arguments, Command, arg, command, flag
from avfs.cli.invocation import BadUsage, Invocation
from avfs_common.errors import Error, FailedPrecondition, quoted

if TYPE_CHECKING:
    from avfs._api.runs import RunResult

_OWN_FAILURE = 125

COMMAND = arg("command", metavar="CMD", nargs="+", help="the program and its arguments, after --")
VIEW = (
    flag("--no-network", "give the sandbox no network but its own loopback"),
    arg("--env", metavar="NAME[=VALUE]", action="append", default=[], help="set a variable, or let yours through"),
    arg("--ro-bind", metavar="PATH[:INSIDE]", action="append", default=[], help="show a host path, read-only"),
    arg("--bind", metavar="PATH[:INSIDE]", action="append", default=[], help="show a host path; writes to it last"),
    flag("--shared-cache", "keep pip's, uv's and npm's downloads for other runs that ask for this"),
)
SANDBOX = (
    flag("--no-sandbox", "run with your own rights, files and environment"),
    arg("--timeout", metavar="S", type=options.duration, help="end the whole process tree after, say, 90 or 10m"),
    *VIEW,
)
SECRET = arg("--secret", metavar="NAME", action="append", default=[], help="give it this secret as a variable")
MACHINE = (
    arg("--image", metavar="REF", help="run in this container image, with podman or Docker"),
    flag("--root", "make the workspace itself /"),
    arg("--memory", metavar="SIZE", type=options.size, help="limit memory, /tmp and home included, to, say, 2G"),
    arg("--cpus", metavar="N", type=float, help="limit CPU time to that of N processors, such as 0.5"),
    arg("--pids", metavar="N", type=options.count, help="limit the number of processes and threads"),
)


class ViewOptions(TypedDict):
    network: bool
    env: dict[str, str]
    ro_bind: list[tuple[str, str]]
    bind: list[tuple[str, str]]
    shared_cache: bool


class SandboxOptions(ViewOptions):
    sandbox: bool
    timeout: float | None


class MachineOptions(TypedDict):
    image: str | None
    root: bool
    memory: int | None
    cpus: float | None
    pids: int | None


def machine_options(args: Arguments) -> MachineOptions:
    return {"image": args.image, "root": args.root, "memory": args.memory, "cpus": args.cpus, "pids": args.pids}


def sandbox_options(args: Arguments) -> SandboxOptions:
    """Read the SANDBOX options, as `view_options` does."""
    return {"sandbox": not args.no_sandbox, "timeout": args.timeout, **view_options(args)}


def view_options(args: Arguments) -> ViewOptions:
    """Read the VIEW options. Call this before anything starts a daemon, since it refuses to run in a sandbox."""
    from avfs._run.sandbox import bubblewrap

    bubblewrap.refuse_nesting()
    return {
        "network": not args.no_network,
        "env": dict(map(variable, args.env)),
        "ro_bind": [*map(extra_path, args.ro_bind)],
        "bind": [*map(extra_path, args.bind)],
        "shared_cache": args.shared_cache,
    }


def variable(word: str) -> tuple[str, str]:
    name, equals, value = word.partition("=")
    if not equals and name not in os.environ:
        raise BadUsage(f"--env {quoted(name)}: no such variable is set")
    return name, value if equals else os.environ[name]


def extra_path(word: str) -> tuple[str, str]:
    source, colon, target = word.rpartition(":/")
    return (source, "/" + target) if colon and not os.path.exists(word) else (word, word)


class _OwnFailuresExit125:
    """Wrap a command so that every failure of avfs, bad usage included, exits 125. Other codes are the program's."""

    def __init__(self, inner: Command) -> None:
        self._inner = inner
        self.actions = inner.actions

    def run(self, name: str, summary: str, words: list[str]) -> int:
        try:
            return self._inner.run(name, summary, words)
        except SystemExit as leaving:
            if not leaving.code:
                raise
        except BrokenPipeError:
            raise
        except (Error, OSError) as error:
            message, hint = (error.message, error.hint) if isinstance(error, Error) else (str(error), "")
            print(f"avfs: {escaped(message)}" + (f"\nhint: {escaped(hint)}" if hint else ""), file=sys.stderr)
        return _OWN_FAILURE


@_OwnFailuresExit125
@command(
    options.WORKSPACE,
    COMMAND,
    arg("--tool", metavar="NAME", default="run", help="the tool's name in the timeline; by default 'run'"),
    arg("--cwd", metavar="DIR", default=".", help="the folder of the workspace to start in"),
    flag("--read-only", "refuse writes to the workspace too"),
    flag("--atomic", "work on an overlay, and let the writes arrive in one step when CMD has ended"),
    flag("--discard-on-failure", "with --atomic: drop the writes unless CMD exits 0"),
    SECRET,
    flag("--detach", "print the call's number and return; 'avfs journal' has the output"),
    arg("--id", metavar="ID", help="with --detach: the run's id, which a workspace can use once"),
    *SANDBOX,
    *MACHINE,
    changes=True,
    example="avfs run agent-1 --no-network --timeout 10m -- pytest -x",
)
def run_run(cli: Invocation, args: Arguments) -> int:
    """In the sandbox, only writes to the workspace last, and your home folder and credentials are out of sight.
    After 'avfs sandbox start', the command runs in that sandbox, and what it leaves in the background goes on.
    Exits as the command did, or 124 on a timeout, or 125 for a failure of its own.
    With --json, the command's output is in the one object that is printed.
    """
    settings = sandbox_options(args)
    if args.detach != (args.id is not None):
        raise BadUsage("--detach and --id go together")
    target = cli.live(args.workspace)
    if args.detach:
        call = target.workspace.run_detached(
            args.command,
            id=args.id,
            tool=args.tool,
            cwd=target.path(args.cwd),
            secrets=args.secret,
            read_only=args.read_only,
            atomic=args.atomic,
            discard_on_failure=args.discard_on_failure,
            **settings,
            **machine_options(args),
            **cli.guard,
        )
        cli.out.result(call, str(call.id))
        return 0
    output = {"stdout": bytearray(), "stderr": bytearray()}

    def print_json(result: RunResult) -> None:
        from dataclasses import replace

        # A retry streams nothing, and its result has the first attempt's output.
        stdout, stderr = bytes(output["stdout"]) or result.stdout, bytes(output["stderr"]) or result.stderr
        cli.out.json(replace(result, stdout=stdout, stderr=stderr))

    try:
        result = target.workspace.run(
            args.command,
            tool=args.tool,
            cwd=target.path(args.cwd),
            secrets=args.secret,
            capture=False,
            on_output=(lambda name, data: output[name].extend(data)) if args.json else None,
            read_only=args.read_only,
            atomic=args.atomic,
            discard_on_failure=args.discard_on_failure,
            **settings,
            **machine_options(args),
            **cli.guard,
        )
    except FailedPrecondition as error:
        if args.json and error.result:
            print_json(cast("RunResult", error.result))
        raise
    if args.json:
        print_json(result)
    elif result.timed_out:
        cli.out.notice(f"call {result.call} timed out, and its processes were ended")
    for notice in target.workspace.notices:
        cli.out.notice(notice)
    return result.exit_code
