"""The page's review: all of a workspace's unapplied work, and bringing the ticked files to the folder or a branch."""

import hashlib
import os
from collections.abc import Callable
from functools import cache, partial
from urllib.parse import quote, unquote_to_bytes

import avfs
from avfs._escaping import escaped, escaped_path
from avfs.ui import advice, patches
from avfs.ui.diffs import PAGE
from avfs.ui.previews import Done, Preview
from avfs.ui.request import Request

_LISTED = 200

Paths = tuple[str, ...]
"""The paths that an apply or a branch is limited to. With none, it takes all that its target lacks."""


def unapplied(request: Request) -> object:
    """Describe the unapplied work, with one page of its changes."""
    path = request.path()
    page = request.workspace().unapplied_page(
        offset=request.number("offset"), limit=PAGE, search=request.text("find"), paths=[path] if path else []
    )
    work, from_line = page.work, request.number("line") if path and page.total == 1 else None
    return {
        "matching": _matching(request, page),
        "folder": work.folder and escaped_path(work.folder),
        "parent": work.parent,
        "git_commits": work.git_commits,
        "git_stashes": work.git_stashes,
        "ignored": [escaped_path(ignored) for ignored in work.ignored],
        "files": [quote(os.fsencode(each)) for each in page.all_paths],
        "changes": patches.change_views(request, page.changes, (f"@{page.base}", ""), from_line=from_line),
        "total": page.total,
        "size": PAGE,
    }


def _matching(request: Request, page: avfs.UnappliedPage) -> list[str] | None:
    """List the files that the filter leaves, on all its pages. None if there is no filter."""
    if not (text := request.text("find").casefold()):
        return None
    by_old_name = {change.path for change in page.changes}
    return [quote(os.fsencode(path)) for path in page.all_paths if text in path.casefold() or path in by_old_name]


def preview_apply(request: Request, workspace: avfs.Workspace, result: Preview) -> None:
    apply = cache(partial(workspace.apply, None, dry_run=True, fold=True))

    def written(paths: Paths) -> set[str]:
        tried = apply(paths, detail="paths")
        return {*(change.path for change in tried.changes), *(conflict.path for conflict in tried.conflicts)}

    paths = _paths_to_preview(request, workspace, result, written)
    applied = result.dry_run(request, lambda it: apply(paths, detail=it), "The folder has these changes already.")
    result.seen["folder_version"] = applied.folder_version or ""
    if result.nothing_to_do and workspace.unapplied().files:
        result.notices.append("The folder has these changes already. Applying only takes them off the list.")
        result.nothing_to_do = ""


def apply(request: Request, workspace: avfs.Workspace, version: str) -> Done:
    applied = workspace.apply(
        None,
        _previewed_paths(request, workspace),
        fold=True,
        if_version=version,
        if_folder_version=request.text("folder_version"),
    )
    count, folder = len(applied.changes), escaped_path(workspace.info().source or "")
    if not count:
        return Done(f"{folder} had these changes already", workspace.name, advice.notices(applied.notices))
    notices = [*advice.notices(applied.notices), f"'avfs apply {workspace.name} --undo' takes this back."]
    return Done(f"Applied {count:,} change{'s' * (count != 1)} to {folder}", workspace.name, notices)


def preview_branch(request: Request, workspace: avfs.Workspace, result: Preview) -> None:
    name, message = request.text("branch").strip(), request.text("message")
    make = cache(partial(workspace.apply_branch, name, message=message, dry_run=True))
    paths = _paths_to_preview(request, workspace, result, lambda paths: set(make(paths=paths).changed))
    made = make(paths=paths)
    result.seen["folder_version"] = made.folder_version
    result.notices += advice.notices(made.notices)
    result.details |= {
        "is_new": made.before is None,
        "commits": [escaped(commit.subject) for commit in made.commits[:_LISTED]],
        "commit_count": len(made.commits),
        "changed": [escaped_path(path) for path in made.changed[:_LISTED]],
        "changed_count": len(made.changed),
    }
    if not made.commits:
        result.nothing_to_do = "The branch would gain no commit."
    elif paths and workspace.unapplied().git_commits:
        result.notices.append("The agent's own commits come whole, also with files that are not ticked.")


