"""Parsing and resolving revisions: `WS` is a workspace's live state, and `WS@X` a commit in its history."""

import re
import time
from datetime import UTC, datetime
from itertools import islice

from avfs_common.errors import FailedPrecondition, InvalidArgument, NotFound, Reason, quoted
from avfs_store.db import fetching
from avfs_store.db.database import Txn
from avfs_store.db.ids import Kind, ObjectId
from avfs_store.db.objects import Reader
from avfs_store.history import calls, commits, names, turns, workspaces
from avfs_store.history.workspaces import Pointer, Workspace

_BACK = re.compile(r"(.+?)~([0-9]{0,18})")
_CALL = re.compile(r"(call|before):([0-9]{1,18})")
_TURN = re.compile(r"(turn|before-turn):([0-9]{1,18})")
_AGO = re.compile(r"(?:[0-9]{1,12}[smhdw])+")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_FORMS = (
    "after '@' put head, head~2, a snapshot's name, 8 or more digits of a commit, call:7, before:7, turn:3, "
    "before-turn:3, a time or 10m"
)


def parse(revision: str) -> tuple[str, str | None]:
    """Split a revision into the workspace's name and the selector after the `@`, or None if there is no `@`."""
    name, at, selector = revision.partition("@")
    names.check_workspace_name(name)
    if at and not 0 < len(selector) <= 128:
        raise InvalidArgument(f"{quoted(revision)} is not a revision", _FORMS)
    return name, selector if at else None


def call_number(selector: str | None) -> int | None:
    """Return the number in a selector such as `call:7`, or None for any other selector."""
    match = _CALL.fullmatch(selector or "")
    return int(match[2]) if match and match[1] == "call" else None


def turn_number(selector: str | None) -> int | None:
    """Return the number in a selector such as `turn:3`, or None for any other selector."""
    match = _TURN.fullmatch(selector or "")
    return int(match[2]) if match and match[1] == "turn" else None


def find_call(reader: Reader, workspace: Workspace, number: int) -> calls.Call:
    with reader.db.read() as txn:
        call = calls.get(txn, workspace.id, number)
    if call is None:
        raise NotFound(
            f"no call {number} in {workspace.name}",
            f"'avfs timeline {workspace.name}' lists its calls",
            reason=Reason.NO_SUCH_CALL,
        )
    return call


def find_turn(txn: Txn, workspace: Workspace, number: int) -> turns.Turn:
    turn = turns.get(txn, workspace.id, number)
    if turn is None:
        raise NotFound(
            f"no turn {number} in {workspace.name}",
            f"'avfs timeline {workspace.name} --turns' lists its turns",
            reason=Reason.NO_SUCH_TURN,
        )
    return turn


def resolve(reader: Reader, workspace: Workspace, selector: str, pointer: Pointer | None = None) -> ObjectId:
    """Return the commit that `selector` names, which is always in the workspace's own history.

    `pointer` is for a workspace that is not in this store.
    """
    if pointer is None:
        with reader.db.read() as txn:
            pointer = workspaces.pointer(txn, workspace)
    back = _BACK.fullmatch(selector)
    if back is None:
        return _resolve(reader, workspace, pointer, selector)
    history = commits.first_parents(reader, _resolve(reader, workspace, pointer, back[1]))
    for commit_id, _ in islice(history, int(back[2] or 1), None):
        return commit_id
    raise NotFound(
        f"{quoted(selector)} is before the first commit of {workspace.name}",
        f"see 'avfs log {workspace.name}'",
        reason=Reason.NO_SUCH_REVISION,
    )


def _resolve(reader: Reader, workspace: Workspace, pointer: Pointer, selector: str) -> ObjectId:
    if selector == "head":
        return pointer.head
    if names.COMMIT_DIGITS.fullmatch(selector):
        return _by_digits(reader, workspace, pointer, selector.lower())
    if names.NAME.fullmatch(selector):
        return _by_name(reader, workspace, pointer, selector)
    if match := _CALL.fullmatch(selector):
        call = find_call(reader, workspace, int(match[2]))
        if match[1] == "call" and not call.after:
            raise FailedPrecondition(
                f"call {call.number} in {workspace.name} has not ended", f"end it, or use before:{call.number}"
            )
        return call.after if match[1] == "call" else call.before
    if match := _TURN.fullmatch(selector):
        return _by_turn(reader, workspace, pointer, int(match[2]), after=match[1] == "turn")
    return _by_time(reader, workspace, pointer, _moment(selector), selector)


