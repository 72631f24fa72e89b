"""Carrying a prune or a purge on to the remotes of the workspaces that it concerns."""

from collections.abc import Callable, Iterator

from avfs_common.errors import Damaged, Error, FailedPrecondition
from avfs_daemon.core import Core
from avfs_daemon.remotes.context import RemoteSpec
from avfs_daemon.remotes.purging import RemotePurge
from avfs_daemon.remotes.push import Push, PushOptions
from avfs_daemon.remotes.storage import Meter
from avfs_store.db.objects import Reader
from avfs_store.history.commits import State
from avfs_store.history.workspaces import Workspace
from avfs_store.maintenance.purge import Purge
from avfs_store.packs import families
from avfs_store.records.receipts import Conditions

_MAX_NAMED = 10


class RemotePrune:
    """The pushes that bring a prune to the remotes. Making one checks that they can, before anything is pruned."""

    def __init__(self, core: Core, workspace: Workspace | None, check_cancelled: Callable[[], None]) -> None:
        self._core = core
        self._check_cancelled = check_cancelled
        links = {each.id: (each, core.remotes.link(each)) for each in ([workspace] if workspace else core.workspaces())}
        self._owned = [(each, link.url) for each, link in links.values() if link and link.owned]
        if not self._owned:
            raise FailedPrecondition(
                f"this host owns {f'no {workspace.name}' if workspace else 'no workspace'} in a remote",
                "only the owner can prune there; leave out --remote to prune here",
            )
        self.urls = sorted({url for _, url in self._owned})
        for url in self.urls:
            core.remotes.open(url, Meter()).refuse_if_old("delete anything")

    def execute(self) -> None:
        """Push each workspace with what is left of it."""
        for workspace, _ in self._owned:
            push = Push(self._core.remotes, workspace, Meter(), self._check_cancelled)
            push.run(RemoteSpec(), PushOptions(rewrite=True), Conditions(), snapshot=False)


class RemotePurges:
    """A purge in each remote of a workspace and its forks. Making one checks that it can be done."""

    def __init__(self, core: Core, family: list[Workspace], check_cancelled: Callable[[], None]) -> None:
        """`family` has the workspace first."""
        self._context = context = core.remotes
        self._family, workspace = family, family[0]
        self.urls = urls = sorted({link.url for member in self._family if (link := context.link(member))})
        if not urls:
            raise FailedPrecondition(f"neither {workspace.name} nor a fork of it has a remote", "leave out --remote")
        with core.db.read() as txn:
            identity = families.identity_of(txn, workspace.id)
        finders = [context.finder(context.open(url, Meter())) for url in urls]
        self._purges = [RemotePurge(context, finder, identity, check_cancelled) for finder in finders]

    def states(self) -> Iterator[tuple[Reader, State]]:
        return (found for purge in self._purges for found in purge.states())

    def add_holders(self, plan: Purge, path: bytes) -> None:
        """Add to a plan the other files with the same bytes, which forks on other hosts may have."""
        found = {holder for purge in self._purges for holder in purge.other_paths(path, plan.chunks)}
        plan.holders = sorted({*plan.holders, *found})

    def execute(self, plan: Purge, *, force: bool) -> None:
        """Call once the store has been purged. Raises if the bytes had to stay for other workspaces."""
        for member in self._family:
            with self._context.lock_for(member.name):
                pass  # A push that began before that may still carry the bytes.
        try:
            left = [purge.execute(plan.chunks, plan.masker, everywhere=force) for purge in self._purges]
        except Error as error:
            raise FailedPrecondition(
                f"the file is purged on this host, but not yet in its remote: {error.message}",
                error.hint if isinstance(error, Damaged) and error.hint else "run the purge again",
            ) from None
        for url, holders in zip(self.urls, left, strict=True):
            if holders:
                more = f" and {len(holders) - _MAX_NAMED} more" if len(holders) > _MAX_NAMED else ""
                raise FailedPrecondition(
                    f"the same bytes are still in {url}, for {', '.join(holders[:_MAX_NAMED])}{more}",
                    "this host is purged; --force purges them there too",
                )
