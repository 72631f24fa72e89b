"""Resolving a revision of a workspace that is in a remote."""

import re

from avfs_common.errors import FailedPrecondition, NotFound, Pruned, Reason
from avfs_daemon.lifecycle.workspace_settings import new_workspace
from avfs_daemon.remotes.past import Past
from avfs_daemon.remotes.remote_reader import RemoteReader
from avfs_store.db.ids import ObjectId, short
from avfs_store.history import commits, names, revisions
from avfs_store.history.workspaces import Pointer
from avfs_store.packs import replicated_tables

_OF_CALLS = re.compile(r"(call|before|turn|before-turn):([0-9]{1,18})(~[0-9]*)?")


def resolve(reader: RemoteReader, past: Past, selector: str | None) -> ObjectId:
    """Return a commit whose files the remote has. With no selector, that is the last one pushed.

    The head and a snapshot's name take a few requests. Anything else reads the workspace's past.
    """
    given, selector = past.published.manifest, selector or "head"
    pointer = Pointer(given.head, commits.load(reader, given.head).state, given.names)
    # With an id of its own, so that no commit passes for the workspace's without being in its history.
    stand_in = new_workspace(past.published.name)
    if names.NAME.fullmatch(selector) and not names.COMMIT_DIGITS.fullmatch(selector):
        return revisions.resolve(reader, stand_in, selector, pointer)
    history = past.history()
    reader.values |= history.commits
    if match := _OF_CALLS.fullmatch(selector):
        selector = _by_call(past, match[1], int(match[2])).hex() + (match[3] or "")
    commit_id = revisions.resolve(reader, stand_in, selector, pointer)
    kept = {given.head, *names.named_commits(reader, given.names)}
    if commit_id in history.pruned - kept:
        raise Pruned(f"{past.finder.bucket.url} has commit {short(commit_id)} without its files", "choose a later one")
    return commit_id


def _by_call(past: Past, word: str, number: int) -> ObjectId:
    name, calls = past.published.name, replicated_tables.calls_in(rows.payload for rows in past.rows())
    is_turn = word.endswith("turn")
    found = [call for _, call in sorted(calls.items()) if number and number == (call.turn if is_turn else call.number)]
    if not found:
        what, reason = ("turn with calls", Reason.NO_SUCH_TURN) if is_turn else ("call", Reason.NO_SUCH_CALL)
        raise NotFound(f"{name} in {past.finder.bucket.url} has no {what} of the number {number}", reason=reason)
    if word.startswith("before"):
        return found[0].before
    if not (after := max(found, key=lambda call: call.ended).after):
        raise FailedPrecondition(
            f"{word} {number} of {name} had not ended at the last push", "use the commit before it"
        )
    return after
