"""The Calls service: beginning, holding, ending and listing tool calls."""

import posixpath
import time
from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from avfs_common.errors import Conflict, Error, InvalidArgument, Reason, Unavailable
from avfs_common.masking import Masker
from avfs_daemon.auth.required_access import rule
from avfs_daemon.lifecycle import guards
from avfs_daemon.secrets import scan, vault
from avfs_daemon.services import messages
from avfs_daemon.services.base import Caller, Service, batches, conditions
from avfs_daemon.services.following import follow
from avfs_daemon.system import processes
from avfs_daemon.system.running_output import Tails
from avfs_daemon.workflows import journals, turns
from avfs_daemon.workflows.timeline import CallFilter, Timeline, find_call
from avfs_daemon.workspace.operations.calls import AddToCall, BeginCall, EndCall, JoinCall
from avfs_proto.v1 import calls_pb2 as api
from avfs_store.db.pacing import ahead_of_upkeep
from avfs_store.history import calls, names, revisions
from avfs_store.history.calls import Call, Helper, HolderKind, Origin, Status, Watch
from avfs_store.history.workspaces import Workspace

_MAX_ATTEMPT_BYTES = 64
_MAX_REPORT_BYTES = 64 << 10
_TOOLS_IN_A_MESSAGE = 1000


