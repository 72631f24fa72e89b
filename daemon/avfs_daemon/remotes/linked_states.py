"""The states that remotes have confirmed for the workspaces of this host."""

from avfs_common.errors import FailedPrecondition
from avfs_daemon.remotes.finder import Finder
from avfs_daemon.remotes.parallel import in_parallel
from avfs_daemon.remotes.pointers import Roots
from avfs_daemon.remotes.publishing import View
from avfs_store.db.database import Database
from avfs_store.packs.remote_links import LINKS, Link


def links(db: Database) -> dict[str, list[Link]]:
    """Return the links of the workspaces that have been pushed or pulled, by URL."""
    found: dict[str, list[Link]] = {}
    with db.read() as txn:
        for _, link in LINKS.scan(txn):
            if link.number:
                found.setdefault(link.url, []).append(link)
    return found


def confirmed(finder: Finder, linked: list[Link]) -> tuple[View, list[Roots]]:
    """Read the states of those workspaces that the remote still has. If the view has lasted, so have all the others."""
    linked = [link for link in linked if link.bucket == finder.bucket.id]
    if not linked:
        raise FailedPrecondition(f"{finder.bucket.url} is not the remote that it was", "push with its URL again")
    views = list(in_parallel(lambda link: View(finder, link.name, link.number), linked))
    states = [view.current.roots for view in views if view.current and view.current.has_logs]
    return min(views, key=lambda view: view.generation.number), list(dict.fromkeys(states))
