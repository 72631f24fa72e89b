"""The Blames service: which commit, call and prompt are behind each line of a file."""

from collections.abc import Iterator
from itertools import groupby

from avfs_daemon.auth.required_access import rule
from avfs_daemon.services import messages
from avfs_daemon.services.base import Caller, Service, batches
from avfs_proto.v1 import blames_pb2 as api
from avfs_proto.v1.history_pb2 import Commit
from avfs_store.db.database import Txn
from avfs_store.db.ids import Kind, ObjectId, WorkspaceId
from avfs_store.db.pacing import while_caller_waits
from avfs_store.history import blame, calls, commits, owners, turns
from avfs_store.history.blame import Run
from avfs_store.history.calls import Call
from avfs_store.history.workspaces import Workspace
from avfs_store.tree import paths

_PIECE = 1 << 20
_PROMPT_CHARACTERS = 1000


class Blames(Service):
    descriptor = api.DESCRIPTOR.services_by_name["Blames"]

    @rule(reads="revision")
    def blame(self, request: api.BlameRequest, caller: Caller) -> Iterator[api.BlameResponse]:
        core, revision = self.core, self.core.resolve(request.revision)
        head = revision.commit or core.pointer(revision.workspace).head
        with while_caller_waits(), core.reader.pinning([(Kind.COMMIT, head)]), core.reading(revision) as state:
            found = blame.blame(core.reader, state.root, head, paths.clean(request.path), request.within)
            for batch in batches(self._runs(revision.workspace, head, found, caller)):
                yield api.BlameResponse(runs=batch)

    def _runs(self, workspace: Workspace, head: ObjectId, found: list[Run], caller: Caller) -> Iterator[api.BlameRun]:
        """Describe the runs, and join neighbours of one origin."""
        origins: dict[ObjectId, api.BlameRun] = {}
        for (commit_id, path, boundary), runs in groupby(found, lambda run: (run.commit, run.path, run.boundary)):
            if commit_id not in origins:
                origins[commit_id] = (
                    self._committed(workspace, commit_id, caller) if commit_id else self._live(workspace, head, path)
                )
            text = b"".join(run.text for run in runs)
            for start in range(0, len(text), _PIECE):
                run = api.BlameRun(path=path, boundary=boundary, text=text[start : start + _PIECE])
                run.MergeFrom(origins[commit_id])
                yield run

    def _committed(self, workspace: Workspace, commit_id: ObjectId, caller: Caller) -> api.BlameRun:
        """Describe a commit, with the call and the turn behind it as far as the caller may see those."""
        commit = commits.load(self.core.reader, commit_id)
        origin = api.BlameRun(commit=messages.commit(commit_id, commit))
        # A workspace that came in a bundle may have another id than its commits name.
        readable = [each for each in (commit.workspace_id, workspace.id) if caller.may_read(each)]
        with self.core.db.read() as txn:
            for workspace_id in readable:
                call = calls.get(txn, workspace_id, commit.call)
                if call and (workspace_id == commit.workspace_id or _made(call, commit)):
                    return _with_turn(origin, txn, workspace_id, call)
        return origin

    def _live(self, workspace: Workspace, head: ObjectId, path: bytes) -> api.BlameRun:
        """Describe the lines that no commit has yet. They go to the file's one owner, or else to the only open call."""
        origin = api.BlameRun(commit=Commit(workspace=workspace.name, workspace_id=workspace.id.hex()))
        with self.core.db.read() as txn:
            numbers = owners.uncommitted(txn, workspace.id, head).of(path) or tuple(calls.holders(txn, workspace.id))
            call = calls.get(txn, workspace.id, numbers[0]) if len(numbers) == 1 else None
            if call is None:
                return origin
            origin.commit.call, origin.commit.tool = call.number, call.tool
            return _with_turn(origin, txn, workspace.id, call)


def _made(call: Call, commit: commits.Commit) -> bool:
    return call.tool == commit.tool and call.started <= commit.time <= call.ended


def _with_turn(origin: api.BlameRun, txn: Txn, workspace_id: WorkspaceId, call: Call) -> api.BlameRun:
    origin.agent, origin.subagent, origin.turn = call.agent, call.subagent, call.turn
    turn = turns.get(txn, workspace_id, call.turn)
    if turn and turn.prompt is not None:
        origin.prompt = turn.prompt[:_PROMPT_CHARACTERS]
    return origin
