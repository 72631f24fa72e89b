"""Deleting a workspace from a remote. That writes one last, empty pointer; a collection then frees the space."""

from avfs_common.errors import Conflict, Reason, quoted
from avfs_daemon.remotes import takeover
from avfs_daemon.remotes.context import RemoteContext
from avfs_daemon.remotes.conversion import converted_views
from avfs_daemon.remotes.finder import Finder
from avfs_daemon.remotes.pointers import Published
from avfs_store.db.ids import short
from avfs_store.db.tables import Table
from avfs_store.packs.remote_links import LINKS
from avfs_store.records.receipts import Conditions


def check_head(published: Published, request: Conditions) -> None:
    if not published.manifest.head.hex().startswith(request.if_head):
        raise Conflict(
            f"the head of {published.name} in the remote is {short(published.manifest.head)}, not {request.if_head}",
            "nothing has changed",
            Reason.HEAD_MOVED,
        )


def check(context: RemoteContext, finder: Finder, published: Published, request: Conditions, *, force: bool) -> None:
    """Raise if a workspace must not be deleted: its head is not the expected one, or another host is at work on it."""
    check_head(published, request)
    if (
        not force
        and published.holder != context.holder_id()
        and (takeover.lease_left(finder.bucket, published) or 0) > 0
    ):
        raise Conflict(
            f"host {quoted(published.host)} holds a lease on {published.name}", "--force deletes it all the same"
        )


def delete(context: RemoteContext, finder: Finder, seen: Published, request: Conditions, *, force: bool) -> None:
    """Delete a workspace from a remote. Its copies on this host stay, and no longer have a remote."""
    bucket, name = finder.bucket, seen.name
    bucket.refuse_if_old("delete anything")
    for view in converted_views(finder, name, seen.number):
        if view.current is None or view.current.born > seen.number:
            break
        check(context, finder, view.current, request, force=force)
        if view.set(None):
            break
    with context.db.write() as txn:
        for key, link in list(LINKS.scan(txn)):
            if (link.url, link.name) == (bucket.url, name):
                txn.delete(Table.REMOTES, key)
