"""The records of tool calls: storing them, finding them, and bounding the text that they hold."""

import enum
import json
from collections.abc import Iterator

import msgspec

from avfs_common.errors import not_json
from avfs_store.db.database import Database, Records, Txn
from avfs_store.db.ids import NOTHING, ObjectId, WorkspaceId
from avfs_store.db.tables import Table, key_number, number_key

MAX_TEXT_BYTES = 256 << 10
"""The limit on a call's input, output or error. More is cut, not refused: every call must be logged."""
MAX_LABEL_BYTES = 256
"""The limit on a tool's name or an external id."""
MAX_OVERLAPS = 100
"""How many overlapping calls a record lists. There may have been more."""


class Status(enum.StrEnum):
    PENDING = "pending"
    SUCCESS = "success"
    ERROR = "error"
    INTERRUPTED = "interrupted"


class HolderKind(enum.StrEnum):
    """What the process that holds a call is. Only a plain call keeps the changes of processes that are not its own."""

    PLAIN = ""
    AGENT = "agent"
    RUN = "run"
    TOOL = "tool"


class Origin(msgspec.Struct, frozen=True, omit_defaults=True):
    """Who makes a call, and what its tool says that it will do."""

    agent: str = ""
    conversation: str = ""
    turn: int = 0
    subagent: str = ""
    holder_kind: HolderKind = HolderKind.PLAIN
    paths: tuple[bytes, ...] = ()  # the files that it will change
    command: str = ""
    container: bool = False  # it waits for a subagent, whose tools are calls of their own
    read_only: bool = False


class Call(msgspec.Struct, frozen=True, omit_defaults=True):
    """One tool call, with the commits from before and after it."""

    number: int
    tool: str
    status: Status
    started: int
    before: ObjectId
    after: ObjectId = NOTHING
    ended: int = 0
    input: str = ""  # JSON text, or empty
    output: str = ""
    error: str = ""
    input_truncated: bool = False
    output_truncated: bool = False
    external_id: str = ""
    deadline: int = 0
    overlaps: tuple[int, ...] = ()  # the calls that were open at the same time
    undoes: int = 0  # of an undo, the call that it took back
    also_undoes: tuple[int, ...] = ()  # the older calls that it took back with that one
    agent: str = ""  # this and the next eight are the fields of `Origin`
    conversation: str = ""
    turn: int = 0
    subagent: str = ""
    holder_kind: HolderKind = HolderKind.PLAIN
    paths: tuple[bytes, ...] = ()
    command: str = ""
    container: bool = False
    read_only: bool = False
    attributed: bool = False  # whether its commits say whose each change is; the first release's do not


class Helper(msgspec.Struct, frozen=True, omit_defaults=True):
    """A process that has joined a hook's call to carry out its tool, such as an MCP server."""

    pid: int
    pid_start: int
    kind: HolderKind
    command: str = ""


class Watch(msgspec.Struct, frozen=True, omit_defaults=True):
    """What would interrupt a pending call (a reboot, a deadline or a process's end), and its own processes."""

    boot_id: str
    deadline: int = 0
    pid: int = 0
    pid_start: int = 0  # tells the process from a later one with its number
    since: tuple[int, int] = (0, 0)  # the clock tick and the newest process id when the call began
    helper: Helper | None = None
    keepers: tuple[tuple[int, int], ...] = ()  # the start and id of each process whose descendants all work for it


CALLS = Records(Table.CALLS, Call)
PENDING = Records(Table.PENDING_CALLS, Watch)


def get(txn: Txn, workspace_id: WorkspaceId, number: int) -> Call | None:
    return CALLS.get(txn, workspace_id + number_key(number)) if 0 < number < 1 << 63 else None


def with_external_id(txn: Txn, workspace_id: WorkspaceId, external_id: str) -> Call | None:
    number = txn.get(Table.EXTERNAL_IDS, workspace_id + external_id.encode())
    return None if number is None else get(txn, workspace_id, key_number(number))


