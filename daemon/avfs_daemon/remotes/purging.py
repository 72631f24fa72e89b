"""Taking a purged file out of a remote: out of every fork there, whichever host owns it, and out of their rows."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from avfs_common.masking import PhraseMasker
from avfs_daemon.remotes import hints, listing, pack_writer, past
from avfs_daemon.remotes.collector import Collector, Erasure
from avfs_daemon.remotes.context import RemoteContext
from avfs_daemon.remotes.conversion import converted_views
from avfs_daemon.remotes.finder import Finder
from avfs_daemon.remotes.inventory import inventory
from avfs_daemon.remotes.past import Past
from avfs_daemon.remotes.remote_reader import RemoteReader
from avfs_store.db.ids import ObjectId
from avfs_store.db.objects import Reader
from avfs_store.history import commits
from avfs_store.history.commits import State
from avfs_store.history.names import NAMES
from avfs_store.packs import row_redaction


class RemotePurge:
    """The part of one purge that concerns one remote. `family` is the identity of the purged workspace."""

    def __init__(
        self, context: RemoteContext, finder: Finder, family: bytes, check_cancelled: Callable[[], None]
    ) -> None:
        finder.bucket.refuse_if_old("delete anything")
        self._context = context
        self._finder = finder
        self._family = family
        self._check_cancelled = check_cancelled

    def states(self) -> Iterator[tuple[Reader, State]]:
        """Yield each state that the family keeps there. Some are pruned on this host, or were made on another."""
        reader, seen = RemoteReader(self._context.reader, self._finder), set[ObjectId]()
        for published in listing.every(self._finder.bucket):
            if not published.is_within(self._family):
                continue
            self._check_cancelled()
            history, given = Past(self._finder, published).history(), published.manifest
            reader.values |= history.commits
            kept = {given.head, *(item.commit for item in NAMES.items(reader, given.names))}
            whole = {key: commit.state for key, commit in commits.ancestors(reader, *kept) if key not in seen}
            whole = {key: state for key, state in whole.items() if key in kept or key not in history.pruned}
            seen.update(whole)
            reader.prefetch_absent(state.root.content for state in whole.values() if state.root.content)
            yield from ((reader, state) for state in whole.values())

    def execute(self, chunks: frozenset[ObjectId], masker: PhraseMasker, *, everywhere: bool) -> list[str]:
        """Redact the rows, and then collect. Returns the other workspaces that keep the same bytes, or quote them.

        The chunks say what to look for in the rows, so in this order an interrupted purge can be repeated.
        """
        bucket, quoting = self._finder.bucket, []
        for published in listing.every(bucket):
            is_spared = not (everywhere or published.is_within(self._family))
            if self._redact(published.name, masker, dry_run=is_spared) and is_spared:
                quoting.append(published.name)
        if quoting:
            return quoting
        with inventory(bucket, self._context.keyring.folder) as stock:
            erasure = Erasure(chunks, self._family, everywhere)
            collected = Collector(stock, self._finder, 0, self._check_cancelled, erasure).run()
        return sorted(collected.holders)

    def _redact(self, name: str, masker: PhraseMasker, *, dry_run: bool) -> bool:
        """Replace a workspace's rows by redacted ones, and return whether any quoted the file. Its owner goes on."""
        was_quoted = False
        for view in converted_views(self._finder, name):
            self._check_cancelled()
            if (current := view.current) is None:
                break
            rows = Past(self._finder, current).rows()
            payloads = row_redaction.redacted([one.payload for one in rows], masker)
            clean = [replace(one, payload=payload) for one, payload in zip(rows, payloads, strict=True)]
            was_quoted |= clean != rows
            # A proposal keeps its own rows, and may never be confirmed.
            if dry_run or (clean == rows and not (view.pointer.proposed and current.is_within(self._family))):
                break
            with pack_writer.writing(self._finder, view.generation) as writer:
                records = past.add_rows(writer, (), current.number, clean)
            located = hints.gather([link.id for link in records], self._finder.catalog.locate)
            if view.push(replace(current, records=records, hints=current.hints + located)):
                break
        return was_quoted
