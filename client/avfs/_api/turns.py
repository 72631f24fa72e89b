"""Turns: recording each prompt with the calls that followed it, listing turns, and undoing one."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields
from datetime import datetime

from avfs import _json_text, _wire
from avfs._api.base import WorkspaceHandle
from avfs._api.calls import _this_process
from avfs._api.changes import Detail
from avfs._api.current_turn import inside_turn
from avfs._api.merges import Merged, merged_from, reporting, streamed_guard
from avfs_common.errors import Error, InvalidArgument
from avfs_proto.v1 import turns_pb2 as pb
from avfs_proto.v1.merges_pb2 import MergeResponse


@dataclass(frozen=True, slots=True)
class Turn:
    """One prompt to an agent, and the calls that followed it."""

    id: int
    agent: str | None
    conversation: str | None
    prompt: str | None
    """With secrets masked. None if it was left out."""
    prompt_truncated: bool
    started: datetime
    ended: datetime | None
    calls: tuple[int, ...]
    """The numbers of its calls, in order."""
    before: str | None
    """The commit from before its first call."""
    after: str | None
    """The commit from after the last of its calls to end."""
    external_id: str | None
    subagents: Mapping[str, tuple[int, ...]]
    """The calls among `calls` that each subagent made."""


@dataclass(frozen=True, slots=True, kw_only=True)
class UndoneTurn(Merged):
    """What undoing a turn did, or in a dry run would do."""

    turn: Turn
    calls: tuple[int, ...]
    """The turn's calls that are taken back: not those that changed nothing, or were undone before."""


def turn_from(message: pb.Turn) -> Turn:
    return Turn(
        id=message.id,
        agent=message.agent or None,
        conversation=message.conversation or None,
        prompt=message.prompt if message.HasField("prompt") else None,
        prompt_truncated=message.prompt_truncated,
        started=_wire.moment(message.started),
        ended=_wire.moment(message.ended) if message.HasField("ended") else None,
        calls=tuple(message.calls),
        before=message.before or None,
        after=message.after or None,
        external_id=message.external_id or None,
        subagents={subagent.name: tuple(subagent.calls) for subagent in message.subagents},
    )


class TurnMethods(WorkspaceHandle):
    @contextmanager
    def turn(
        self, prompt: str | None = None, *, agent: str | None = None, conversation: str | None = None
    ) -> Iterator[Turn]:
        """Log the `with` block as one turn, which every call and run that begins inside the block belongs to.

        The block reaches as far as a context variable: into asyncio tasks, but not into a new thread. There, pass
        the value's `id` to `call` as `turn`. The turn also ends if this process dies.
        """
        with self._held_turn(prompt, agent, conversation) as turn, inside_turn(self, turn.id):
            yield turn

    def begin_turn(
        self,
        prompt: str | None = None,
        *,
        agent: str | None = None,
        conversation: str | None = None,
        external_id: str | None = None,
        request_id: str | None = None,
        if_head: str | None = None,
    ) -> Turn:
        """Open a turn, which lasts until `end_turn` or the conversation's next turn.

        A call joins it by giving its number as `turn`, or the same `agent` and `conversation`. If the conversation's
        latest turn has this `external_id` already, that turn is returned.
        """
        request = self._turn_request(prompt, agent, conversation)
        request.external_id = _wire.text(external_id or "")
        request.guard.CopyFrom(_wire.guard(request_id, if_head))
        return self._begin_turn(request)

    def end_turn(self, turn: Turn | int, *, request_id: str | None = None, if_head: str | None = None) -> Turn:
        """End a turn, unless it has ended already."""
        number = turn_number(turn.id if isinstance(turn, Turn) else turn)
        request = pb.EndTurnRequest(workspace=self.name, id=number, guard=_wire.guard(request_id, if_head))
        return turn_from(self._connection.unary("Turns/EndTurn", request, pb.EndTurnResponse).turn)

    def get_turn(self, turn: int) -> Turn:
        """Return the turn with this number, as it stands now."""
        request = pb.GetTurnRequest(workspace=self.name, id=turn_number(turn))
        return turn_from(self._connection.unary("Turns/GetTurn", request, pb.GetTurnResponse).turn)

    def turns(self, *, limit: int | None = None, search: str | None = None, before: int | None = None) -> list[Turn]:
        """List the turns, oldest first. `limit` keeps the newest, and `before` those with a lower number.

        `search` looks in the prompt, in any letter case.
        """
        request = pb.ListTurnsRequest(
            workspace=self.name,
            limit=_wire.count("a limit", limit or 0),
            before=_wire.count("a turn's number", before or 0),
            search=_wire.text(search or ""),
        )
        if 0 in (limit, before):
            return []
        parts = self._connection.stream("Turns/ListTurns", request, pb.ListTurnsResponse)
        return [turn_from(turn) for part in parts for turn in part.turns]

    def undo_turn(
        self,
        turn: int | None = None,
        *,
        force: bool = False,
        dry_run: bool = False,
        detail: Detail | None = None,
        fold: bool = False,
        request_id: str | None = None,
        if_head: str | None = None,
        if_version: str | None = None,
    ) -> UndoneTurn:
        """Take back all of a turn's changes as one call, and keep other work. The default is the last turn with any.

        `force` also takes back changes that may be those of other calls. Conflicts and dry runs are as for `merge`.
        """
        request = pb.UndoTurnRequest(
            workspace=self.name,
            turn=0 if turn is None else turn_number(turn),
            force=force,
            reporting=reporting(dry_run, detail, fold),
            guard=streamed_guard(request_id, if_head),
            if_version=_wire.version(if_version),
        )
        first = pb.UndoTurnResponse()

        def reports() -> Iterator[MergeResponse]:
            for part in self._connection.stream("Turns/UndoTurn", request, pb.UndoTurnResponse):
                if part.HasField("turn"):
                    first.CopyFrom(part)
                yield part.report

        merged = merged_from(reports())
        shared = {field.name: getattr(merged, field.name) for field in fields(merged)}
        return UndoneTurn(**shared, turn=turn_from(first.turn), calls=tuple(first.calls))

    @contextmanager
    def _held_turn(self, prompt: str | None, agent: str | None, conversation: str | None) -> Iterator[Turn]:
        """Keep a turn open for a block, without making it the current turn."""
        request = self._turn_request(prompt, agent, conversation)
        request.holder.CopyFrom(_this_process())
        turn = self._begin_turn(request)
        try:
            yield turn
        except BaseException as exception:
            try:
                self.end_turn(turn)
            except Error as failure:  # The block's own exception matters more.
                exception.add_note(f"avfs could not end turn {turn.id}: {failure.message}")
            raise
        self.end_turn(turn)

    def _turn_request(self, prompt: str | None, agent: str | None, conversation: str | None) -> pb.BeginTurnRequest:
        request = pb.BeginTurnRequest(
            workspace=self.name, agent=_wire.text(agent or ""), conversation=_wire.text(conversation or "")
        )
        if prompt is not None:
            if not isinstance(prompt, str):
                raise InvalidArgument(f"a prompt must be text, not {type(prompt).__name__}")
            request.prompt, request.prompt_truncated = _json_text.cut(prompt)
        return request

    def _begin_turn(self, request: pb.BeginTurnRequest) -> Turn:
        return turn_from(self._connection.unary("Turns/BeginTurn", request, pb.BeginTurnResponse).turn)


def turn_number(number: int) -> int:
    """Check a turn's number. On the wire, 0 would mean that none was given."""
    if number == 0:
        raise InvalidArgument("there is no turn 0", "turns are numbered from 1")
    return _wire.count("a turn's number", number)
