"""The one path that every request takes, whichever transport brought it.

In order: the token is checked, the request gets a place under the limits, its messages are decoded and checked against
the method's rule, and the service's method runs. Whatever fails on the way leaves as an `avfs_common.errors.Error`.
"""

import contextvars
import keyword
import logging
import re
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, Protocol

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass

from avfs_common.errors import Error, InvalidArgument
from avfs_daemon.auth import required_access, token_scope
from avfs_daemon.auth.token_scope import Rights
from avfs_daemon.core import Core
from avfs_daemon.rpc import authorize, statuses
from avfs_daemon.rpc.inbox import Inbox
from avfs_daemon.services.base import CALLER_PID, Caller
from avfs_daemon.services.registry import SERVICES
from avfs_daemon.system.keyed_lock import KeyedLock
from avfs_store.db import pacing
from avfs_store.records import tokens
from avfs_store.records.tokens import Token

log = logging.getLogger(__name__)

Observer = Callable[[str, str, float], None]
"""Told of each request that ends: the method's name, the status's name and the seconds taken."""

MAX_MESSAGE_BYTES = 4 << 20
_PACKAGE = "/avfs.v1."


class Disconnected(Exception):
    """Raised by a transport when the client has gone, so that no answer can be sent."""


class Request(Protocol):
    """What a transport knows of one request."""

    pid: int
    """The client's process, or 0 if that is unknown."""

    def secret(self) -> str | None:
        """Return the token that the client sent. Raises `Unauthenticated` if this address needs one and has none."""

    def messages(self) -> Iterator[bytes]:
        """Return the client's messages. Waiting for one may last for ever."""

    def is_active(self) -> bool:
        """Say whether the client still waits for the answer."""

    def cancel(self) -> object:
        """End the request from another thread, with no answer."""


@dataclass(frozen=True)
class Method:
    """An RPC, and the function that answers it. The function takes the request, or an iterator, and the `Caller`."""

    descriptor: MethodDescriptor
    input_type: type[Message]
    function: Callable[[Any, Caller], Any]
    rule: required_access.Rule | None

    @cached_property
    def is_guarded(self) -> bool:
        """Whether the request is one message, with a `Guard`."""
        return not self.descriptor.client_streaming and "guard" in self.descriptor.input_type.fields_by_name

    @cached_property
    def path(self) -> str:
        return f"/{self.descriptor.containing_service.full_name}/{self.descriptor.name}"

    def decode(self, data: bytes) -> Message:
        try:
            return self.input_type.FromString(data)
        except DecodeError as error:
            raise InvalidArgument(f"the request cannot be decoded: {error}") from None


