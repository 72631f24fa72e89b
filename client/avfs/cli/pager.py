"""Showing long output a screen at a time, to a person at a terminal."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

PAGED = {"log", "diff", "show", "status", "blame", "timeline", "events", "query", "skills diff", "skills log"}


def _program() -> str:
    if not (sys.stdin.isatty() and sys.stdout.isatty()) or os.environ.get("TERM", "dumb") == "dumb":
        return ""
    from shutil import which

    return os.environ.get("AVFS_PAGER", os.environ.get("PAGER", "less" if which("less") else "")).strip()


@contextmanager
def paging(wanted: bool) -> Iterator[None]:
    if not (program := wanted and _program()):
        yield
        return
    import signal
    import subprocess

    # With these, less shows colours, and gets out of the way when all fits on one screen.
    pager = subprocess.Popen(program, shell=True, stdin=subprocess.PIPE, env={"LESS": "FRX", **os.environ})
    assert pager.stdin
    terminals = {number: os.dup(number) for number in (1, 2) if os.isatty(number)}
    for number in terminals:
        os.dup2(pager.stdin.fileno(), number)
    pager.stdin.close()
    try:
        # Leaving the pager early is no failure.
        with suppress(BrokenPipeError):
            yield
            sys.stdout.flush()
    finally:
        with suppress(BrokenPipeError):
            sys.stdout.flush()
        # Whatever is still buffered must not follow on the terminal.
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 1)
            sys.stdout.flush()
        for number, terminal in terminals.items():
            os.dup2(terminal, number)
            os.close(terminal)
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        pager.wait()
