"""The Audit service: reading and following the event log, and querying the records with SQL."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from avfs_common.errors import InvalidArgument, NotFound, Unavailable
from avfs_daemon.audit.query_session import Query
from avfs_daemon.audit.tables import TABLES, View
from avfs_daemon.auth import token_scope
from avfs_daemon.auth.required_access import rule
from avfs_daemon.secrets import vault
from avfs_daemon.services import messages
from avfs_daemon.services.base import Caller, Service, batches
from avfs_daemon.services.following import follow
from avfs_daemon.workflows.event_log import EventLog, paths_read
from avfs_proto import sql_values
from avfs_proto.v1 import audit_pb2 as api
from avfs_store.history import names, workspaces
from avfs_store.history.workspaces import Workspace
from avfs_store.records import events
from avfs_store.records.events import Logged
from avfs_store.tree.paths import Selection

_QUERY_SECONDS, _MAX_QUERY_SECONDS = 30, 600
_MAX_SQL_BYTES = 256 << 10
_MESSAGE_BYTES = 256 << 10


class Audit(Service):
    descriptor = api.DESCRIPTOR.services_by_name["Audit"]

    @rule(reads="workspace", narrows=True)
    def events(self, request: api.EventsRequest, caller: Caller) -> Iterator[api.EventsResponse]:
        workspace = self._save(request.workspace, caller)
        log = EventLog(self.core, workspace, set(request.kinds), request.call, caller.may_read)
        yield from _responses(
            log.so_far(request.after, request.limit if request.HasField("limit") else None), log.position
        )
        if not request.follow:
            return
        for _ in follow(self.core.db, caller):
            if (news := log.news()) is not None:
                yield from _responses(news, log.position)
            if log.is_deleted:
                return
        raise Unavailable("the daemon is stopping")

    @rule(reads="workspace")
    def call_reads(self, request: api.CallReadsRequest, caller: Caller) -> Iterator[api.CallReadsResponse]:
        workspace = self.core.workspace(request.workspace)
        response, size = api.CallReadsResponse(), 0
        for path in paths_read(self.core, workspace, request.call, Selection(request.paths), request.exclude):
            response.paths.append(path)
            if (size := size + len(path) + 8) > _MESSAGE_BYTES:
                yield response
                response, size = api.CallReadsResponse(), 0
        yield response

    @rule(reads="workspace", narrows=True)
    def query(self, request: api.QueryRequest, caller: Caller) -> Iterator[api.QueryResponse]:
        if not request.sql.strip("; \t\r\n"):
            raise InvalidArgument("the query is empty", "try 'SELECT * FROM calls'")
        names.check_length("the query", request.sql, _MAX_SQL_BYTES)
        seconds = request.timeout.seconds + request.timeout.nanos / 1e9
        if request.HasField("timeout") and not 0.001 <= seconds <= _MAX_QUERY_SECONDS:
            raise InvalidArgument("a query's timeout must be between a millisecond and 10 minutes")
        query = Query(request.sql, sql_values.values(request.parameters), seconds or _QUERY_SECONDS)
        view, scope = self._view(request.workspace, caller), token_scope.current().scope
        answer = self.core.queries.run(query, view, scope, lambda: caller.wait(0))
        yield api.QueryResponse(columns=next(answer))
        for batch in batches(map(sql_values.row, answer)):
            yield api.QueryResponse(rows=batch)

    @rule(reads="workspace", narrows=True)
    def dump_tables(self, request: api.DumpTablesRequest, caller: Caller) -> Iterator[api.DumpTablesResponse]:
        view = self._view(request.workspace, caller)._replace(mask_path=vault.masker(self.core.db).mask)
        for table in TABLES:
            columns = [api.SqlColumn(name=name, type=kind) for name, kind in table.columns]
            yield api.DumpTablesResponse(table=table.name, columns=columns)
            for batch in batches(map(sql_values.row, table.rows(view))):
                yield api.DumpTablesResponse(table=table.name, rows=batch)

    def _save(self, name: str, caller: Caller) -> Workspace | None:
        """Save the named workspace, or all that the caller may read, because a worker holds its events until then."""
        named = self.core.workspace(name) if name else None
        for workspace in [named] if named else filter(caller.may_read, self.core.workspaces()):
            with suppress(NotFound):  # It was deleted meanwhile.
                self.core.save_events(workspace)
        return named

    def _view(self, name: str, caller: Caller) -> View:
        named = self._save(name, caller)
        chosen = [named] if named else [each for each in self.core.workspaces() if caller.may_read(each)]
        with self.core.db.read() as txn:
            living = [(each, pointer) for each in chosen if (pointer := workspaces.POINTERS.get(txn, each.id))]
            last = events.last_number(txn)
        return View(self.core.reader, living, last, named.id if named else None, cache(caller.may_read))


def _responses(found: Iterator[Logged], last: int) -> Iterator[api.EventsResponse]:
    """Stream events, and then the position up to which the log has been read."""
    for batch in batches(map(_event, found)):
        yield api.EventsResponse(events=batch, position=batch[-1].number)
    yield api.EventsResponse(position=last)


def _event(logged: Logged) -> api.Event:
    event = logged.event
    return api.Event(
        number=logged.number,
        time=messages.timestamp(event.time),
        workspace=logged.workspace,
        workspace_id=logged.workspace_id.hex(),
        kind=event.kind,
        call=event.call,
        path=event.path,
        target=event.target,
        pid=event.pid,
        process=event.process,
        commit=event.commit.hex(),
        detail=event.detail,
    )
