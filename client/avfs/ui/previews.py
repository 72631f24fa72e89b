"""What the page shows before an action: a page of changes, the conflicts, and the states that it is based on."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import avfs
from avfs._api.changes import Detail
from avfs._escaping import escaped
from avfs.ui import advice, patches
from avfs.ui.diffs import PAGE
from avfs.ui.request import Request

_MAX_PATCHED = 500
"""The most changes that get patches in a preview. A dry run renders all its patches or none."""
_LISTED = 100
_NAMED = 10


@dataclass(frozen=True, slots=True)
class ConflictView:
    """A merge conflict, escaped for the page."""

    label: str
    is_key: bool
    description: str
    ours: str
    theirs: str
    later_calls: tuple[int, ...]
    marked: bool
    kept: str
    """The side whose version stays if markers are asked for, and cannot be written."""
    hunks: list[tuple[int, str, str, str]]
    """The line, and the base's, our and their text."""


@dataclass(slots=True)
class Preview:
    """One page of what an action would change."""

    workspace_id: str
    seen: dict[str, str]
    """The parameters to send with the action, so that it does what was shown or nothing."""
    changes: list[patches.ChangeView] = field(default_factory=list)
    total: int = 0
    size: int = PAGE
    conflicts: list[ConflictView] = field(default_factory=list)
    conflict_count: int = 0
    notices: list[str] = field(default_factory=list)
    nothing_to_do: str = ""
    """Why the action would have no effect. Empty if it has one."""
    details: dict[str, object] = field(default_factory=dict)
    """What only one kind of action has to show."""

    @classmethod
    def of(cls, workspace: avfs.Workspace) -> "Preview":
        """Begin a preview. The version is read first, so a change while the rest is worked out stops the action."""
        version = workspace.version()
        return cls(workspace.info().id, {"version": version})

    def compare(self, request: Request, old: str, new: str) -> None:
        """Show the difference between two revisions."""
        page = request.workspace().diff_page(
            request.revision(old),
            request.revision(new),
            paths=[request.path()] if request.path() else [],
            offset=request.number("offset"),
            limit=PAGE,
            fold=True,
        )
        self.changes, self.total = patches.change_views(request, page.changes, (old, new)), page.total

    def dry_run(self, request: Request, run: Callable[[Detail], avfs.Merged], if_empty: str) -> avfs.Merged:
        """Show what a merge, an undo or an apply would do. `if_empty` explains a result with nothing in it."""
        merged, offset = run("paths"), request.number("offset")
        if 0 < len(merged.changes) <= _MAX_PATCHED:
            merged = run("patch")
        elif merged.changes:
            self.notices.append(f"With over {_MAX_PATCHED} changes, only their paths are shown.")
        self.changes = patches.change_views(request, merged.changes[offset : offset + PAGE], (None, None))
        self.total, self.conflict_count = len(merged.changes), len(merged.conflicts)
        self.conflicts = [_conflict_view(conflict) for conflict in merged.conflicts[:_LISTED]]
        self.notices += advice.notices(merged.notices)
        self.notices += _stale_read_notices(merged)
        if not (merged.changes or merged.conflicts):
            self.nothing_to_do = if_empty
        return merged


def unmarked_notices(merged: avfs.Merged) -> list[str]:
    """Name the conflicts that a merge with markers could not mark, since nothing in the files shows them."""
    views = [_conflict_view(conflict) for conflict in merged.conflicts if not conflict.marked]
    names = [f"{'the key ' * view.is_key}{view.label} is kept as {view.kept} has it" for view in views[:_NAMED]]
    rest = [f"and so are {len(views) - len(names):,} more"] if len(views) > len(names) else []
    return [f"Markers fit only in text files: {'; '.join(names + rest)}."] if views else []


def _stale_read_notices(merged: avfs.Merged) -> Iterator[str]:
    for reader in dict.fromkeys(read.workspace for read in merged.stale_reads):
        paths = [escaped(read.path) for read in merged.stale_reads if read.workspace == reader]
        more = f" and {len(paths) - _NAMED:,} more" * (len(paths) > _NAMED)
        yield f"{reader} has read what the other side changed: {', '.join(paths[:_NAMED])}{more}."


def _conflict_view(conflict: avfs.MergeConflict) -> ConflictView:
    def text(data: bytes) -> str:
        return escaped(data.decode(errors="surrogateescape").replace("\r\n", "\n"), keep="\n\t")

    ours, theirs = escaped(conflict.our_label), escaped(conflict.their_label)
    return ConflictView(
        label=escaped(conflict.key or conflict.path),
        is_key=bool(conflict.key),
        description=escaped(conflict.description),
        ours=ours,
        theirs=theirs,
        later_calls=conflict.later_calls,
        marked=conflict.marked,
        kept=theirs if conflict.our_path is None else ours,
        hunks=[(hunk.line, text(hunk.base), text(hunk.ours), text(hunk.theirs)) for hunk in conflict.hunks],
    )


@dataclass(frozen=True, slots=True)
class Done:
    """What an action did."""

    text: str
    workspace: str
    notices: list[str]
    before: str | None = None
    """The commit to go back to."""
