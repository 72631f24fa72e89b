"""The two steps of every run, durable or not: prepare the command and begin its call, then execute it."""

import os
import shlex
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Literal

from avfs._api import output_reports, sandboxes
from avfs._api.calls import CallMethods, OpenCall
from avfs._api.secrets import values_for
from avfs._run.request import OnOutput, RunRequest, argv
from avfs._run.sandbox import bubblewrap, command_line, execution, lasting, masked_output, terminal
from avfs._run.sandbox.layout import Bind
from avfs._run.sandbox.process_tree import Entry
from avfs_common import mountinfo
from avfs_common.errors import FailedPrecondition, InvalidArgument, NotFound, Reason, quoted
from avfs_common.sandboxes.records import Record

LOGGED_BYTES = 16 << 10
"""How much of the end of each stream the call's record keeps, with the rest of a word that starts earlier."""
_LONGEST_WORD = 4 << 10

CAPTURED_BYTES = 32 << 20
_TIMED_OUT = 124


class OutputTail:
    """The last `limit` bytes of each of a command's streams. The listener is given all of the output."""

    def __init__(self, listener: OnOutput | None, limit: int) -> None:
        self.streams = {"stdout": bytearray(), "stderr": bytearray()}
        self.truncated = False
        self._listener = listener
        self._limit = limit

    def append(self, name: Literal["stdout", "stderr"], data: bytes) -> None:
        kept = self.streams[name]
        kept += data
        self.truncated |= len(kept) > self._limit
        del kept[: -self._limit]
        if self._listener:
            self._listener(name, data)

    def logged_text(self, name: str) -> str:
        """Return the end of a stream. It starts with a whole word, because the daemon cannot mask half of a secret."""
        kept = self.streams[name]
        before = kept[-LOGGED_BYTES - _LONGEST_WORD : -LOGGED_BYTES]
        word = before[max(map(before.rfind, b' \t\r\n"')) + 1 :]
        return ((word if len(word) < _LONGEST_WORD else b"") + kept[-LOGGED_BYTES:]).decode(errors="replace")


@dataclass(frozen=True, slots=True)
class BegunRun:
    """A command whose call has begun. Do not execute it if the call is `replayed`: an earlier attempt does that."""

    workspace: CallMethods
    call: OpenCall
    launch: command_line.Launch | Entry | None
    secrets: Mapping[str, bytes]
    timeout: float | None
    began: float = field(default_factory=time.monotonic)

    def duration_ms(self) -> float:
        """How long the run's call took. For a run that is only part of a call, the time until now."""
        return self.call.record.duration_ms or (time.monotonic() - self.began) * 1000

    def execute(
        self,
        *,
        input: bytes | str | None,
        capture: bool,
        on_output: OnOutput | None,
        controls: execution.Controls | None = None,
    ) -> tuple[int, bool, OutputTail]:
        """Run the command and fill in its call. Return the exit code, whether it timed out, and the output."""
        assert self.launch is not None, "a replayed run is not executed"
        # An interactive command keeps its terminal, where nothing is masked.
        if self.secrets and not (capture or on_output or terminal.is_interactive()):
            on_output = masked_output.pass_on
        output = OutputTail(on_output, CAPTURED_BYTES if capture else LOGGED_BYTES + _LONGEST_WORD)
        reports = output_reports.reporting(
            self.workspace._connection, self.workspace.name, self.call.id, output.streams
        )

        def take(name: Literal["stdout", "stderr"], data: bytes) -> None:
            start_reports()
            output.append(name, data)

        with reports as start_reports, masked_output.masking(take, self.secrets) as sink:
            exit_code, timed_out = execution.execute(
                self.launch,
                input=os.fsencode(input) if isinstance(input, str) else input,
                sink=sink if capture or on_output else None,
                copy=sink,
                attached=not (capture or controls),
                timeout=self.timeout,
                controls=controls,
            )
        if exit_code is None:
            bubblewrap.verify()
            cause = output.logged_text("stderr").strip() or "bwrap has said why"
            raise FailedPrecondition(f"the sandbox could not be made: {cause}", "check the extra paths")
        exit_code = _TIMED_OUT if timed_out else exit_code
        self.call.output = {"exit_code": exit_code, "timed_out": timed_out}
        self.call.output |= {name: output.logged_text(name) for name, data in output.streams.items() if data}
        if exit_code:
            self.call.error = f"timed out after {self.timeout:g} s" if timed_out else f"exit code {exit_code}"
            if isinstance(self.launch, Entry) and (lost := self.launch.reserved.cause):
                self.call.error += f" ({lost})"
        return exit_code, timed_out, output


