"""Forking a workspace that is in a remote. The fork exists at once, here and there, and its objects come when read."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import NamedTuple

from msgspec.structs import replace

from avfs_common.errors import AlreadyExists, Conflict, Error, FailedPrecondition, InvalidArgument, Reason
from avfs_daemon.lifecycle import workspace_settings
from avfs_daemon.lifecycle.create_and_delete import check_fork_names, names_at
from avfs_daemon.lifecycle.placement import Placement
from avfs_daemon.remotes import deletion, logins, named_remotes, remote_revisions
from avfs_daemon.remotes.context import RemoteContext, RemoteSpec
from avfs_daemon.remotes.conversion import converted_views
from avfs_daemon.remotes.finder import Finder
from avfs_daemon.remotes.lazy_fetch import LazyFetch
from avfs_daemon.remotes.parallel import in_parallel
from avfs_daemon.remotes.past import Past
from avfs_daemon.remotes.pointers import Pointers, Published
from avfs_daemon.remotes.pull import absolute_paths
from avfs_daemon.remotes.push import Push, PushOptions
from avfs_daemon.remotes.remote_reader import RemoteReader
from avfs_daemon.remotes.storage import Meter
from avfs_store.db import codec
from avfs_store.db.database import Txn
from avfs_store.db.ids import Kind, ObjectId
from avfs_store.db.objects import Marker
from avfs_store.db.tables import Table
from avfs_store.history import commits, revisions, workspaces
from avfs_store.history.names import named_commits
from avfs_store.history.workspaces import Pointer, Workspace
from avfs_store.packs import families, incoming, manifest
from avfs_store.packs.incoming import Receiver
from avfs_store.packs.remote_links import LINKS, Link
from avfs_store.records import receipts
from avfs_store.records.receipts import Conditions


class ForkOptions(NamedTuple):
    labels: dict[str, str]
    quota: int
    ttl: int
    placement: Placement
    pushing: PushOptions


class RemoteFork:
    def __init__(
        self,
        context: RemoteContext,
        lazy_fetch: LazyFetch,
        options: ForkOptions,
        meter: Meter,
        check: Callable[[], None],
    ) -> None:
        """`check` is called now and then, and ends the work by raising."""
        self._context = context
        self._lazy_fetch = lazy_fetch
        self._options = options
        self._meter = meter
        self._check_cancelled = check

    def run(self, revision: str, names: Sequence[str], given: RemoteSpec, request: Conditions) -> list[Workspace]:
        """Make a fork for each name, or none."""
        context, options = self._context, self._options
        parent_name, _ = revisions.parse(revision)
        options.pushing.check()
        check_fork_names(names, options.placement)
        if given.name:
            raise InvalidArgument("a fork has the same name here and in the remote", "leave out --remote-name")
        with ExitStack() as held:
            for name in sorted(names):
                held.enter_context(context.lock_for(name))
            forks = context.lifecycle.made_earlier(request) or self._interrupted(revision, names, given)
            for name in () if forks else names:
                context.lifecycle.check_new(name, options.placement)
            finder, _ = context.connect(parent_name, None, given, self._meter)
            finder.bucket.refuse_if_old("fork a workspace")
            if forks:
                self._publish(finder, forks)  # The first attempt may have been killed before that.
                return forks
            held.enter_context(self._lazy_fetch.expecting(finder.bucket))
            forks = self._create(finder, revision, names, request)
            try:
                self._publish(finder, forks)
            except Error as error:
                if isinstance(error, AlreadyExists) or self._answers(finder, forks[0]):
                    self._take_back(finder, forks, request)
                    raise
                # The remote may have a fork by now, which only its copy here could finish or take back.
                raise FailedPrecondition(
                    f"{forks[0].name} is on this host, but may not be in the remote: {error.message}",
                    "the same command finishes it",
                ) from None
        return forks

    def _interrupted(self, revision: str, names: Sequence[str], given: RemoteSpec) -> list[Workspace]:
        """Return the forks that the same request has made here, if it was killed before the remote had them all."""
        context = self._context
        with context.db.read() as txn:
            if not all(txn.get(Table.WORKSPACE_NAMES, name.encode()) for name in names):
                return []
            forks = [workspaces.named(txn, name) for name in names]
            links = [LINKS.get(txn, fork.id) for fork in forks]
        asked = (named_remotes.resolve(context.config, logins.untagged(given.url)).url, revision)
        is_same = all(link and (logins.untagged(link.url), link.forked) == asked for link in links)
        return forks if is_same and not all(link and link.number for link in links) else []

    def _create(self, finder: Finder, revision: str, names: Sequence[str], request: Conditions) -> list[Workspace]:
        context, options = self._context, self._options
        parent_name, selector = revisions.parse(revision)
        parent = next(converted_views(finder, parent_name)).required()
        deletion.check_head(parent, request)
        remote = RemoteReader(context.reader, finder)
        commit_id = remote_revisions.resolve(remote, Past(finder, parent), selector)
        context.pins.hold_soon(finder.bucket.url, replace(parent.roots, head=commit_id))
        model = replace(
            manifest.apply_settings(context.db, parent.manifest, workspace_settings.new_workspace(parent_name)),
            known_paths=absolute_paths(parent.known_paths),
            fork_point=commit_id,
        )
        forks = [workspace_settings.new_fork(model, name, options.labels, options.quota, options.ttl) for name in names]
        ancestors = (parent.identity, *(parent.family.ancestors if parent.family else ()))

        def record(txn: Txn) -> None:
            for fork in forks:
                families.record(txn, fork.id, families.Family(fork.id, ancestors))
                link = Link(finder.bucket.url, fork.name, finder.bucket.id, owned=True, forked=revision)
                LINKS.put(txn, fork.id, link)

        with Receiver(context.reader) as receiver:
            start = _receive(receiver, remote, parent, commit_id)
            return context.lifecycle.add(forks, receiver, start, options.placement, request, record)

    def _publish(self, finder: Finder, forks: Sequence[Workspace]) -> None:
        def push(fork: Workspace) -> None:
            link = self._context.link(fork)
            if link and not link.number:
                try:
                    Push(self._context, fork, self._meter, self._check_cancelled).to(
                        finder, link, self._options.pushing, Conditions()
                    )
                except Conflict:
                    way_out = f", or run 'avfs bucket delete {link.url} {fork.name}'"
                    raise AlreadyExists(
                        f"{link.url} already has a workspace '{fork.name}'",
                        "choose another name" + ("" if fork.name == fork.forked_from else way_out),
                        reason=Reason.WORKSPACE_EXISTS,
                    ) from None

        list(in_parallel(push, forks))

    @staticmethod
    def _answers(finder: Finder, fork: Workspace) -> bool:
        with suppress(FailedPrecondition):
            Pointers(finder.bucket, fork.name).files.numbers()
            return True
        return False

    def _take_back(self, finder: Finder, forks: Sequence[Workspace], request: Conditions) -> None:
        context = self._context
        for fork in forks:
            with suppress(Error):
                there = Pointers(finder.bucket, fork.name).newest().current
                if there and there.owner == context.owner_id(fork):
                    deletion.delete(context, finder, there, Conditions(), force=True)
        context.lifecycle.delete(forks, True, Conditions(), permanent=True)
        with context.db.write() as txn:
            receipts.forget(txn, request)


def _receive(receiver: Receiver, remote: RemoteReader, parent: Published, commit_id: ObjectId) -> Pointer:
    """Put one commit, with markers for its files, its parents and the snapshot names, and return a fork's pointer."""
    given = parent.manifest
    commit = commits.load(remote, commit_id)
    received = incoming.verified(Kind.COMMIT, commit_id, codec.encode(Kind.COMMIT, remote.load(Kind.COMMIT, commit_id)))
    named = [(Kind.NAMES, given.names)] if given.names else []
    receiver.mark([*received.references(), *commit.state.references(), *named], Marker.UNFETCHED)
    receiver.take(received, check_references=False)
    if commit_id != given.head:
        remote.prefetch_absent(named_commits(remote, given.names))
    return Pointer(commit_id, commit.state, names_at(receiver, remote, given.head, given.names, commit_id))
