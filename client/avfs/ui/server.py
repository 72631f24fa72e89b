"""The page's HTTP server: routes, authentication, and the headers that stop an agent's files from running."""

import hmac
import json
import secrets
import sys
import traceback
from collections.abc import Callable, Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl

import avfs
from avfs._json_form import dumps
from avfs.ui import (
    actions,
    advice,
    assets,
    call_details,
    diffs,
    downloads,
    files,
    forks,
    history,
    news,
    overview,
    review,
    sandbox,
    timeline,
)
from avfs.ui.request import Request, ServerState

_PAGE_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)
_INERT_POLICY = "sandbox; default-src 'none'; frame-ancestors 'none'"
_STATUSES = {avfs.InvalidArgument: 400, avfs.Unauthenticated: 401, avfs.PermissionDenied: 403, avfs.NotFound: 404}
_MAX_BODY_BYTES = 1 << 20
_ROUTES: Mapping[tuple[str, str], Callable[[Request], object]] = {
    ("GET", "/api/pulse"): news.pulse,
    ("GET", "/api/workspaces"): overview.workspaces,
    ("GET", "/api/merges"): overview.merges,
    ("GET", "/api/timeline"): timeline.calls,
    ("GET", "/api/touched"): diffs.touched,
    ("GET", "/api/tools"): timeline.tools,
    ("GET", "/api/undone"): timeline.undone,
    ("GET", "/api/uncommitted"): timeline.uncommitted,
    ("GET", "/api/call"): call_details.call,
    ("GET", "/api/turn"): call_details.turn,
    ("GET", "/api/log"): history.log,
    ("GET", "/api/commit"): history.commit,
    ("GET", "/api/names"): history.snapshot_names,
    ("GET", "/api/diff"): diffs.diff,
    ("GET", "/api/forks"): forks.side_by_side,
    ("GET", "/api/files"): files.browse,
    ("GET", "/api/keys"): files.keys,
    ("GET", "/api/unapplied"): review.unapplied,
    ("GET", "/api/sandbox"): sandbox.describe,
    ("GET", "/api/sandbox-output"): sandbox.output,
    ("GET", "/api/name-holder"): actions.name_holder,
    ("POST", "/api/preview"): actions.preview,
    ("POST", "/api/act"): actions.act,
}


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, client: avfs.Client, port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.state = ServerState(client)
        self.token = secrets.token_urlsafe(24)
        self.tickets: set[str] = set()
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/?token={self.token}"
        ports = [f":{self.server_port}", *[""] * (self.server_port == 80)]
        self.hosts = {name + port for name in ("127.0.0.1", "localhost") for port in ports}
        self.assets = assets.load()

    def single_use_url(self) -> str:
        """Make an address that works once, for a browser's command line, which other users can read."""
        self.tickets.add(ticket := secrets.token_urlsafe(24))
        return f"{self.origin}/?ticket={ticket}"

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError | TimeoutError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 60

    def do_GET(self) -> None:
        try:
            self._answer()
        except avfs.Error as error:
            status = 503 if isinstance(error, avfs.Unavailable) else _STATUSES.get(type(error), 409)
            self._json(status, {"message": error.message, "hint": advice.hint(error.hint), "reason": error.reason})
        except (ConnectionError, TimeoutError):
            raise
        except Exception as error:
            traceback.print_exc()
            self._json(500, {"message": f"avfs ui failed: {error!r}", "hint": "its terminal has the details"})

    do_POST = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing, because a request's line can hold the token."""

    def _answer(self) -> None:
        path, _, query = self.path.partition("?")
        self._check_origin()
        if self.command == "GET" and (asset := self.server.assets.get(path)):
            self._send(200, f"{asset.type}; charset=utf-8", asset.content, _PAGE_POLICY, asset.caching)
            return
        request = Request(self.server.state, self._body() if self.command == "POST" else dict(parse_qsl(query)))
        if (self.command, path) == ("GET", "/raw"):
            self._download(downloads.opened(request))
        elif (self.command, path) == ("POST", "/api/session"):
            try:
                self.server.tickets.remove(request.text("ticket"))
            except KeyError:
                raise _no_token() from None
            self._json(200, {"token": self.server.token})
        elif not hmac.compare_digest(
            self.headers.get("Authorization", "").encode(), f"Bearer {self.server.token}".encode()
        ):
            raise _no_token()
        elif route := _ROUTES.get((self.command, path)):
            self._json(200, route(request))
        else:
            raise avfs.NotFound("there is no such page")

    def _check_origin(self) -> None:
        host = self.headers.get("Host", "").lower()
        if host not in self.server.hosts:
            raise avfs.PermissionDenied("this page answers only to its own address", f"open {self.server.origin}")
        # Browsers name the origin of every POST, but not of a GET from the page itself.
        own = f"http://{host}"
        if self.headers.get("Origin", own if self.command == "GET" else "") != own:
            raise avfs.PermissionDenied("the request comes from another site")

    def _body(self) -> dict[str, str]:
        try:
            length = int(self.headers.get("Content-Length", ""))
            if 0 <= length <= _MAX_BODY_BYTES:
                return dict(parse_qsl(self.rfile.read(length).decode()))
        except ValueError:
            pass
        raise avfs.InvalidArgument("the request's body must be a form of up to 1 MiB")

    def _download(self, file: downloads.Download) -> None:
        self._send_headers(200, file.type, file.size, _INERT_POLICY)
        self.send_header("Content-Disposition", f"attachment; filename*=UTF-8''{file.quoted_name}")
        self.end_headers()
        try:
            self.wfile.writelines(file.pieces)
        except avfs.Error as error:  # The browser sees fewer bytes than it was promised, and reports a failure.
            print(f"avfs: a download broke off: {json.dumps(error.message)}", file=sys.stderr)

    def _json(self, status: int, record: object) -> None:
        self._send(status, "application/json", dumps(record).encode(), _INERT_POLICY)

    def _send(self, status: int, kind: str, body: bytes, policy: str, caching: str = "no-store") -> None:
        self._send_headers(status, kind, len(body), policy, caching)
        self.end_headers()
        self.wfile.write(body)

    def _send_headers(self, status: int, kind: str, size: int, policy: str, caching: str = "no-store") -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(size))
        self.send_header("Content-Security-Policy", policy)
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("Cross-Origin-Resource-Policy", "same-origin")
        self.send_header("Cross-Origin-Opener-Policy", "same-origin")
        self.send_header("Referrer-Policy", "strict-origin")
        self.send_header("Cache-Control", caching)


def _no_token() -> avfs.Error:
    return avfs.Unauthenticated("this page needs its launch's token", "open the address that 'avfs ui' printed")
