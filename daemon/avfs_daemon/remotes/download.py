"""Downloading a remote's objects into the store. They are read from the head down, and stored children first."""

from collections.abc import Callable

from avfs_common.errors import Damaged
from avfs_daemon.remotes.finder import Finder
from avfs_daemon.remotes.past import History
from avfs_store.db.ids import Kind, ObjectId, Reference, short
from avfs_store.db.objects import Marker
from avfs_store.history import commits
from avfs_store.history.commits import Commit
from avfs_store.history.names import NAMES
from avfs_store.packs import incoming
from avfs_store.packs.incoming import Receiver, VerifiedObject


class Download:
    def __init__(self, receiver: Receiver, finder: Finder, check_cancelled: Callable[[], None]) -> None:
        self._receiver = receiver
        self._finder = finder
        self._bucket = finder.bucket
        self._check_cancelled = check_cancelled
        self._spare: dict[ObjectId, bytes] = {}  # what came in one frame with something else
        self._waiting: dict[ObjectId, VerifiedObject] = {}
        self._chunks: dict[Reference, None] = {}

    def run(self, heads: list[ObjectId], names: ObjectId, history: History, *, lazy: bool) -> None:
        """Put every object that some heads and snapshot names need. With `lazy`, markers stand for the commits' states.

        The heads and the named commits come with their files, whatever `history` lists as pruned.
        """
        self._spare |= history.commits
        roots = [*self._ancestry(heads, history), *([(Kind.NAMES, names)] if names else [])]
        self._descend(roots)
        kept = {*heads, *self._named(names)}
        # This store may have the commit without its files.
        self._read(
            [(Kind.COMMIT, key) for key in kept - self._waiting.keys() if commits.is_pruned(self._receiver, key)]
        )
        self._put([*roots, *((Kind.COMMIT, commit_id) for commit_id in kept)], history.pruned - kept, lazy=lazy)

    def fill_history(self, wanted: list[ObjectId], history: History) -> None:
        """Put the commits that some markers stand for, with their ancestors, and markers for their states."""
        self._spare |= history.commits
        roots = self._ancestry(wanted, history)
        self._descend(roots)
        self._put(roots, history.pruned, lazy=True)

    def _ancestry(self, heads: list[ObjectId], history: History) -> list[Reference]:
        """List the heads, and their ancestors as far as `history` has them.

        A commit that is here does not end the search, since a lazy fork may have only a marker for its parent.
        """
        found = dict.fromkeys(heads)
        for commit_id in (waiting := list(found)):
            if value := history.commits.get(commit_id):
                parents = incoming.verified(Kind.COMMIT, commit_id, value).references()
                waiting += [parent for _, parent in parents if parent not in found]
                found.update((parent, None) for _, parent in parents)
        return [(Kind.COMMIT, commit_id) for commit_id in found]

    def _put(self, roots: list[Reference], pruned: set[ObjectId], *, lazy: bool) -> None:
        receiver = self._receiver
        states: list[Reference] = []
        for commit_id, received in self._waiting.items():
            if commit_id in pruned:
                receiver.stateless.add(commit_id)
            elif isinstance(received.record, Commit):
                states += received.record.state.references()
        if lazy:
            receiver.mark(receiver.lacking(states), Marker.UNFETCHED)
        else:
            self._descend(states)
            self._take_chunks()
            self._store(states)
        self._store(roots, check_states=not lazy)

    def _named(self, root: ObjectId) -> list[ObjectId]:
        found: list[ObjectId] = []
        pages = [root] if root else []
        for page_id in pages:
            if page_id not in self._waiting:
                found += [item.commit for item in NAMES.items(self._receiver, page_id)]
                continue
            for kind, object_id in self._waiting[page_id].references():
                (found if kind == Kind.COMMIT else pages).append(object_id)
        return found

    def _read(self, references: list[Reference]) -> list[VerifiedObject]:
        for frame in self._finder.frames(key for _, key in references if key not in self._spare):
            self._spare.update((key, value) for key, value in frame if value)
            self._check_cancelled()
        for kind, object_id in references:
            if object_id not in self._spare:
                raise self._finder.lack(kind, object_id)
        found = [incoming.verified(kind, key, self._spare.pop(key)) for kind, key in references]
        self._waiting.update((received.id, received) for received in found)
        return found

    def _descend(self, level: list[Reference]) -> None:
        """Read the commits and pages that the store lacks, a level at a time, and note the chunks below them."""
        while level:
            for kind, object_id in level:
                if object_id in self._waiting and self._waiting[object_id].kind != kind:
                    raise Damaged(f"{kind.name.lower()} {short(object_id)} is of another kind")
            self._chunks.update((reference, None) for reference in level if reference[0] == Kind.CHUNK)
            pages = [(kind, key) for kind, key in level if kind != Kind.CHUNK and key not in self._waiting]
            found = self._read(self._receiver.lacking(pages))
            level = [reference for received in found for reference in received.references()]

    def _take_chunks(self) -> None:
        receiver, finder = self._receiver, self._finder
        wanted = {object_id for _, object_id in receiver.lacking(self._chunks)}
        for frame in finder.frames(list(wanted)):
            taken = {object_id: value for object_id, value in frame if value and object_id in wanted}
            for object_id, value in taken.items():
                receiver.take(incoming.verified(Kind.CHUNK, object_id, value))
            wanted.difference_update(taken)
            self._bucket.meter.add(objects=len(taken))
            self._check_cancelled()
        for object_id in wanted:
            if not finder.catalog.is_purged(object_id):
                raise finder.lack(Kind.CHUNK, object_id)
        receiver.mark([(Kind.CHUNK, object_id) for object_id in wanted], Marker.PURGED)

    def _store(self, roots: list[Reference], *, check_states: bool = False) -> None:
        """Put the objects that were read below these roots, children first."""
        stack = [(object_id, False) for _, object_id in roots]
        while stack:
            object_id, is_ready = stack.pop()
            received = self._waiting.get(object_id)
            if received is None:
                continue
            if not is_ready:
                stack.append((object_id, True))
                stack += [(key, False) for _, key in received.references() if key in self._waiting]
                continue
            if check_states and object_id not in self._receiver.stateless:
                self._receiver.check_state(received)
            self._receiver.take(self._waiting.pop(object_id))
            self._bucket.meter.add(objects=1)
