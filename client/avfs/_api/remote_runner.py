"""The process that the daemon starts for one request of the Sandboxes service, so that it runs no command itself.

Its stdin is a socket to the daemon, with the frames of `avfs_proto.local_socket`: an order, the request, and for a run
the client's later messages. It answers there. It is a client like any other, with the remote caller's token.
"""

import json
import os
import signal
import socket
from contextlib import ExitStack, suppress
from typing import TypedDict

from avfs._api import durable_runs, logged_command, runs, sandboxes
from avfs._api.calls import CallMethods
from avfs._api.current_turn import inside_turn
from avfs._run import request
from avfs._run.remote_steering import DaemonLink, steering
from avfs._run.request import Remote, RunRequest, Setup
from avfs._transport import cancellation
from avfs._transport.connection import Connection
from avfs_common import errors
from avfs_proto import local_socket
from avfs_proto.v1 import sandboxes_pb2 as pb
from avfs_proto.v1 import workspaces_pb2


class Order(TypedDict):
    method: str
    home: str | None
    token: str
    network: bool
    """Whether the operator allows one."""
    remote: Remote


def _serve(daemon: DaemonLink) -> None:
    order: Order = json.loads(daemon.receive())
    encoded = daemon.receive()
    if order["method"] == "Run":
        _run(daemon, order, pb.Command.FromString(encoded))
    elif order["method"] == "RunDetached":
        wanted = pb.RunDetachedRequest.FromString(encoded)
        asked = _request(order, wanted.command)
        call = durable_runs.start_runner(_workspace(order, wanted.command.workspace), wanted.id, asked)
        daemon.send(pb.RunDetachedResponse(call=call["call"], replayed=call["replayed"]))
    else:
        start = pb.StartSandboxRequest.FromString(encoded)
        idle = start.idle_timeout.ToNanoseconds() / 1e9 if start.HasField("idle_timeout") else sandboxes.IDLE_SECONDS
        setup = _setup(order, start.options, read_only=False)
        sandboxes.start(_workspace(order, start.workspace), setup, labels=start.labels, idle_timeout=idle or None)


def _run(daemon: DaemonLink, order: Order, command: pb.Command) -> None:
    workspace, asked = _workspace(order, command.workspace), _request(order, command)

    def show(name: str, data: bytes) -> None:
        daemon.send(pb.RunResponse(stdout=data) if name == "stdout" else pb.RunResponse(stderr=data))

    size = command.terminal if command.HasField("terminal") else None
    with inside_turn(workspace, command.turn), ExitStack() as held:
        run = held.enter_context(logged_command.begun(workspace, asked, join=False))
        daemon.send(pb.RunResponse(call=run.call.id))
        with steering(daemon, size) as controls:
            if run.call.replayed:
                first = runs.recorded_result(workspace._wait_for_end(run.call.id), logged_command.LOGGED_BYTES)
                show("stdout", first.stdout)
                show("stderr", first.stderr)
                end = pb.Exit(code=first.exit_code, timed_out=first.timed_out, replayed=True, truncated=first.truncated)
                milliseconds = first.duration_ms
            else:
                exit_code, timed_out, _ = run.execute(input=None, capture=False, on_output=show, controls=controls)
                end = pb.Exit(code=exit_code, timed_out=timed_out)
        unpushed = logged_command.failed_push(held.close)
    if not end.replayed:
        milliseconds = run.duration_ms()
    end.duration.FromNanoseconds(round(milliseconds * 1e6))
    end.notices.extend(workspace.notices)
    daemon.send(pb.RunResponse(exit=end), last=True)
    if unpushed:
        raise unpushed


def _workspace(order: Order, name: str) -> CallMethods:
    # The runner starts no daemon, because it must not undo `avfs daemon stop`.
    connection = Connection(None, order["home"], order["token"], start=False)
    answer = connection.unary("Workspaces/Get", workspaces_pb2.GetRequest(workspace=name), workspaces_pb2.GetResponse)
    return CallMethods(connection, answer.workspace)


def _setup(order: Order, options: pb.SandboxOptions, *, read_only: bool) -> Setup:
    setup = request.checked_setup(
        env=options.env,
        secrets=options.secrets,
        network=order["network"] and not options.no_network,
        read_only=read_only,
        bind=(),
        ro_bind=(),
        shared_cache=False,
        image=options.image or None,
        root=options.root,
        memory=options.memory or None,
        cpus=options.cpus or None,
        pids=options.pids or None,
    )
    setup["remote"] = order["remote"]
    return setup


def _request(order: Order, command: pb.Command) -> RunRequest:
    cwd = os.fsdecode(command.cwd)
    if "\0" in cwd:
        raise errors.InvalidArgument("a folder's name cannot hold a NUL character")
    asked = RunRequest(
        command=request.checked_command(command.shell or list(command.arguments)),
        tool=command.tool or "run",
        cwd=cwd.lstrip("/"),
        timeout=command.timeout.ToNanoseconds() / 1e9 or None,
        sandbox=True,
        atomic=False,
        discard_on_failure=False,
        external_id=command.external_id or None,
        request_id=command.guard.request_id or None,
        if_head=command.guard.if_head or None,
        part_of=0,
        **_setup(order, command.options, read_only=command.read_only),
    )
    return request.as_part_of(asked, command.part_of) if command.part_of else asked


def main() -> None:
    # Commands would inherit the daemon's blocked signals and its umask.
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    os.umask(0o022)
    daemon = DaemonLink(socket.socket(fileno=os.dup(0)))
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    with suppress(cancellation.Cancelled):
        try:
            _serve(daemon)
        except Exception as failure:
            error = failure if isinstance(failure, errors.Error) else errors.Error(f"the runner failed: {failure!r}")
            daemon.finish(local_socket.REFUSAL, json.dumps(errors.to_fields(error)).encode())
        else:
            daemon.finish(local_socket.END)


if __name__ == "__main__":
    main()
