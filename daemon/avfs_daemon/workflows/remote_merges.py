"""Bringing a commit of a workspace in a remote into the store, for as long as a merge needs it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from avfs_daemon.core import Core, Revision
from avfs_daemon.lifecycle.workspace_settings import new_workspace
from avfs_daemon.remotes import remote_revisions
from avfs_daemon.remotes.context import RemoteSpec
from avfs_daemon.remotes.download import Download
from avfs_daemon.remotes.past import Past
from avfs_daemon.remotes.publishing import View
from avfs_daemon.remotes.remote_reader import RemoteReader
from avfs_daemon.remotes.storage import Meter
from avfs_store.db.ids import NOTHING
from avfs_store.history import commits, revisions
from avfs_store.history.workspaces import Workspace
from avfs_store.packs.incoming import Receiver


@contextmanager
def fetched(
    core: Core, target: Workspace, revision: str, given: RemoteSpec, check_cancelled: Callable[[], None]
) -> Iterator[Revision]:
    """Give a revision of the remote, which by default is the target's. Its workspace is a stand-in with no records."""
    name, selector = revisions.parse(revision)
    finder, _ = core.remotes.connect(name, core.remotes.link(target), given, Meter())
    past = Past(finder, View(finder, name).required())
    commit_id = remote_revisions.resolve(RemoteReader(core.reader, finder), past, selector)
    history = past.history()
    with Receiver(core.reader) as receiver:
        Download(receiver, finder, check_cancelled).run([commit_id], NOTHING, history, lazy=False)
        receiver.flush()
        base = commits.merge_base(core.reader, core.pointer(target).head, commit_id)
        # No fork on this host kept a prune from taking it.
        if base and commits.is_pruned(core.reader, base) and base not in history.pruned:
            Download(receiver, finder, check_cancelled).run([base], NOTHING, history, lazy=False)
            receiver.flush()
        yield Revision(new_workspace(name), commit_id)
