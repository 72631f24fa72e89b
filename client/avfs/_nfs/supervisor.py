"""The part of `avfs nfs` that runs as root. It keeps a server on the workspace's mount, behind the relay.

It reads one line of JSON, reports in lines of JSON, and ends when its input does. Each later byte of input lets
clients in to a server that has just started.
"""

import ctypes
import fcntl
import json
import os
import socket
import struct
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from avfs._nfs import ganesha
from avfs._nfs.export import Export, address_text
from avfs._nfs.relay import Relay
from avfs_common import errors, mountinfo
from avfs_common.errors import Error, FailedPrecondition

_CLONE_NEWNET, _SIOCSIFFLAGS, _IFF_UP = 0x40000000, 0x8914, 1
_REMOUNT_SECONDS = 30
_LOOK_SECONDS = 0.1
_reporting = threading.Lock()


def _report(**message: object) -> None:
    with _reporting, suppress(BrokenPipeError):
        os.write(1, json.dumps(message).encode() + b"\n")


def _serve(export: Export, stop: threading.Event) -> None:
    listener = _listen(export)
    export = export._replace(port=listener.getsockname()[1])
    _leave_the_network()
    relay = Relay(listener, export.clients, lambda text: _report(notice=text))
    threading.Thread(target=relay.accept_forever, daemon=True).start()
    approvals = threading.Semaphore(0)
    threading.Thread(target=_follow_input, args=[approvals, stop], daemon=True).start()
    announced = False
    while mount := _wait_for_mount(export, stop):
        with _in_use(mount), _running(export, mount) as server:
            # A mount shows only a name, which may by now be another workspace's. The command asks the daemon.
            _report(started=True)
            approvals.acquire()
            if stop.is_set():
                return
            relay.server_is_up.set()
            _report(**({"notice": "serving again"} if announced else {"port": export.port}))
            announced = True
            while server.poll() is None and _is_mounted(mount) and not stop.wait(_LOOK_SECONDS):
                pass
            relay.server_is_up.clear()
            if not stop.is_set():
                _report(notice="the mount is gone" if server.poll() is None else "nfs-ganesha has ended")


def _listen(export: Export) -> socket.socket:
    family = socket.AF_INET6 if ":" in export.host else socket.AF_INET
    try:
        return socket.create_server((export.host, export.port), family=family, dualstack_ipv6=export.host == "::")
    except OSError as error:
        raise FailedPrecondition(
            f"cannot listen on {address_text(export.host, export.port)}: {os.strerror(error.errno or 0)}",
            "choose another address or port with --listen",
        ) from None


def _leave_the_network() -> None:
    """Enter a network namespace with only loopback. The listener stays where it was made. Call before any thread."""
    if ctypes.CDLL(None, use_errno=True).unshare(_CLONE_NEWNET):
        raise FailedPrecondition(
            f"cannot make a network namespace for the NFS server: {os.strerror(ctypes.get_errno())}",
            "a container needs '--cap-add SYS_ADMIN --cap-add NET_ADMIN --cap-add DAC_READ_SEARCH'",
        )
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


def _follow_input(approvals: threading.Semaphore, stop: threading.Event) -> None:
    while os.read(0, 1):
        approvals.release()
    stop.set()
    approvals.release()


def _wait_for_mount(export: Export, stop: threading.Event) -> mountinfo.Mount | None:
    """Find the workspace's mount, which the daemon may be making anew. None once it is time to stop."""
    deadline = time.monotonic() + _REMOUNT_SECONDS
    while not stop.wait(_LOOK_SECONDS):
        for mount in mountinfo.avfs_mounts():
            if (mount.point, mount.workspace) == (export.path, export.workspace):
                return mount
        if time.monotonic() > deadline:
            raise FailedPrecondition(
                f"{export.workspace} is no longer mounted at {errors.quoted(export.path)}",
                f"run 'avfs mount {export.workspace}' and this command again; clients carry on then",
            )
    return None


def _is_mounted(mount: mountinfo.Mount) -> bool:
    return any(other.device == mount.device and other.id == mount.id for other in mountinfo.avfs_mounts())


def _user_of(mount: mountinfo.Mount) -> tuple[int, int]:
    """The user that clients act as. The kernel lets only one into a FUSE mount, unless that has `allow_other`."""
    options = dict(option.partition("=")[::2] for option in mount.filesystem_options())
    if "allow_other" in options:
        top = os.stat(mount.point)
        return top.st_uid, top.st_gid
    return int(options["user_id"]), int(options["group_id"])


@contextmanager
def _in_use(mount: mountinfo.Mount) -> Iterator[None]:
    """Make an unmount need --force. The server's own bind mount, in another namespace, would not."""
    held = os.open(mount.point, os.O_PATH)
    try:
        yield
    finally:
        os.close(held)


@contextmanager
def _running(export: Export, mount: mountinfo.Mount) -> Iterator[subprocess.Popen[str]]:
    """Start a server and wait until it serves. It holds no data, so afterwards it is simply killed."""
    with ganesha.start(export, *_user_of(mount)) as server:
        assert server.stdout
        # The log's pipe closes once every process of the server has ended.
        drain = threading.Thread(target=deque, args=[server.stdout, 0], daemon=True)
        try:
            _read_until_ready(server.stdout)
            drain.start()
            yield server
        finally:
            server.kill()
            drain.join() if drain.ident else drain.run()


def _read_until_ready(log: Iterator[str]) -> None:
    last = "it said nothing"
    for line in log:
        if ganesha.READY in line:
            return
        last = line.strip().rpartition("] ")[2]
        # It would go on, and serve nothing.
        if ":FATAL :" in line or ":CONFIG :CRIT :" in line or ":EXPORT :CRIT :" in line or ":FSAL :CRIT :" in line:
            break
    raise FailedPrecondition(
        f"nfs-ganesha did not start: {last}", "it needs its VFS module: run 'sudo apt install nfs-ganesha-vfs'"
    )


def _main() -> None:
    if not (line := sys.stdin.readline()):
        return
    fields, os.environ["PATH"] = json.loads(line)
    try:
        _serve(Export(*fields), threading.Event())
    except OSError as error:
        _report(error=errors.to_fields(Error(f"cannot serve NFS: {error}")))
    except Error as error:
        _report(error=errors.to_fields(error))


if __name__ == "__main__":
    _main()
