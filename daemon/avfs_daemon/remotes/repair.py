"""Noticing that a remote lacks part of a workspace, and what a push must then do besides sending it again."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from avfs_common.errors import Damaged
from avfs_daemon.remotes.checker import Checker
from avfs_daemon.remotes.inventory import inventory
from avfs_daemon.remotes.parallel import in_parallel
from avfs_daemon.remotes.past import Past
from avfs_daemon.remotes.pointers import Published
from avfs_daemon.remotes.publishing import View
from avfs_daemon.remotes.sending import Repair
from avfs_daemon.remotes.storage import Missing

_PACKS_TRIED = 4


def has_lost_packs(view: View, *, thorough: bool) -> bool:
    """Look whether the packs of the last push are there; if `thorough`, all that this host knows of."""
    finder, current = view.finder, view.required()

    def is_lost(pack: str) -> bool:
        try:
            finder.bucket.storage.get_range(f"packs/{pack}", 0, 1)
        except Missing:
            return view.has_lasted()
        return False

    losses = finder.catalog.losses
    if thorough:
        with suppress(Missing):
            finder.list_packs(view.generation)
    packs = current.packs[-_PACKS_TRIED:] if current.generation == view.generation.number else ()
    return finder.catalog.losses > losses or any(list(in_parallel(is_lost, packs)))


@contextmanager
def needed(view: View, folder: Path, check_cancelled: Callable[[], None], *, quick: bool) -> Iterator[Repair | None]:
    """Check a workspace in the remote, and give what a push needs to mend it, or None if it is whole."""
    current = view.required()
    with inventory(view.finder.bucket, folder) as stock:
        if not Checker(stock, check_cancelled, quick=quick).run([current.name]).problems:
            yield None
            return
        view.finder.catalog.empty()
        before = Past(stock, current)
        earlier = [] if current.has_logs else before.old_pushes()
        lost = [push for push in earlier if _fails(partial(before.old_rows, push))]
        lost += [current] if current.has_logs and _fails(before.rows) else []
        yield Repair(stock.catalog, lost, {push.number: push for push in earlier})


def mend_old_pointers(view: View, repair: Repair) -> None:
    """Take what is lost out of the pointers of format 1, since a pull reads them all. Call once the new one counts."""
    bucket, there = view.finder.bucket, view.finder.bucket.packs() if repair.earlier else {}
    for push in repair.earlier.values():
        mended: Published = replace(push, packs=tuple(pack for pack in push.packs if pack in there))
        mended = replace(mended, rows=()) if push in repair.lost_rows else mended
        if mended != push:
            bucket.storage.put(view.pointers.files.path(push.number), bucket.sealed(mended, version=1))


def _fails(read: Callable[[], object]) -> bool:
    try:
        read()
    except Damaged:
        return True
    return False
