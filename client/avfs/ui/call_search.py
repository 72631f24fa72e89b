"""Finding calls by what their rows show: a number, words of the input or output, or the name of a changed file."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import avfs
from avfs.ui.request import Request

DIFFED_CALLS = 100
"""The newest calls are diffed one by one. A `deep` search finds older ones in files' histories, which is slow."""
_FOLLOWED_FILES = 20


def matching(request: Request, before: int, limit: int) -> list[avfs.Call]:
    """List the newest calls below number `before` that pass the request's filters."""
    workspace, text = request.workspace(), request.text("q")
    if number := re.fullmatch("#([0-9]{1,17})", text):
        with suppress(avfs.NotFound):
            return [workspace.get_call(int(number[1]))]
    status, tool = request.text("status") or None, request.text("tool") or None
    select = partial(workspace.timeline, status=status, tool=tool, before=before or None)
    found = {call.id: call for call in select(search=text or None, limit=limit)}
    if text:
        name = text.removeprefix("kv:").removesuffix("/") or text
        oldest = min(found) if len(found) == limit else 0
        newest = select(limit=DIFFED_CALLS)
        candidates = list(newest)
        if request.text("deep") and len(newest) == DIFFED_CALLS:
            older = _in_histories(workspace, name, newest[0], limit)
            candidates += [call for call in older if status in (None, call.status) and tool in (None, call.tool)]
        for call in candidates:
            if call.id > oldest and call.id not in found and _changed_a_file_named(workspace, call, name):
                found[call.id] = call
    return [found[number] for number in sorted(found, reverse=True)[:limit]]


def _in_histories(workspace: avfs.Workspace, name: str, until: avfs.Call, limit: int) -> Iterator[avfs.Call]:
    """Yield the calls before `until` that changed files with such a name, if the change was still there by then."""
    with suppress(avfs.Pruned):
        start = workspace.get_call(1).before
        page = workspace.diff_page(start, until.before, search=name, limit=_FOLLOWED_FILES, detail="paths", fold=True)
        paths = [change.path for change in page.changes if not change.key]
        own_id = workspace.info().id
        for commit in workspace.log(until.before, paths=paths, limit=limit) if paths else ():
            if commit.call and commit.call < until.id and commit.workspace_id == own_id:
                yield workspace.get_call(commit.call)


def _changed_a_file_named(workspace: avfs.Workspace, call: avfs.Call, name: str) -> bool:
    """Whether the text is in a name that a call's chips are chosen from."""
    if call.after in (None, call.before):
        return False
    with suppress(avfs.Pruned):
        return workspace.diff_page(new=f"call:{call.id}", search=name, limit=0, detail="paths", fold=True).total > 0
    return False
