"""Running a daemon: starting its jobs and listeners, feeding the watchdog, and stopping on a signal."""

import logging
import os
import signal
from urllib.parse import quote

import grpc

from avfs_common.errors import Error
from avfs_daemon import config
from avfs_daemon.core import Core
from avfs_daemon.jobs import atomic_leftovers, remote_sandboxes
from avfs_daemon.rpc.server import Server
from avfs_daemon.system.systemd import Notifier

log = logging.getLogger(__name__)


def serve(core: Core, notifier: Notifier, signals: set[signal.Signals]) -> bool:
    """Serve until one of `signals` comes. True if the signal asks for a restart."""
    observe = None
    if core.config.metrics.listen:
        from avfs_daemon.metrics import Metrics

        observe = Metrics(core).observe
    core.start()
    remote_sandboxes.start_watching(core.db, core.home, core.config.run)
    server = Server(core, observe)
    atomic_leftovers.recover(core.home)
    log.info("serving %s on %s", core.home.store, core.home.socket)
    notifier.ready(f"serving on {core.home.socket}")
    while (received := _next_signal(core, notifier, signals)) == signal.SIGHUP and not _may_restart(core):
        pass
    restart = received == signal.SIGHUP
    log.info("restarting" if restart else "stopping")
    (notifier.reloading if restart else notifier.stopping)()
    server.stop()
    core.close(unmount=not restart)
    for name in () if restart else core.pushes.finish(core.workspaces()):
        log.warning("%s has work that its remote lacks, which the next daemon pushes", name)
    return restart


def _next_signal(core: Core, notifier: Notifier, signals: set[signal.Signals]) -> int:
    if not notifier.watchdog_seconds:
        return signal.sigwait(signals)
    pause = notifier.watchdog_seconds / 4
    while not (received := signal.sigtimedwait(signals, pause)):
        if _answers(core.home.socket, pause):
            notifier.alive()
    return received.si_signo


def _answers(socket: str, seconds: float) -> bool:
    """Whether the daemon answers on its own socket. systemd's watchdog is fed only while it does."""
    with grpc.insecure_channel(f"unix:{quote(os.fsencode(socket))}") as channel:
        check: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary("/grpc.health.v1.Health/Check")
        try:
            check(b"", timeout=seconds)
        except grpc.RpcError as error:
            log.warning("the daemon does not answer on its own socket: %s", error.code().name)
            return False
    return True


def _may_restart(core: Core) -> bool:
    try:
        config.load(core.home.config)
    except Error as error:
        log.error("not restarting: %s (%s)", error.message, error.hint)
        return False
    return True
