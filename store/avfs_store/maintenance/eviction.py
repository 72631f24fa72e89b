"""Evicting chunks: choosing their order, and replacing their bytes by markers. Folders and commits always stay.

This module knows no remote. Its caller must have made sure that one has the chunks, and will keep them.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress

from avfs_common.errors import Damaged, NoSpace
from avfs_store.db.database import Database, Txn
from avfs_store.db.fetching import NotFetched
from avfs_store.db.ids import ID_SIZE, IdSet, Kind, ObjectId, Reference
from avfs_store.db.objects import Reader, evicted_location, stored_length
from avfs_store.db.pacing import Pace
from avfs_store.db.tables import Table
from avfs_store.history import commits
from avfs_store.history.commits import Commit
from avfs_store.maintenance import repack
from avfs_store.maintenance.deltas import Deltas
from avfs_store.maintenance.usage import reach

_REMOTES = b"evicted_to"
"""In META: the URLs of the remotes that have evicted chunks, one a line, so that a backup knows them too."""
_CHUNKS_AT_ONCE = 1000


def remotes(txn: Txn) -> list[str]:
    return (txn.get(Table.META, _REMOTES) or b"").decode().splitlines()


def set_remotes(txn: Txn, urls: Iterable[str]) -> None:
    txn.put(Table.META, _REMOTES, "\n".join(dict.fromkeys(urls)).encode())


def history(reader: Reader, heads: Iterable[ObjectId], pace: Pace) -> dict[ObjectId, Commit]:
    """Return the heads and their ancestors, as far as the store has them. `reader` must not fetch."""
    found: dict[ObjectId, Commit] = {}
    waiting = list(heads)
    while waiting:
        pace()
        if (commit_id := waiting.pop()) not in found:
            with suppress(Damaged, NotFetched):
                found[commit_id] = commits.load(reader, commit_id)
                waiting += found[commit_id].parents
    return found


def coldest_first(
    reader: Reader, spared: Sequence[Reference], warmest_first: Sequence[Reference], pace: Pace
) -> Iterator[tuple[ObjectId, int]]:
    """Yield each chunk that has bytes, with its stored size. A chunk is as warm as the warmest root that reaches it.

    Whatever `spared` reaches is left out.
    """
    seen, chunks = IdSet(), bytearray()

    def enter(reference: Reference) -> bool:
        is_new = seen.add(reference[1])
        if is_new and reference[0] == Kind.CHUNK:
            chunks.extend(reference[1])
        return is_new

    for _ in reach(reader, spared, lambda reference: seen.add(reference[1]), pace):
        pass
    for _ in reach(reader, reversed(warmest_first), enter, pace):
        pass
    for end in range(len(chunks), 0, -ID_SIZE):
        pace()
        chunk = ObjectId(bytes(chunks[end - ID_SIZE : end]))
        with reader.db.read() as txn:
            size = stored_length(txn.get(Table.OBJECTS, chunk) or b"")
        if size:
            yield chunk, size


def evict(db: Database, chunks: Collection[ObjectId], url: str, pace: Pace) -> int:
    """Replace chunks by markers and free their blocks, and return their stored size. No collection may be running."""
    deltas, freed = Deltas(db, pace), 0
    for delta in deltas.stranded(chunks.__contains__):
        deltas.rebase(delta, chunks.__contains__)
        if deltas.is_due():
            deltas.flush()
    deltas.flush()
    # Deltas go before their bases, or they would be made whole just before they go.
    order = sorted(chunks, key=lambda chunk: -len(deltas.chain(chunk)))
    for start in range(0, len(order), _CHUNKS_AT_ONCE):
        pace()
        batch = set(order[start : start + _CHUNKS_AT_ONCE])
        with db.write() as txn:
            set_remotes(txn, [*remotes(txn), url])
            deltas.make_independent(txn, batch)
            for chunk in batch:
                # It may have been purged or collected since it was chosen.
                if size := stored_length(txn.get(Table.OBJECTS, chunk) or b""):
                    txn.put(Table.OBJECTS, chunk, evicted_location(size))
                    freed += size
    # On a full disk the empty blocks have gone by then, and the next collection goes on.
    with suppress(NoSpace):
        for _ in repack.repack(db, pace, thorough=True):
            pass
    return freed
