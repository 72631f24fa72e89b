"""Evicting from the store what remotes hold.

1. Pin the confirmed state of each workspace that has a remote, so that no collection there takes any of it.
2. Walk those states in the remote, as a collection does. Only a chunk that this walk reaches may go.
3. Download each chosen chunk, and verify it.
4. Replace it by a marker. `lazy_fetch` brings it back when it is read, and `pin_release` drops the pins.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from avfs_common.errors import Damaged, Error, FailedPrecondition, NotFound, Unavailable
from avfs_daemon.remotes import linked_states
from avfs_daemon.remotes.context import RemoteContext
from avfs_daemon.remotes.finder import Finder
from avfs_daemon.remotes.lazy_fetch import LazyFetch
from avfs_daemon.remotes.marking import Marking
from avfs_daemon.remotes.storage import Meter
from avfs_store.db import codec, free_space
from avfs_store.db.ids import Kind, ObjectId, Reference
from avfs_store.db.objects import Reader
from avfs_store.db.pacing import Pace
from avfs_store.history import commits, deleted, workspaces
from avfs_store.history.workspaces import Pointer, Workspace
from avfs_store.maintenance import eviction
from avfs_store.packs.remote_links import LINKS, Link

log = logging.getLogger(__name__)

_ATTEMPTS = 10
_CHUNKS_AT_ONCE = 200_000  # bounds the memory, and the work that a kill can waste


@dataclass
class Evicted:
    """What an eviction did, or would do. Sizes are those in the store."""

    chunks: int = 0
    freed: int = 0
    stored: int = 0  # in use afterwards
    unverified: int = 0  # stayed, because a remote should have it and has lost it
    skipped: list[str] = field(default_factory=list)  # why each remote that could not be used was left out


class _Holding(NamedTuple):
    """A remote, and all that the confirmed states of this host's workspaces reach there."""

    finder: Finder
    reached: Marking


