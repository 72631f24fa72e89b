"""What all services share: their base class, the caller, guards and batching."""

import re
import threading
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import ClassVar, TypeVar

from blake3 import blake3
from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.message import Message
from msgspec.structs import replace

from avfs_common.errors import InvalidArgument, quoted
from avfs_daemon.auth import token_scope
from avfs_daemon.core import Core
from avfs_proto.v1.common_pb2 import Guard
from avfs_store.db import pacing
from avfs_store.db.ids import WorkspaceId
from avfs_store.history import names
from avfs_store.history.workspaces import Workspace
from avfs_store.records.receipts import MAX_REQUEST_ID_BYTES, Conditions

M = TypeVar("M", bound=Message)

_BATCH_BYTES = 256 << 10
_VERSION = re.compile("[0-9a-f]{32}")

CALLER_PID: ContextVar[int] = ContextVar("caller_pid", default=0)
"""The process that sent the request under way, or 0 if its transport does not say."""


@dataclass
class Caller:
    """The client of one request: whether it still waits, and which workspaces it may see."""

    is_there: Callable[[], bool]
    stopping: threading.Event  # set when the daemon stops or restarts
    scope: Callable[[WorkspaceId], bool] | None = None  # a scoped token's workspaces
    read_only: bool = False

    @property
    def is_admin(self) -> bool:
        return self.scope is None

    def may_read(self, workspace: Workspace | WorkspaceId) -> bool:
        return self.scope is None or self.scope(workspace.id if isinstance(workspace, Workspace) else workspace)

    def may_write(self, workspace: Workspace | WorkspaceId) -> bool:
        return not self.read_only and self.may_read(workspace)

    def wait(self, seconds: float) -> bool:
        """Pause a stream that follows something. False once the client has left or the daemon stops."""
        return not self.stopping.wait(seconds) and self.is_there()


class Service:
    """A gRPC service. Each RPC is a method in snake case that takes the request, or an iterator, and the Caller."""

    descriptor: ClassVar[ServiceDescriptor]

    def __init__(self, core: Core) -> None:
        self.core = core


def conditions(guard: Guard, request: Message) -> Conditions:
    """Turn a request's guard into the store's conditions. A retry must repeat `request` exactly."""
    if guard.if_head and not names.COMMIT_DIGITS.fullmatch(guard.if_head):
        raise InvalidArgument(f"{quoted(guard.if_head)} is not a commit id", "give 8 or more of its hex digits")
    # Only the requests that can check a version exactly have this field.
    expected = Conditions(
        if_head=guard.if_head.lower(), pid=CALLER_PID.get(), if_version=version(getattr(request, "if_version", ""))
    )
    if not guard.request_id:
        return expected
    names.check_length("the request id", guard.request_id, MAX_REQUEST_ID_BYTES)
    content = request.DESCRIPTOR.full_name.encode() + b"\0" + request.SerializeToString(deterministic=True)
    # Each scope has request ids of its own, so that a token can neither see nor use up those of others.
    scoped = token_scope.scoped()
    prefix = f"{scoped.scope.hex()}\0" if scoped and scoped.scope else ""
    return replace(expected, id=prefix + guard.request_id, fingerprint=blake3(content).digest(16))


def version(given: str) -> str:
    """Check the form of a workspace's version in a request. Empty sets no condition."""
    if given and not _VERSION.fullmatch(given):
        raise InvalidArgument(f"{quoted(given[:64])} is not a workspace's version", "a version has 32 hex digits")
    return given


def batches(messages: Iterable[M]) -> Iterator[list[M]]:
    """Group messages into lists of about 256 KiB, because a stream costs more for each message than for each byte."""
    batch: list[M] = []
    size = 0
    for message in messages:
        pacing.pause()
        batch.append(message)
        size += message.ByteSize() + 8
        if size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
