"""The page's actions. Each has a preview, and is then done to the very states that the preview saw, or not at all."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple, cast

import avfs
from avfs._api.merges import Resolution
from avfs._escaping import escaped, escaped_path
from avfs.ui import advice, review
from avfs.ui.previews import Done, Preview, unmarked_notices
from avfs.ui.request import Request


def preview(request: Request) -> Preview:
    action, workspace = _action(request), request.workspace()
    result = Preview.of(workspace)
    action.preview(request, workspace, result)
    return result


def act(request: Request) -> Done:
    action = _action(request)
    if not request.text("version"):
        raise avfs.InvalidArgument("an action needs the version that its preview saw")
    return action.perform(request, request.workspace(), request.text("version"))


def name_holder(request: Request) -> object:
    """Find the commit that has a snapshot's name now, so that the page can warn before the name moves."""
    workspace, name = request.workspace(), request.text("name").strip()
    with suppress(avfs.NotFound, avfs.InvalidArgument):
        (commit,) = workspace.log(f"{workspace.name}@{name}", limit=1)
        if name in commit.names:
            return {"commit": commit.id, "is_head": commit.id == workspace.head}
    return {"commit": None}


def _preview_snapshot(request: Request, workspace: avfs.Workspace, result: Preview) -> None:
    result.compare(request, "@head", "")
    # A new time is no change in a diff, and yet it makes a commit.
    result.details["adds_commit"] = bool(result.total) or workspace.stat("") != workspace.stat("", "head")


def _snapshot(request: Request, workspace: avfs.Workspace, version: str) -> Done:
    head, name, message = workspace.head, request.text("name").strip(), request.text("message")
    commit = workspace.snapshot(message, name=name or None, if_version=version)
    if commit != head:
        text = f"Snapshot {name or commit[:12]} is saved"
    else:
        text = f"Nothing had changed, so the last commit is named {name}" if name else "Nothing had changed"
    lost = ["The message is not kept."] if message and commit == head else []
    return Done(text, workspace.name, [*lost, *advice.notices(workspace.notices)])


def _preview_fork(request: Request, workspace: avfs.Workspace, result: Preview) -> None:
    if "@" in request.text("rev"):
        result.seen |= {"rev": _pinned(request), "id": result.workspace_id}
        result.compare(request, "", result.seen["rev"])
    else:
        result.compare(request, "@head", "")


def _fork(request: Request, workspace: avfs.Workspace, version: str) -> Done:
    name, revision = request.text("name").strip(), request.text("rev")
    # A commit never changes, so an agent that is still at work does not stand in the way of forking one.
    if "@" in revision and workspace.info().id == request.text("id"):
        fork = workspace.fork(name, revision=revision)
    else:
        fork = workspace.fork(name, if_version=version)
    return Done(f"Forked {fork.name}", fork.name, advice.notices(fork.notices))


def _preview_restore(request: Request, workspace: avfs.Workspace, result: Preview) -> None:
    revision = request.text("rev")
    if revision.partition("@")[0] not in ("", workspace.name):
        raise avfs.InvalidArgument(f"{escaped(revision)} is not a revision of {workspace.name}", "fork it, or merge it")
    result.seen["rev"] = _pinned(request)
    result.compare(request, "", result.seen["rev"])
    if not result.total:
        result.nothing_to_do = "The live state is the same already."


def _restore(request: Request, workspace: avfs.Workspace, version: str) -> Done:
    before = workspace.restore(request.text("rev"), [request.path()] if request.path() else [], if_version=version)
    what = f"{escaped_path(request.path())} in " if request.path() else ""
    return Done(f"Restored {what}{workspace.name}", workspace.name, advice.notices(workspace.notices), before)


def _preview_undo(request: Request, workspace: avfs.Workspace, result: Preview) -> None:
    undo = partial(workspace.undo, request.number("call") or None, force=bool(request.text("force")), fold=True)
    if_empty = "The call changed nothing, or its changes are gone already."
    undone = result.dry_run(request, lambda detail: undo(dry_run=True, detail=detail), if_empty)
    result.seen["call"] = str(undone.undone)


def _undo(request: Request, workspace: avfs.Workspace, version: str) -> Done:
    undone = workspace.undo(request.number("call"), force=bool(request.text("force")), fold=True, if_version=version)
    return _merged(f"Undid call {undone.undone}", workspace, undone)


