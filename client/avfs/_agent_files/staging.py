"""Changing several files in one step: the change is made on a short-lived fork, and merged back.

So it lands whole or not at all, and a merge cannot overwrite what someone wrote in the meantime.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta

from avfs import Client, Conflict, Entry, Error, NotFound, PermissionDenied, Pruned, Workspace

PREFIX = "avfs-staging."
_LABELS = {"avfs.staging": "true"}
_ABANDONED = timedelta(hours=1)
_RETRY_WINDOW = 1000


def client_of(workspace: Workspace) -> Client:
    return Client(workspace._connection)


def entries(workspace: Workspace, path: str, revision: str | None = None, *, recursive: bool = False) -> list[Entry]:
    """Empty if the path is missing. A missing workspace or revision is still an error."""
    try:
        return workspace.ls(path, revision, recursive=recursive)
    except NotFound as error:
        if not error.message.startswith("no path "):
            raise
        return []


def content(workspace: Workspace, path: str, revision: str | None = None) -> bytes | None:
    try:
        return workspace.read(path, revision)
    except NotFound as error:
        if not error.message.startswith("no path "):
            raise
        return None


def _beside(workspace: Workspace, path: str, revision: str) -> set[str]:
    return {entry.path for entry in entries(workspace, os.path.dirname(path), revision)}


def was_done(workspace: Workspace, request_id: str | None) -> bool:
    """A merge's own receipt is no use to a retry, which has another fork. So the commit's message holds the id."""
    return bool(request_id) and any(
        commit.message.endswith(_trailer(request_id)) for commit in workspace.iter_log(limit=_RETRY_WINDOW)
    )


def _trailer(request_id: str | None) -> str:
    return f"\n\nRequest-Id: {request_id}" if request_id else ""


class Stage:
    def __init__(self, target: Workspace, fork: Workspace) -> None:
        self.target = target
        self.fork = fork
        """Read and write here. Nobody else does."""
        self._base = fork.head

    def remove(self, paths: Iterable[str]) -> None:
        """The API removes a path only by restoring it from a commit that lacks it, so the fork is given one."""
        if not (paths := list(paths)):
            return
        try:
            blank = client_of(self.fork).create(_fresh_name(), mount=False, labels=_LABELS, audit=False)
        except PermissionDenied:  # A workspace's own token can only fork, and must search history for such a commit.
            for commit in reversed(self.fork.log()):
                with suppress(Pruned):
                    if not any(path in _beside(self.fork, path, commit.id) for path in paths):
                        self.fork.restore(commit.id, paths)
                        return
            raise
        try:
            empty = blank.head
            blank.write(blank.name, b"")
            # Taking away a file that the fork never had changes nothing, but makes `empty` an ancestor.
            self.fork.merge(f"{blank.name}@{empty}", base=f"{blank.name}@{blank.snapshot()}")
            self.fork.restore(empty, paths)
        finally:
            blank.delete(force=True)

    def land(self, message: str, *, request_id: str | None = None, if_head: str | None = None) -> None:
        """`Conflict` if the same lines changed in the target meanwhile."""
        name = self.fork.name
        if request_id and not self.fork.status():
            # A removal has its commit already, and a message needs a new one.
            self.fork.write(name, b"")
            self.fork.snapshot(message + _trailer(request_id))
            self.fork.restore(self._base, [name])
        commit = self.fork.snapshot(message + _trailer(request_id))
        try:
            self.target.merge(f"{name}@{commit}", base=f"{name}@{self._base}", if_head=if_head)
        except Conflict as error:
            raise Conflict(
                f"{self.target.name} changed at the same moment, so this was not done: {message}", "try again"
            ) from error


@contextmanager
def staged(workspace: Workspace, if_head: str | None = None) -> Iterator[Stage]:
    client = client_of(workspace)
    for left in client.list(_LABELS):  # By a process that was killed.
        if left.name.startswith(PREFIX) and datetime.now(UTC) - left.created > _ABANDONED:
            with suppress(Error):
                client.delete(left.name, force=True)
    fork = workspace.fork(_fresh_name(), mount=False, labels=_LABELS, if_head=if_head)
    try:
        yield Stage(workspace, fork)
    finally:
        with suppress(Error):
            fork.delete(force=True)


@contextmanager
def guarded(workspace: Workspace, message: str, request_id: str | None, if_head: str | None) -> Iterator[None]:
    """For a change that is not one merge. With a request id, an empty commit records it for `was_done`."""
    if not request_id and if_head is None:
        yield
        return
    with staged(workspace, if_head) as stage:
        yield
        if request_id:
            stage.land(message, request_id=request_id)


def _fresh_name() -> str:
    return PREFIX + os.urandom(6).hex()
