"""The page's review: all of a workspace's unapplied work, and bringing the ticked files to the folder or a branch."""

import hashlib
import os
from functools import partial
from urllib.parse import quote, unquote_to_bytes

import avfs
from avfs._escaping import escaped, escaped_path
from avfs.ui import advice, patches
from avfs.ui.diffs import PAGE
from avfs.ui.previews import Done, Preview
from avfs.ui.request import Request

_LISTED = 200


def unapplied(request: Request) -> object:
    """Describe the unapplied work, with one page of its changes."""
    path = request.path()
    page = request.workspace().unapplied_page(
        offset=request.number("offset"), limit=PAGE, search=request.text("find"), paths=[path] if path else []
    )
    work, from_line = page.work, request.number("line") if path and page.total == 1 else None
    return {
        "folder": work.folder and escaped_path(work.folder),
        "parent": work.parent,
        "git_commits": work.git_commits,
        "ignored": [escaped_path(ignored) for ignored in work.ignored],
        "files": [quote(os.fsencode(each)) for each in page.all_paths],
        "changes": patches.change_views(request, page.changes, (None, ""), from_line=from_line),
        "total": page.total,
        "size": PAGE,
    }


def preview_apply(request: Request, workspace: avfs.Workspace, result: Preview) -> None:
    paths = _ticked(request, workspace, result)
    apply = partial(workspace.apply, None, paths, dry_run=True, fold=True)
    applied = result.dry_run(request, lambda detail: apply(detail=detail), "The folder has these changes already.")
    result.seen["folder_version"] = applied.folder_version or ""
    if result.nothing_to_do and workspace.unapplied().files:
        result.notices.append("The folder has these changes already. Applying only takes them off the list.")
        result.nothing_to_do = ""
    if not paths:
        _tell_of_unlisted(workspace, {change.path for change in applied.changes}, result)


def apply(request: Request, workspace: avfs.Workspace, version: str) -> Done:
    applied = workspace.apply(
        None,
        _ticked(request, workspace),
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
    paths = _ticked(request, workspace, result)
    made = workspace.apply_branch(
        request.text("branch").strip(), paths=paths, message=request.text("message"), dry_run=True
    )
    result.seen["folder_version"] = made.folder_version
    result.notices += advice.notices(made.notices)
    result.details = {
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
        paths=_ticked(request, workspace),
        message=request.text("message"),
        if_version=version,
        if_folder_version=request.text("folder_version"),
    )
    count = len(made.commits)
    text = f"The branch {escaped(made.branch)} has {count:,} new commit{'s' * (count != 1)}"
    return Done(text, workspace.name, advice.notices(made.notices))


def _ticked(request: Request, workspace: avfs.Workspace, preview: Preview | None = None) -> list[str]:
    """Return the paths to bring home, or none if that is all of them.

    The request lists the ticked files in `only`, or the others in `skip`. What is unapplied also depends on the parent,
    which no version covers, so a preview notes a digest of the result, and the action compares that.
    """
    only, skip = ({os.fsdecode(unquote_to_bytes(ref)) for ref in request.text(it).split()} for it in ("only", "skip"))
    paths: list[str] = []
    if only or skip:
        files = [change for change in workspace.diff_unapplied(detail="paths") if not change.key]
        chosen = [change for change in files if (change.path in only if only else change.path not in skip)]
        paths = [path for change in chosen for path in (change.path, change.old_path) if path]
    digest = hashlib.sha256(os.fsencode("\0".join(paths))).hexdigest()
    if preview:
        preview.seen["ticked"] = digest
    elif digest != request.text("ticked"):
        raise avfs.Conflict("the ticked files have changed since the preview", reason=avfs.Reason.VERSION_CHANGED)
    if (only or skip) and not paths:
        raise avfs.FailedPrecondition("none of the ticked files is unapplied any longer")
    return paths


def _tell_of_unlisted(workspace: avfs.Workspace, written: set[str], result: Preview) -> None:
    """Say so if a whole apply writes more than the review lists."""
    if parent := workspace.unapplied().parent:
        listed = workspace.unapplied_page(limit=0).all_paths
        if written.difference(listed):
            result.notices.append(f"This includes work from {parent} that the folder lacks.")
