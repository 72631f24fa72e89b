"""Running a command in a workspace as one call: `Workspace.run`."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass

from avfs._api.calls import Call, CallMethods, OpenCall
from avfs._run import request
from avfs._run.request import CommandLine, ExtraPaths, OnOutput
from avfs._wire import PathLike
from avfs_common.errors import Conflict, FailedPrecondition, Reason


@dataclass(frozen=True, slots=True)
class RunResult:
    """How a command ended, and what it printed."""

    call: int
    """The number of the run's call in the timeline."""
    exit_code: int
    """As a shell gives it: 128 + N after signal N, 127 if there is no such program. 124 after a timeout."""
    timed_out: bool
    duration_ms: float
    stdout: bytes
    """Empty unless captured."""
    stderr: bytes
    truncated: bool
    """Whether only the end of the output was kept: 32 MiB of each stream, or 16 KiB for a retry."""


class RunMethods(CallMethods):
    def run(
        self,
        command: CommandLine,
        *,
        tool: str = "run",
        cwd: PathLike = "",
        env: Mapping[str, str] | None = None,
        secrets: Iterable[str] = (),
        input: bytes | str | None = None,
        capture: bool = True,
        on_output: OnOutput | None = None,
        timeout: float | None = None,
        sandbox: bool = True,
        network: bool = True,
        read_only: bool = False,
        bind: ExtraPaths = (),
        ro_bind: ExtraPaths = (),
        shared_cache: bool = False,
        image: str | None = None,
        root: bool = False,
        memory: int | None = None,
        cpus: float | None = None,
        pids: int | None = None,
        atomic: bool = False,
        discard_on_failure: bool = False,
        call: Call | OpenCall | int | None = None,
        external_id: str | None = None,
        request_id: str | None = None,
        if_head: str | None = None,
    ) -> RunResult:
        """Run a command in the mount, in a sandbox, and log it as one call. A command that fails raises nothing.

        `command` is a shell line, or a program and its arguments. `cwd` is relative to the workspace, `input` is the
        command's stdin, and `timeout` is in seconds. `env` is added to the environment and never logged. Each name in
        `secrets` becomes a variable, whose value is masked in the output.

        With `capture=False` the command gets this process's terminal, streams and signals. `on_output` is given each
        piece of output as it comes.

        `bind` and `ro_bind` show host paths in the sandbox, writable and read-only. `shared_cache` keeps pip's, uv's
        and npm's downloads between runs. `read_only` refuses writes to the workspace too. `memory` in bytes,
        `cpus` and `pids` are limits, which raise if this host cannot enforce them. `image` names a container image to
        run in, and with `root` the workspace itself is `/`.

        With `atomic` the command works on an overlay, and its writes arrive in one step when it has ended, or not at
        all if it failed and `discard_on_failure` is set. If they conflict with writes made meanwhile, they are kept
        as a fork, and `Conflict` is raised.

        While the workspace has a lasting sandbox, the command runs there, unless it asks for what that one lacks.
        If this process cannot see the mount, the command runs on the daemon's host, given the right to do that.

        With `call`, the command is part of that open call: its changes are that call's, and it logs nothing itself.

        A retry with the same `request_id` runs nothing: it waits for the first attempt, and returns that result.
        If the workspace waits for its pushes and that fails, the error has the command's `result`.
        """
        from avfs._api import logged_command  # Slow to load, and few commands need it.

        asked = request.checked(
            command,
            tool=tool,
            cwd=cwd,
            env=env,
            secrets=secrets,
            timeout=timeout,
            sandbox=sandbox,
            network=network,
            read_only=read_only,
            bind=bind,
            ro_bind=ro_bind,
            shared_cache=shared_cache,
            image=image,
            root=root,
            memory=memory,
            cpus=cpus,
            pids=pids,
            atomic=atomic,
            discard_on_failure=discard_on_failure,
            external_id=external_id,
            request_id=request_id,
            if_head=if_head,
        )
        if call is not None:
            asked = request.as_part_of(asked, call if isinstance(call, int) else call.id)
        with ExitStack() as held:
            try:
                run = held.enter_context(logged_command.begun(self, asked))
            except FailedPrecondition as error:
                if error.reason != Reason.MOUNT_NOT_VISIBLE:
                    raise
                return self._run_remotely(asked, error, input, capture, on_output)
            if run.call.replayed:
                first = self._wait_for_end(run.call.id)
                self._notices = (f"this request id already ran as call {first.id}, so the command was not run again",)
                return recorded_result(first, logged_command.LOGGED_BYTES)
            exit_code, timed_out, output = run.execute(input=input, capture=capture, on_output=on_output)
            unpushed = logged_command.failed_push(held.close)
        stdout, stderr = (bytes(data) if capture else b"" for data in output.streams.values())
        duration = run.duration_ms()
        result = RunResult(run.call.id, exit_code, timed_out, duration, stdout, stderr, capture and output.truncated)
        return _if_pushed(result, unpushed)

    def _run_remotely(
        self,
        asked: request.RunRequest,
        unseen: FailedPrecondition,
        input: bytes | str | None,
        capture: bool,
        on_output: OnOutput | None,
    ) -> RunResult:
        from avfs._api import remote_runs

        call, end, output, unpushed = remote_runs.run(
            self, asked, unseen, input=input, capture=capture, on_output=on_output
        )
        stdout, stderr = (bytes(data) if capture else b"" for data in output.streams.values())
        truncated = end.truncated or (capture and output.truncated)
        result = RunResult(call, end.code, end.timed_out, end.duration.ToNanoseconds() / 1e6, stdout, stderr, truncated)
        return _if_pushed(result, unpushed)


def _if_pushed(result: RunResult, unpushed: FailedPrecondition | None) -> RunResult:
    """Return a command's result, or raise the failure of its push with the result in it."""
    if unpushed:
        unpushed.result = result
        raise unpushed
    return result


def recorded_result(first: Call, logged_bytes: int) -> RunResult:
    """The first attempt's result as the timeline has it, for a retry with the same request id."""
    if not isinstance(first.output, dict) or "exit_code" not in first.output:
        raise FailedPrecondition(
            f"this request ran as call {first.id}, which did not finish: {first.error}", "use a new request id"
        )
    if first.output.get("writes") == "kept":
        raise Conflict(f"this request ran as call {first.id}, whose writes did not arrive: {first.error}")
    stdout, stderr = (first.output.get(name, "").encode() for name in ("stdout", "stderr"))
    truncated = max(len(stdout), len(stderr)) >= logged_bytes
    exit_code, timed_out = first.output["exit_code"], first.output["timed_out"]
    return RunResult(first.id, exit_code, timed_out, first.duration_ms or 0.0, stdout, stderr, truncated)
