"""The operation that merges another commit into a workspace."""

import msgspec
from msgspec.structs import replace

from avfs_common.git_outside import OutsideRules
from avfs_daemon.workspace.operation import Draft, Operation
from avfs_store.db.ids import NOTHING, ObjectId
from avfs_store.history import commits
from avfs_store.merge import states
from avfs_store.merge.conflicts import MergeConflict, Resolution, Rules
from avfs_store.merge.planner import Preparation


class Outcome(msgspec.Struct, frozen=True):
    """What a merge or an undo did. `before` and `after` are the commits around it."""

    before: ObjectId = NOTHING
    after: ObjectId = NOTHING
    base: ObjectId = NOTHING
    conflicts: list[MergeConflict] = msgspec.field(default=[], name="collisions")  # the name in stored receipts
    notices: list[str] = []
    undone: int = 0  # the call that an undo took back
    call: int = 0  # the call that records the undo itself
    redo_base: ObjectId = NOTHING  # the base with which a merge brings back what was merged and then taken back


class Merge(Operation[Outcome], frozen=True):
    """Merge a commit, which messages call `label`, into the live state. The base is by default a common ancestor."""

    changes_files = True

    commit: ObjectId
    label: str
    base: ObjectId = NOTHING
    resolution: Resolution = Resolution.NONE
    cause: str = "merge"
    outside: OutsideRules = OutsideRules()
    preparation: Preparation = Preparation()

    def apply(self, draft: Draft) -> Outcome:
        writer, labels = draft.writer, (draft.workspace.name, self.label)
        base = self.base or states.base_of(writer, draft.head, self.commit, labels)
        redo_base, notices = (NOTHING, []) if self.base else states.reverted_merge(writer, draft.head, base, labels)
        before = draft.snapshot("before-merge", f"Before merging {self.label}")
        if base == self.commit:
            draft.log(self.cause, detail=self.commit.hex())
            notices = notices or [f"{labels[0]} already has all of {self.label}"]
            return Outcome(before, before, base, [], notices, redo_base=redo_base)
        old, theirs = commits.state_of(writer, base), commits.state_of(writer, self.commit)
        rules = Rules(draft.workspace.opaque, self.resolution, labels, outside=self.outside)
        if self.cause == "refresh":
            rules = rules._replace(action="refresh", users_side="theirs", merge_commits=True)
        plan = draft.planner.prepared(self.preparation).plan(writer, old, draft.state, theirs, rules, draft.now)
        outcome = Outcome(base=base, conflicts=plan.conflicts, notices=notices + plan.notices, redo_base=redo_base)
        if plan.conflicts and not self.resolution:
            hint = "choose with --ours, --theirs or --markers"
            draft.refuse(states.conflict_error(f"merging {self.label}", plan.conflicts, hint), outcome)
        draft.state = plan.state
        merged = NOTHING if self.commit == before else self.commit
        after = draft.commit(self.cause, f"{self.cause.title()} {self.label}", merged=merged)
        draft.log(self.cause, detail=self.commit.hex())
        return replace(outcome, before=before, after=after)