def _preview_undo_turn(request: Request, workspace: avfs.Workspace, result: Preview) -> None:
    undo = partial(workspace.undo_turn, request.number("turn"), force=bool(request.text("force")), fold=True)
    undone = result.dry_run(request, lambda detail: undo(dry_run=True, detail=detail), "Its changes are gone already.")
    assert isinstance(undone, avfs.UndoneTurn)
    result.details = {"prompt": escaped((undone.turn.prompt or "")[:1000], keep="\n\t"), "calls": undone.calls}


def _undo_turn(request: Request, workspace: avfs.Workspace, version: str) -> Done:
    turn = request.number("turn")
    undone = workspace.undo_turn(turn, force=bool(request.text("force")), fold=True, if_version=version)
    return _merged(f"Undid turn {turn}", workspace, undone)


def _preview_merge(request: Request, workspace: avfs.Workspace, result: Preview) -> None:
    revision = request.text("rev")
    if "@" in revision:
        source: str | avfs.Workspace = result.seen.setdefault("rev", _pinned(request))
    else:
        source = request.state.client.workspace(revision)
        result.seen["source_version"] = source.version()
    merge = cache(partial(workspace.merge, source, resolve=_resolution(request), dry_run=True, fold=True))
    redo_base = merge(base=None, detail="paths").redo_base
    base = None if request.text("only_new") else redo_base
    if_empty = f"{revision} has nothing new for {workspace.name}."
    merged = result.dry_run(request, lambda detail: merge(base=base, detail=detail), if_empty)
    result.seen["base"], result.details = base or "", {"taken_back": bool(redo_base)}
    if _resolution(request) == "markers":
        result.notices += unmarked_notices(merged)
    if result.nothing_to_do and not redo_base and _lists_work_for(workspace, source):
        result.notices.append(f"{workspace.name} has these changes already. Merging only takes them off Review's list.")
        result.nothing_to_do = ""


def _lists_work_for(parent: avfs.Workspace, source: str | avfs.Workspace) -> bool:
    """Whether a merge's source is a fork whose review lists changes as missing from `parent`."""
    if isinstance(source, str) or source.info().parent_id != parent.info().id:
        return False
    work = source.unapplied()
    return bool(work.files or work.keys)


def _merge(request: Request, workspace: avfs.Workspace, version: str) -> Done:
    revision = request.text("rev")
    merged = workspace.merge(
        request.revision(revision),
        base=request.text("base") or None,
        resolve=_resolution(request),
        fold=True,
        if_version=version,
        if_source_version=None if "@" in revision else request.text("source_version"),
    )
    if merged.after != merged.before and not (merged.changes or merged.conflicts):
        return Done(f"{workspace.name} had these changes already", workspace.name, advice.notices(merged.notices))
    done = _merged(f"Merged {revision} into {workspace.name}", workspace, merged)
    if _resolution(request) == "markers":
        done.notices.extend(unmarked_notices(merged))
    return done


def _merged(text: str, workspace: avfs.Workspace, merged: avfs.Merged) -> Done:
    notices = advice.notices(merged.notices)
    if not (merged.changes or merged.conflicts):
        return Done("There was nothing to do", workspace.name, notices)
    return Done(text, workspace.name, notices, merged.before)


def _pinned(request: Request) -> str:
    """Name the request's revision by its commit, because a name, `@head` or `@10m` can come to mean another."""
    revision = request.text("rev").strip()
    (commit,) = request.workspace().log(request.revision(revision), limit=1)
    return f"{revision.partition('@')[0]}@{commit.id[:16]}"


def _resolution(request: Request) -> Resolution | None:
    return cast(Resolution, request.text("resolve")) or None  # The SDK refuses any other word.


class _Action(NamedTuple):
    preview: Callable[[Request, avfs.Workspace, Preview], None]
    perform: Callable[[Request, avfs.Workspace, str], Done]


_ACTIONS: Mapping[str, _Action] = {
    "snapshot": _Action(_preview_snapshot, _snapshot),
    "fork": _Action(_preview_fork, _fork),
    "restore": _Action(_preview_restore, _restore),
    "undo": _Action(_preview_undo, _undo),
    "undo-turn": _Action(_preview_undo_turn, _undo_turn),
    "merge": _Action(_preview_merge, _merge),
    "apply": _Action(review.preview_apply, review.apply),
    "branch": _Action(review.preview_branch, review.branch),
}


def _action(request: Request) -> _Action:
    if action := _ACTIONS.get(request.text("action")):
        return action
    raise avfs.InvalidArgument("there is no such action", f"use one of {', '.join(_ACTIONS)}")
