"""The audit log: its events, and SQL over it."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from avfs import _wire
from avfs._api.base import ClientHandle, WorkspaceHandle, wait_for_restart
from avfs._transport.connection import Connection
from avfs_common.errors import InvalidArgument, Unavailable
from avfs_proto import sql_values
from avfs_proto.v1 import audit_pb2 as pb


@dataclass(frozen=True, slots=True)
class Event:
    """Something that a program or the API did in a workspace."""

    number: int
    """Its position in the store's log. Give the last one that you have as `after`."""
    time: datetime
    workspace: str
    workspace_id: str
    kind: str
    call: int | None
    path: str | None
    target: str | None
    """The new path of a rename, or the existing path of a link."""
    pid: int | None
    process: str | None
    commit: str | None
    detail: str | None


@dataclass(frozen=True, slots=True)
class QueryResult:
    """The answer to a query. Iterating over it gives the rows."""

    columns: tuple[str, ...]
    rows: list[tuple[Any, ...]]

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        return iter(self.rows)


class _Audit:
    """The audit methods, which a `Workspace` has for itself and a `Client` for all workspaces."""

    _connection: Connection

    def _audited(self) -> str:
        """The workspace's name, or empty for all."""
        raise NotImplementedError

    def events(
        self, *, after: int = 0, kinds: Iterable[str] = (), call: int | None = None, limit: int | None = None
    ) -> list[Event]:
        """List the audit events numbered above `after`, oldest first.

        `kinds` and `call` keep only the events of those kinds, or of that call. `limit` keeps the newest.
        """
        return list(self.iter_events(after=after, kinds=kinds, call=call, limit=limit))

    def iter_events(
        self, *, after: int = 0, kinds: Iterable[str] = (), call: int | None = None, limit: int | None = None
    ) -> Iterator[Event]:
        """Yield the events that `events` lists, one at a time."""
        return self._events(after, kinds, call, limit, follow=False)

    def follow_events(
        self, *, after: int = 0, kinds: Iterable[str] = (), call: int | None = None, limit: int | None = None
    ) -> Iterator[Event]:
        """Yield what `events` lists and then each new event, with no gap or repeat, even over a daemon's restart."""
        return self._events(after, kinds, call, limit, follow=True)

    def query(
        self, sql: str, parameters: Sequence[sql_values.Value] = (), *, timeout: float | timedelta | None = None
    ) -> QueryResult:
        """Run one SQLite SELECT over the tables `workspaces`, `calls`, `events`, `commits` and `changes`.

        `parameters` fill the `?` marks in order, and `timeout` is in seconds.
        """
        request = pb.QueryRequest(sql=_wire.text(sql), workspace=self._audited())
        try:
            if isinstance(parameters, str | bytes | dict):
                raise TypeError
            request.parameters.extend(sql_values.row(map(_as_stored, parameters)).values)
        except (TypeError, ValueError):
            raise InvalidArgument("parameters are a list of 64-bit numbers, texts, bytes or None") from None
        if timeout is not None:
            seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
            if not 0 < seconds < 1 << 32:
                raise InvalidArgument(f"a timeout cannot be {seconds} seconds")
            request.timeout.FromNanoseconds(int(seconds * 10**9))
        parts = self._connection.stream("Audit/Query", request, pb.QueryResponse)
        columns = tuple(next(parts).columns)
        return QueryResult(columns, [sql_values.values(row.values) for part in parts for row in part.rows])

    def _events(
        self, after: int, kinds: Iterable[str], call: int | None, limit: int | None, *, follow: bool
    ) -> Iterator[Event]:
        if call == 0:
            raise InvalidArgument("calls are numbered from 1")
        request = pb.EventsRequest(
            workspace=self._audited(),
            after=_wire.count("a position", after),
            follow=follow,
            kinds=_wire.texts(kinds),
            call=_wire.count("a call's number", call or 0),
            limit=None if limit is None else _wire.count("a limit", limit),
        )
        stalls = 0
        while True:
            try:
                for part in self._connection.stream("Audit/Events", request, pb.EventsResponse):
                    yield from map(_event_from, part.events)
                    request.after, stalls = part.position, 0
                    request.ClearField("limit")
                return
            except Unavailable:
                if (stalls := stalls + 1) > 3:
                    raise
                wait_for_restart(self._connection)


class StoreAuditMethods(_Audit, ClientHandle):
    def _audited(self) -> str:
        return ""


class AuditMethods(_Audit, WorkspaceHandle):
    def _audited(self) -> str:
        return self.name

    def reads(self, call: int, *, paths: Iterable[_wire.PathLike] = ()) -> tuple[str, ...]:
        """List the files that a call opened for reading in the mount, in order. `paths` keeps those below them."""
        return call_reads(self._connection, self.name, _wire.count("a call's number", call), _wire.paths(paths), [])


def call_reads(
    connection: Connection, workspace: str, call: int, paths: list[bytes], exclude: list[str]
) -> tuple[str, ...]:
    request = pb.CallReadsRequest(workspace=workspace, call=call, paths=paths, exclude=exclude)
    parts = connection.stream("Audit/CallReads", request, pb.CallReadsResponse)
    return tuple(os.fsdecode(path) for part in parts for path in part.paths)


def _as_stored(value: sql_values.Value) -> sql_values.Value:
    """A path that is not UTF-8 is a BLOB in the tables."""
    return os.fsencode(value) if isinstance(value, str) and _wire.text(value) != value else value


def _event_from(message: pb.Event) -> Event:
    return Event(
        number=message.number,
        time=_wire.moment(message.time),
        workspace=message.workspace,
        workspace_id=message.workspace_id,
        kind=message.kind,
        call=message.call or None,
        path=os.fsdecode(message.path) or None,
        target=os.fsdecode(message.target) or None,
        pid=message.pid or None,
        process=message.process or None,
        commit=message.commit or None,
        detail=message.detail or None,
    )