class Dispatcher:
    """Holds the methods of every service, and runs requests for them. Safe to share between threads."""

    def __init__(self, core: Core, observe: Observer | None = None) -> None:
        self.methods: dict[str, Method] = {}
        """By gRPC path, such as `/avfs.v1.History/Snapshot`."""
        self.stopping = threading.Event()
        """Set when the daemon stops or restarts, which ends the streams that follow something."""
        self._core = core
        self._observe = observe
        self._request_ids = KeyedLock()
        for kind in SERVICES:
            service = kind(core)
            for descriptor in kind.descriptor.methods:
                function = getattr(service, function_name(descriptor))
                self.add(descriptor, function, required_access.declared(function))

    def add(
        self, descriptor: MethodDescriptor, function: Callable[[Any, Caller], Any], rule: required_access.Rule | None
    ) -> None:
        method = Method(descriptor, GetMessageClass(descriptor.input_type), function, rule)
        self.methods[method.path] = method

    def answer(self, method: Method, request: Request) -> Message:
        """Run a method that has one response, and return it."""
        with self._running(method, request) as (caller, context, argument):
            request_id = argument.guard.request_id if method.is_guarded else ""
            first = argument
            if method.descriptor.client_streaming and method.rule and method.rule.commits:
                first = next(argument, method.input_type())
                argument = chain([first], argument)
            # A retry that overtakes the first attempt must find its result, not its half-made effects.
            with self._request_ids.turn(request_id) if request_id else nullcontext():
                response: Message = context.run(self._call, method, argument, caller)
            context.run(self._wait_for_push, method, first)
        return response

    def stream(self, method: Method, request: Request) -> Generator[Message, None, None]:
        """Run a method that streams its responses, and yield them. Close the generator if the client leaves."""
        with self._running(method, request) as (caller, context, argument):
            granted = context[token_scope.CURRENT]
            assert granted is not None
            responses = context.run(self._call, method, argument, caller)
            try:
                while (response := context.run(next, responses, None)) is not None:
                    granted.check_still_valid()
                    yield response
                granted.check_still_valid()
                context.run(self._wait_for_push, method, argument)
            finally:
                if isinstance(responses, Generator):
                    context.run(responses.close)

    def _call(self, method: Method, argument: Any, caller: Caller) -> Any:
        return method.function(authorize.checked(self._core, method.descriptor, method.rule, argument), caller)

    def _wait_for_push(self, method: Method, request: Message) -> None:
        if method.rule and method.rule.commits and not _is_dry_run(request):
            for field in method.rule.writes:
                for name in required_access.values(request, field):
                    self._core.pushes.wait_for(name.partition("@")[0])

    @contextmanager
    def _running(self, method: Method, request: Request) -> Iterator[tuple[Caller, contextvars.Context, Any]]:
        """Admit and time a request. Gives the context in which its method must run, and the method's arguments."""
        core, descriptor = self._core, method.descriptor
        began, status = time.monotonic(), statuses.CANCELLED
        inbox = None
        try:
            secret = request.secret()
            granted = Rights(core.db, self._token(secret), request.cancel, secret or "")
            is_stream = descriptor.client_streaming or descriptor.server_streaming
            caller = self._caller(request, granted)
            with pacing.request(caller.is_there) as pace, core.open_requests.admitting(granted, is_stream=is_stream):
                # A revocation between the first look and the admission would have missed this request.
                self._token(secret)
                encoded = request.messages()
                if descriptor.client_streaming or granted.token:
                    inbox = Inbox(encoded)
                    # A command or a forwarded connection may rightly hear nothing for days.
                    may_idle = descriptor.client_streaming and method.rule is not None and method.rule.runs
                    encoded = inbox.messages(granted, 0 if may_idle else core.config.limits.stall_timeout)
                messages = map(method.decode, encoded)
                argument = messages if descriptor.client_streaming else next(messages, None)
                if argument is None:
                    raise InvalidArgument("the request has no message")
                context = contextvars.Context()
                context.run(token_scope.CURRENT.set, granted)
                context.run(CALLER_PID.set, request.pid)
                context.run(pacing.CURRENT.set, pace)
                yield caller, context, argument
            status = statuses.OK
        except Disconnected:
            raise
        except Exception as failure:
            error = failure if isinstance(failure, Error) else _internal_error(descriptor, failure)
            status = statuses.of(error)
            raise error from None
        finally:
            if inbox:
                inbox.close()
            if self._observe and (path := method.path).startswith(_PACKAGE):
                self._observe(path.removeprefix(_PACKAGE), status, time.monotonic() - began)

    def _token(self, secret: str | None) -> Token | None:
        if secret is None:
            return None
        with self._core.db.read() as txn:
            return tokens.authenticate(txn, secret)

    def _caller(self, request: Request, granted: Rights) -> Caller:
        return Caller(
            lambda: request.is_active() and not granted.has_ended,
            self.stopping,
            granted.covers if granted.scope else None,
            granted.token is not None and granted.token.read_only,
        )


def function_name(method: MethodDescriptor) -> str:
    """Name the function of a service that answers an RPC: `begin_call` for BeginCall, and `import_` for Import."""
    name = re.sub(r"(?<!^)(?=[A-Z])", "_", method.name).lower()
    return name + "_" * keyword.iskeyword(name)


def _is_dry_run(request: Message) -> bool:
    return any(
        True for field in ("reporting", "merge.reporting") for _ in required_access.values(request, f"{field}.dry_run")
    )


def _internal_error(method: MethodDescriptor, failure: Exception) -> Error:
    log.error("%s failed", method.name, exc_info=failure)
    return Error(f"the daemon failed: {failure!r}", "its log has the details")
