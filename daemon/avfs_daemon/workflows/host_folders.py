"""A folder on the client's host, as the daemon knows it: its history, its base with a workspace, and refresh.

The client reads and writes the folder. The daemon keeps the folder's history, and merges against that.
"""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import takewhile
from typing import NamedTuple

from msgspec.structs import replace

from avfs_common.errors import Conflict, Error, InvalidArgument, Reason, quoted
from avfs_common.git_outside import OutsideRules
from avfs_daemon.core import Core, Revision
from avfs_daemon.workflows import merges
from avfs_daemon.workflows.merges import Report
from avfs_daemon.workspace.operations.merge import Merge
from avfs_store.db.ids import NOTHING, ObjectId
from avfs_store.db.objects import Reader
from avfs_store.db.writer import Writer
from avfs_store.diff import changes
from avfs_store.history import commits, host_folders, past_applies
from avfs_store.history.applicable import ApplicableChanges, applicable_changes, carry
from avfs_store.history.commits import State
from avfs_store.history.host_folders import HOSTS, Base, HostFolder
from avfs_store.history.past_applies import PastApply
from avfs_store.history.workspaces import Workspace
from avfs_store.merge.conflicts import Resolution
from avfs_store.records.receipts import Conditions
from avfs_store.tree import edits, paths, trees
from avfs_store.tree.entries import Entry
from avfs_store.tree.ignores import is_opaque
from avfs_store.tree.lookup import Lookup


class Facts(NamedTuple):
    """What the client has read about a folder beyond its files. `FolderFacts` in hosts.proto describes the fields."""

    outside: OutsideRules = OutsideRules()
    head_ref: bytes = b""
    git_commits: Sequence[bytes] = ()
    hard_links: Sequence[list[bytes]] = ()


class Listing(NamedTuple):
    """What a client must read of a folder, apart from the files that look changed."""

    unread: list[str]  # the patterns for names of folders in which nothing will be written
    read_anyway: list[bytes]


_NO_FACTS = Facts()


