"""The tables that SQL sees, filled from the store. Users' queries depend on these names: docs/audit.md lists them."""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from avfs_common.errors import Pruned
from avfs_proto.sql_values import Value
from avfs_store.db.ids import WorkspaceId
from avfs_store.db.objects import Reader
from avfs_store.diff import changes
from avfs_store.history import calls, commits, turns
from avfs_store.history.workspaces import Pointer, Workspace
from avfs_store.records import events
from avfs_store.tree.entries import Entry

Rows = Iterator[tuple[Value, ...]]


class View(NamedTuple):
    """The part of the store that one caller may see, as it was at one moment."""

    reader: Reader
    workspaces: Sequence[tuple[Workspace, Pointer]]
    last_event: int
    only: WorkspaceId | None
    may_read: Callable[[WorkspaceId], bool]
    after_event: int = 0
    mask_path: Callable[[bytes], bytes] = bytes
    """Hides secrets in the paths of `changes`, which come from trees and so were not masked when they were stored."""


class Table(NamedTuple):
    name: str
    declaration: str
    rows: Callable[[View], Rows]

    @property
    def columns(self) -> list[tuple[str, str]]:
        """The name and SQL type of each column."""
        return [(name, kind or "TEXT") for name, _, kind in (word.partition(":") for word in self.declaration.split())]


def _workspaces(view: View) -> Rows:
    for workspace, pointer in view.workspaces:
        yield (
            *(workspace.name, workspace.id.hex(), _time(workspace.created), pointer.head.hex()),
            *(workspace.forked_from or None, json.dumps(workspace.labels, ensure_ascii=False)),
        )


def _calls(view: View) -> Rows:
    for workspace, pointer in view.workspaces:
        for call in calls.timeline(view.reader.db, workspace.id):
            if call.number > pointer.calls:
                break
            yield (
                *(workspace.name, workspace.id.hex(), call.number, call.tool, call.status.value),
                *(call.input or None, call.output or None, call.error or None),
                *(_time(call.started), _time(call.ended), (call.ended - call.started) / 1e6 if call.ended else None),
                *(call.before.hex(), call.after.hex() or None, call.external_id or None),
                *(int(call.input_truncated), int(call.output_truncated)),
                *(call.agent or None, call.conversation or None, call.turn or None, call.subagent or None),
            )


def _turns(view: View) -> Rows:
    for workspace, _ in view.workspaces:
        for turn in turns.listing(view.reader.db, workspace.id):
            yield (
                *(workspace.name, workspace.id.hex(), turn.number, turn.agent or None, turn.conversation or None),
                *(turn.prompt, _time(turn.started), _time(turn.ended)),
                (turn.ended - turn.started) / 1e6 if turn.ended else None,
                *(turn.external_id or None, int(turn.prompt_truncated)),
            )


def _events(view: View) -> Rows:
    for number, workspace_id, name, event in events.read(view.reader.db, view.only, view.after_event, view.last_event):
        if view.may_read(workspace_id):
            yield (
                *(number, name, workspace_id.hex(), _time(event.time), event.kind, event.call or None),
                *(_path(event.path), _path(event.target), event.pid or None, event.process or None),
                *(event.commit.hex() or None, event.detail or None),
            )


def _commits(view: View) -> Rows:
    for commit_id, commit in commits.ancestors(view.reader, *(pointer.head for _, pointer in view.workspaces)):
        parent, merged, *_ = *(parent.hex() for parent in commit.parents), None, None
        yield (
            *(commit_id.hex(), commit.workspace, commit.workspace_id.hex(), parent, merged, _time(commit.time)),
            *(commit.message, commit.cause, commit.call or None, commit.tool if commit.call else None),
        )


def _changes(view: View) -> Rows:
    reader = view.reader
    for commit_id, commit in commits.ancestors(reader, *(pointer.head for _, pointer in view.workspaces)):
        origin = (commit_id.hex(), commit.workspace, commit.workspace_id.hex(), commit.call or None)
        with suppress(Pruned):
            before = commits.state_of(reader, commit.parents[0]).root if commit.parents else None
            for change in changes.changes(reader, before, commits.state_of(reader, commit_id).root):
                for path, old, new, _ in changes.as_listed(change) if change.path else ():
                    kind = "modified" if old and new else "added" if new else "deleted"
                    yield *origin, kind, _path(view.mask_path(path)), _size(old), _size(new)


def _size(entry: Entry | None) -> int | None:
    return None if entry is None or entry.is_folder else entry.size


def _path(path: bytes) -> Value:
    try:
        return path.decode() or None
    except UnicodeDecodeError:
        return path


def _time(nanoseconds: int) -> str | None:
    """Format a time at a fixed width, so that it sorts as text. SQLite's date functions read it."""
    seconds, rest = divmod(nanoseconds, 10**9)
    return f"{_second(seconds)}.{rest // 1000:06}Z" if nanoseconds else None


@lru_cache(16)
def _second(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))


TABLES = (
    Table("workspaces", "name id created head forked_from labels", _workspaces),
    Table(
        "calls",
        "workspace workspace_id id:INTEGER tool status input output error started ended duration_ms:REAL"
        " before after external_id input_truncated:INTEGER output_truncated:INTEGER"
        " agent conversation turn:INTEGER subagent",
        _calls,
    ),
    Table(
        "turns",
        "workspace workspace_id id:INTEGER agent conversation prompt started ended duration_ms:REAL external_id"
        " prompt_truncated:INTEGER",
        _turns,
    ),
    Table(
        "events",
        "number:INTEGER workspace workspace_id time kind call:INTEGER path target pid:INTEGER process commit_id detail",
        _events,
    ),
    Table("commits", "id workspace workspace_id parent merged time message cause call:INTEGER tool", _commits),
    Table(
        "changes", "commit_id workspace workspace_id call:INTEGER kind path old_size:INTEGER new_size:INTEGER", _changes
    ),
)
