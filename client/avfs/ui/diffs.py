"""The page's diffs: a page of changes between two revisions, and the few names that sum up a call or a commit."""

import re
from contextlib import suppress
from dataclasses import dataclass

import avfs
from avfs._escaping import escaped
from avfs.ui import patches
from avfs.ui.request import Request

PAGE = 25
_NAMED = 3
_MAX_SUMMED_UP = 100


@dataclass(frozen=True, slots=True)
class Chip:
    """A changed file, folded folder or key, by its short and its whole name."""

    short: str
    whole: str

    @classmethod
    def of(cls, change: avfs.Change) -> "Chip":
        if change.key:
            return cls(f"kv:{escaped(change.key)}", "a key")
        path, slash = escaped(change.path), "/" * (change.kind == avfs.ChangeKind.FOLDED)
        return cls(path.rpartition("/")[2] + slash, path + slash)


@dataclass(frozen=True, slots=True)
class Touched:
    """The first few things that changed, and how many did in all. A folded folder counts as one."""

    names: list[Chip]
    total: int

    @classmethod
    def of(cls, workspace: avfs.Workspace, revision: str | None) -> "Touched":
        page = workspace.diff_page(new=revision, limit=PAGE, detail="paths", fold=True)
        changes = sorted(page.changes, key=lambda change: change.kind == avfs.ChangeKind.FOLDED)[:_NAMED]
        return cls([Chip.of(change) for change in changes], page.total)


def diff(request: Request) -> object:
    """List a page of changes. Tools' folders are folded, unless one is opened as the `path`, or paths are searched."""
    old, new, path, find = request.text("old"), request.text("new"), request.path(), request.text("find")
    page = request.workspace().diff_page(
        request.revision(old) if old else None,
        request.revision(new),
        # A rename is found only if both its names are selected.
        paths=[it for it in (path, request.path("old_path")) if it],
        search=find,
        offset=request.number("offset"),
        limit=PAGE,
        fold=not find,
    )
    sides = (old or _before(request, new), _after(request, new))
    from_line = request.number("line") if path and page.total == 1 else None
    changes = patches.change_views(request, page.changes, sides, from_line=from_line)
    return {"changes": changes, "total": page.total, "size": PAGE, "old": sides[0], "new": sides[1]}


def touched(request: Request) -> object:
    """Sum up some calls or commits. This is a request of its own, so that a list never waits for a huge change."""
    workspace, answer = request.workspace(), {}
    for revision in request.text("revisions").split(",")[:_MAX_SUMMED_UP]:
        with suppress(avfs.Pruned, avfs.FailedPrecondition):
            answer[revision] = Touched.of(workspace, revision)
    return {"touched": answer}


def _before(request: Request, revision: str) -> str | None:
    """Return the revision that a diff starts from when only its newer side is given. None for a first commit."""
    name, _, selector = revision.strip().partition("@")
    if not selector:
        return f"{name}@head"
    if own := re.fullmatch("(call|turn):([0-9]+)", selector):
        return f"{name}@{'before' if own[1] == 'call' else 'before-turn'}:{own[2]}"
    (commit,) = request.workspace().log(request.revision(revision), limit=1)
    return f"{name}@{commit.parents[0]}" if commit.parents else None


def _after(request: Request, revision: str) -> str:
    """Return the revision that holds the files of a diff's newer side. For an open call that is the live state."""
    name, _, selector = revision.strip().partition("@")
    if number := re.fullmatch("call:([0-9]+)", selector):
        workspace = request.state.client.workspace(name) if name else request.workspace()
        if workspace.get_call(int(number[1])).after is None:
            return name
    return revision
