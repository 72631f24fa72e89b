"""The History service: snapshots, restores, the log of commits, and diffs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice, starmap

from avfs_common.errors import InvalidArgument, Purged
from avfs_daemon.auth.required_access import rule
from avfs_daemon.core import Revision
from avfs_daemon.secrets import scan
from avfs_daemon.services import messages
from avfs_daemon.services.base import Caller, Service, batches, conditions
from avfs_daemon.workflows import call_changes
from avfs_daemon.workspace.operations.snapshots import Restore, Snapshot, check_paths
from avfs_proto.v1 import history_pb2 as api
from avfs_store.db.ids import Kind, ObjectId
from avfs_store.db.objects import Reader
from avfs_store.db.pacing import while_caller_waits
from avfs_store.diff import patches
from avfs_store.diff.changes import Change, key_changes
from avfs_store.diff.report import Fold, report
from avfs_store.git.worktree import Worktree
from avfs_store.history import blame, commits, names, revisions
from avfs_store.history.commits import Commit, State
from avfs_store.history.workspaces import Workspace
from avfs_store.tree.entries import Entry
from avfs_store.tree.paths import Selection

_PATCH_PIECE = 1 << 20


class History(Service):
    descriptor = api.DESCRIPTOR.services_by_name["History"]

    @rule(writes="workspace", commits=True)
    def snapshot(self, request: api.SnapshotRequest, caller: Caller) -> api.SnapshotResponse:
        names.check_length("the message", request.message, commits.MAX_MESSAGE_BYTES)
        if request.name:
            names.check_snapshot_name(request.name)
        workspace = self.core.workspace(request.workspace)
        warnings = scan.Warnings(self.core.db, workspace)
        done = self.core.supervisor.perform(
            workspace,
            Snapshot(request.message, request.name),
            conditions(request.guard, request),
        )
        return api.SnapshotResponse(commit=done.commit.hex(), created=done.created, notices=warnings.texts())

    @rule(writes="revision", commits=True)
    def restore(self, request: api.RestoreRequest, caller: Caller) -> api.RestoreResponse:
        workspace, commit = self.core.resolve(request.revision)
        if commit is None:
            raise InvalidArgument(
                f"'{workspace.name}' is the live state itself", f"say what to go back to, as in {workspace.name}@head"
            )
        operation = Restore(commit, tuple(Selection(request.paths).paths))
        done = self.core.supervisor.perform(workspace, operation, conditions(request.guard, request))
        return api.RestoreResponse(before=done.before.hex(), after=done.after.hex(), notices=done.notices)

    @rule(reads="revision")
    def log(self, request: api.LogRequest, caller: Caller) -> Iterator[api.LogResponse]:
        if request.paths and request.first_parents:
            raise InvalidArgument("a log of some paths follows every parent", "leave out the paths or first_parents")
        reader = self.core.reader
        workspace, start = self.core.resolve(request.revision)
        pointer = self.core.pointer(workspace)
        held = [found for found in pointer.references() if found[0] in (Kind.COMMIT, Kind.NAMES)]
        with while_caller_waits(), reader.pinning(held):
            named: dict[ObjectId, list[str]] = defaultdict(list)
            for item in names.NAMES.items(reader, pointer.names):
                named[item.commit].append(item.name.decode())

            def described(key: ObjectId, commit: Commit, paths: Iterable[bytes] = ()) -> api.Commit:
                message = messages.commit(key, commit, named.get(key, ()))
                message.pruned = commits.is_pruned(reader, key)
                message.paths.extend(paths)
                return message

            walk = commits.first_parents if request.first_parents else commits.ancestors
            found = starmap(described, walk(reader, start or pointer.head))
            if request.paths:
                versions = blame.versions(reader, start or pointer.head, Selection(request.paths), request.within)
                found = starmap(described, versions)
            for batch in batches(islice(found, min(request.limit, 1 << 62) or None)):
                yield api.LogResponse(commits=batch)

    @rule(reads="workspace")
    def list_snapshot_names(
        self, request: api.ListSnapshotNamesRequest, caller: Caller
    ) -> Iterator[api.ListSnapshotNamesResponse]:
        reader, pointer = self.core.reader, self.core.pointer(self.core.workspace(request.workspace))
        with reader.pinning([found for found in pointer.references() if found[0] == Kind.NAMES]):
            items = names.NAMES.items(reader, pointer.names)
            for batch in batches(api.SnapshotName(name=it.name.decode(), commit=it.commit.hex()) for it in items):
                yield api.ListSnapshotNamesResponse(names=batch)

    @rule(reads=("from_revision", "to_revision"))
    def diff(self, request: api.DiffRequest, caller: Caller) -> Iterator[api.DiffResponse]:
        with while_caller_waits(), self._sides(request) as (reader, workspace, old, new):
            selection = Selection(request.paths)
            check_paths(reader, selection, (old or new).root, new.root)
            opaque = workspace.opaque if request.fold else None
            moves = folds_moves(request.fold, request.detail) and not request.search
            rows = report(reader, old.root if old else None, new.root, selection, request.exclude, opaque, moves)
            keys = [] if request.paths else list(key_change_messages(reader, old, new))
            if text := request.search.casefold():
                rows = [row for row in rows if text in search_text(row)]
                keys = [change for change in keys if text in change.key.casefold()]
            total = len(rows) + len(keys)
            start, end = request.offset, request.offset + (request.limit or total)
            keys = keys[max(start - len(rows), 0) : max(end - len(rows), 0)]
            if 0 < total <= start:
                yield api.DiffResponse(total=total)
            for batch in batches(chain(change_messages(reader, rows[start:end], request.detail, new.root), keys)):
                yield api.DiffResponse(changes=batch, total=total)

    @contextmanager
    def _sides(self, request: api.DiffRequest) -> Iterator[tuple[Reader, Workspace, State | None, State]]:
        """Give the two states that a diff compares, and what reads them. A call or turn alone is its own changes."""
        core, (name, selector) = self.core, revisions.parse(request.to_revision)
        call, turn = revisions.call_number(selector), revisions.turn_number(selector)
        if not request.from_revision and (number := call or turn):
            reading = call_changes.reading if call else call_changes.reading_turn
            workspace = core.workspace(name)
            with core.writer() as writer, reading(core, writer, workspace, number) as (before, after):
                yield writer, workspace, before, after
            return
        newer = core.resolve(request.to_revision)
        older = core.resolve(request.from_revision) if request.from_revision else self._before(newer)
        with core.reading(newer) as new, core.reading(older or newer) as old:
            yield core.reader, newer.workspace, old if older else None, new

    def _before(self, newer: Revision) -> Revision | None:
        """Return what a diff compares a revision with by default: the one before it, or None for a first commit."""
        workspace = newer.workspace
        if newer.commit is None:
            return Revision(workspace, self.core.pointer(workspace).head)
        parents = commits.load(self.core.reader, newer.commit).parents
        return Revision(workspace, parents[0]) if parents else None


def folds_moves(fold: bool, detail: api.Detail.ValueType) -> bool:
    """Whether a large folder's move may be one change. A patch must name each file."""
    return fold and detail in (api.DETAIL_UNSPECIFIED, api.DETAIL_COUNTS)


