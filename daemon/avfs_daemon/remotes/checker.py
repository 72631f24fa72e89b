"""Verifying that a remote has all that its workspaces need."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from avfs_common.errors import Damaged
from avfs_daemon.remotes import lost_pointers, pointers
from avfs_daemon.remotes.inventory import Inventory
from avfs_daemon.remotes.marking import WORKSPACES_AT_ONCE, Marking
from avfs_daemon.remotes.parallel import in_parallel
from avfs_daemon.remotes.past import Past
from avfs_daemon.remotes.pointers import Pointers, Published
from avfs_store.db import codec
from avfs_store.db.ids import Kind, ObjectId, Reference


class Problem(NamedTuple):
    workspace: str
    message: str


@dataclass
class Checked:
    workspaces: int = 0
    problems: list[Problem] = field(default_factory=list)


class Checker:
    """Reads what workspaces need, and verifies it against its ids. With `quick`, a chunk need only be in an index."""

    def __init__(self, inventory: Inventory, check_cancelled: Callable[[], None], *, quick: bool) -> None:
        self._inventory = inventory
        self._check_cancelled = check_cancelled
        self._quick = quick
        self._marking = Marking(inventory, check_cancelled)

    def run(self, names: Sequence[str] = ()) -> Checked:
        """Check the named workspaces, or all. Raises `Overtaken` if a collection may be the cause of a problem."""
        bucket, checked = self._inventory.bucket, Checked()

        census = self._inventory.generations.workspaces(self._inventory.began)

        def newest(name: str) -> Published | None:
            try:
                listed = Pointers(bucket, name)
                pointer = listed.newest()
                if lost_pointers.vanished({name: census.get(name, 0)}, [pointer]):
                    raise listed.loss()
                if names and not pointer.current:
                    raise listed.absence()
                return pointer.current
            except Damaged as error:
                checked.problems.append(Problem(name, error.message))
                return None

        found = list(filter(None, in_parallel(newest, names or sorted({*pointers.every_number(bucket), *census}))))
        checked.workspaces = len(found) + len(checked.problems)
        self._inventory.take_stock()
        for start in range(0, len(found), WORKSPACES_AT_ONCE):
            some = found[start : start + WORKSPACES_AT_ONCE]
            if len(some) == 1 or self._problem(some):
                checked.problems += [Problem(each.name, problem) for each in some if (problem := self._problem([each]))]
        if checked.problems:
            self._inventory.check_alone()
        return checked

    def _problem(self, workspaces: list[Published]) -> str:
        """Check some workspaces together, and describe the first thing that is wrong."""
        inventory, marking = self._inventory, self._marking
        chunks: list[ObjectId] = []
        marking.on_chunk = chunks.append
        try:
            marking.mark_all([each for each in workspaces if each.has_logs])
            for past in (Past(inventory, each) for each in workspaces if not each.has_logs):
                past.rows()
                marking.mark(past.published.roots, (), frozenset(past.history().pruned))
            # Marking reads commits from a log, but a fork reads them from their packs.
            commits = self._lacking(Kind.COMMIT, marking.take_new_commits())
            lacking = [*marking.missing, *self._lacking(Kind.CHUNK, chunks), *commits]
            problem = inventory.lack(*lacking[0]).message if lacking else ""
            problem += f" ({len(lacking) - 1:,} more objects are missing)" if len(lacking) > 1 else ""
        except Damaged as error:
            problem = error.message
        if problem:
            # Or the next workspace would pass over what it shares with this one.
            self._marking = Marking(inventory, self._check_cancelled)
        return problem

    def _lacking(self, kind: Kind, object_ids: list[ObjectId]) -> list[Reference]:
        catalog = self._inventory.catalog
        left = {key for key in object_ids if not (self._quick and catalog.locate(key))}
        for frame in self._inventory.frames(list(left)):
            self._check_cancelled()
            for key, value in frame:
                if value and key in left:
                    codec.decode(kind, key, value)
                    left.remove(key)
        return [(kind, key) for key in sorted(left) if not catalog.is_purged(key)]
