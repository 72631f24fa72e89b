"""The timeline: beginning, ending and listing an agent's tool calls."""

import enum
import os
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Any, Literal

from avfs import _json_text, _wire
from avfs._api.base import WorkspaceHandle, boot_id, wait_for_restart
from avfs._api.current_turn import current_turn
from avfs._transport.connection import Connection
from avfs_common.errors import Conflict, Error, InvalidArgument, NotFound, Reason, Unavailable
from avfs_proto.v1 import calls_pb2 as pb
from avfs_proto.v1 import files_pb2


class CallStatus(enum.StrEnum):
    """Where a call stands. An interrupted call was ended from outside: by its deadline, Ctrl-C or a crash."""

    PENDING = "pending"
    SUCCESS = "success"
    ERROR = "error"
    INTERRUPTED = "interrupted"


_STATUS_NUMBERS = {status.value: pb.CallStatus.Value(f"CALL_STATUS_{status.name}") for status in CallStatus}
_STATUSES = {number: CallStatus(status) for status, number in _STATUS_NUMBERS.items()}
_HOLDER_KINDS = {"agent": pb.HOLDER_KIND_AGENT, "run": pb.HOLDER_KIND_RUN, "tool": pb.HOLDER_KIND_TOOL}
_REPORTED_BYTES = 64 << 10

_unanswered_attempts: dict[tuple[str, str], str] = {}
"""By workspace and request id, the attempts that may have begun a call without hearing of it."""


@dataclass(frozen=True, slots=True)
class Call:
    """One tool call, between the commits `before` and `after`."""

    id: int
    tool: str
    status: CallStatus
    input: Any
    """Decoded from JSON. If it was truncated, a string that holds the beginning of the JSON text."""
    output: Any
    error: str | None
    input_truncated: bool
    output_truncated: bool
    started: datetime
    ended: datetime | None
    duration_ms: float | None
    before: str
    after: str | None
    external_id: str | None
    deadline: datetime | None
    overlaps: tuple[int, ...]
    """The calls that were open at the same time."""
    replayed: bool = field(default=False, compare=False)
    """Set by `begin_call` and `run_detached` if an earlier attempt with the same request id began this call."""
    agent: str | None = None
    conversation: str | None = None
    turn: int | None = None
    """The number of its turn in the workspace."""
    subagent: str | None = None
    holder_kind: str | None = None
    """`agent` for a hook's call, `run`, `tool` for a tool server's, or None."""
    paths: tuple[str, ...] = ()
    """The files that the tool said it would change."""
    command: str | None = None
    """The shell command that the tool said it would run."""
    container: bool = False
    """Whether it only waited for a subagent, whose tools are calls of their own."""


@dataclass(slots=True)
class OpenCall:
    """The value of a `with ws.call(...)` block, on which the block sets the call's outcome."""

    id: int
    record: Call
    """The call as the daemon has it: pending inside the block, and ended after it."""
    output: Any = None
    error: str | None = None
    """Set it to record a failure without raising."""
    replayed: bool = False
    """Whether an earlier attempt with the same request id began this call. If so, skip the work: nothing is recorded.

    `output` and `error` are then that attempt's, unless `record` shows that it is still pending.
    """
    joined: bool = False
    """Whether this is a call that an agent's hook opened for the same tool. The hook then records its outcome."""


@dataclass(frozen=True, slots=True)
class RunningOutput:
    """What an open call has printed so far: the last 16 KiB of each stream, with secrets masked."""

    stdout: bytes
    stderr: bytes


def call_from(message: pb.Call) -> Call:
    ended = message.HasField("ended")
    return Call(
        id=message.id,
        tool=message.tool,
        status=_STATUSES[message.status],
        input=_json_text.decode(message.input),
        output=_json_text.decode(message.output),
        error=message.error or ("" if message.status == pb.CALL_STATUS_ERROR else None),
        input_truncated=message.input_truncated,
        output_truncated=message.output_truncated,
        started=_wire.moment(message.started),
        ended=_wire.moment(message.ended) if ended else None,
        duration_ms=(message.ended.ToMicroseconds() - message.started.ToMicroseconds()) / 1000 if ended else None,
        before=message.before,
        after=message.after or None,
        external_id=message.external_id or None,
        deadline=_wire.moment(message.deadline) if message.HasField("deadline") else None,
        overlaps=tuple(message.overlaps),
        agent=message.agent or None,
        conversation=message.conversation or None,
        turn=message.turn or None,
        subagent=message.subagent or None,
        holder_kind=next((kind for kind, number in _HOLDER_KINDS.items() if number == message.holder_kind), None),
        paths=tuple(map(os.fsdecode, message.paths)),
        command=message.command or None,
        container=message.container,
    )


