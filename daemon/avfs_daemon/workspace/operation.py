"""Operations, which are the changes that the API makes to a workspace, and the draft on which they work.

An operation runs in the workspace's owner, and commits whole or not at all.
"""

import time
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any, ClassVar, Generic, NoReturn, TypeVar, get_type_hints

import msgspec
from msgspec.structs import replace

from avfs_common.errors import Conflict
from avfs_daemon.secrets import scan, vault
from avfs_daemon.workspace import split
from avfs_store.db import free_space
from avfs_store.db.database import Txn
from avfs_store.db.ids import NOTHING, ObjectId
from avfs_store.db.unstored import MemoryWriter
from avfs_store.db.writer import Writer
from avfs_store.history import calls, commits, owners
from avfs_store.history.commits import Commit, State
from avfs_store.history.owners import Claim, Owners, PathOwners
from avfs_store.history.workspaces import Pointer, Workspace
from avfs_store.merge.planner import Planner
from avfs_store.records.events import Event
from avfs_store.tree.entries import Entry

R = TypeVar("R")

CUT = "cut"
"""The cause of a commit that only keeps one owner's changes apart from another's."""

# With no mount, each operation reads all the uncommitted claims. A commit now and then keeps that short.
_MAX_CLAIMS = 500


class Draft:
    """A workspace's next state, commits and events, as an operation builds them up from the live state.

    The owner stores the draft in one transaction if the operation returns. A dry run throws the draft away.
    """

    def __init__(
        self, writer: Writer, workspace: Workspace, pointer: Pointer, state: State, claims: PathOwners | None = None
    ) -> None:
        """`claims` are the owners of the changes from the head to `state`. By default they are read from the store."""
        self.writer = writer
        self.workspace = workspace
        self.now = time.time_ns()
        self.state = state
        self.saved = pointer.state
        self.head = pointer.head
        self.names = pointer.names
        self.calls = pointer.calls
        self.events: list[Event] = []
        self.deferred: list[Callable[[Txn], None]] = []
        self.appended: set[int] = set()
        """The inode numbers of the files that the operation appends to. No program may have one open for writing."""
        self.refused_result: Any = None
        self.planner = Planner()
        self.owners_of: Callable[[bytes], Owners] = lambda path: owners.NO_CALL
        """Says who owns the operation's own change to a path."""
        if claims is None:
            with writer.db.read() as txn:
                claims = owners.uncommitted(txn, workspace.id, pointer.head)
        self.claims = claims
        """Replaced by an empty one at each commit, and never changed: the operation may yet fail."""
        self.own_claims: list[Claim] = []
        self._claimed = state
        self._tools: dict[int, str] = {}

    def run(self, operation: "Operation[R]") -> R:
        """Apply an operation to this draft, and check that the files and keys have not grown past the quota."""
        root, used = self.state.root, self.state.used
        result = operation.apply(self)
        assert operation.changes_files or self.state.root is root
        self._claim_changes()
        if self.state.used > used:
            free_space.check_quota(self.workspace.name, self.workspace.quota, self.state.used)
        return result

    def refuse(self, error: Conflict, result: object) -> NoReturn:
        """Stop the operation with a conflict. A dry run reports `result` in place of the error."""
        self.refused_result = result
        raise error

    @cached_property
    def open_calls(self) -> list[calls.Call]:
        """The workspace's pending calls, as they were when the draft began."""
        with self.writer.db.read() as txn:
            return calls.pending(txn, self.workspace.id)

    def work_for(self, call: calls.Call) -> None:
        """Make all that the operation changes from now on the work of `call`."""
        self.owners_of = lambda path: (call.number,)
        self._tools[call.number] = call.tool

    def set_root(self, root: Entry) -> None:
        self.state = replace(self.state, root=root)

    def snapshot(self, cause: str, message: str, call: calls.Call | None = None) -> ObjectId:
        """Commit the state if it differs from the head's in any way, and return the head."""
        if commits.load(self.writer, self.head).state != self.state:
            self.commit(cause, message, call)
        else:
            self.claims, self.own_claims, self._claimed = PathOwners(), [], self.state
        return self.head

    def commit(self, cause: str, message: str, call: calls.Call | None = None, merged: ObjectId = NOTHING) -> ObjectId:
        """Add a commit with the state, and return its id. Changes by other owners get commits of their own before it.

        A commit with no owner's changes counts as the work of `call`, or else of the only open call.
        """
        self._claim_changes()
        if call:
            self._tools[call.number] = call.tool
        number = call.number if call else self.open_calls[0].number if len(self.open_calls) == 1 else 0
        self._commit_claimed(self.state, cause, message, number, merged)
        return self.head

    def _claim_changes(self) -> None:
        """Claim what the operation has changed so far, after a commit if another owner has changed the same paths."""
        if self.state != self._claimed and self.open_calls:
            found = [(path, self.owners_of(path)) for path in split.touched(self.writer, self._claimed, self.state)]
            if len(self.claims.claims) > _MAX_CLAIMS or any(self.claims.has_others(*claim) for claim in found):
                self._commit_claimed(self._claimed, CUT, "", 0, NOTHING)
            self.own_claims += found
        self._claimed = self.state

    def _commit_claimed(self, state: State, cause: str, message: str, number: int, merged: ObjectId) -> None:
        claims = PathOwners([*self.claims.claims.items(), *self.own_claims]) if self.own_claims else self.claims
        parts: list[tuple[Owners, State]] = [((number,), state)]
        if claims.claims:
            parts = split.by_owner(self.writer, commits.load(self.writer, self.head).state, state, claims, number)
        for who, part in parts:
            # A commit that is named for a call holds no other's work.
            if part is not state or cause == CUT or (cause == "call" and who != (number,)):
                self._add_commit(part, CUT, f"Changes by {owners.describe(who)}", who, NOTHING)
            else:
                self._add_commit(part, cause, message, who, merged)
        self.claims, self.own_claims = PathOwners(), []

    def _tool_of(self, number: int) -> str:
        if number and number not in self._tools:
            with self.writer.db.read() as txn:
                call = calls.get(txn, self.workspace.id, number)
            self._tools[number] = call.tool if call else ""
        return self._tools.get(number, "")

    def _add_commit(self, state: State, cause: str, message: str, who: Owners, merged: ObjectId) -> None:
        number, tool = (who[0], self._tool_of(who[0])) if len(who) == 1 else (0, owners.describe(who))
        parents = (self.head, merged) if merged else (self.head,)
        generation = 1 + max(commits.load(self.writer, parent).generation for parent in parents)
        origin = (self.workspace.id, self.workspace.name, number, tool)
        if masker := vault.masker(self.writer.db):
            message = masker.text(message)
            found = scan.to_warn_of(self.writer, masker, commits.load(self.writer, self.head).state, state)
        else:
            found = []
        self.head = commits.store(self.writer, Commit(state, parents, generation, self.now, message, cause, *origin))
        for name, path, key in found:
            self.log(scan.FOUND, call=number, path=path, target=key, detail=name)

    def log(self, kind: str, *, call: int = 0, path: bytes = b"", target: bytes = b"", detail: str = "") -> None:
        """Add an event to the audit log. It belongs to `call`, or else to the call that the operation works for."""
        if not call and len(who := self.owners_of(path)) == 1:
            call = who[0]
        self.events.append(Event(self.now, kind, call, path, target=target, commit=self.head, detail=detail))

    def defer(self, write: Callable[[Txn], None]) -> None:
        """Run `write` in the transaction that moves the pointer."""
        self.deferred.append(write)


