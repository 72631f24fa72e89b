"""A bucket in memory, on loopback, that can answer as S3, GCS or Azure do when something goes wrong."""

import json
import re
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.support.s3 import KEYS

_PIECE = 16 << 10


def error(status, code=""):
    return status, f"<Error><Code>{code}</Code><Message>text</Message></Error>".encode() if code else b""


class ScriptedBucket(ThreadingHTTPServer):
    """`script(request)` may give a status and a body in place of the usual answer. `rate` is in bytes a second."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Request)
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 << 10)
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        self.objects, self.seen, self.rate, self.order = {}, [], 0, sorted
        self.script = lambda request: None
        self.closing, self._link = threading.Event(), threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def options(self, scheme="s3"):
        account = {"gcs_base_url": self.endpoint, "disable_oauth": True}
        account |= dict.fromkeys(("private_key", "private_key_id", "client_email"), "")
        return {
            "s3": KEYS | {"endpoint": self.endpoint},
            "gs": {"service_account_key": json.dumps(account), "allow_http": "true"},
            "az": {"endpoint": self.endpoint, "account_name": "account", "sas_key": "sig=not-a-real-secret"},
        }[scheme]

    def answer_next(self, *answers):
        remaining = iter(answers)
        self.script = lambda request: next(remaining, None)

    def signers(self):
        """The ids of the S3 keys that have signed requests."""
        return {re.search(r"Credential=([^/]+)", headers["Authorization"])[1] for _, _, headers in self.seen}

    def carry(self, size):
        if self.rate:
            with self._link:
                time.sleep(size / self.rate)

    def handle_error(self, *_):
        """A client that hangs up is what some tests are after."""

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Request(BaseHTTPRequestHandler):
    def serve(self):
        self.server.seen.append((self.command, self.path, self.headers))
        self.extra, self.body = {}, b""
        size = int(self.headers.get("Content-Length", 0))
        while piece := self.rfile.read(min(_PIECE, size - len(self.body))):
            self.body += piece
            self.server.carry(len(piece))
        status, body = self.server.script(self) or self.usual()
        self.send_response_only(status)
        usual = {"Content-Length": len(body), "ETag": '"1"', "Last-Modified": "Thu, 01 Jan 2026 00:00:00 GMT"}
        for name, value in (usual | {"Connection": "close"} | self.extra).items():
            self.send_header(name, value)
        self.end_headers()
        for start in range(0, len(body) * (self.command != "HEAD"), _PIECE):
            self.server.carry(self.wfile.write(body[start : start + _PIECE]))

    do_GET = do_PUT = do_HEAD = do_DELETE = do_POST = serve

    def usual(self):
        url, objects = urlsplit(self.path), self.server.objects
        key, query = unquote(url.path)[1:].partition("/")[2], dict(parse_qsl(url.query))
        if self.command == "POST":
            return error(501, "NotImplemented")
        if "list-type" in query:
            return self.listing(query)
        if self.command == "PUT":
            is_create = self.headers["If-None-Match"] or self.headers["x-goog-if-generation-match"]
            if is_create and key in objects:
                return error(412, "PreconditionFailed")
            objects[key] = self.body
            return 200, b""
        if key not in objects:
            return error(404, "NoSuchKey")
        if self.command == "DELETE":
            del objects[key]
            return 204, b""
        if not self.headers["Range"]:
            return 200, objects[key]
        first, last = map(int, re.findall("[0-9]+", self.headers["Range"]))
        part = objects[key][first : last + 1]
        self.extra["Content-Range"] = f"bytes {first}-{first + len(part) - 1}/{len(objects[key])}"
        return 206, part

    def listing(self, query):
        prefix, after = query.get("prefix", ""), query.get("start-after", "")
        keys = self.server.order(key for key in list(self.server.objects) if key.startswith(prefix) and key > after)
        start = int(query.get("continuation-token", 0))
        rows = [
            f"<Contents><Key>{key}</Key><Size>{len(self.server.objects[key])}</Size>"
            "<LastModified>2026-01-01T00:00:00.000Z</LastModified></Contents>"
            for key in keys[start : start + 1000]
        ]
        if len(keys) > start + 1000:
            rows.append(f"<NextContinuationToken>{start + 1000}</NextContinuationToken>")
        return 200, f"<ListBucketResult>{''.join(rows)}</ListBucketResult>".encode()