def get_call(connection: Connection, workspace: str, number: int) -> Call:
    request = pb.GetCallRequest(workspace=workspace, id=number)
    return call_from(connection.unary("Calls/GetCall", request, pb.GetCallResponse).call)


class CallMethods(WorkspaceHandle):
    @contextmanager
    def call(
        self,
        tool: str,
        input: object = None,
        *,
        external_id: str | None = None,
        deadline: float | timedelta | None = None,
        request_id: str | None = None,
        if_head: str | None = None,
        agent: str | None = None,
        conversation: str | None = None,
        turn: int | None = None,
        subagent: str | None = None,
        paths: Iterable[str | os.PathLike[str]] = (),
        command: str | None = None,
        container: bool = False,
        holder_kind: Literal["run", "tool"] | None = None,
        join: bool = True,
        keeper: int | None = None,
    ) -> Iterator[OpenCall]:
        """Log the `with` block as one tool call, with a snapshot before and after it. Set `output` on the value.

        An exception is recorded as the call's error, and goes on. The call is interrupted by KeyboardInterrupt,
        cancellation, this process's death, or its `deadline` in seconds. `external_id` is your own id for the call.

        Python cannot skip a block, so in a retry with the same `request_id`, test `replayed` before doing the work.

        `paths` and `command` say what the tool will change or run, which tells its changes from those of parallel
        calls. A `container` only waits for other calls. With a `holder_kind`, the call owns no change by an unrelated
        process. It will also `join` the call that an agent's hook has opened for the same tool, if there is one.
        `keeper` is the id of a process whose descendants all work for this call.
        """
        request = self._begin_request(tool, input, external_id, deadline, request_id, if_head)
        request.MergeFrom(self._origin(agent, conversation, turn, subagent, paths, command, container))
        request.holder.CopyFrom(_this_process())
        if keeper:
            request.keeper.CopyFrom(request.holder)
            request.keeper.pid = keeper
        if holder_kind:
            request.holder_kind = _HOLDER_KINDS[holder_kind]
            request.may_join = join and not (external_id or request_id or if_head or deadline)
        begun = self._begin(request)
        if begun.joined:
            yield OpenCall(begun.call.id, call_from(begun.call), joined=True)
            return
        if begun.replayed:
            # The first attempt may still be at work, and only it may end the call.
            first = get_call(self._connection, self.name, begun.call.id)
            yield OpenCall(first.id, first, first.output, first.error, replayed=True)
            return
        call = OpenCall(begun.call.id, call_from(begun.call))
        with ExitStack() as held:
            try:
                if not begun.watched:
                    hold = pb.HoldCallRequest(workspace=self.name, id=call.id)
                    answers = self._connection.stream("Calls/HoldCall", hold, pb.HoldCallResponse)
                    next(held.enter_context(closing(answers)), None)
                yield call
            except BaseException as exception:
                call.error = f"{type(exception).__name__}: {_json_text.described(exception)}".removesuffix(": ")
                try:
                    self._end_block(call, interrupted=not isinstance(exception, Exception))
                except Error as failure:  # The tool's own exception matters more.
                    exception.add_note(f"avfs could not end call {call.id}: {failure.message}")
                raise
            self._end_block(call, interrupted=False)

    def begin_call(
        self,
        tool: str,
        input: object = None,
        *,
        external_id: str | None = None,
        deadline: float | timedelta | None = None,
        request_id: str | None = None,
        if_head: str | None = None,
        agent: str | None = None,
        conversation: str | None = None,
        turn: int | None = None,
        subagent: str | None = None,
        paths: Iterable[str | os.PathLike[str]] = (),
        command: str | None = None,
        container: bool = False,
    ) -> Call:
        """Take a snapshot and open a call, which outlives this process until `end_call` or its `deadline` in seconds.

        `external_id` is your own id for the call. A retry with the same `request_id` returns the first as `replayed`.
        """
        request = self._begin_request(tool, input, external_id, deadline, request_id, if_head)
        request.MergeFrom(self._origin(agent, conversation, turn, subagent, paths, command, container))
        begun = self._begin(request)
        return replace(call_from(begun.call), replayed=begun.replayed)

    def end_call(
        self,
        call: Call | int | None = None,
        output: object = None,
        *,
        error: str | None = None,
        external_id: str | None = None,
        request_id: str | None = None,
        if_head: str | None = None,
    ) -> Call:
        """Take a snapshot and end the call with that number or `external_id`. With `error`, the call has failed.

        Raises `Conflict` if the call has ended already.
        """
        if (call is None) == (external_id is None):
            raise InvalidArgument("give either the number or the external id of the call to end")
        request = self._end_request(call.id if isinstance(call, Call) else call or 0, output, error)
        request.external_id = _wire.text(external_id or "")
        request.guard.CopyFrom(_wire.guard(request_id, if_head))
        answer = self._connection.unary("Calls/EndCall", request, pb.EndCallResponse)
        self._notices = tuple(answer.notices)
        return call_from(answer.call)

    def get_call(self, call: int) -> Call:
        """Return the call with this number, as it stands now."""
        return get_call(self._connection, self.name, _wire.count("a call's number", call))

    def tool_names(self, *, after: int = 0) -> list[str]:
        """List the tools that were called, in order of name. `after` looks only at calls with a higher number."""
        request = pb.ListToolsRequest(workspace=self.name, after=_wire.count("a call's number", after))
        parts = self._connection.stream("Calls/ListTools", request, pb.ListToolsResponse)
        return [tool for part in parts for tool in part.tools]

    def report_output(self, call: int, stdout: bytes = b"", stderr: bytes = b"") -> None:
        """Say what an open call has printed so far, for those who watch it. Each report replaces the last.

        `run` does this by itself. Raises `Conflict` if the call has ended.
        """
        if not (isinstance(stdout, bytes) and isinstance(stderr, bytes)):
            raise InvalidArgument("a call's output so far must be bytes", "encode the text")
        request = pb.ReportOutputRequest(
            workspace=self.name,
            id=_wire.count("a call's number", call),
            stdout=stdout[-_REPORTED_BYTES:],
            stderr=stderr[-_REPORTED_BYTES:],
        )
        self._connection.unary("Calls/ReportOutput", request, pb.ReportOutputResponse)

    def running_output(self, call: int) -> RunningOutput:
        """Return what an open call has printed so far. Once the call has ended this is empty: see its `output`."""
        request = pb.GetOutputRequest(workspace=self.name, id=_wire.count("a call's number", call))
        answer = self._connection.unary("Calls/GetOutput", request, pb.GetOutputResponse)
        return RunningOutput(answer.stdout, answer.stderr)

    def timeline(
        self,
        *,
        status: str | None = None,
        tool: str | None = None,
        limit: int | None = None,
        search: str | None = None,
        before: int | None = None,
    ) -> list[Call]:
        """List the calls, oldest first. `limit` keeps the newest, and `before` those with a lower number.

        `search` looks in the tool, command, input, output, error and subagent, in any letter case.
        """
        request = self._timeline_request(status, tool, limit)
        request.search, request.before = _wire.text(search or ""), _wire.count("a call's number", before or 0)
        return [] if 0 in (limit, before) else list(self._calls(request))

    def follow_timeline(
        self, *, status: str | None = None, tool: str | None = None, limit: int | None = None
    ) -> Iterator[Call]:
        """Yield the calls as `timeline` does, then each as it begins and as it ends. It outlasts a daemon's restart."""
        request = self._timeline_request(status, tool, limit)
        if limit == 0:
            request.after = self.info().calls
        yield from self._follow(request)

    def _add_to_call(self, number: int, keeper: int | None) -> OpenCall:
        """Make a command part of an open call. Whoever opened the call records its outcome."""
        request = pb.BeginCallRequest(workspace=self.name, part_of=_wire.count("a call's number", number))
        if keeper:
            request.keeper.CopyFrom(_this_process())
            request.keeper.pid = keeper
        found = self._connection.unary("Calls/BeginCall", request, pb.BeginCallResponse, repeatable=True).call
        return OpenCall(found.id, call_from(found), joined=True)

    def _wait_for_end(self, number: int) -> Call:
        """Return a call once it has ended, and has been pushed if the workspace waits for that."""
        call = self._ended_call(number)
        with suppress(Conflict):  # Ending it again changes nothing, but waits for the push.
            self._connection.unary(
                "Calls/EndCall", self._end_request(number, None, None), pb.EndCallResponse, repeatable=True
            )
        return call

    def _ended_call(self, number: int) -> Call:
        if (call := get_call(self._connection, self.name, number)).status != CallStatus.PENDING:
            return call
        with closing(self._follow(pb.TimelineRequest(workspace=self.name, after=number - 1))) as calls:
            for call in calls:
                if call.id == number and call.status != CallStatus.PENDING:
                    return call
        raise NotFound(f"{self.name} was deleted before call {number} ended", reason=Reason.NO_SUCH_WORKSPACE)

    def _follow(self, request: pb.TimelineRequest) -> Generator[Call, None, None]:
        request.follow = True
        told: dict[int, CallStatus] = {}
        while True:
            try:
                for call in self._calls(request):
                    if told.get(call.id) != call.status:
                        told[call.id] = call.status
                        yield call
                return
            except Unavailable:
                wait_for_restart(self._connection)
            if request.limit:
                request.after, request.limit = min(told, default=1) - 1, 0

    def _calls(self, request: pb.TimelineRequest) -> Iterator[Call]:
        for part in self._connection.stream("Calls/Timeline", request, pb.TimelineResponse):
            yield from map(call_from, part.calls)

    def _timeline_request(self, status: str | None, tool: str | None, limit: int | None) -> pb.TimelineRequest:
        if status is not None and status not in _STATUS_NUMBERS:
            raise InvalidArgument(f"{status!r} is not a call's status", f"use one of {', '.join(CallStatus)}")
        return pb.TimelineRequest(
            workspace=self.name,
            status=_STATUS_NUMBERS[status] if status else pb.CALL_STATUS_UNSPECIFIED,
            tool=_wire.text(tool or ""),
            limit=_wire.count("a limit", limit or 0),
        )

    def _begin(self, request: pb.BeginCallRequest) -> pb.BeginCallResponse:
        """Begin a call. The attempt's id lets the daemon tell a request that is only sent again from a retry."""
        key = self.name, request.guard.request_id
        earlier_calls = 0
        if request.guard.request_id and self._daemon_knows_attempts():
            request.attempt = _unanswered_attempts.pop(key, os.urandom(16).hex())
        elif request.guard.request_id:  # Only the call's number can show a retry, unless the attempts overlap.
            earlier_calls = self.info().calls
        try:
            begun = self._connection.unary("Calls/BeginCall", request, pb.BeginCallResponse)
        except (Unavailable, KeyboardInterrupt):
            # If the call did begin, nobody is doing its work, so the next retry must take it on.
            if request.attempt:
                _unanswered_attempts[key] = request.attempt
            raise
        begun.replayed |= begun.call.id <= earlier_calls
        self._notices = tuple(begun.notices)
        return begun

    def _daemon_knows_attempts(self) -> bool:
        """False for the first release's daemon, which would take a retry with another attempt id for a new request.

        Mount ids and `Files/Stat` came with attempt ids. `Daemon/Status` would be plainer, but is only for admins.
        """
        try:
            if not self._mount_id:
                self._connection.unary("Files/Stat", files_pb2.StatRequest(revision=self.name), files_pb2.StatResponse)
        except Error as error:  # BeginCall reports any other failure itself.
            return error.reason != Reason.DAEMON_TOO_OLD
        return True

    def _begin_request(
        self,
        tool: str,
        input: object,
        external_id: str | None,
        deadline: float | timedelta | None,
        request_id: str | None,
        if_head: str | None,
    ) -> pb.BeginCallRequest:
        text, truncated = _json_text.encode(input)
        request = pb.BeginCallRequest(
            workspace=self.name,
            tool=_wire.text(tool),
            input=text,
            input_truncated=truncated,
            external_id=_wire.text(external_id or ""),
            guard=_wire.guard(request_id, if_head),
        )
        if deadline is not None:
            request.deadline.CopyFrom(_wire.duration("a deadline", deadline))
        return request

    def _origin(
        self,
        agent: str | None,
        conversation: str | None,
        turn: int | None,
        subagent: str | None,
        paths: Iterable[str | os.PathLike[str]],
        command: str | None,
        container: bool,
    ) -> pb.BeginCallRequest:
        """The fields of a request that say who makes the call, and what its tool will do."""
        return pb.BeginCallRequest(
            agent=_wire.text(agent or ""),
            conversation=_wire.text(conversation or ""),
            turn=_wire.count("a turn's number", turn or current_turn(self) or 0),
            subagent=_wire.text(subagent or ""),
            paths=map(os.fsencode, [paths] if isinstance(paths, str) else paths),
            command=_json_text.cut(command or "")[0],
            container=container,
        )

    def _end_request(self, number: int, output: object, error: str | None) -> pb.EndCallRequest:
        text, truncated = _json_text.encode(output)
        request = pb.EndCallRequest(workspace=self.name, id=_wire.count("a call's number", number), output=text)
        request.output_truncated = truncated
        if error is not None:
            request.error, error_truncated = _json_text.cut(str(error))
            request.output_truncated |= error_truncated
        return request

    def _end_block(self, call: OpenCall, *, interrupted: bool) -> None:
        request = self._end_request(call.id, call.output, call.error)
        request.interrupted = interrupted
        try:
            answer = self._connection.unary("Calls/EndCall", request, pb.EndCallResponse, repeatable=True)
            call.record = call_from(answer.call)
            self._notices += tuple(answer.notices)
        except Conflict:  # Its deadline passed, or the first of two tries got through.
            call.record = get_call(self._connection, self.name, call.id)


def _this_process() -> pb.Process:
    """Identify this process, so that a daemon on the same host can interrupt its calls when it dies."""
    try:
        return pb.Process(pid=os.getpid(), boot_id=boot_id(), pid_namespace=os.stat("/proc/self/ns/pid").st_ino)
    except OSError:  # With no /proc the daemon cannot recognise this process, and the call is held instead.
        return pb.Process(pid=os.getpid())