class Folder:
    """A host folder as one workspace knows it, for the length of one request."""

    def __init__(self, core: Core, workspace: Workspace, path: bytes, facts: Facts = _NO_FACTS) -> None:
        if not path.startswith(b"/") or len(path) > 4096:
            raise InvalidArgument(f"the folder {quoted(path)} is not an absolute path")
        self.core, self.workspace, self.path, self.facts = core, workspace, path, facts
        self.origin = host_folders.remembered_origin(core.reader, workspace, core.pointer(workspace).head)
        self.key = host_folders.key(self.origin, path)
        with core.db.read() as txn:
            stored = HOSTS.get(txn, self.key) or HostFolder(self.origin)
        self.head = stored.head
        self._unfinished = stored.pending or stored.interrupted

    @contextmanager
    def unapplied(self, *, ignored: bool = False) -> Iterator[tuple[Writer, State, State, ApplicableChanges]]:
        """Give a reader, the base, the live state, and the changes between the two that an apply would take."""
        core, workspace = self.core, self.workspace
        with core.reading(Revision(workspace, None)) as live, core.writer() as writer:
            _, base = self.base(writer, core.pointer(workspace).head)
            found = applicable_changes(writer, workspace, base.root, live.root, self.facts.outside, ignored=ignored)
            yield writer, base, live, found

    def listing(self, applicable: ApplicableChanges | None, *, ignored: bool) -> Listing:
        """Decide what the client must read before an apply of some changes, or with None before a refresh."""
        reader = self.core.reader
        last = self._last_apply(reader)
        # A power cut can leave a file with the right size and mtime, but not its bytes.
        is_in_doubt = last and (applicable or last.id == self.head)
        written = [change.path for change in last.changes(reader)] if last and is_in_doubt else []
        if applicable is None:
            return Listing([], written)
        touched = list(dict.fromkeys([*applicable.edits, *written]))
        on_the_way: set[bytes] = set()
        for path in touched:
            while path and path not in on_the_way:
                on_the_way.add(path)
                path = paths.split(path)[0]
        names = {paths.split(path)[1] for path in on_the_way}
        patterns = () if ignored or applicable.moves or applicable.in_the_way else self.workspace.opaque
        return Listing([it for it in patterns if not any(is_opaque(name, [it]) for name in names)], touched)

    def entries(self, unread: list[str], *, git: bool) -> Iterator[tuple[bytes, Entry]]:
        """List the folder as it was last read or written, without the `unread` folders, and `.git` only with `git`."""

        def is_listed(entry: Entry) -> bool:
            return (git or entry.name != b".git") and not (entry.is_folder and is_opaque(entry.name, unread))

        with self.core.reading(Revision(self.workspace, self.head)) as known:
            yield from trees.walk(self.core.reader, known.root, only=is_listed)

    def check_head(self, expected: str) -> None:
        if expected != self.head.hex():
            raise self.overtaken()

    def check_version(self, expected: str) -> None:
        """Raise Conflict unless the folder was last read as it was for an earlier dry run. Empty sets no condition."""
        if expected and expected != self.head.hex():
            raise Conflict(
                f"{quoted(self.path)} has changed since the dry run, so nothing was done",
                "look at it again",
                Reason.VERSION_CHANGED,
            )

    def record_reading(self, writer: Writer, read: Entry, deleted: Iterable[bytes]) -> list[str]:
        """Add to the folder's history what the client has read there or found deleted. Returns notices for the user."""
        known = commits.state_of(writer, self.head)
        found: dict[bytes, Entry | None] = dict.fromkeys(deleted)
        tree = Lookup(writer, known.root)
        for path, entry in trees.walk(writer, read):
            old = tree.find(path)
            if not changes.same(writer, old, entry):
                found[path] = entry
            elif old and not old.is_folder and old.mtime != entry.mtime:
                found[path] = replace(old, mtime=entry.mtime)
        state = replace(known, root=edits.place(writer, known.root, found))
        last = None if self._unfinished_undo(writer) else self._last_apply(writer)
        lost = past_applies.lost_paths(writer, last, state.root, read) if last else []
        if last and lost and host_folders.can_go_back(writer, self.origin, last):
            # Were the apply to count, a refresh would take the missing files for the user's deletions.
            self._move_head(writer, self.commit(writer, state, "Read", last.before), interrupted=last.id)
            more = f" and {len(lost) - 1} more" * (len(lost) > 1)
            return [
                f"the last apply of {last.commit.workspace} is not in the folder as it was written ({quoted(lost[0])}"
                f"{more}), as after a power cut; it counts as not done until it is applied again"
            ]
        if found or (last and last.id == self.head):
            self._move_head(writer, self.commit(writer, state, "Read", self.head), interrupted=self._unfinished)
        return []

    @contextmanager
    def refresh(self, resolution: Resolution, request: Conditions, *, dry_run: bool) -> Iterator[Report]:
        """Merge the folder, as it was last read, into the workspace."""
        core, workspace = self.core, self.workspace
        with core.writer() as writer, core.reading(Revision(workspace, self.head)), ExitStack() as stack:
            self.settle_unfinished_undo(writer, dry_run=dry_run)
            base, state = self.base(writer, core.pointer(workspace).head)
            if state != commits.load(writer, base).state:
                base = host_folders.commit(writer, workspace, state, "applied", "The base of a refresh", base)
                if not dry_run:
                    writer.flush()  # The workspace's owner reads the base from the store.

            def run(operation: Merge) -> Report:
                return stack.enter_context(merges.run(core, writer, workspace, operation, request, dry_run=dry_run))

            plain = Merge(self.head, quoted(self.path), base, resolution, "refresh")
            try:
                report = run(replace(plain, outside=self.facts.outside))
            except Error as error:
                if error.reason != Reason.WORKER_TOO_OLD:
                    raise
                report = run(plain)
            yield report

    def base(self, writer: Writer, workspace_head: ObjectId) -> tuple[ObjectId, State]:
        """Find the last commit that the folder and the workspace share, and as much of its state as the folder got."""
        chain = host_folders.bases(writer, self.head, workspace_head)
        usable = [chain[0], *takewhile(lambda it: not _is_pruned(writer, it), chain[1:])]
        state = commits.state_of(writer, usable[-1].applied or usable[-1].commit)
        for base in reversed(usable):
            if base.applied:
                state = self._as_far_as_applied(writer, state, base)
        return chain[0].commit, state

    def _as_far_as_applied(self, writer: Writer, earlier: State, base: Base) -> State:
        """Add to an earlier base those changes of a workspace's commit that have reached the folder.

        The folder never got that commit's `.git` or keys, and must not seem to have deleted them. It got an ignored
        file only if the apply took that too.
        """
        own, applied = commits.state_of(writer, base.commit), commits.state_of(writer, base.applied)
        choose = partial(applicable_changes, writer, self.workspace, earlier.root, own.root, self.facts.outside)
        found, in_folder = choose(), Lookup(writer, applied.root)
        everything = choose(ignored=True).edits if found.ignored else {}
        got = {path: entry for path, entry in everything.items() if changes.same(writer, in_folder.find(path), entry)}
        root = edits.apply(writer, earlier.root, got | found.edits, time.time_ns())
        return replace(earlier, root=carry(writer, root, found.moves))

    def unfinished_apply(self, reader: Reader) -> PastApply | None:
        """Return the apply that a client began to write and never confirmed."""
        found = PastApply(self._unfinished, commits.load(reader, self._unfinished)) if self._unfinished else None
        return found if found and found.commit.parents[1:] and not found.is_pruned(reader) else None

    def settle_unfinished_undo(self, writer: Writer, *, dry_run: bool) -> None:
        """Let an apply count as undone if a killed undo has taken part of it out, which is not the user's doing."""
        last = self._last_apply(writer)
        if not (last and self._unfinished_undo(writer)):
            return
        state, undone = commits.state_of(writer, self.head), commits.state_of(writer, self._unfinished)
        now, planned = Lookup(writer, state.root), Lookup(writer, undone.root)
        if any(changes.same(writer, now.find(it.path), planned.find(it.path)) for it in last.changes(writer)):
            head = self.commit(writer, state, "Read", last.before)
            if not dry_run:
                self._move_head(writer, head, interrupted=NOTHING)
            self.head = head

    def commit(self, writer: Writer, state: State, verb: str, *parents: ObjectId) -> ObjectId:
        """Put a commit that holds the folder."""
        return host_folders.commit(writer, self.workspace, state, "host", f"{verb} {quoted(self.path)}", *parents)

    def set_pending(self, writer: Writer, pending: ObjectId) -> None:
        """Store the commit that the folder will have once the client has written it."""
        self._store(writer, HostFolder(self.head, pending))

    def overtaken(self) -> Conflict:
        return Conflict(f"another apply or refresh of {quoted(self.path)} came in between", "try again")

    def _unfinished_undo(self, reader: Reader) -> bool:
        return bool(self._unfinished) and not commits.load(reader, self._unfinished).parents[1:]

    def _last_apply(self, reader: Reader) -> PastApply | None:
        last = past_applies.last(reader, self.head)
        return last if last and not last.is_pruned(reader) else None

    def _move_head(self, writer: Writer, head: ObjectId, *, interrupted: ObjectId) -> None:
        self._store(writer, HostFolder(head, interrupted=interrupted))
        self.head, self._unfinished = head, interrupted

    def _store(self, writer: Writer, host: HostFolder) -> None:
        with writer.commit() as txn:
            stored = HOSTS.get(txn, self.key)
            if stored and stored.head != self.head:
                raise self.overtaken()
            HOSTS.put(txn, self.key, host)


def _is_pruned(reader: Reader, base: Base) -> bool:
    return any(commit and commits.is_pruned(reader, commit) for commit in (base.commit, base.applied))
