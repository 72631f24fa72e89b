"""Checking one request against its method's rule and the caller's token."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message

from avfs_common.errors import PermissionDenied, quoted
from avfs_daemon.auth import token_scope
from avfs_daemon.auth.required_access import REMOTE_FIELDS, Rule, values
from avfs_daemon.auth.token_scope import Rights
from avfs_daemon.core import Core
from avfs_daemon.remotes import named_remotes
from avfs_daemon.services.base import conditions
from avfs_proto.v1.workspaces_pb2 import DeleteRequest, UndeleteRequest
from avfs_store.history import revisions
from avfs_store.records import receipts
from avfs_store.records.tokens import Token


def checked(core: Core, method: MethodDescriptor, rule: Rule | None, request: Any) -> Any:
    """Return the request if the caller's token allows it. A stream's messages are checked as they are read."""
    granted = token_scope.CURRENT.get()
    if rule and rule.runs:
        _check_may_run(core, granted.token if granted else None)
    if granted is None or granted.token is None:
        return request
    token = granted.token
    if token.scope and (rule is None or rule.admin):
        raise PermissionDenied(
            f"{method.name} concerns the whole daemon, and this token is for {token.workspace} and its forks",
            "it takes an admin token",
        )
    if rule is None:
        return request
    if token.read_only and rule.writes:
        raise PermissionDenied(
            f"{method.name} makes a change, and this token is read-only", "it takes a read-write token"
        )
    if not method.client_streaming:
        _check(core, granted, token, rule, request, is_first=True)
        return request

    def each_checked() -> Iterator[Message]:
        for index, message in enumerate(request):
            _check(core, granted, token, rule, message, is_first=index == 0)
            yield message

    # The first is checked before the method runs at all.
    messages = each_checked()
    first = next(messages, None)
    if first is None:
        raise PermissionDenied("the request has no message to say what it concerns")
    return chain([first], messages)


def _check_may_run(core: Core, token: Token | None) -> None:
    if token and not token.run:
        raise PermissionDenied(
            "this token may not run commands through the daemon", "it takes one from 'avfs token create --run'"
        )
    if not core.config.run.remote:
        raise PermissionDenied(
            "this daemon runs no commands for its clients",
            "its owner can set remote = true under [run] in its config, and run 'avfs daemon restart'",
        )


def _check(core: Core, granted: Rights, token: Token, rule: Rule, request: Message, *, is_first: bool) -> None:
    names_remote = "remote.url" in rule.owner and any(map(named_remotes.is_name, values(request, "remote.url")))
    if names_remote and token.scope:
        raise PermissionDenied("it takes an admin token to choose a remote", "leave it out for the workspace's own")
    for field in rule.owner:
        if names_remote and field in REMOTE_FIELDS:
            continue
        if any(True for _ in values(request, field)):
            raise PermissionDenied(
                f"only the daemon's owner may choose {quoted(field.rpartition('.')[2])}, and no token can",
                "leave it out, or run the command as that user, without AVFS_TOKEN",
            )
    if token.scope is None:
        return
    named = [value for field in (*rule.reads, *rule.writes) for value in values(request, field)]
    if is_first and not named and not rule.narrows:
        raise PermissionDenied(f"this token is for {token.workspace} and its forks", "name one of them")
    # Undelete looks its name up among the deleted workspaces that are in scope.
    if not isinstance(request, UndeleteRequest) and not _repeats_a_delete(core, request):
        for value in named:
            granted.workspace(revisions.parse(value)[0])


def _repeats_a_delete(core: Core, request: Message) -> bool:
    """Recognize the retry of a delete. Its workspaces are gone by now, but it must still get the stored answer."""
    if not (isinstance(request, DeleteRequest) and request.guard.request_id):
        return False
    with core.db.read() as txn:
        return receipts.earlier_result(txn, conditions(request.guard, request)) is not None
