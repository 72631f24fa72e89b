"""Looking for secrets in files and records: to warn at a snapshot, and to refuse a push or an export."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

from msgspec.structs import replace

from avfs_common.errors import Error, FailedPrecondition, Purged, quoted
from avfs_common.masking import Masker
from avfs_daemon.secrets import vault
from avfs_store.db.database import Database
from avfs_store.db.ids import ObjectId, short
from avfs_store.db.objects import Reader
from avfs_store.diff import changes
from avfs_store.history import calls, commits, turns
from avfs_store.history.commits import State
from avfs_store.history.workspaces import Workspace
from avfs_store.records import events, journals
from avfs_store.records.events import Event
from avfs_store.tree import files, kv
from avfs_store.tree.entries import Entry

FOUND = "secret-found"
"""The kind of the event that a snapshot logs for a secret. Its detail is the secret's name.

Its path is the file's. For a key, the path is empty and the target is the key."""
_MOST_WARNINGS = 20


class Found(NamedTuple):
    """A secret's name, and the file or else the key that holds the secret."""

    name: str
    path: bytes = b""
    key: bytes = b""

    def warning(self) -> str:
        if self.key:
            return f"the key {quoted(self.key)} holds the secret {self.name}, and is in history now; replace the secret"
        return f"{quoted(self.path)} holds the secret {self.name}, and is in history now; 'avfs purge' takes it out"


def in_file(reader: Reader, masker: Masker, path: bytes, new: Entry, old: Entry | None = None) -> str | None:
    """Name a secret that is in a file's path, attributes or bytes. Bytes that `old` also has are not read."""
    if name := _in_entry(masker, path, new):
        return name
    if not new.is_file:
        return None
    with suppress(Purged):
        for start, end in _new_ranges(reader, new, old, masker.longest):
            tail = b""
            for piece in files.stream(reader, new, start, end):
                if name := masker.find(data := tail + piece):
                    return name
                tail = data[-masker.longest :]
    return None


def _in_entry(masker: Masker, path: bytes, entry: Entry) -> str | None:
    return masker.find(b"\0".join([path, entry.target, *chain.from_iterable(entry.xattrs)]))


def _new_ranges(reader: Reader, new: Entry, old: Entry | None, margin: int) -> Iterator[tuple[int, int]]:
    """List the byte ranges of `new` that `old` lacks, widened by `margin` for a secret that crosses an edge."""
    had = set(files.extents(reader, old)) if old and old.is_file else set()
    start = end = 0
    for extent in files.extents(reader, new):
        if extent not in had:
            if extent.start - margin > end:
                yield start, end
                start = extent.start - margin
            end = extent.end + margin
    yield start, end


def in_changes(reader: Reader, masker: Masker, old: Entry | None, new: Entry) -> Iterator[tuple[bytes, str]]:
    """List each path that changed between two roots and holds a secret, with the secret's name."""
    for change in changes.changes(reader, old, new):
        if change.new and (name := in_file(reader, masker, change.path, change.new, change.old)):
            yield change.path, name


def _in_keys(reader: Reader, masker: Masker, old: Entry | None, new: Entry) -> Iterator[Found]:
    for change in changes.changes(reader, old, new):
        key = kv.key_of(change.path).encode()
        if change.new and (name := in_file(reader, masker, key, change.new)):
            yield Found(name, key=masker.mask(key))


def to_warn_of(reader: Reader, masker: Masker, old: State | None, new: State) -> list[Found]:
    """List the first few changed files and keys that hold a secret. An unreadable one must not fail the snapshot."""
    in_files = in_changes(reader, masker, old.root if old else None, new.root)
    in_keys = _in_keys(reader, masker, old.kv if old else None, new.kv)
    every = chain((Found(name, masker.mask(path)) for path, name in in_files), in_keys)
    found: list[Found] = []
    with suppress(Error):
        found.extend(islice(every, _MOST_WARNINGS if masker else 0))
    return found


