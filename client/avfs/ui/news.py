"""Telling the page whether anything that a view shows has changed."""

import hashlib
from contextlib import suppress

import avfs
from avfs.ui import forks
from avfs.ui.request import Request, ServerState

_REVISION_PARAMETERS = ("old", "new", "rev")
_TURNS_WATCHED = 10


def pulse(request: Request) -> object:
    """Return a digest of all that the request's view is made from. The page polls it, and redraws when it changes."""
    client = request.state.client
    if request.text("ws"):
        seen: list[object] = [_state(client, name) for name in _shown_workspaces(request)]
        seen.append(_unlogged(request))
        if request.text("view") == "review":
            seen.append(_last_apply(request.state))
        elif request.text("view") == "history":  # It says which of its commits' workspaces are gone.
            seen.append(_names(client))
    else:
        seen = [last_event(client), client.list()]
    return {"position": hashlib.sha256(ascii(seen).encode()).hexdigest()}


def last_event(audited: avfs.Client | avfs.Workspace) -> int:
    return max((event.number for event in audited.events(limit=1)), default=0)


def _shown_workspaces(request: Request) -> list[str]:
    names = [request.text("ws"), *(request.text(it).partition("@")[0].strip() for it in _REVISION_PARAMETERS)]
    if request.text("view") in ("forks", "review"):
        everyone = request.state.client.list()
        for own in (info for info in everyone if info.name == request.text("ws")):
            names += [info.name for info in everyone if info.id == own.parent_id]
            if request.text("view") == "forks":
                # One more than the page, since that one decides whether there is a next page.
                offset = request.number("offset")
                names += [info.name for info in forks.family(own, everyone)[offset : offset + forks.PAGE + 1]]
    return [*dict.fromkeys(filter(None, names))]


def _unlogged(request: Request) -> object:
    """Read what a view shows, but neither its workspace's version nor its events tell: the parent, and the turns."""
    try:
        workspace = request.workspace()
        parent = workspace.info().forked_from
        turns = workspace.turns(limit=_TURNS_WATCHED) if request.text("view") == "timeline" else []
    except (avfs.NotFound, avfs.InvalidArgument):  # It may come back under another name.
        return _names(request.state.client)
    return parent and _id_of(request.state.client, parent), [(turn.id, turn.ended) for turn in turns]


def _last_apply(state: ServerState) -> int:
    """Find the newest apply since the first poll. Any workspace that has merged a fork's work can take it home."""
    with state.applies_lock:
        position = last_event(state.client)
        if state.applies_position is not None and state.applies_position < position:
            for event in state.client.events(after=state.applies_position, kinds=["apply"], limit=1):
                state.last_apply = event.number
        state.applies_position = position
        return state.last_apply


def _names(client: avfs.Client) -> list[tuple[str, str]]:
    return [(info.id, info.name) for info in client.list()]


def _id_of(client: avfs.Client, name: str) -> str | None:
    with suppress(avfs.NotFound):
        return client.workspace(name).info().id
    return None


def _state(client: avfs.Client, name: str) -> object:
    """The version covers writes that log no event, such as those to an open file. Events cover calls and reads."""
    with suppress(avfs.NotFound, avfs.InvalidArgument):
        workspace = client.workspace(name)
        return name, workspace.version(), last_event(workspace)
    return name, None