def put(txn: Txn, workspace_id: WorkspaceId, call: Call, watch: Watch | None = None) -> None:
    """Store a call, and keep the indexes of pending calls, turns and external ids up to date."""
    key = workspace_id + number_key(call.number)
    CALLS.put(txn, key, call)
    if watch is not None:
        PENDING.put(txn, key, watch)
    elif call.status != Status.PENDING:
        txn.delete(Table.PENDING_CALLS, key)
    if call.turn:
        turn_key = workspace_id + number_key(call.turn) + number_key(call.number)
        txn.put(Table.TURN_CALLS, turn_key, call.subagent.encode())
    if call.external_id:
        txn.put(Table.EXTERNAL_IDS, workspace_id + call.external_id.encode(), number_key(call.number))


def pending(txn: Txn, workspace_id: WorkspaceId) -> list[Call]:
    """Return a workspace's calls that have begun and not ended."""
    found = (CALLS.get(txn, key) for key, _ in txn.scan(Table.PENDING_CALLS, workspace_id))
    return [call for call in found if call]


def watched(txn: Txn, workspace_id: WorkspaceId) -> list[tuple[Call, Watch]]:
    """Return a workspace's pending calls, each with its watch."""
    return [(call, watch) for key, watch in PENDING.scan(txn, workspace_id) if (call := CALLS.get(txn, key))]


def holders(txn: Txn, workspace_id: WorkspaceId) -> dict[int, int]:
    """Map each pending call's number to the id of the process that holds it, or to 0."""
    return {key_number(key): watch.pid for key, watch in PENDING.scan(txn, workspace_id)}


def timeline(db: Database, workspace_id: WorkspaceId, *, beyond: int = 0, reverse: bool = False) -> Iterator[Call]:
    """Yield a workspace's calls in order of number, from just past `beyond` if that is given."""
    after = workspace_id + number_key(beyond) if beyond else None
    for _, value in db.rows(Table.CALLS, workspace_id, after=after, reverse=reverse):
        yield CALLS.decode(value)


class _Named(msgspec.Struct, gc=False):
    """The one field of a call that `tools` needs, which is quicker to decode than all."""

    tool: str


def tools(db: Database, workspace_id: WorkspaceId, *, beyond: int = 0) -> set[str]:
    """Return the names of the tools of a workspace's calls, or of those after number `beyond`."""
    decode = msgspec.msgpack.Decoder(_Named).decode
    rows = db.rows(Table.CALLS, workspace_id, after=workspace_id + number_key(beyond))
    return {decode(value).tool for _, value in rows}


def remove_all(txn: Txn, workspace_id: WorkspaceId) -> None:
    """Delete a workspace's calls, with their indexes, journals and turns."""
    turns = (Table.TURNS, Table.OPEN_TURNS, Table.CONVERSATIONS, Table.TURN_CALLS)
    for table in (Table.CALLS, Table.PENDING_CALLS, Table.EXTERNAL_IDS, Table.JOURNALS, Table.PATH_OWNERS, *turns):
        txn.clear(table, workspace_id)


def bounded_text(text: str) -> tuple[str, bool]:
    """Cut text to MAX_TEXT_BYTES, and return it with whether it was cut."""
    data = text.encode()
    return (text, False) if len(data) <= MAX_TEXT_BYTES else (data[:MAX_TEXT_BYTES].decode(errors="ignore"), True)


def bounded_json(what: str, text: str) -> tuple[str, bool]:
    """Validate and bound JSON text, and return it with whether it was cut.

    Text that is too long becomes a JSON string of its beginning.
    """
    text = text.removeprefix("\ufeff").strip()
    if not text:
        return "", False
    try:
        json.loads(text, parse_constant=_refuse_constant, parse_int=str)
    except (ValueError, RecursionError) as error:
        raise not_json(what, text, error) from None
    start, truncated = bounded_text(text)
    return json.dumps(start, ensure_ascii=False) if truncated else text, truncated


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON value")
