"""Compacting and restoring the store while the daemon is stopped, and finding whom that would disturb."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from avfs_common import child_process, mountinfo
from avfs_common.home import Home


def run(home: Home, **question: object) -> Any:
    """Put a question to avfs_daemon.offline, which lists the actions. The daemon must be stopped."""
    return child_process.ask(
        "avfs_daemon.offline",
        question,
        purpose="rewriting the store",
        hint="the store is whole; try again",
        environment={**os.environ, "AVFS_HOME": home.folder} if home.folder else None,
    )


def users_of(mounts: list[str]) -> Iterator[int]:
    """List the pids of the visible processes that have their working folder or an open file in one of the mounts."""
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            for link in ["cwd", *(f"fd/{number}" for number in os.listdir(f"/proc/{pid}/fd"))]:
                with suppress(OSError):
                    target = os.readlink(f"/proc/{pid}/{link}")
                    if any(mountinfo.below(mount, target) is not None for mount in mounts):
                        yield int(pid)
                        break
