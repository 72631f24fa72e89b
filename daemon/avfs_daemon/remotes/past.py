"""What a workspace's pushes have brought besides files: its commits, which of those are pruned, and its rows."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby, islice

import msgspec
from msgspec.structs import replace

from avfs_common.errors import Damaged
from avfs_daemon.remotes import logs
from avfs_daemon.remotes.finder import Finder
from avfs_daemon.remotes.pack_writer import PackWriter
from avfs_daemon.remotes.parallel import in_parallel
from avfs_daemon.remotes.pointers import Log, Pointers, Published, old_pushes
from avfs_daemon.remotes.storage import Missing
from avfs_store.db import codec
from avfs_store.db.ids import Kind, ObjectId, identify
from avfs_store.history import commits
from avfs_store.packs.frames import Frame, decoded
from avfs_store.packs.manifest import Manifest, Number
from avfs_store.packs.pull_records import PushedRows

_IN_AN_ITEM = 100


class Commits(msgspec.Struct, frozen=True, omit_defaults=True):
    """An item of the log `history`. Its commits are also in packs; here they can be read without following parents."""

    commits: list[bytes] = []
    pruned: list[ObjectId] = []  # those whose files the remote need not keep, unless they are the head or are named


class Rows(msgspec.Struct, frozen=True, array_like=True):
    """An item of the log `records`: one frame of rows, with the head, time and last call of its push."""

    number: Number
    head: ObjectId
    time: Number
    calls: Number
    payload: bytes

    @classmethod
    def of(cls, number: int, manifest: Manifest, payloads: Iterable[bytes]) -> Iterator["Rows"]:
        return (cls(number, manifest.head, manifest.time, manifest.calls, payload) for payload in payloads)


@dataclass
class History:
    """The stored forms of some commits, and the ids of those that are pruned."""

    commits: dict[ObjectId, bytes] = field(default_factory=dict)
    pruned: set[ObjectId] = field(default_factory=set)

    def take(self, items: Iterable[bytes]) -> None:
        for item in items:
            listed = decoded(item, Commits, "a log of commits")
            self.commits |= {identify(Kind.COMMIT, data): codec.plain(Kind.COMMIT, data) for data in listed.commits}
            self.pruned.update(listed.pruned)


def read_history(finder: Finder, log: Log, after: int = 0) -> History:
    history = History()
    history.take(logs.items(finder, log, after))
    return history


def add_history(
    writer: PackWriter, log: Log, number: int, encoded: Iterable[bytes], pruned: Collection[ObjectId]
) -> Log:
    """Append commits to a log of history. Write their states first, so that the log has hints for them."""

    def items() -> Iterator[Commits]:
        waiting, listed = iter(encoded), iter(sorted(pruned))
        while some := list(islice(waiting, _IN_AN_ITEM)):
            yield Commits(some)
        while ids := list(islice(listed, _IN_AN_ITEM)):
            yield Commits(pruned=ids)

    def states(item: bytes) -> list[ObjectId]:
        listed = decoded(item, Commits, "a log of commits").commits
        return [object_id for data in listed for _, object_id in commits.decode(data).state.references()]

    return logs.Appender(writer, number, states).append(log, items())


def add_rows(writer: PackWriter, log: Log, number: int, rows: Iterable[Rows]) -> Log:
    return logs.Appender(writer, number, lambda item: []).append(log, rows)


class Past:
    """Reads the past of a published workspace, in either format."""

    def __init__(self, finder: Finder, published: Published) -> None:
        self.finder = finder
        self.published = published
        self._old: dict[int, Published] = {}
        finder.add_hints(published.hints)

    def has_pushes(self, after: int) -> bool:
        """Whether anything but takeovers has come after a number."""
        if self.published.has_logs:
            return self.published.pushed > after
        return any(not each.takeover for each in self.old_pushes(after))

    def history(self, after: int = 0) -> History:
        finder = self.finder
        if self.published.has_logs:
            return read_history(finder, self.published.history, after)
        pushes = self.old_pushes(after)
        finder.learn_packs(finder.catalog.generation, [pack for each in pushes for pack in each.packs])
        # Each push put its commits into a pack of its own. Following parents would fetch those one at a time.
        frames = finder.read({found for each in pushes if (found := finder.catalog.locate(each.manifest.head))})
        history = History({key: value for frame in frames for key, value in frame if value[:1] == b"%c" % Kind.COMMIT})
        for commit_id in {commit_id for each in pushes for commit_id in each.manifest.pruned}:
            # This format cannot take back that a commit came without its files, though a later push may bring them.
            value = history.commits.get(commit_id) or finder.values([commit_id]).get(commit_id)
            state = commits.decode(codec.decode(Kind.COMMIT, commit_id, value)).state if value else None
            if state is None or not all(key in finder.catalog for _, key in state.references()):
                history.pruned.add(commit_id)
        return history

    def rows(self, after: int = 0) -> list[Rows]:
        finder, published = self.finder, self.published
        if not published.has_logs:
            return [rows for some in in_parallel(self.old_rows, self.old_pushes(after)) for rows in some]
        listed = (decoded(item, Rows, "a log of rows") for item in logs.items(finder, published.records, after))
        return [rows for rows in listed if rows.number > after]

    def as_pushes(self, rows: Iterable[Rows], *, is_repeat: bool) -> list[PushedRows]:
        """Group rows by the push that sent them."""
        manifest = replace(self.published.manifest, pruned=(), labels={}, opaque=())
        return [
            PushedRows(replace(manifest, head=head, time=time, calls=calls), [one.payload for one in some], is_repeat)
            for (head, time, calls), some in groupby(rows, key=lambda one: (one.head, one.time, one.calls))
        ]

    def old_pushes(self, after: int = 0) -> list[Published]:
        """Read the pointers of format 1 that came after a number."""
        last = self.published
        pointers = Pointers(self.finder.bucket, last.name)
        self._old[last.number] = last
        if any(number not in self._old for number in range(after + 1, last.number)):
            unread = [number for number in old_pushes(pointers, after, last.number) if number not in self._old]
            for number, pointer in zip(unread, in_parallel(pointers.read, unread), strict=True):
                if pointer is None or pointer.current is None:
                    raise Damaged(f"{self.finder.bucket.url} has lost some pushes of {last.name}")
                self._old[number] = pointer.current
        return [self._old[number] for number in range(after + 1, last.number + 1)]

    def old_rows(self, push: Published) -> list[Rows]:
        runs = [list(run) for _, run in groupby(push.rows, key=lambda location: location.pack)]
        try:
            payloads = [payload for run in runs for payload, *_ in self.finder.bucket.read(run, Frame.ROWS)]
        except Missing as error:
            raise Damaged(error.message, f"on its owner's host, run 'avfs push {push.name} --repair'") from None
        return list(Rows.of(push.number, push.manifest, payloads))
