"""Unlinking a workspace from its remote."""

import time

import msgspec

from avfs_daemon.core import Core
from avfs_daemon.workspace.owner import check_head
from avfs_store.db.tables import Table
from avfs_store.history import workspaces
from avfs_store.history.workspaces import Workspace
from avfs_store.packs.remote_links import LINKS
from avfs_store.records import events, receipts
from avfs_store.records.events import Event
from avfs_store.records.receipts import Conditions


def forget_remote(core: Core, workspace: Workspace, request: Conditions) -> str:
    """Unlink a workspace, and drop the remote's credentials if nothing else needs them. Returns the URL, if any."""
    with core.remotes.lock_for(workspace.name), core.db.write() as txn:
        if (earlier := receipts.earlier_result(txn, request)) is not None:
            return msgspec.msgpack.decode(earlier, type=str)
        check_head(workspace, workspaces.pointer(txn, workspace), request)
        link = LINKS.get(txn, workspace.id)
        url = link.url if link else ""
        txn.delete(Table.REMOTES, workspace.id)
        events.append(txn, workspace, [Event(time.time_ns(), "forget-remote", detail=url)])
        receipts.record(txn, request, url)
        in_use = (
            core.lazy_fetch.is_fetching(url)
            or core.remotes.pins.at(url)
            or any(other.url == url for _, other in LINKS.scan(txn))
        )
    if url and not in_use:
        core.remotes.keyring.forget(url)
    return url
