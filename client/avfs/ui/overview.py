"""The page's overview: all workspaces, and the merges between them."""

from contextlib import suppress

import avfs
from avfs.ui.news import last_event
from avfs.ui.request import MergeEdge, Request


def workspaces(request: Request) -> object:
    return {"workspaces": request.state.client.list(), "sees_all": request.state.sees_all}


def merges(request: Request) -> object:
    """List the merges between workspaces, searching only the events since the last request."""
    state = request.state
    with state.merges_lock:
        position = last_event(state.client)
        if position < state.merges_position:  # A backup has been restored.
            state.merges, state.merges_position = [], 0
        for event in state.client.events(after=state.merges_position, kinds=["merge"]):
            with suppress(avfs.NotFound):  # The workspace has been deleted since.
                if (edge := _edge(state.client, event)) and edge not in state.merges:
                    state.merges.append(edge)
            state.merges_position = event.number
        state.merges_position = max(state.merges_position, position)
        return {"merges": list(state.merges)}


def _edge(client: avfs.Client, event: avfs.Event) -> MergeEdge | None:
    workspace = client.workspace(event.workspace)
    (commit,) = workspace.log(event.commit, limit=1)
    if commit.cause != "merge" or len(commit.parents) < 2:
        return None
    (merged,) = workspace.log(commit.parents[1], limit=1)
    return MergeEdge(merged.workspace_id or "", event.workspace_id, commit.time)
