"""The gRPC server: its socket, its services, and the one place where an exception becomes a status."""

import keyword
import logging
import os
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NoReturn
from urllib.parse import quote

import grpc
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message_factory import GetMessageClass
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from avfs_daemon.api.plain import PlainServer
from avfs_daemon.api.service import Caller, Service
from avfs_daemon.api.services import SERVICES
from avfs_daemon.core import Core
from avfs_store import errors

log = logging.getLogger(__name__)

_THREADS = 512  # each open stream takes one; they start as they are needed
_GRACE_SECONDS = 5.0
_MAX_DETAILS = 2000  # status text travels in a header, which clients limit to 8 KiB

_CODES: dict[type[errors.Error], grpc.StatusCode] = {
    errors.InvalidArgument: grpc.StatusCode.INVALID_ARGUMENT,
    errors.NotFound: grpc.StatusCode.NOT_FOUND,
    errors.AlreadyExists: grpc.StatusCode.ALREADY_EXISTS,
    errors.Conflict: grpc.StatusCode.ABORTED,
    errors.FailedPrecondition: grpc.StatusCode.FAILED_PRECONDITION,
    errors.Unauthenticated: grpc.StatusCode.UNAUTHENTICATED,
    errors.PermissionDenied: grpc.StatusCode.PERMISSION_DENIED,
    errors.LimitExceeded: grpc.StatusCode.RESOURCE_EXHAUSTED,
    errors.NoSpace: grpc.StatusCode.RESOURCE_EXHAUSTED,
    errors.QuotaExceeded: grpc.StatusCode.RESOURCE_EXHAUSTED,
    errors.Pruned: grpc.StatusCode.FAILED_PRECONDITION,
    errors.Purged: grpc.StatusCode.FAILED_PRECONDITION,
    errors.Damaged: grpc.StatusCode.DATA_LOSS,
    errors.Unavailable: grpc.StatusCode.UNAVAILABLE,
}
_HANDLERS: dict[tuple[bool, bool], Callable[..., Any]] = {
    (False, False): grpc.unary_unary_rpc_method_handler,
    (False, True): grpc.unary_stream_rpc_method_handler,
    (True, False): grpc.stream_unary_rpc_method_handler,
    (True, True): grpc.stream_stream_rpc_method_handler,
}


class Server:
    def __init__(self, core: Core, interceptors: Sequence[grpc.ServerInterceptor] = ()) -> None:
        self._socket = core.home.socket
        self._stopping = threading.Event()
        self._server = grpc.server(ThreadPoolExecutor(_THREADS, thread_name_prefix="api"), interceptors=[*interceptors])
        self._health = health.HealthServicer()
        by_path = {f"/{health.SERVICE_NAME}/Check": _health_check(self._health)}
        for kind in SERVICES:
            service = kind(core)
            handlers = {method.name: self._handler(service, method) for method in kind.descriptor.methods}
            by_path |= {f"/{kind.descriptor.full_name}/{name}": handler for name, handler in handlers.items()}
            self._server.add_generic_rpc_handlers(
                [grpc.method_handlers_generic_handler(kind.descriptor.full_name, handlers)]
            )
            self._health.set(kind.descriptor.full_name, health_pb2.HealthCheckResponse.SERVING)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        served = [*(kind.descriptor.full_name for kind in SERVICES), health.SERVICE_NAME, reflection.SERVICE_NAME]
        reflection.enable_server_reflection(served, self._server)
        # First, because clients take an answer on the gRPC socket to mean that the daemon is ready. The SDK and
        # CLI come in only this way, so it must have every interceptor of that socket.
        self._plain = PlainServer(core.home.plain_socket, by_path, interceptors)
        self._server.add_insecure_port(f"unix:{quote(os.fsencode(self._socket))}")
        self._server.start()

    def stop(self) -> None:
        self._stopping.set()
        self._health.enter_graceful_shutdown()
        stopped = self._server.stop(_GRACE_SECONDS)
        self._plain.stop(_GRACE_SECONDS)
        stopped.wait()
        with suppress(FileNotFoundError):
            os.unlink(self._socket)

    def _handler(self, service: Service, method: MethodDescriptor) -> Any:
        name = re.sub(r"(?<!^)(?=[A-Z])", "_", method.name).lower()
        function = getattr(service, name + "_" * keyword.iskeyword(name))

        def answer(request: Any, context: grpc.ServicerContext) -> Any:
            try:
                return function(request, Caller(context.is_active, self._stopping))
            except Exception as error:
                _abort(context, method, error)

        def stream(request: Any, context: grpc.ServicerContext) -> Iterator[Any]:
            try:
                yield from function(request, Caller(context.is_active, self._stopping))
            except Exception as error:
                _abort(context, method, error)

        return _HANDLERS[method.client_streaming, method.server_streaming](
            stream if method.server_streaming else answer,
            request_deserializer=GetMessageClass(method.input_type).FromString,
            response_serializer=GetMessageClass(method.output_type).SerializeToString,
        )


def _health_check(servicer: health.HealthServicer) -> Any:
    return grpc.unary_unary_rpc_method_handler(
        servicer.Check, health_pb2.HealthCheckRequest.FromString, health_pb2.HealthCheckResponse.SerializeToString
    )


def _abort(context: grpc.ServicerContext, method: MethodDescriptor, error: Exception) -> NoReturn:
    if isinstance(error, grpc.RpcError):
        raise error
    if not isinstance(error, errors.Error):
        log.error("%s failed", method.name, exc_info=error)
        error = errors.Error(f"the daemon failed: {error!r}", "its log has the details")
    details = error.message[:_MAX_DETAILS] + (f"\nhint: {error.hint}" if error.hint else "")
    context.set_trailing_metadata((("avfs-error", type(error).__name__),))
    context.abort(_CODES.get(type(error), grpc.StatusCode.INTERNAL), details.encode(errors="replace").decode())