def _by_turn(reader: Reader, workspace: Workspace, pointer: Pointer, number: int, *, after: bool) -> ObjectId:
    """Return the commit before a turn's first call, or after its last so far. With no call, both are the head then."""
    with reader.db.read() as txn:
        turn = find_turn(txn, workspace, number)
        span = turns.span(txn, workspace.id, turns.call_numbers(txn, workspace.id, number))
    if not span.before:
        return _by_time(reader, workspace, pointer, turn.started, f"turn:{number}")
    if after and not span.after:
        raise FailedPrecondition(
            f"no call of turn {number} in {workspace.name} has ended", f"wait for one, or use before-turn:{number}"
        )
    return span.after if after else span.before


def _by_time(reader: Reader, workspace: Workspace, pointer: Pointer, moment: int, selector: str) -> ObjectId:
    for commit_id, commit in commits.first_parents(reader, pointer.head):
        if commit.time <= moment:
            return commit_id
    raise NotFound(
        f"{workspace.name} has no commit as old as {quoted(selector)}",
        f"see 'avfs log {workspace.name}'",
        reason=Reason.NO_SUCH_REVISION,
    )


def _by_digits(reader: Reader, workspace: Workspace, pointer: Pointer, digits: str) -> ObjectId:
    found = [
        commit_id
        for commit_id in reader.starting_with(Kind.COMMIT, digits)
        # A head only moves forward, so a workspace's own commits need no walk.
        if commits.load(reader, commit_id).workspace_id == workspace.id
        or commits.is_ancestor(reader, commit_id, pointer.head)
    ]
    if not found and reader.fetches and fetching.sources(reader.db.path).exists():
        # A fork of a remote has its history in the store only once that has been read or filled in.
        found = [key for key, _ in commits.ancestors(reader, pointer.head) if key.hex().startswith(digits)]
    if not found:
        raise NotFound(
            f"no commit {digits} in {workspace.name}",
            f"see 'avfs log {workspace.name}'",
            reason=Reason.NO_SUCH_REVISION,
        )
    if len(found) > 1:
        raise InvalidArgument(f"{len(found)} commits in {workspace.name} start with {digits}", "give more digits")
    return found[0]


def _by_name(reader: Reader, workspace: Workspace, pointer: Pointer, name: str) -> ObjectId:
    found = names.NAMES.get(reader, pointer.names, name.encode())
    if found is None:
        known = ["head", *(item.name.decode() for item in islice(names.NAMES.items(reader, pointer.names), 5000))]
        hint = names.suggestion(name.lower() if name.lower() == "head" else name, known)
        raise NotFound(
            f"no snapshot '{name}' in {workspace.name}",
            hint or f"see 'avfs log {workspace.name}'",
            reason=Reason.NO_SUCH_REVISION,
        )
    return found.commit


def _moment(selector: str) -> int:
    """Parse an ISO time or an age such as `10m` into nanoseconds. A time with no offset is local to this process."""
    if _AGO.fullmatch(selector):
        seconds = sum(int(count) * _SECONDS[unit] for count, unit in re.findall(r"([0-9]+)(.)", selector))
        return time.time_ns() - seconds * 10**9
    try:
        since = datetime.fromisoformat(selector.upper()).astimezone(UTC) - datetime.fromtimestamp(0, UTC)
    except (ValueError, OverflowError):
        raise InvalidArgument(f"{quoted(selector)} is not a revision", _FORMS) from None
    # Rounded up within its microsecond, so that a commit's own printed time finds it.
    return (since.days * 86400 + since.seconds) * 10**9 + since.microseconds * 1000 + 999
