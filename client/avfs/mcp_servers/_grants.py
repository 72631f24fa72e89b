"""Which servers a workspace may call. That is kept on the host, where no agent can read or change it."""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict

from avfs import Damaged, NotFound, PermissionDenied, Workspace, WorkspaceInfo
from avfs._agent_files import staging
from avfs.mcp_servers._definitions import Definition
from avfs_proto.home import Home


def home_of(workspace: Workspace) -> Home:
    return workspace._connection.home or Home()


def load(workspace: Workspace) -> dict[str, Definition]:
    """A fork has those of its parent, until it is given its own."""
    info: WorkspaceInfo | None = workspace.info()
    while info:
        path = os.path.join(home_of(workspace).mcp_servers, f"{info.id}.json")
        try:
            with open(path, "rb") as file:
                return {fields["name"]: Definition(**fields) for fields in json.load(file)}
        except FileNotFoundError:
            info = _parent(workspace, info)
        except (ValueError, TypeError, KeyError):
            raise Damaged(f"{path} cannot be read", "delete it, and add the servers again") from None
    return {}


@contextmanager
def changing(workspace: Workspace) -> Iterator[dict[str, Definition]]:
    folder = home_of(workspace).mcp_servers
    os.makedirs(folder, 0o700, exist_ok=True)
    with open(os.path.join(folder, "lock"), "wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield (servers := load(workspace))
        path = os.path.join(folder, f"{workspace.info().id}.json")
        with open(f"{path}.new", "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            json.dump([asdict(server) for server in servers.values()], file)
            file.flush()
            os.fsync(file.fileno())
        os.replace(f"{path}.new", path)


def _parent(workspace: Workspace, info: WorkspaceInfo) -> WorkspaceInfo | None:
    try:
        parent = staging.client_of(workspace).workspace(info.forked_from).info() if info.forked_from else None
    except (NotFound, PermissionDenied):
        return None
    # A newer workspace of the parent's name is a stranger.
    return parent if parent and parent.created < info.created else None
