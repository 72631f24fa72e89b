"""The daemon's process: `python -m avfs_daemon`, which is what `avfs daemon run` becomes.

SIGTERM and SIGINT save, unmount and exit. SIGHUP starts the program afresh, and the mounts stay.
"""

import fcntl
import logging
import os
import resource
import signal
import sys
import time

from avfs_daemon import config, logs
from avfs_proto.home import Home
from avfs_store.errors import Error, FailedPrecondition

log = logging.getLogger("avfs_daemon")

_ALREADY_RUNNING = 3
_INHERITED_LOCK = "AVFS_INHERITED_LOCK"
_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}


def main() -> int:
    logs.start()
    # Before any thread starts, so that all of them leave these signals to sigwait.
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    home = Home()
    try:
        lock = _take_lock(home)
        if lock is None:
            print(f"avfs: a daemon is already running for {home.store}", file=sys.stderr)
            return _ALREADY_RUNNING
        restart = _serve(home)
    except Error as error:
        print(f"avfs: {error.message}" + (f"\nhint: {error.hint}" if error.hint else ""), file=sys.stderr)
        return 1
    except OSError as error:
        print(f"avfs: the daemon cannot start: {error}\nhint: set AVFS_HOME to a folder of your own", file=sys.stderr)
        return 1
    if restart:
        os.set_inheritable(lock, True)
        os.closerange(3, lock)
        os.closerange(lock + 1, resource.getrlimit(resource.RLIMIT_NOFILE)[0])
        os.execve(
            sys.executable, [sys.executable, "-P", "-m", "avfs_daemon"], os.environ | {_INHERITED_LOCK: str(lock)}
        )
    return 0


def _take_lock(home: Home) -> int | None:
    """gRPC would silently replace a live daemon's socket, so the lock comes first."""
    if problem := home.socket_problem():
        raise FailedPrecondition(*problem)
    if inherited := os.environ.pop(_INHERITED_LOCK, None):
        os.set_inheritable(int(inherited), False)
        return int(inherited)
    os.makedirs(home.run, mode=0o700, exist_ok=True)
    # A gRPC server cannot learn who its peer is, so this folder's mode is what keeps other users out.
    os.chmod(home.run, 0o700)
    lock = os.open(home.lock, os.O_RDWR | os.O_CREAT, 0o600)
    # A client that looks whether the lock is free holds it for a moment.
    for _ in range(5):
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.01)
            continue
        os.ftruncate(lock, 0)
        os.write(lock, b"%d\n" % os.getpid())
        return lock
    return None


def _serve(home: Home) -> bool:
    """Until a signal comes. True if it asks for a restart."""
    # Imported late, so that a daemon that is not needed ends quickly.
    os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
    from avfs_daemon.api.server import Server
    from avfs_daemon.core import Core

    if home.folder:
        os.environ["AVFS_HOME"] = home.folder
    os.chdir(os.sep)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65536), most_files))
    core = Core(home)
    core.start()
    server = Server(core)
    log.info("serving %s on %s", home.store, home.socket)
    restart = _wait(home)
    log.info("restarting" if restart else "stopping")
    server.stop()
    core.close(unmount=not restart)
    return restart


def _wait(home: Home) -> bool:
    """True for a restart, which is refused while the config would keep the next daemon from starting."""
    while signal.sigwait(_SIGNALS) == signal.SIGHUP:
        try:
            config.load(home.config)
        except Error as error:
            log.error("not restarting: %s (%s)", error.message, error.hint)
        else:
            return True
    return False


if __name__ == "__main__":
    status = main()
    sys.stderr.flush()
    # A request that is still running must not keep the lock: whatever it does is whole or not there.
    os._exit(status)