def branch(request: Request, workspace: avfs.Workspace, version: str) -> Done:
    made = workspace.apply_branch(
        request.text("branch").strip(),
        paths=_previewed_paths(request, workspace),
        message=request.text("message"),
        if_version=version,
        if_folder_version=request.text("folder_version"),
    )
    count = len(made.commits)
    text = f"The branch {escaped(made.branch)} has {count:,} new commit{'s' * (count != 1)}"
    return Done(text, workspace.name, advice.notices(made.notices))


def _paths_to_preview(
    request: Request, workspace: avfs.Workspace, result: Preview, written: Callable[[Paths], set[str]]
) -> Paths:
    """Choose what an action takes, and note the choice in its preview. `written` makes a dry run, and names its files.

    The folder or the branch can lack more than the review lists: a parent's work, or files that have gone home
    another way. Those are offered, and taken only if the request says `unlisted`.
    """
    paths = _ticked(request, workspace)
    result.seen["ticked"] = _digest(paths)
    result.details["folder"] = escaped_path(workspace.info().source or "")
    if request.text("only") or request.text("skip"):
        return paths
    unlisted = written(()).difference(paths) if paths else set()
    if unlisted:
        unlisted -= written(paths)
    result.details["has_unlisted"] = bool(unlisted)
    if unlisted and not request.text("unlisted"):
        return paths
    result.seen["whole"] = "yes"
    return ()


def _previewed_paths(request: Request, workspace: avfs.Workspace) -> Paths:
    """What is unapplied also depends on the parent, which no version covers, so the list itself is compared."""
    paths = _ticked(request, workspace)
    if _digest(paths) != request.text("ticked"):
        raise avfs.Conflict("the ticked files have changed since the preview", reason=avfs.Reason.VERSION_CHANGED)
    return () if request.text("whole") else paths


def _ticked(request: Request, workspace: avfs.Workspace) -> Paths:
    """Return the ticked files, with both names of a rename. The request lists them in `only`, or the rest in `skip`."""
    only, skip = ({os.fsdecode(unquote_to_bytes(ref)) for ref in request.text(it).split()} for it in ("only", "skip"))
    files = [change for change in workspace.diff_unapplied(detail="paths") if not change.key]
    chosen: list[avfs.Change] = []
    left: list[avfs.Change] = []
    for change in files:
        is_ticked = change.path in only if only else change.path not in skip
        (chosen if is_ticked else left).append(change)
    if (only or skip) and not chosen:
        raise avfs.FailedPrecondition("none of the ticked files is unapplied any longer")
    # A path takes along all that is below it. And nothing can go below a file, or a file take a full folder's place.
    _refuse_to_split(chosen, left)
    _refuse_to_split([change for change in left if not _stays_a_folder(change)], chosen)
    return _names(chosen)


def _refuse_to_split(above: list[avfs.Change], below: list[avfs.Change]) -> None:
    """Fail if a path of `below` lies under a path of `above`."""
    upper = set(_names(above))
    for path in _names(below) if upper else ():
        folder = path
        while folder := folder.rpartition("/")[0]:
            if folder in upper:
                message = f"the changes to {escaped_path(folder)} and {escaped_path(path)} can only go together"
                raise avfs.FailedPrecondition(message, "tick both, or neither")


def _stays_a_folder(change: avfs.Change) -> bool:
    return all(entry.kind == avfs.Kind.FOLDER for entry in (change.old, change.new) if entry)


def _names(changes: list[avfs.Change]) -> Paths:
    return tuple(path for change in changes for path in (change.path, change.old_path) if path)


def _digest(paths: Paths) -> str:
    return hashlib.sha256(os.fsencode("\0".join(paths))).hexdigest()
