"""Who may call each RPC. Every service method declares its rule, and the dispatcher applies it before the method runs.

    @rule(reads="revision")                        the field names a workspace or a revision that is read
    @rule(reads="revision", writes="into")         ... or changed, which a read-only token may not do
    @rule(reads=("from_revision", "to_revision"))  several fields; a repeated field counts with each of its values
    @rule(writes="write.workspace")                a field of a field; for a client stream, in its first message
    @rule(admin=True)                              the whole store: the daemon's owner and admin tokens
    @rule(admin=True, owner="url")                 only the owner may set this field: a host path, a user or a URL
    @rule(narrows=True)                            any token; the method leaves out what the caller may not see
    @rule(reads="workspace", narrows=True)         the same, with a field that may be empty to mean "all"
    @rule(writes="workspace", commits=True)        the answer waits for the push, in a workspace that is set to `sync`
    @rule(writes="workspace", runs=True)           also needs `run.remote`, and a token that was made with `run`

A method that narrows asks `caller.may_read(workspace)` or `caller.may_write(workspace)`, with a workspace or its id,
which may be a deleted one's. `caller.is_admin` says that there is nothing to leave out. Without `narrows`, a scoped
token must name a workspace. A method with no rule is refused to scoped tokens, and fails the tests.
"""

from collections.abc import Callable, Iterator, Mapping, MutableSequence
from dataclasses import dataclass
from typing import Any, TypeVar

from google.protobuf.message import Message

F = TypeVar("F", bound=Callable[..., Any])
Fields = str | tuple[str, ...]

REMOTE_FIELDS = ("remote.url", "remote.name", "remote.key")
"""The owner's fields of a request with a `RemoteAccess`. An admin token may set them for a named remote."""


@dataclass(frozen=True)
class Rule:
    """Who may call one RPC. The tuples hold dotted paths of fields in its request."""

    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    owner: tuple[str, ...] = ()
    admin: bool = False
    narrows: bool = False
    runs: bool = False
    commits: bool = False


def rule(
    *,
    reads: Fields = (),
    writes: Fields = (),
    owner: Fields = (),
    admin: bool = False,
    narrows: bool = False,
    runs: bool = False,
    commits: bool = False,
) -> Callable[[F], F]:
    def declare(method: F) -> F:
        vars(method)["rule"] = Rule(_several(reads), _several(writes), _several(owner), admin, narrows, runs, commits)
        return method

    return declare


def declared(method: Callable[..., Any]) -> Rule | None:
    return getattr(method, "rule", None)


def values(request: Message, path: str) -> Iterator[Any]:
    """Yield what a request holds at a dotted path. Fields that are not set give nothing."""
    name, _, rest = path.partition(".")
    for field, value in request.ListFields():
        if field.name == name:
            for item in value if isinstance(value, MutableSequence | Mapping) else [value]:
                yield from values(item, rest) if rest else [item]


def _several(fields: Fields) -> tuple[str, ...]:
    return (fields,) if isinstance(fields, str) else fields
