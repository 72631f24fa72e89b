"""The page's timeline: a page of calls, with the turns that they belong to and the commits that no call made."""

from dataclasses import dataclass
from datetime import datetime

import avfs
from avfs._escaping import escaped
from avfs.ui import call_search, call_text, diffs
from avfs.ui.history import CommitTitles
from avfs.ui.request import Request

_PAGE = 50
_ABOVE_A_LINKED_CALL = 10
_COMMITS_SEARCHED = 1000
_PROMPT_CHARACTERS = 400
_ACTIONS = ("merge", "restore", "refresh", "apply")
"""The causes of commits that are marked as what they are. Any other commit without a call is an outside edit."""


@dataclass(frozen=True, slots=True)
class CallRow:
    id: int
    tool: str
    status: str
    started: datetime
    duration_ms: float | None
    summary: str
    changed: bool
    turn: int | None
    subagent: str | None

    @classmethod
    def of(cls, call: avfs.Call) -> "CallRow":
        return cls(
            id=call.id,
            tool=escaped(call.tool),
            status=call.status,
            started=call.started,
            duration_ms=call.duration_ms,
            summary=call_text.summary(call),
            changed=call.after != call.before,
            turn=call.turn,
            subagent=call.subagent and escaped(call.subagent),
        )


@dataclass(frozen=True, slots=True)
class TurnRow:
    id: int
    agent: str | None
    prompt: str | None
    started: datetime
    running: bool
    calls: int
    changed: bool

    @classmethod
    def of(cls, turn: avfs.Turn, characters: int | None = _PROMPT_CHARACTERS) -> "TurnRow":
        return cls(
            id=turn.id,
            agent=turn.agent and escaped(turn.agent),
            prompt=turn.prompt and escaped(turn.prompt[:characters].replace("\r\n", "\n"), keep="\n\t"),
            started=turn.started,
            running=turn.ended is None,
            calls=len(turn.calls),
            changed=turn.after not in (None, turn.before),
        )


@dataclass(frozen=True, slots=True)
class CommitRow:
    """A commit that no call made."""

    id: str
    time: datetime
    outside: bool
    """Whether it holds edits by a person or another program, and not the result of an action such as a merge."""
    title: str


def calls(request: Request) -> object:
    """List a page of calls, newest first. `around` moves the page, if need be, so that it has that call."""
    workspace, before, around = request.workspace(), request.number("before"), request.number("around")
    filtered = any(request.text(name) for name in ("q", "status", "tool"))
    info = workspace.info()
    top = before - 1 if 0 < before <= info.calls else info.calls
    if 0 < around <= info.calls and not filtered and not top - _PAGE < around <= top:
        before = around + _ABOVE_A_LINKED_CALL + 1
    elif around > top:
        before = 0
    found = call_search.matching(request, before, _PAGE + 1)
    if filtered and around and (len(found) > _PAGE and around < found[_PAGE - 1].id):
        found = call_search.matching(request, before := around + 1, _PAGE + 1)
    page, more = found[:_PAGE], len(found) > _PAGE
    following = workspace.get_call(before) if 0 < before <= info.calls else None
    since = page[-1] if more else None
    turns = _matching_turns(request, workspace) if filtered else _turns_between(workspace, page, since, following)
    turns |= {number: workspace.get_turn(number) for number in {call.turn for call in page} - turns.keys() if number}
    return {
        "calls": [CallRow.of(call) for call in page],
        "turns": [TurnRow.of(turn) for turn in turns.values()],
        "commits": [] if filtered else _without_a_call(request, info, since, following),
        "more": more,
        "newer": info.calls - before + 1 if following else 0,
        "last_call": info.calls,
        "files_searched": call_search.DIFFED_CALLS,
    }


def tools(request: Request) -> object:
    names = request.workspace().tool_names(after=request.number("after"))
    return {"tools": [(name, escaped(name)) for name in names]}


def undone(request: Request) -> object:
    """Find the undone calls. This is a request of its own, since it reads all the calls that are newer than a page."""
    return {"undone": list(request.workspace().undone_calls(after=request.number("after")).items())}


def uncommitted(request: Request) -> object:
    """Name the edits that no commit holds yet. While a call is open they may be its own, so none are given."""
    workspace = request.workspace()
    is_busy = any(call.status == avfs.CallStatus.PENDING for call in workspace.timeline(limit=_PAGE))
    return {"touched": None if is_busy else diffs.Touched.of(workspace, None)}


def _matching_turns(request: Request, workspace: avfs.Workspace) -> dict[int, avfs.Turn]:
    """Find the prompts that hold the searched text. They are listed once, with the first page of calls."""
    if any(request.text(name) for name in ("status", "tool", "older")):
        return {}
    return {turn.id: turn for turn in workspace.turns(search=request.text("q"), limit=_PAGE)}


def _turns_between(
    workspace: avfs.Workspace, page: list[avfs.Call], since: avfs.Call | None, following: avfs.Call | None
) -> dict[int, avfs.Turn]:
    """Find the turns of a page's calls, and those without any call that began between two calls."""
    numbers = {call.turn for call in page if call.turn}
    before = max(following.turn or 0, *numbers, 0) + _PAGE // 2 if following else None
    return {
        turn.id: turn
        for turn in workspace.turns(before=before, limit=_PAGE)
        if turn.id in numbers or (not turn.calls and _is_between(turn.started, since, following))
    }


def _is_between(time: datetime, since: avfs.Call | None, following: avfs.Call | None) -> bool:
    return (since is None or since.started < time) and (following is None or time <= following.started)


def _without_a_call(
    request: Request, info: avfs.WorkspaceInfo, since: avfs.Call | None, following: avfs.Call | None
) -> list[CommitRow]:
    """List the newest commits between the beginnings of two calls that are no call's work."""
    workspace, titles = request.workspace(), CommitTitles(request)
    rows: list[CommitRow] = []
    start, end = following.before if following else None, since.before if since else info.fork_point
    limit = 3 * _PAGE
    # Most pages need few commits, and a log reads all that it is asked for.
    log = workspace.log(start, limit=limit, first_parents=True)
    if len(log) == limit and all(commit.id != end for commit in log):
        log = workspace.log(start, limit=_COMMITS_SEARCHED, first_parents=True)
    for commit in log:
        if commit.id == end or not commit.parents or len(rows) == _PAGE:
            break
        # A commit with a tool and no call is shared, and is listed with each call that may have made it.
        if not (commit.call or commit.tool):
            outside = commit.cause not in _ACTIONS
            is_worded = not outside or commit.cause in ("snapshot", "edit")
            rows.append(CommitRow(commit.id, commit.time, outside, titles.message(commit) if is_worded else ""))
    return rows
