"""Selecting a workspace's tool calls, and following them as they begin and end."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import islice, takewhile

import msgspec

from avfs_common.errors import NotFound, Reason, quoted
from avfs_daemon.core import Core
from avfs_store.db.objects import Reader
from avfs_store.db.pacing import ahead_of_upkeep
from avfs_store.history import calls, names, revisions
from avfs_store.history.calls import Call, Status
from avfs_store.history.workspaces import Workspace

_COLOUR_CODE = re.compile(r"(?:\x1b|\\u001b)\[[0-9;:]{0,100}[mK]")


class CallFilter:
    """Which calls to list. An empty `tool` or `search` matches every call."""

    def __init__(self, statuses: Collection[Status], tool: str, search: str) -> None:
        self._statuses, self._tool, self._text = statuses, tool, search.casefold()
        self._in_json = json.dumps(self._text, ensure_ascii=False)[1:-1]
        self._phrase = _as_words(self._text)
        # The longest is the likeliest to be missing, so it is tried first.
        words = sorted(self._phrase.split(), key=len, reverse=True)
        self._words_in_json = [json.dumps(word, ensure_ascii=False)[1:-1] for word in words]

    def matches(self, call: Call) -> bool:
        if call.status not in self._statuses or self._tool not in ("", call.tool):
            return False
        if not self._text:
            return True
        both = f"{call.input}\0{call.output}"
        if "\\u" in both:  # Some clients escape all that is not ASCII.
            both = "\0".join(_unescaped(part) for part in (call.input, call.output) if part)
        whole = f"{call.tool}\0{both}\0{call.error}\0{call.command}\0{call.subagent}"
        if "\\u001b" in both or "\x1b" in call.error:
            whole = _COLOUR_CODE.sub("", whole)
        whole = whole.casefold()
        for word in self._words_in_json:
            # Most calls lack a word of the text, and end here.
            if word not in whole:
                return self._in_json != self._text and self._text in whole
        return self._text in whole or self._in_json in whole or self._matches_as_words(call)

    def _matches_as_words(self, call: Call) -> bool:
        """Whether the text is in the call as a list shows it: the tool, and then its command or its input's values."""
        for text in (call.command, _values(call.input)):
            if text and self._phrase and self._phrase in _as_words(f"{call.tool} {text}".casefold()):
                return True
        return False


class Timeline:
    """One reader's place among the calls after number `after`: first `so_far`, and then `news` again and again."""

    def __init__(self, core: Core, workspace: Workspace, wanted: CallFilter, after: int) -> None:
        self._core = core
        self._workspace = workspace
        self._wanted = wanted
        self._after = after
        self._last = core.pointer(workspace).calls
        with core.db.read() as txn:
            self._pending = {
                call.number for call in calls.pending(txn, workspace.id) if after < call.number <= self._last
            }

    def so_far(self, before: int, limit: int) -> Iterator[Call]:
        """List the newest `limit` calls before number `before`, oldest first. 0 sets no bound."""
        db, workspace_id = self._core.db, self._workspace.id
        end = min(before or self._last + 1, self._last + 1)
        if not limit:
            newer = calls.timeline(db, workspace_id, beyond=self._after)
            return self._report(takewhile(lambda call: call.number < end, newer))
        older = calls.timeline(db, workspace_id, beyond=end, reverse=True)
        newest = filter(self._wanted.matches, takewhile(lambda call: call.number > self._after, older))
        with ahead_of_upkeep():
            found = [*islice(newest, min(limit, self._last))]
        return self._report(reversed(found))

    def news(self) -> Iterator[Call]:
        """List the calls that have begun or ended since the last listing."""
        seen = max(self._last, self._after)
        self._last = max(seen, self._core.pointer(self._workspace).calls)
        numbers = [*sorted(self._pending), *range(seen + 1, self._last + 1)]
        found = (revisions.find_call(self._core.reader, self._workspace, number) for number in numbers)
        return self._report(call for call in found if call.number > seen or call.status != Status.PENDING)

    def _report(self, found: Iterable[Call]) -> Iterator[Call]:
        """Filter calls, and note the ones whose end is still to be reported."""
        for call in found:
            (self._pending.add if call.status == Status.PENDING else self._pending.discard)(call.number)
            if self._wanted.matches(call):
                yield call


def find_call(reader: Reader, workspace: Workspace, number: int, external_id: str) -> Call:
    """Find a call by the caller's own id for it, or by its number if that id is empty."""
    if not external_id:
        return revisions.find_call(reader, workspace, number)
    names.check_length("the external id", external_id, calls.MAX_LABEL_BYTES)
    with reader.db.read() as txn:
        call = calls.with_external_id(txn, workspace.id, external_id)
    if call is None:
        raise NotFound(
            f"no call in {workspace.name} has the external id {quoted(external_id)}", reason=Reason.NO_SUCH_CALL
        )
    return call


def _as_words(text: str) -> str:
    """Put one space between words, and leave out quotes, which depend on who wrote the command down."""
    return " ".join(text.replace('"', " ").replace("'", " ").split())


def _values(text: str) -> str:
    """Join the values of an input, with the words of any list among them, and each number or boolean after its name."""
    words = []
    try:
        value = msgspec.json.decode(text or "null")
        for name, part in value.items() if isinstance(value, dict) else [("", value)]:
            if isinstance(part, int | float):
                words.append(name)
            for word in part if isinstance(part, list) else [part]:
                if word is not None:
                    words.append(word if isinstance(word, str) else json.dumps(word, ensure_ascii=False))
    except (ValueError, RecursionError):  # It is nested too deeply, or has a number that is too large.
        return text
    return " ".join(words)


def _unescaped(text: str) -> str:
    try:
        return json.dumps(json.loads(text, parse_int=str, parse_float=str), ensure_ascii=False)
    except RecursionError:
        return text