class Warnings:
    """Collects warnings of the secrets that a workspace's snapshots find after this object is made."""

    def __init__(self, db: Database, workspace: Workspace) -> None:
        self._db, self._workspace = db, workspace
        with db.read() as txn:
            self._after = events.last_number(txn)

    def texts(self) -> list[str]:
        logged = events.read(self._db, self._workspace.id, self._after, kinds=[FOUND]) if vault.masker(self._db) else ()
        return [Found(each.event.detail, each.event.path, each.event.target).warning() for each in logged]


def masked_events(masker: Masker, found: list[Event]) -> list[Event]:
    """Replace the secrets in events' paths and texts."""

    def masked(event: Event) -> Event:
        path, target = masker.mask(event.path), masker.mask(event.target)
        process, detail = masker.text(event.process), masker.text(event.detail)
        return replace(event, path=path, target=target, process=process, detail=detail)

    return [masked(event) if masker.find(_searchable_bytes(event)) else event for event in found] if masker else found


def _searchable_bytes(event: Event) -> bytes:
    return b"\0".join([event.path, event.target, f"{event.process}\0{event.detail}".encode(errors="replace")])


class OutgoingScan:
    """Scans what a push or an export would send out. Each method raises if it finds a secret.

    The object is false if the store has no secrets to look for.
    """

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        known = vault.contents(reader.db)
        for name in known.secrets.keys() - known.values.keys():
            vault.unseal(reader.db, known.secrets[name])  # Raises: an unreadable secret cannot be looked for.
        self._masker = known.masker

    def __bool__(self) -> bool:
        return bool(self._masker)

    def file(self, commit: ObjectId, path: bytes, entry: Entry, *, is_key: bool, name_only: bool) -> None:
        path = kv.key_of(path).encode() if is_key else path
        if name := (
            _in_entry(self._masker, path, entry) if name_only else in_file(self._reader, self._masker, path, entry)
        ):
            raise self._refusal(f"{'the key ' * is_key}{quoted(path)} in commit {short(commit)}", name)

    def tree(self, old: Entry | None, new: Entry, where: str) -> None:
        for path, name in in_changes(self._reader, self._masker, old, new):
            raise self._refusal(f"{quoted(path)} in {where}", name)

    def history(self, head: ObjectId) -> None:
        previous = None
        for commit_id, commit in commits.ancestors(self._reader, head):
            if not commits.is_pruned(self._reader, commit_id):
                self.tree(previous, commit.state.root, f"commit {short(commit_id)}")
                previous = commit.state.root

    def messages(self, commit_ids: Iterable[ObjectId]) -> None:
        for commit_id in commit_ids:
            self.data(commits.load(self._reader, commit_id).message.encode(), f"the message of {short(commit_id)}")

    def records(self, workspace: Workspace, head: ObjectId) -> None:
        db = self._reader.db
        self.messages(commit_id for commit_id, _ in commits.ancestors(self._reader, head))
        for call in calls.timeline(db, workspace.id):
            texts = [call.tool, call.input, call.output, call.error, call.command]
            texts += [call.agent, call.conversation, call.subagent, call.external_id]
            self.data(b"\0".join([*map(str.encode, texts), *call.paths]), f"call {call.number}")
        for turn in turns.listing(db, workspace.id):
            texts = [turn.agent, turn.conversation, turn.external_id, turn.prompt or ""]
            self.data("\0".join(texts).encode(), f"turn {turn.number}")
        for passage in journals.line_groups(db, workspace.id):
            self.data(journals.joined(passage), f"the journal of call {journals.call_of(passage)}")
        for logged in events.read(db, workspace.id):
            self.data(_searchable_bytes(logged.event), f"event {logged.number}")

    def data(self, data: bytes, what: str) -> None:
        if name := self._masker.find(data):
            raise self._refusal(what, name)

    def _refusal(self, what: str, name: str) -> FailedPrecondition:
        return FailedPrecondition(
            f"{self._masker.text(what)} holds the secret {name}",
            "'avfs purge' takes a file's contents out of all history; --allow-secrets lets it go as it is",
        )
