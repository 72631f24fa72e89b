"""A real S3 server on loopback, and a proxy in front of it that counts requests and misbehaves on demand."""

import http.client
import json
import socket
import subprocess
import threading
from contextlib import ExitStack, closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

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


class Proxy(ThreadingHTTPServer):
    """`meddle(method, path, status)` runs once the server has answered, and gives the status that the client gets."""

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Forwarding)
        self.upstream = port
        self.seen = []
        self.meddle = lambda method, path, status: status
        self.options = KEYS | {"endpoint": f"http://127.0.0.1:{self.server_port}"}
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Forwarding(BaseHTTPRequestHandler):
    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.command, self.path, len(body)))
        with suppress(OSError), closing(http.client.HTTPConnection("127.0.0.1", self.server.upstream)) as upstream:
            upstream.request(self.command, self.path, body, dict(self.headers))
            answer = upstream.getresponse()
            data = answer.read()
            self.send_response_only(self.server.meddle(self.command, self.path, answer.status))
            headers = {"etag": '"0"'} | {name.lower(): value for name, value in answer.getheaders()}
            headers.pop("transfer-encoding", None)
            for name, value in (headers | {"content-length": len(data), "connection": "close"}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data)

    do_GET = do_PUT = do_HEAD = do_POST = do_DELETE = forward
