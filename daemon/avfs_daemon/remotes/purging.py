"""Taking a purged file out of a remote: out of every fork there, whichever host owns it, and out of their rows."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from msgspec.structs import replace

from avfs_common.errors import Damaged, quoted
from avfs_common.masking import PhraseMasker
from avfs_daemon.remotes import hints, host_records, listing, pack_writer, past
from avfs_daemon.remotes.collector import Collector, Erasure
from avfs_daemon.remotes.context import RemoteContext
from avfs_daemon.remotes.conversion import converted_views
from avfs_daemon.remotes.finder import Finder
from avfs_daemon.remotes.inventory import inventory
from avfs_daemon.remotes.marking import Marking
from avfs_daemon.remotes.past import History, Past
from avfs_daemon.remotes.pointers import Roots
from avfs_daemon.remotes.remote_reader import RemoteReader
from avfs_store.db.ids import IdSet, ObjectId
from avfs_store.db.objects import Reader
from avfs_store.history import commits
from avfs_store.history.commits import State
from avfs_store.history.names import named_commits
from avfs_store.maintenance.purge import Holder
from avfs_store.packs import row_redaction
from avfs_store.tree import files, paths, trees

_KEY_VALUES = b"(key-value state)"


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
        self._reader = RemoteReader(context.reader, finder)
        self._states: dict[str, list[State]] = {}  # each with the first workspace that keeps it
        self._commits: set[ObjectId] = set()  # the family's, also those that are pruned
        self._seen: set[ObjectId] = set()  # the commits of `_states`

    def states(self) -> Iterator[tuple[Reader, State]]:
        """Yield each state that the family keeps there. Some are pruned on this host, or were made on another."""
        for published in listing.every(self._finder.bucket):
            if published.is_within(self._family):
                self._states[published.name] = self._new_states(
                    published.roots, Past(self._finder, published).history()
                )
        for host, state in self._pinned_states():
            self._states.setdefault(f"what host {quoted(host)} has pinned", []).append(state)
        return ((self._reader, state) for states in self._states.values() for state in states)

    def _new_states(self, roots: Roots, history: History) -> list[State]:
        """Return the states that some roots keep, except those that were returned before."""
        self._check_cancelled()
        reader = self._reader
        reader.values |= history.commits
        kept = {roots.head, *named_commits(reader, roots.names)}
        whole = {key: commit.state for key, commit in commits.ancestors(reader, *kept) if key not in self._seen}
        self._commits.update(whole)
        whole = {key: state for key, state in whole.items() if key in kept or key not in history.pruned}
        self._seen.update(whole)
        reader.prefetch_absent(state.root.content for state in whole.values() if state.root.content)
        return list(whole.values())

    def _pinned_states(self) -> Iterator[tuple[str, State]]:
        """Yield the states that the family has pruned or deleted but that a pin still keeps, each with its host."""
        marking = Marking(self._finder, self._check_cancelled)
        for record in host_records.every(self._finder.bucket).values():
            for state in (state for pin in record.pins for state in self._states_of_pin(pin)):
                marking.mark_state(state)
                if marking.missing:  # The pin has lapsed once, and lost this state to a collection.
                    marking = Marking(self._finder, self._check_cancelled)
                else:
                    yield record.host, state

    def _states_of_pin(self, pin: Roots) -> list[State]:
        """Return a pin's new states if it is on the family. It names no workspace, so its commits have to tell."""
        self._check_cancelled()
        with suppress(Damaged):
            history = past.read_history(self._finder, pin.history)
            self._reader.values |= history.commits
            made_by_it = (
                commit.workspace_id == self._family for _, commit in commits.first_parents(self._reader, pin.head)
            )
            if pin.head in self._commits or any(made_by_it):
                return self._new_states(pin, history)
        return []

    def other_paths(self, purged: bytes, chunks: frozenset[ObjectId]) -> Iterator[Holder]:
        """Yield files and keys outside the path `purged` that have some of its chunks. Call after `states`."""
        reader, seen = self._reader, IdSet()
        for name, states in self._states.items():
            level = [top for state in states for top in ((b"", state.root), (_KEY_VALUES, state.kv))]
            while level:
                self._check_cancelled()
                # Only a folder above the purged path has to be read again under another name.
                level = [
                    (path, entry)
                    for path, entry in {(path, entry.content): (path, entry) for path, entry in level}.values()
                    if entry.content
                    and not paths.is_within(path, purged)
                    and (not path or paths.is_within(purged, path) or seen.add(entry.content))
                ]
                reader.prefetch_absent(entry.content for _, entry in level if entry.is_folder or entry.paged)
                for path, entry in level:
                    if not entry.is_folder and any(extent.chunk in chunks for extent in files.extents(reader, entry)):
                        yield Holder(name, path)
                folders = [(path, entry) for path, entry in level if entry.is_folder]
                level = [
                    (paths.join(path, item.name), item)
                    for path, folder in folders
                    for item in trees.children(reader, folder)
                    if item.content
                ]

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
        bucket.storage.discard_unfinished("packs")
        if collected.unreadable:
            raise Damaged(
                f"{bucket.url}/packs/{collected.unreadable[0]} has a damaged index, so it may still hold the file",
                "repair what 'avfs bucket check' names, delete that object, and run the purge again",
            )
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
