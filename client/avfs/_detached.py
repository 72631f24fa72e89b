"""Starting a module as a process that outlives its starter."""

import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from typing import IO


def start(
    module: str, *arguments: str, environment: Mapping[str, str] | None = None, log: IO[bytes] | None = None
) -> subprocess.Popen[bytes]:
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        cwd="/",
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=log or subprocess.DEVNULL,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    # It may end before a long-lived starter does, and must not linger as its zombie.
    threading.Thread(target=_reap, args=[process], name="avfs-reaper", daemon=True).start()
    return process


def _reap(process: subprocess.Popen[bytes]) -> None:
    # A signal on this thread would not wake the main one, which runs the handlers.
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    process.wait()
