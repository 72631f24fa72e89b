"""The UnappliedWork service: what a workspace has, and its folder or parent lacks."""

from collections.abc import Iterator
from itertools import chain

from avfs_common.errors import InvalidArgument
from avfs_common.gitignore import Patterns
from avfs_daemon.auth.required_access import rule
from avfs_daemon.services import messages
from avfs_daemon.services.base import Caller, Service, batches, conditions
from avfs_daemon.services.history import change_messages, search_text
from avfs_daemon.services.host_folders import outside_rules
from avfs_daemon.workflows import unapplied
from avfs_proto.v1 import history_pb2
from avfs_proto.v1 import unapplied_pb2 as api
from avfs_store.diff import renames
from avfs_store.diff.changes import Change, KeyChange
from avfs_store.history import names
from avfs_store.history.unapplied import Unapplied
from avfs_store.history.workspaces import Workspace
from avfs_store.tree import paths
from avfs_store.tree.paths import Selection

_MAX_IGNORED = 100
_PATHS_PER_MESSAGE = 250
_MAX_BRANCH_BYTES = 4096


class UnappliedWork(Service):
    descriptor = api.DESCRIPTOR.services_by_name["UnappliedWork"]

    @rule(reads="workspace")
    def get_unapplied(self, request: api.GetUnappliedRequest, caller: Caller) -> api.GetUnappliedResponse:
        workspace = self.core.workspace(request.workspace)
        with unapplied.reading(self.core, workspace, outside_rules(request.facts)) as work:
            return _counts(workspace, work)

    @rule(reads="workspace")
    def diff_unapplied(self, request: api.DiffUnappliedRequest, caller: Caller) -> Iterator[api.DiffUnappliedResponse]:
        reader, selection, excluded = self.core.reader, Selection(request.paths), Patterns(request.exclude)
        workspace = self.core.workspace(request.workspace)
        with unapplied.reading(self.core, workspace, outside_rules(request.facts)) as work:
            chosen = [row for row in work.files if selection.includes(row.path) and not _excludes(excluded, row)]
            rows = change_messages(reader, renames.detect(reader, chosen), request.detail)
            for batch in batches(chain(rows, map(_key_message, [] if request.paths else work.keys))):
                yield api.DiffUnappliedResponse(changes=batch)

    @rule(reads="workspace")
    def page_unapplied(self, request: api.PageUnappliedRequest, caller: Caller) -> Iterator[api.PageUnappliedResponse]:
        reader, selection, text = self.core.reader, Selection(request.paths), request.search.casefold()
        workspace = self.core.workspace(request.workspace)
        with unapplied.reading(self.core, workspace, outside_rules(request.facts)) as work:
            every = renames.detect(reader, work.files)
            rows = [row for row in every if selection.includes(row.path) and (not text or text in search_text(row))]
            keys = [] if request.paths else [change for change in work.keys if text in change.key.casefold()]
            yield api.PageUnappliedResponse(
                work=_counts(workspace, work), total=len(rows) + len(keys), base=work.base.hex()
            )
            for start in range(0, len(every), _PATHS_PER_MESSAGE):
                yield api.PageUnappliedResponse(
                    all_paths=[row.path for row in every[start : start + _PATHS_PER_MESSAGE]]
                )
            start, end = request.offset, request.offset + request.limit
            keys = keys[max(start - len(rows), 0) : max(end - len(rows), 0)]
            files = change_messages(reader, rows[start:end], history_pb2.DETAIL_PATCH)
            for batch in batches(chain(files, map(_key_message, keys))):
                yield api.PageUnappliedResponse(changes=batch)

    @rule(admin=True)
    def record_branch(self, request: api.RecordBranchRequest, caller: Caller) -> api.RecordBranchResponse:
        names.check_length("the branch's name", request.branch, _MAX_BRANCH_BYTES)
        workspace, commit = self.core.resolve(request.revision)
        if commit is None:
            raise InvalidArgument("a branch is made from a commit, not a live state", f"as in {workspace.name}@head")
        only, guard = None, conditions(request.guard, request)
        if request.paths:
            selection, outside = Selection(request.paths), outside_rules(request.facts)
            only = unapplied.file_digests(self.core, workspace, commit, selection, outside)
        unapplied.record_branch(self.core, workspace, commit, request.branch, only, guard)
        return api.RecordBranchResponse()


def _counts(workspace: Workspace, work: Unapplied) -> api.GetUnappliedResponse:
    return api.GetUnappliedResponse(
        folder=messages.host_path(workspace.source),
        parent=unapplied.parent_name(workspace, work),
        files=len(work.files),
        keys=len(work.keys),
        git_commits=work.git_commits,
        git_stashes=work.git_stashes,
        ignored=work.ignored[:_MAX_IGNORED],
        summary=unapplied.summary(workspace, work),
    )


def _excludes(patterns: Patterns, row: Change) -> bool:
    """Whether the patterns match a changed path, or a folder above it."""
    path, is_folder = row.path, any(side and side.is_folder for side in (row.old, row.new))
    while path and not patterns.verdict(path, is_folder):
        path, is_folder = paths.split(path)[0], True
    return bool(path)


def _key_message(change: KeyChange) -> history_pb2.Change:
    kind = "DELETED" if not change.new else "MODIFIED" if change.old else "ADDED"
    return history_pb2.Change(
        kind=history_pb2.ChangeKind.Value(f"CHANGE_KIND_{kind}"),
        key=change.key,
        old_value=change.old or "",
        new_value=change.new or "",
    )
