"""A real S3 server on loopback, and a proxy in front of it that counts requests and misbehaves on demand."""

import http.client
import json
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from tests.support.conda import conda_program
from tests.support.daemons import wait_until

KEYS = {"access_key_id": "tester", "secret_access_key": "not-a-real-secret", "region": "us-east-1"}


def _free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def seaweedfs(folder):
    """Gives the port of a server that has the bucket `bucket`."""
    from obstore.exceptions import BaseError
    from obstore.store import S3Store

    credentials = [{"accessKey": KEYS["access_key_id"], "secretKey": KEYS["secret_access_key"]}]
    identity = {"name": "tester", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(names, _free_ports(len(names)), strict=True))
    command = [conda_program("weed", "seaweedfs"), "server", "-s3", "-dir=.", "-s3.config=s3.json"]
    command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1", "-master.telemetry=false"]
    command += ["-s3.port.iceberg=0", "-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
    command += ["-master.volumeSizeLimitMB=256", "-volume.max=50", "-master.electionTimeout=1s"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    with open(folder / "log", "wb") as log:
        server = subprocess.Popen(command, cwd=folder, env={"HOME": str(folder)}, stdout=log, stderr=log)

    def is_ready():
        assert server.poll() is None, (folder / "log").read_text()[-2000:]
        with suppress(OSError, BaseError):
            socket.create_connection(("127.0.0.1", ports["s3.port"])).close()
            endpoint = f"http://127.0.0.1:{ports['s3.port']}"
            # The first write of an admin makes the bucket.
            return S3Store("bucket", endpoint=endpoint, client_options={"allow_http": True}, **KEYS).put("up", b"1")

    try:
        wait_until(is_ready, 120)
        yield ports["s3.port"]
    finally:
        server.kill()
        server.wait()


class Hold:
    """`reached` is set when the request has come. Once released, it goes to the server even if its client has died."""

    def __init__(self, method, part):
        self.reached, self._released, self._unused = threading.Event(), threading.Event(), threading.Lock()
        self._method, self._part = method, part

    def release(self):
        self._released.set()

    def catch(self, method, path):
        if method == self._method and self._part in unquote(path) and self._unused.acquire(blocking=False):
            self.reached.set()
            self._released.wait()


class Proxy(ThreadingHTTPServer):
    """`meddle(method, path, status)` runs once the server has answered, and gives the status that the client gets.

    Each request waits `delay` seconds. `seen` lists the requests, and `sent` and `received` count their bodies' bytes.
    """

    request_queue_size = 128

    def __init__(self, port, delay=0):
        super().__init__(("127.0.0.1", 0), _Forwarding)
        self.upstream = port
        self.delay = delay
        self.seen = []
        self.answer_sizes = []
        self.holds = []
        self.meddle = lambda method, path, status: status
        self.options = KEYS | {"endpoint": f"http://127.0.0.1:{self.server_port}"}
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    @property
    def sent(self):
        return sum(size for _, _, size in self.seen)

    @property
    def received(self):
        return sum(self.answer_sizes)

    def reset(self):
        self.seen.clear()
        self.answer_sizes.clear()

    def hold(self, method, part):
        """Keep from the server the next `method` request whose path has `part`, until the `Hold` is released."""
        self.holds.append(hold := Hold(method, part))
        return hold

    def __exit__(self, *_):
        for hold in self.holds:
            hold.release()
        self.shutdown()
        self.server_close()


class _Forwarding(BaseHTTPRequestHandler):
    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.command, self.path, len(body)))
        for hold in list(self.server.holds):
            hold.catch(self.command, self.path)
        time.sleep(self.server.delay)
        with suppress(OSError), closing(http.client.HTTPConnection("127.0.0.1", self.server.upstream)) as upstream:
            upstream.request(self.command, self.path, body, dict(self.headers))
            answer = upstream.getresponse()
            data = answer.read()
            self.server.answer_sizes.append(len(data))
            size = answer.getheader("content-length", 0) if self.command == "HEAD" else len(data)
            self.send_response_only(self.server.meddle(self.command, self.path, answer.status))
            headers = {"etag": '"0"'} | {name.lower(): value for name, value in answer.getheaders()}
            headers.pop("transfer-encoding", None)
            for name, value in (headers | {"content-length": size, "connection": "close"}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data)

    do_GET = do_PUT = do_HEAD = do_POST = do_DELETE = forward
