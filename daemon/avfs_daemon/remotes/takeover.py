"""Becoming the owner of a workspace in a remote. A lease only says when that is polite; the pointer is the fence."""

import os
import socket
import time

from msgspec.structs import replace

from avfs_common.errors import Conflict, quoted
from avfs_daemon.remotes import host_records
from avfs_daemon.remotes.bucket import Bucket
from avfs_daemon.remotes.context import RemoteContext
from avfs_daemon.remotes.conversion import converted_views
from avfs_daemon.remotes.finder import Finder
from avfs_daemon.remotes.pointers import Published
from avfs_store.history.workspaces import Workspace


def lease_left(bucket: Bucket, published: Published) -> float | None:
    """Return the seconds until a workspace's lease lapses, which are negative afterwards, or None if it has none."""
    end = host_records.lease_end(published, host_records.read(bucket, published.holder) if published.lease else None)
    return None if end is None else (end - time.time_ns()) / 1e9


def check_lapsed(bucket: Bucket, published: Published) -> None:
    left, owned = lease_left(bucket, published), f"{published.name} is owned by host {quoted(published.host)}"
    if left is None:
        raise Conflict(f"{owned}, which keeps no lease on it", "--take-over takes it all the same")
    if left > 0:
        raise Conflict(f"{owned}, whose lease has {left:.0f} s left", "--take-over takes it all the same")


def take_over(
    context: RemoteContext, finder: Finder, seen: Published, workspace: Workspace, *, if_lapsed: bool
) -> Published:
    """Claim the next pointer for a workspace of this host, and return what that has published."""
    owner = context.owner_id(workspace)
    finder.bucket.probe()
    for view in converted_views(finder, seen.name, seen.number):
        current = view.required()
        if current.born > seen.number:
            raise Conflict(f"{seen.name} was deleted and made anew during the pull", "try again")
        if current.owner == owner:
            if view.has_lasted():
                return current
            continue
        if if_lapsed:
            check_lapsed(finder.bucket, current)
        mine = replace(
            current,
            number=view.pointer.number + 1,
            owner=owner,
            host=socket.gethostname(),
            nonce=os.urandom(16),
            manifest=replace(current.manifest, pruned=()),
            takeover=True,
            packs=(),
            rows=(),
            marks={},
        )
        mine = replace(mine, holder=context.holder_id(), since=time.time_ns()) if current.has_logs else mine
        if view.set(mine):
            return mine
    raise AssertionError("views raise when they end")