class Operation(msgspec.Struct, Generic[R], frozen=True):
    """One change to a workspace. msgspec carries a subclass's fields to the worker, and the result of `apply` back.

    The names of the class, of its fields and of its result's fields are the protocol with older workers, and results
    are stored in receipts. So never rename or remove one, and give each new field a default.
    """

    changes_files: ClassVar[bool] = False
    """Whether `apply` may set another root. The mount then waits, so that the new root drops no write."""

    spares_open_databases: ClassVar[bool] = False
    """Whether it fails with Conflict where it would replace a SQLite database that a program has open for writing."""

    drops_caches: ClassVar[bool] = False
    """Whether the owner and the kernel must afterwards forget all the bytes that they have read."""

    def apply(self, draft: Draft) -> R:
        raise NotImplementedError

    def decode_result(self, data: bytes) -> R:
        result: R = _result_decoder(type(self)).decode(data)
        return result


@cache
def _result_decoder(operation: type[Operation[Any]]) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(get_type_hints(operation.apply)["return"])


class ReadState(Operation[State], frozen=True):
    """Save the live state, and return it."""

    def apply(self, draft: Draft) -> State:
        return draft.state


class Unsaved(msgspec.Struct, frozen=True):
    """A live state, with those of its objects that may not be in the store. All others belong to the state `saved`."""

    state: State
    saved: State
    objects: dict[ObjectId, bytes]


class ReadUnsaved(Operation[Unsaved], frozen=True):
    """Return the live state without saving it, as a full disk requires. The owner gives the draft a MemoryWriter."""

    def apply(self, draft: Draft) -> Unsaved:
        assert isinstance(draft.writer, MemoryWriter)
        return Unsaved(draft.state, draft.saved, draft.writer.objects)


class Cut(Operation[None], frozen=True):
    """Commit the changes so far, because another owner is about to change one of the same paths."""

    def apply(self, draft: Draft) -> None:
        draft.snapshot(CUT, "")