class Calls(Service):
    descriptor = api.DESCRIPTOR.services_by_name["Calls"]

    @rule(writes="workspace")
    def begin_call(self, request: api.BeginCallRequest, caller: Caller) -> api.BeginCallResponse:
        if request.part_of:
            adding = AddToCall(request.part_of, _watch(request).keepers)
            call = self.core.supervisor.perform(self.core.workspace(request.workspace), adding)
            return api.BeginCallResponse(call=messages.call(call), watched=True, joined=True)
        if not request.tool:
            raise InvalidArgument("a call needs the name of its tool")
        names.check_length("the tool's name", request.tool, calls.MAX_LABEL_BYTES)
        names.check_length("the external id", request.external_id, calls.MAX_LABEL_BYTES)
        masker = vault.masker(self.core.db)
        text, truncated = calls.bounded_json("input", masker.json_text(request.input))
        watch, attempt = _watch(request), request.attempt
        names.check_length("the attempt", attempt, _MAX_ATTEMPT_BYTES)
        # A retry may come from another process, so these are no part of the request's fingerprint.
        request.ClearField("holder")
        request.ClearField("keeper")
        request.ClearField("attempt")
        workspace = self.core.workspace(request.workspace)
        origin = self._origin(workspace, request, masker)
        if request.may_join and watch.pid and (joined := self._join(workspace, request.tool, text, origin, watch)):
            return api.BeginCallResponse(call=messages.call(joined), watched=True, joined=True)
        operation = BeginCall(
            masker.text(request.tool), watch, text, truncated or request.input_truncated, request.external_id, origin
        )
        warnings = scan.Warnings(self.core.db, workspace)
        guard = conditions(request.guard, request)
        perform = partial(guards.perform_once, self.core.db, self.core.supervisor, workspace)
        try:
            call, replayed = perform(operation, guard, attempt)
        except Error as error:
            if error.reason != Reason.WORKER_TOO_OLD:
                raise
            # An older worker logs the call by its own rules.
            call, replayed = perform(replace(operation, origin=None, watch=replace(watch, keepers=())), guard, attempt)
        if watch.deadline or watch.pid:
            self.core.stale_calls.watch()
        if replayed and revisions.find_call(self.core.reader, workspace, call.number).status != Status.PENDING:
            # The caller takes this answer for the call's end, which the first attempt may have failed to push.
            self.core.pushes.wait_for(workspace.name)
        return api.BeginCallResponse(
            call=messages.call(call), watched=bool(watch.pid), notices=warnings.texts(), replayed=replayed
        )

    def _join(self, workspace: Workspace, tool: str, text: str, origin: Origin, watch: Watch) -> Call | None:
        with self.core.db.read() as txn:
            if not any(call.holder_kind == HolderKind.AGENT for call in calls.pending(txn, workspace.id)):
                return None
        helper = Helper(watch.pid, watch.pid_start, origin.holder_kind, origin.command)
        return self.core.supervisor.perform(workspace, JoinCall(tool, text, helper, watch.keepers))

    def _origin(self, workspace: Workspace, request: api.BeginCallRequest, masker: Masker) -> Origin:
        for label in ("agent", "conversation", "subagent"):
            names.check_length(f"the {label}", getattr(request, label), calls.MAX_LABEL_BYTES)
        agent, conversation = masker.text(request.agent), masker.text(request.conversation)
        turn = turns.of_call(self.core, workspace, request.turn, agent, conversation)
        kinds = (kind for kind, number in messages.HOLDER_KINDS.items() if number == request.holder_kind)
        paths = tuple(posixpath.normpath(path).lstrip(b"/") for path in request.paths if path)
        return Origin(
            agent=agent or (turn.agent if turn else ""),
            conversation=conversation or (turn.conversation if turn else ""),
            turn=turn.number if turn else 0,
            subagent=masker.text(request.subagent),
            holder_kind=next(kinds, HolderKind.PLAIN),
            paths=paths if sum(map(len, paths)) <= calls.MAX_TEXT_BYTES else (),
            command=calls.bounded_text(masker.text(request.command))[0],
            container=request.container,
            read_only=request.read_only,
        )

    @rule(writes="workspace", commits=True)
    def end_call(self, request: api.EndCallRequest, caller: Caller) -> api.EndCallResponse:
        workspace = self.core.workspace(request.workspace)
        self.core.stale_calls.sweep(workspace.id)
        masker, warnings = vault.masker(self.core.db), scan.Warnings(self.core.db, workspace)
        output, output_cut = calls.bounded_json("output", masker.json_text(request.output))
        error, error_cut = calls.bounded_text(masker.text(request.error))
        status = (
            Status.INTERRUPTED if request.interrupted else Status.ERROR if request.HasField("error") else Status.SUCCESS
        )
        number = find_call(self.core.reader, workspace, request.id, request.external_id).number
        operation = EndCall(number, status, output, error, output_cut or error_cut or request.output_truncated)
        try:
            call = self.core.supervisor.perform(workspace, operation, conditions(request.guard, request))
        except Conflict as refusal:
            if refusal.reason == Reason.CALL_ENDED:
                # To a caller whose first answer was lost, this one says that the call is done.
                self.core.pushes.wait_for(workspace.name)
            raise
        self.core.running_output.drop(workspace.id, number)
        return api.EndCallResponse(call=messages.call(call), notices=warnings.texts())

    @rule(writes="workspace")
    def hold_call(self, request: api.HoldCallRequest, caller: Caller) -> Iterator[api.HoldCallResponse]:
        workspace = self.core.workspace(request.workspace)
        call = revisions.find_call(self.core.reader, workspace, request.id)
        try:
            yield api.HoldCallResponse(call=messages.call(call))
            for _ in follow(self.core.db, caller):
                call = revisions.find_call(self.core.reader, workspace, call.number)
                if call.status != Status.PENDING:
                    break
        finally:
            if call.status == Status.PENDING and not caller.stopping.is_set():
                self.core.stale_calls.interrupt(workspace.id, call.number, "the client that held it went away")
        if caller.stopping.is_set():
            raise Unavailable("the daemon is stopping", "hold the call again when it is back")

    @rule(reads="workspace")
    def get_call(self, request: api.GetCallRequest, caller: Caller) -> api.GetCallResponse:
        workspace = self.core.workspace(request.workspace)
        self.core.stale_calls.sweep(workspace.id)
        call = find_call(self.core.reader, workspace, request.id, request.external_id)
        return api.GetCallResponse(call=messages.call(call))

    @rule(reads="workspace")
    def timeline(self, request: api.TimelineRequest, caller: Caller) -> Iterator[api.TimelineResponse]:
        workspace = self.core.workspace(request.workspace)
        self.core.stale_calls.sweep(workspace.id)
        statuses = {status for status, number in messages.STATUSES.items() if request.status in (0, number)}
        timeline = Timeline(self.core, workspace, CallFilter(statuses, request.tool, request.search), request.after)
        yield from _responses(timeline.so_far(request.before, request.limit))
        if request.follow:
            for _ in follow(self.core.db, caller):
                yield from _responses(timeline.news())
            if caller.stopping.is_set():
                raise Unavailable("the daemon is stopping")

    @rule(reads="workspace")
    def list_tools(self, request: api.ListToolsRequest, caller: Caller) -> Iterator[api.ListToolsResponse]:
        workspace = self.core.workspace(request.workspace)
        with ahead_of_upkeep():
            tools = sorted(calls.tools(self.core.db, workspace.id, beyond=request.after))
        for start in range(0, len(tools), _TOOLS_IN_A_MESSAGE):
            yield api.ListToolsResponse(tools=tools[start : start + _TOOLS_IN_A_MESSAGE])

    @rule(writes="workspace")
    def report_output(self, request: api.ReportOutputRequest, caller: Caller) -> api.ReportOutputResponse:
        workspace = self.core.workspace(request.workspace)
        if max(len(request.stdout), len(request.stderr)) > _MAX_REPORT_BYTES:
            raise InvalidArgument("a report can hold up to 64 KiB of each stream", "send only the end")
        if revisions.find_call(self.core.reader, workspace, request.id).status != Status.PENDING:
            raise Conflict(f"call {request.id} in {workspace.name} has already ended", reason=Reason.CALL_ENDED)
        # What may be the beginning of a secret is left out, until a later report shows how it goes on.
        pieces = [(False, request.stdout), (True, request.stderr)]
        outputs, _ = journals.mask(self.core.db, workspace, pieces, final=False, is_admin=caller.is_admin)
        masked = {output.stderr: output.data for output in outputs}
        self.core.running_output.put(workspace.id, request.id, Tails(masked.get(False, b""), masked.get(True, b"")))
        return api.ReportOutputResponse()

    @rule(reads="workspace")
    def get_output(self, request: api.GetOutputRequest, caller: Caller) -> api.GetOutputResponse:
        workspace = self.core.workspace(request.workspace)
        if revisions.find_call(self.core.reader, workspace, request.id).status != Status.PENDING:
            self.core.running_output.drop(workspace.id, request.id)
        stdout, stderr = self.core.running_output.get(workspace.id, request.id)
        return api.GetOutputResponse(stdout=stdout, stderr=stderr)


def _responses(found: Iterator[Call]) -> Iterator[api.TimelineResponse]:
    return (api.TimelineResponse(calls=batch) for batch in batches(map(messages.call, found)))


def _watch(request: api.BeginCallRequest) -> Watch:
    """Work out what would interrupt a new call. A holder counts only if the daemon can see that process."""
    deadline = time.time_ns() + messages.span("a deadline", request.deadline) if request.HasField("deadline") else 0
    started, pid = _birth(request.holder) or (0, 0)
    keeper = _birth(request.keeper)
    return Watch(processes.boot_id(), deadline, pid, started, keepers=(keeper,) if keeper else ())


def _birth(process: api.Process) -> tuple[int, int] | None:
    """Return a process's start time and its id here, or None if the daemon cannot see it."""
    pid = processes.own_id(process.pid, process.pid_namespace) if process.boot_id == processes.boot_id() else None
    started = processes.start_time(pid) if pid else None
    return (started, pid) if pid and started is not None else None
