"""Merging a revision into a workspace, and taking back a call."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from avfs import _wire
from avfs._api.base import WorkspaceHandle
from avfs._api.changes import Change, Detail, changes_from, detail_number
from avfs._api.revisions import Revision
from avfs_common.conflicts import ConflictHunk, ConflictKind, MergeConflict
from avfs_common.errors import Conflict, InvalidArgument
from avfs_proto.v1 import merges_pb2 as pb
from avfs_proto.v1.common_pb2 import Guard

Resolution = Literal["ours", "theirs", "markers"]

_RESOLUTIONS = {
    None: pb.RESOLUTION_UNSPECIFIED,
    "ours": pb.RESOLUTION_OURS,
    "theirs": pb.RESOLUTION_THEIRS,
    "markers": pb.RESOLUTION_MARKERS,
}


@dataclass(frozen=True, slots=True)
class StaleRead:
    """A file that `workspace` read while the other side changed it."""

    path: str
    workspace: str
    call: int | None


@dataclass(frozen=True, slots=True)
class Merged:
    """What a merge, undo, apply or refresh did, or in a dry run would do."""

    changes: tuple[Change, ...]
    conflicts: tuple[MergeConflict, ...]
    """The conflicts that a dry run found, or that `resolve` settled."""
    stale_reads: tuple[StaleRead, ...]
    notices: tuple[str, ...]
    before: str | None
    """The commit that holds the workspace's state before. Restore it to go back."""
    after: str | None
    base: str | None
    undone: int | None
    """The call that an undo takes back."""
    call: int | None
    """The undo's own call."""
    redo_base: str | None = None
    """Set if the revision was merged before a restore or an undo. With this `base`, a merge brings that work back."""
    folder_version: str | None = None
    """For an apply: stands for the host folder as it was read. Give it as `if_folder_version`."""


def _conflict_from(message: pb.MergeConflict) -> MergeConflict:
    return MergeConflict(
        kind=ConflictKind[pb.ConflictKind.Name(message.kind).removeprefix("CONFLICT_KIND_")],
        path=os.fsdecode(message.path),
        key=message.key or None,
        our_path=os.fsdecode(message.our_path) if message.HasField("our_path") else None,
        their_path=os.fsdecode(message.their_path) if message.HasField("their_path") else None,
        hunks=tuple(ConflictHunk(hunk.line, hunk.base, hunk.ours, hunk.theirs) for hunk in message.hunks),
        our_label=message.our_label,
        their_label=message.their_label,
        base_path=os.fsdecode(message.base_path) or None,
        related_paths=tuple(map(os.fsdecode, message.related_paths)),
        later_calls=tuple(message.later_calls),
        marked=message.marked,
        description=message.description,
    )


def merged_from(stream: Iterable[pb.MergeResponse]) -> Merged:
    """Gather a streamed report. A `Conflict` is given the conflicts that were sent before it."""
    whole = pb.MergeResponse()
    try:
        for part in stream:
            whole.MergeFrom(part)
    except Conflict as error:
        error.conflicts = tuple(map(_conflict_from, whole.conflicts))
        raise
    summary = whole.summary
    return Merged(
        changes=tuple(changes_from(whole.changes)),
        conflicts=tuple(map(_conflict_from, whole.conflicts)),
        stale_reads=tuple(StaleRead(os.fsdecode(it.path), it.workspace, it.call or None) for it in whole.stale_reads),
        notices=tuple(summary.notices),
        before=summary.before or None,
        after=summary.after or None,
        base=summary.base or None,
        undone=summary.undone or None,
        call=summary.call or None,
        redo_base=summary.redo_base or None,
        folder_version=summary.folder_version or None,
    )


def reporting(dry_run: bool, detail: Detail | None, fold: bool) -> pb.Reporting:
    return pb.Reporting(dry_run=dry_run, detail=detail_number(detail or ("patch" if dry_run else "paths")), fold=fold)


def resolution(resolve: Resolution | None) -> pb.Resolution.ValueType:
    if resolve not in _RESOLUTIONS:
        raise InvalidArgument(f"{resolve!r} is not a way to resolve conflicts", "use ours, theirs or markers")
    return _RESOLUTIONS[resolve]


def streamed_guard(request_id: str | None, if_head: str | None) -> Guard:
    """A guard that always has a request id. A stream that breaks early is sent again, and must not act twice."""
    return _wire.guard(request_id or os.urandom(16).hex(), if_head)


class MergeMethods(WorkspaceHandle):
    def merge(
        self,
        revision: Revision,
        *,
        base: Revision | None = None,
        resolve: Resolution | None = None,
        dry_run: bool = False,
        detail: Detail | None = None,
        fold: bool = False,
        request_id: str | None = None,
        if_head: str | None = None,
        if_version: str | None = None,
        if_source_version: str | None = None,
    ) -> Merged:
        """Merge a revision, such as a fork, into this workspace.

        Without `resolve`, conflicts raise `Conflict`, which carries them, and nothing changes. A dry run returns them.
        `resolve` settles each conflict: `ours` keeps this workspace's side, `theirs` takes the revision's, and
        `markers` writes both into the file. `base` replaces the common ancestor. The changes have patches in a dry
        run, and otherwise only if `detail` asks. `detail` and `fold` are as for `diff`.
        `if_source_version` is the `version()` that the workspace whose live state is merged must have.
        """
        request = pb.MergeRequest(
            revision=self._revision(revision),
            into=self.name,
            base="" if base is None else self._revision(base),
            resolution=resolution(resolve),
            reporting=reporting(dry_run, detail, fold),
            guard=streamed_guard(request_id, if_head),
            if_version=_wire.version(if_version),
            if_source_version=_wire.version(if_source_version),
        )
        return merged_from(self._connection.stream("Merges/Merge", request, pb.MergeResponse))

    def undo(
        self,
        call: int | None = None,
        *,
        force: bool = False,
        dry_run: bool = False,
        detail: Detail | None = None,
        fold: bool = False,
        request_id: str | None = None,
        if_head: str | None = None,
        if_version: str | None = None,
    ) -> Merged:
        """Take back one call's changes and keep later work. The default is the last call with changes left to undo.

        `force` undoes a call even if it overlapped another. Conflicts and dry runs are as for `merge`.
        """
        if call == 0:
            raise InvalidArgument("there is no call 0", "calls are numbered from 1")
        request = pb.UndoRequest(
            workspace=self.name,
            call=_wire.count("a call's number", call or 0),
            force=force,
            reporting=reporting(dry_run, detail, fold),
            guard=streamed_guard(request_id, if_head),
            if_version=_wire.version(if_version),
        )
        return merged_from(self._connection.stream("Merges/Undo", request, pb.MergeResponse))

    def undone_calls(self, *, after: int = 0) -> dict[int, int]:
        """Map the number of each call that is undone to that of its undo. Only the calls since `after` are read."""
        request = pb.ListUndoneRequest(workspace=self.name, after=_wire.count("a call's number", after))
        found = self._connection.stream("Merges/ListUndone", request, pb.ListUndoneResponse)
        return {each.call: each.undone_by for each in found}