@contextmanager
def begun(
    workspace: CallMethods,
    request: RunRequest,
    *,
    join: bool = True,
    may_enter: Callable[[Record], bool] = lambda _: True,
) -> Iterator[BegunRun]:
    """Prepare a command and begin its call, which ends with the block. A request that is refused logs no call.

    With `join`, a call that an agent's hook has opened for this run is used in the place of a new one. `may_enter` can
    keep the run out of the workspace's lasting sandbox.
    """
    bubblewrap.refuse_nesting()
    connection, info = workspace._connection, workspace.info()
    mount = str(workspace._mount_point(info))
    secrets = values_for(connection, workspace.name, request["secrets"])
    env = request["env"] | {name: os.fsdecode(value) for name, value in secrets.items()}
    rules = sandboxes.rules_for(connection, info, request)
    with ExitStack() as held:
        # A sandbox's own view of the mount would not keep the workspace from being unmounted or deleted.
        held.callback(os.close, os.open(mount, os.O_PATH | os.O_DIRECTORY))
        directory = _start_directory(workspace.name, mount, request["cwd"])
        sockets: list[Bind] = []
        if rules.user_settings and os.path.isdir(rules.daemon.mcp_servers):
            from avfs._api import mcp_calls  # Slow to load, and most users have no MCP server.

            access = held.enter_context(
                mcp_calls.open_gateway(
                    workspace, mount, env, sandbox=request["sandbox"], serve=not request["read_only"]
                )
            )
            env, sockets = access.blanked | env | access.variables, access.binds
        own_sandbox = held.enter_context(ExitStack())
        notices: list[str] = []

        def prepared(rules: command_line.Confinement) -> command_line.Launch | Entry:
            words = argv(request["command"])
            if not request["sandbox"]:
                return command_line.unconfined(words, directory, env)
            order = lasting.Order(
                workspace.name, info.id, mount, request, rules, secrets, private=True, program=words[0]
            )
            if place := lasting.enter(order, may_enter, notices.append, own_sandbox):
                return lasting.entry(*place, request["command"], os.path.relpath(directory, mount), env, sockets, held)
            rules = replace(rules, extra=[*rules.extra, *sockets])
            return command_line.confined(words, mount, directory, env, rules, held)

        # An overlay lies on the state in which its call began, so an atomic run's sandbox has to wait for that.
        launch = None if request["atomic"] else prepared(rules)
        logged = {"command": request["command"]}
        if directory != mount:
            logged["cwd"] = os.path.relpath(directory, mount)
        keeper = launch.reserved.keeper if isinstance(launch, Entry) else None
        with _call_for(workspace, request, logged, keeper, join) as call, ExitStack() as overlay:
            if launch is None and not call.replayed:
                from avfs._api import atomic_runs  # Slow to load.

                discard = request["discard_on_failure"]
                mounting = atomic_runs.overlay(workspace, mount, call, discard_on_failure=discard, notices=notices)
                launch = prepared(replace(rules, overlay=overlay.enter_context(mounting)))
            if isinstance(launch, Entry):
                launch = replace(launch, call=call.id)
            with own_sandbox:  # It ends first, so that nothing writes after the call's end.
                yield BegunRun(workspace, call, launch, secrets, request["timeout"])
        if isinstance(launch, Entry) and launch.reserved.cause:
            notices.append(f"call {call.id} was cut short, because {launch.reserved.cause}")
        workspace._notices += tuple(notices)


def failed_push(end: Callable[[], object]) -> FailedPrecondition | None:
    """End a run's call with `end`, and return the error if the call is stored and only its push has failed."""
    try:
        end()
    except FailedPrecondition as error:
        if error.reason != Reason.NOT_PUSHED:
            raise
        return error
    return None


def _call_for(
    workspace: CallMethods, request: RunRequest, logged: object, keeper: int | None, join: bool
) -> AbstractContextManager[OpenCall]:
    if request["part_of"]:
        return nullcontext(workspace._add_to_call(request["part_of"], keeper))
    return workspace.call(
        request["tool"],
        logged,
        external_id=request["external_id"],
        request_id=request["request_id"],
        if_head=request["if_head"],
        command=command if isinstance(command := request["command"], str) else shlex.join(command),
        holder_kind="run",
        keeper=keeper,
        join=join,
    )


def _start_directory(workspace: str, mount: str, cwd: str) -> str:
    directory = os.path.realpath(os.path.join(mount, cwd))
    if mountinfo.below(mount, directory) is None:
        raise InvalidArgument(f"{quoted(cwd)} is outside {workspace}")
    if not os.path.isdir(directory):
        raise NotFound(f"no folder {quoted(cwd)} in {workspace}")
    return directory
