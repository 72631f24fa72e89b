"""The Turns service: beginning, ending, listing and undoing turns."""

import time
from collections.abc import Iterator

from avfs_common.errors import InvalidArgument
from avfs_daemon.auth.required_access import rule
from avfs_daemon.secrets import vault
from avfs_daemon.services import messages
from avfs_daemon.services.base import Caller, Service, batches, conditions
from avfs_daemon.services.merges import responses
from avfs_daemon.system import processes
from avfs_daemon.workflows import merges
from avfs_daemon.workflows import turns as workflow
from avfs_daemon.workspace.operations.undo_turn import TurnOutcome, UndoTurn
from avfs_proto.v1 import turns_pb2 as api
from avfs_proto.v1.calls_pb2 import Process
from avfs_store.history import calls, names, revisions, turns
from avfs_store.history.calls import Watch
from avfs_store.history.turns import Turn
from avfs_store.history.workspaces import Workspace


class Turns(Service):
    descriptor = api.DESCRIPTOR.services_by_name["Turns"]

    @rule(writes="workspace")
    def begin_turn(self, request: api.BeginTurnRequest, caller: Caller) -> api.BeginTurnResponse:
        workspace, watch = self.core.workspace(request.workspace), _watch(request.holder)
        # A retry may come from another process, so the holder is no part of the request's fingerprint.
        request.ClearField("holder")
        prompt, cut = calls.bounded_text(vault.masker(self.core.db).text(request.prompt))
        new = Turn(
            number=0,
            started=time.time_ns(),
            agent=self._label("the agent's name", request.agent),
            conversation=self._label("the conversation's id", request.conversation),
            prompt=prompt if request.HasField("prompt") else None,
            prompt_truncated=cut or request.prompt_truncated,
            external_id=self._label("the external id", request.external_id),
        )
        turn = workflow.begin(self.core, workspace, new, watch, conditions(request.guard, request))
        return api.BeginTurnResponse(turn=self._message(workspace, turn))

    @rule(writes="workspace", commits=True)
    def end_turn(self, request: api.EndTurnRequest, caller: Caller) -> api.EndTurnResponse:
        if bool(request.id) == bool(request.conversation):
            raise InvalidArgument("give either the number or the conversation of the turn to end")
        workspace, guard = self.core.workspace(request.workspace), conditions(request.guard, request)
        agent = self._label("the agent's name", request.agent)
        conversation = self._label("the conversation's id", request.conversation)
        turn = workflow.end(self.core, workspace, request.id, agent, conversation, guard)
        return api.EndTurnResponse(turn=self._message(workspace, turn) if turn else None)

    @rule(reads="workspace")
    def get_turn(self, request: api.GetTurnRequest, caller: Caller) -> api.GetTurnResponse:
        workspace = self._swept(request.workspace)
        with self.core.db.read() as txn:
            turn = revisions.find_turn(txn, workspace, request.id)
        return api.GetTurnResponse(turn=self._message(workspace, turn))

    @rule(reads="workspace")
    def list_turns(self, request: api.ListTurnsRequest, caller: Caller) -> Iterator[api.ListTurnsResponse]:
        workspace = self._swept(request.workspace)
        found = workflow.select(self.core, workspace, request.limit, request.before, request.search)
        for batch in batches(self._message(workspace, turn) for turn in found):
            yield api.ListTurnsResponse(turns=batch)

    @rule(writes="workspace", commits=True)
    def undo_turn(self, request: api.UndoTurnRequest, caller: Caller) -> Iterator[api.UndoTurnResponse]:
        core, workspace = self.core, self._swept(request.workspace)
        operation, guard = UndoTurn(request.turn, request.force), conditions(request.guard, request)
        with (
            core.writer() as writer,
            merges.run(core, writer, workspace, operation, guard, dry_run=request.reporting.dry_run) as merged,
        ):
            assert isinstance(merged.outcome, TurnOutcome)
            with core.db.read() as txn:
                turn = revisions.find_turn(txn, workspace, merged.outcome.turn)
            yield api.UndoTurnResponse(turn=self._message(workspace, turn), calls=merged.outcome.calls)
            for part in responses(merged, request.reporting):
                yield api.UndoTurnResponse(report=part)

    def _swept(self, name: str) -> Workspace:
        """Find a workspace, and first end the calls and turns in it that nobody else will end."""
        workspace = self.core.workspace(name)
        self.core.stale_calls.sweep(workspace.id)
        workflow.end_abandoned(self.core, workspace)
        return workspace

    def _label(self, what: str, text: str) -> str:
        names.check_length(what, text, calls.MAX_LABEL_BYTES)
        return vault.masker(self.core.db).text(text)

    def _message(self, workspace: Workspace, turn: Turn) -> api.Turn:
        with self.core.db.read() as txn:
            numbers = turns.call_numbers(txn, workspace.id, turn.number)
            span = turns.span(txn, workspace.id, numbers)
            subagents = turns.subagents(txn, workspace.id, turn.number)
        return api.Turn(
            id=turn.number,
            agent=turn.agent,
            conversation=turn.conversation,
            prompt=turn.prompt,
            prompt_truncated=turn.prompt_truncated,
            started=messages.timestamp(turn.started),
            ended=messages.timestamp(turn.ended),
            calls=numbers,
            before=span.before.hex(),
            after=span.after.hex(),
            external_id=turn.external_id,
            subagents=[api.Subagent(name=name, calls=own) for name, own in subagents.items()],
        )


def _watch(holder: Process) -> Watch:
    """Work out what would end a new turn. A holder counts only if the daemon can see that process."""
    visible = (holder.boot_id, holder.pid_namespace) == (processes.boot_id(), processes.pid_namespace())
    started = processes.start_time(holder.pid) if visible else None
    return Watch(processes.boot_id()) if started is None else Watch(processes.boot_id(), 0, holder.pid, started)
