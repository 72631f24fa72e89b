"""`run` and `run_detached` through the daemon's Sandboxes service, for a client that cannot see the mount."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from avfs import _wire
from avfs._api.base import WorkspaceHandle
from avfs._api.current_turn import current_turn
from avfs._api.logged_command import CAPTURED_BYTES, OutputTail
from avfs._api.remote_sandboxes import not_here, options_message
from avfs._run.remote_console import Console
from avfs._run.request import OnOutput, RunRequest
from avfs._transport import cancellation
from avfs_common.errors import Error, FailedPrecondition, PermissionDenied, Reason
from avfs_proto.v1 import sandboxes_pb2 as pb


def run(
    workspace: WorkspaceHandle,
    asked: RunRequest,
    unseen: Error,
    *,
    input: bytes | str | None,
    capture: bool,
    on_output: OnOutput | None,
) -> tuple[int, pb.Exit, OutputTail, FailedPrecondition | None]:
    """Run a command on the daemon's host, and return its call's number, its end, its output and any failed push.

    `unseen` is the error that says why it cannot run here.
    """
    command = _command(workspace, asked, unseen)
    command.external_id, command.turn = _wire.text(asked["external_id"] or ""), current_turn(workspace)
    command.part_of = _wire.count("a call's number", asked["part_of"])
    stdin = os.fsencode(input) if isinstance(input, str) else input
    number, end, unpushed = 0, pb.Exit(), None
    with ExitStack() as held:
        held.enter_context(_refusals_added_to(unseen))
        console = Console(held, stdin, attached=not capture, shows=not (capture or on_output))
        output = OutputTail(on_output if capture or on_output else console.show, CAPTURED_BYTES if capture else 1)
        if size := console.terminal_size():
            command.terminal.CopyFrom(size)
        first = pb.RunRequest(start=command)
        responses = workspace._connection.exchange("Sandboxes/Run", first, console.next_request, pb.RunResponse)
        try:
            for response in held.enter_context(closing(responses)):
                if response.call:
                    number = response.call
                    console.begin()
                elif response.stdout:
                    output.append("stdout", response.stdout)
                elif response.stderr:
                    output.append("stderr", response.stderr)
                elif response.stdin_taken:
                    console.note_taken(response.stdin_taken)
                elif response.HasField("exit"):
                    end = response.exit
        except Error as error:
            if (scope := cancellation.CURRENT.get()) and scope._cancelled:
                raise cancellation.Cancelled from None
            has_ended = end.HasField("duration")
            if not (has_ended and isinstance(error, FailedPrecondition) and error.reason == Reason.NOT_PUSHED):
                raise
            unpushed = error
    workspace._notices = tuple(end.notices)
    if end.replayed:
        workspace._notices = (f"this request id already ran as call {number}, so the command was not run again",)
    if asked["shared_cache"]:
        workspace._notices += ("a command on the daemon's host has no shared cache",)
    return number, end, output, unpushed


def run_detached(workspace: WorkspaceHandle, run_id: str, asked: RunRequest, unseen: Error) -> pb.RunDetachedResponse:
    request = pb.RunDetachedRequest(command=_command(workspace, asked, unseen), id=run_id)
    connection = workspace._connection
    send = connection.unary if asked["request_id"] else connection.once
    with _refusals_added_to(unseen):
        return send("Sandboxes/RunDetached", request, pb.RunDetachedResponse)


def _command(workspace: WorkspaceHandle, asked: RunRequest, unseen: Error) -> pb.Command:
    if not asked["sandbox"]:
        raise not_here(unseen, "a command on the daemon's host is always sandboxed")
    if asked["atomic"]:
        raise not_here(unseen, "an atomic run must be started on the daemon's host; from here, run in a fork and merge")
    words, timeout = asked["command"], asked["timeout"]
    return pb.Command(
        workspace=workspace.name,
        shell=_wire.text(words) if isinstance(words, str) else "",
        arguments=() if isinstance(words, str) else map(os.fsencode, words),
        cwd=os.fsencode(asked["cwd"]),
        options=options_message(asked, unseen),
        read_only=asked["read_only"],
        timeout=None if timeout in (None, float("inf")) else _wire.duration("a timeout", timeout or 0),
        tool=_wire.text(asked["tool"]),
        guard=_wire.guard(asked["request_id"], asked["if_head"]),
    )


@contextmanager
def _refusals_added_to(unseen: Error) -> Iterator[None]:
    """Without the right to run there, fail as a client always has that cannot see the mount, but name that right."""
    try:
        yield
    except Error as error:
        if isinstance(error, PermissionDenied) or error.reason == Reason.DAEMON_TOO_OLD:
            raise not_here(unseen, f"{error.message}; {error.hint}") from None
        raise