def change_messages(
    reader: Reader, rows: Iterable[Change | Fold], detail: api.Detail.ValueType, root: Entry | None = None
) -> Iterator[api.Change]:
    """Describe changed files. A long patch takes several messages, each but the last with `patch_continues`.

    The git attributes in `root` say which files are binary.
    """
    worktree = Worktree(reader, root) if root else None
    for row in rows:
        if isinstance(row, Fold):
            yield api.Change(
                kind=api.CHANGE_KIND_FOLDED, path=row.path, added=row.added, removed=row.deleted, modified=row.modified
            )
            continue
        change = api.Change(
            kind=_kind(row),
            path=row.path,
            old=messages.entry(row.old_path or row.path, row.old) if row.old else None,
            new=messages.entry(row.path, row.new) if row.new else None,
        )
        if detail != api.DETAIL_UNSPECIFIED:
            try:
                patch = patches.render(reader, row, binary_data=detail == api.DETAIL_BINARY_PATCH, worktree=worktree)
            except Purged:
                change.binary = True
                yield change
                continue
            change.added, change.removed, change.binary = patch.added, patch.removed, patch.binary
            for start in range(0, len(patch.text) if detail != api.DETAIL_COUNTS else 0, _PATCH_PIECE):
                if start:
                    change.patch_continues = True
                    yield change
                    change = api.Change()
                change.patch = patch.text[start : start + _PATCH_PIECE]
        yield change


def key_change_messages(reader: Reader, old: State | None, new: State) -> Iterator[api.Change]:
    for key, before, after in sorted(key_changes(reader, old.kv if old else None, new.kv)):
        kind = api.CHANGE_KIND_DELETED if not after else api.CHANGE_KIND_MODIFIED if before else api.CHANGE_KIND_ADDED
        yield api.Change(kind=kind, key=key, old_value=before or "", new_value=after or "")


def search_text(row: Change | Fold) -> str:
    both = row.path if isinstance(row, Fold) else row.path + b"\0" + row.old_path
    return both.decode(errors="replace").casefold()


def _kind(change: Change) -> api.ChangeKind.ValueType:
    if change.old is None or change.new is None:
        return api.CHANGE_KIND_ADDED if change.new else api.CHANGE_KIND_DELETED
    return api.CHANGE_KIND_RENAMED if change.old_path else api.CHANGE_KIND_MODIFIED