class Evictor:
    """Runs evictions, one at a time. `turn` keeps the store's collector and purges away."""

    def __init__(
        self,
        context: RemoteContext,
        lazy_fetch: LazyFetch,
        turn: AbstractContextManager[object],
        collect: Callable[[Pace], object],
    ) -> None:
        self._context, self._db = context, context.db
        self._lazy_fetch = lazy_fetch
        self._turn = turn
        self._collect = collect
        self._lock = threading.Lock()

    def run(
        self, only: Workspace | None, budget: int, pace: Pace, *, dry_run: bool = False, collect: bool = True
    ) -> Evicted:
        """Evict until the store uses no more than `budget` bytes. With `only`, of that workspace alone."""
        with self._lock, ExitStack() as pinning:
            done = Evicted()
            if self._in_use() > budget:
                links = self._links(only)
                if budget and collect and not dry_run:
                    self._collect(pace)  # Garbage goes first.
                if self._in_use() > budget:
                    holdings = self._holdings(links, done, None if dry_run else pinning, pace)
                    self._evict(holdings, only, budget, done, pace, dry_run=dry_run)
            done.stored = self._in_use() - (done.freed if dry_run else 0)
        if done.chunks and not dry_run:
            log.info("evicted %d chunks of %d bytes", done.chunks, done.freed)
        return done

    def _in_use(self) -> int:
        with self._db.read() as txn:
            return free_space.in_use(txn)

    def _links(self, only: Workspace | None) -> dict[str, list[Link]]:
        """Return the links to rely on, by URL. A local fork relies on those of other workspaces."""
        own = only and self._context.link(only)
        if links := {own.url: [own]} if own and own.number else linked_states.links(self._db):
            return links
        raise FailedPrecondition(
            f"{only.name} has no remote" if only else "no workspace has a remote",
            "only what a remote holds can be evicted, so run 'avfs push WS URL' first",
        )

    def _holdings(
        self, links: dict[str, list[Link]], done: Evicted, pinning: ExitStack | None, pace: Pace
    ) -> list[_Holding]:
        """Learn what each remote holds, and pin it unless `pinning` is None. Raises if no remote can be used."""
        holdings, errors = [], []
        for url, some in links.items():
            try:
                holdings.append(self._holding(url, some, pinning, pace))
            except Error as error:
                errors.append(error)
                done.skipped.append(f"{url}: {error.message}")
        if not holdings:
            raise errors[0]
        return holdings

    def _holding(self, url: str, links: list[Link], pinning: ExitStack | None, pace: Pace) -> _Holding:
        finder = self._context.finder(self._context.open(url, Meter()))
        finder.bucket.refuse_if_old("evict anything")
        if pinning:
            pinning.callback(self._context.pins.doubted.set)
            pinning.enter_context(self._lazy_fetch.relying_on(finder.bucket))
        for _ in range(_ATTEMPTS):
            view, states = linked_states.confirmed(finder, links)
            if not states:
                raise NotFound(f"{url} no longer has {links[0].name}", f"'avfs push WS {url}' sends it anew")
            if not pinning or self._context.pins.hold_surely(view, states):
                break
        else:
            raise Unavailable(f"{url} was collected each time that this host tried to pin its files", "try again")
        reached = Marking(finder, pace)
        for roots in states:
            reached.mark(roots)
        if reached.missing:
            # A pin would not lead a collection to all that it has to keep.
            raise finder.lack(*reached.missing[0])
        return _Holding(finder, reached)

    def _evict(
        self, holdings: list[_Holding], only: Workspace | None, budget: int, done: Evicted, pace: Pace, *, dry_run: bool
    ) -> None:
        held = (each for each in self._coldest_first(holdings, only, pace) if _is_held(holdings, each[0]))
        # What is freed differs a little from the sizes of the chunks, so it can take several rounds.
        while chosen := _take(held, self._in_use() - budget - (done.freed if dry_run else 0)):
            if dry_run:
                done.chunks, done.freed = done.chunks + len(chosen), done.freed + sum(chosen.values())
                continue
            for finder, reached in holdings:
                if sound := _verified(finder, [chunk for chunk in chosen if chunk in reached], pace):
                    with self._turn:
                        done.freed += eviction.evict(self._db, sound, finder.bucket.url, pace)
                    done.chunks += len(sound)
                    chosen = {chunk: size for chunk, size in chosen.items() if chunk not in sound}
            for chunk, size in chosen.items():
                done.unverified += 0 if any(finder.catalog.is_purged(chunk) for finder, _ in holdings) else size

    def _coldest_first(
        self, holdings: list[_Holding], only: Workspace | None, pace: Pace
    ) -> Iterator[tuple[ObjectId, int]]:
        """Order the chunks: those of old commits, the oldest first, and then the live files of the longest unused."""
        reader = Reader(self._db)
        reader.fetches = False
        with self._db.read() as txn:
            living = [(each, workspaces.pointer(txn, each)) for each in workspaces.every(txn)]
            gone = [(record.workspace, record.pointer) for record in deleted.every(txn)]
            linked = {key for key, link in LINKS.scan(txn) if link.number}
        spared: list[Reference] = [found for _, pointer in living for found in pointer.state.kv.references()]
        chosen: list[tuple[Workspace, Pointer]] = []
        for workspace, pointer in living:
            if workspace.id not in linked and not _shares_history(reader, pointer.head, holdings, pace):
                # Its bytes may happen to be in a remote, but nobody has asked it to depend on one.
                spared += pointer.references()
            elif only and workspace.id != only.id:
                spared += pointer.state.references()
            else:
                chosen.append((workspace, pointer))
        chosen.sort(key=lambda pair: -self._last_use(reader, *pair))
        roots = [found for _, pointer in chosen for found in pointer.state.references()]
        past = eviction.history(reader, [pointer.head for _, pointer in chosen + ([] if only else gone)], pace)
        for commit_id, commit in sorted(past.items(), key=lambda pair: -pair[1].time):
            roots += [] if commits.is_pruned(reader, commit_id) else commit.state.references()
        return eviction.coldest_first(reader, spared, roots, pace)

    def _last_use(self, reader: Reader, workspace: Workspace, pointer: Pointer) -> float:
        """Return when a workspace was last used, in seconds. Of use before the daemon began, only commits tell."""
        times = [workspace.created / 1e9]
        with suppress(Error):
            times.append(commits.load(reader, pointer.head).time / 1e9)
            times.append(time.time() - self._context.supervisor.unused_seconds(workspace))
        return max(times)


def _is_held(holdings: list[_Holding], object_id: ObjectId) -> bool:
    return any(object_id in holding.reached for holding in holdings)


def _shares_history(reader: Reader, head: ObjectId, holdings: list[_Holding], pace: Pace) -> bool:
    """Whether a remote holds one of a workspace's commits, as it does for a local fork of a pushed workspace."""
    with suppress(Damaged, FailedPrecondition):
        for commit_id, _ in commits.first_parents(reader, head):
            pace()
            if _is_held(holdings, commit_id):
                return True
    return False


def _take(chunks: Iterator[tuple[ObjectId, int]], size: int) -> dict[ObjectId, int]:
    """Take the next chunks, until they have `size` bytes."""
    taken: dict[ObjectId, int] = {}
    while size > 0 and len(taken) < _CHUNKS_AT_ONCE and (found := next(chunks, None)):
        taken[found[0]] = found[1]
        size -= found[1]
    return taken


def _verified(finder: Finder, chunks: list[ObjectId], pace: Pace) -> set[ObjectId]:
    """Download chunks, and return those that came and match their ids."""
    wanted, sound = set(chunks), set[ObjectId]()
    for frame in finder.frames(chunks):
        pace()
        for chunk, value in frame:
            if value and chunk in wanted:
                with suppress(Damaged):
                    codec.decode(Kind.CHUNK, chunk, value)
                    sound.add(chunk)
    return sound
