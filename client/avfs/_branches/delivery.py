"""One `apply --branch`: choosing where the branch starts, adding its commits, and moving its ref.

The agent's commits keep their ids. What it left uncommitted goes on top, so a later run may find the branch on a
commit that the agent never had. It then joins the two with a merge commit, and the branch still only moves forward.
"""

import hashlib
import os
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import groupby

from avfs._branches import commits, objects, refs, start
from avfs._branches.agent_commits import AgentCommits
from avfs._branches.commits import Committer, Made
from avfs._branches.loose_work import LooseWork, Settings
from avfs._branches.source import Source
from avfs._branches.submodules import Submodules
from avfs._branches.target import Target
from avfs._branches.trees import FOLDER, Entry, Trees
from avfs._import import git_layout
from avfs_common.errors import Conflict, quoted
from avfs_proto.v1 import branches_pb2 as pb

_MOST_NAMED = 5


@dataclass(frozen=True, slots=True)
class Options:
    workspace: str
    steps: pb.BranchSteps.ValueType
    message: str
    allow_secrets: bool
    paths: tuple[bytes, ...] = ()
    """If there are any, only the uncommitted work at or below these paths is taken."""


class Delivery:
    """Works out a branch's new commits when it is made, and changes the repository only in `write`."""

    def __init__(self, source: Source, target: Target, options: Options, held: ExitStack) -> None:
        self._source, self._target, self._options = source, target, options
        self.objects = held.enter_context(objects.opened(target.layout))
        self._trees = Trees(self.objects)
        self._submodules = Submodules(source, target.folder, held, allow_secrets=options.allow_secrets)
        settings = Settings(
            autocrlf=target.is_on(b"autocrlf", False),
            file_mode=target.is_on(b"filemode", True),
            symlinks=target.is_on(b"symlinks", True),
            allow_secrets=options.allow_secrets,
        )
        self._loose = LooseWork(source, self.objects, self._submodules, target.prefix, settings)
        self._committer = Committer(self.objects, target.config, options.workspace)
        self.left_out: dict[bytes, str] = {}
        self.is_partial = False
        """Whether the options' paths leave some of the work off the branch."""
        self.old = refs.read(target.layout, target.ref)
        self._earlier = commits.made_from(self.objects, self.old) if self.old else None
        self._plan = source.plan(options.steps, self._earlier.commit if self._earlier else "")
        self.notices = list(self._plan.notices)
        self._has_repository = start.has_repository(target, self._plan)
        self._start = start.commit_at_import(target, self.objects, self._plan, self.notices)
        self._base = self._copy_agent_commits() if self._has_repository else self._refreshed_base()
        self.new = self._new_tip()
        if self.new != self.old:
            refs.check_movable(target.layout, target.ref, is_bare=target.is_bare)
        self.commits = self.objects.commits_since([self.old or self._start], self.new)
        self._add_notices()

    def write(self) -> None:
        log = b"%s\tavfs: apply %s" % (self._committer.signature, self._options.workspace.encode())

        def save() -> None:
            refs.check_movable(self._target.layout, self._target.ref, is_bare=self._target.is_bare)
            self._submodules.save(log)
            self.objects.save()

        if self.new != self.old:
            refs.move(self._target.layout, self._target.ref, self.old, self.new, log, save)

    def changed(self) -> list[bytes]:
        """List the paths that the new commits change."""
        return sorted(self._changed(self.old or self._start, self.new))

    def version(self) -> str:
        """Return a digest of where the branch is, what it builds on, and the files that it is to hold."""
        parts = (self._target.ref, self.old, self._start, self._base, self.objects.tree_of(self.new))
        return hashlib.sha256(b" ".join(parts)).hexdigest()

    def _copy_agent_commits(self) -> bytes:
        copied = AgentCommits(self._source, b"", self.objects, allow_secrets=self._options.allow_secrets)
        copied.copy(self._plan.head)
        if not (copied.shares_history or self._start) and git_layout.head(self._target.layout)[1]:
            raise start.unrelated(self._target)
        copied.refuse_filtered_files()
        for path, commit in sorted(copied.submodules):
            self._submodules.copy(path, commit)
        return self._plan.head

    def _new_tip(self) -> bytes:
        store, base, old, name = self.objects, self._base, self.old, self._options.workspace
        earlier = self._earlier if self._plan.follows_delivered else None
        if not old or store.is_ancestor(old, base):
            tip = base
        elif earlier and earlier.base == base:
            tip = old
        elif earlier and store.is_ancestor(earlier.base, base):
            message = f"Merge the new commits of {name}" if self._has_repository else f"Merge the refresh of {name}"
            tip = self._committer.commit(self._joined(earlier), [old, base], message, Made(earlier.commit, base))
        else:
            return self._unmoved()
        final = self._final_tree(store.tree_of(tip))
        if final == store.tree_of(tip):
            return tip
        for commit, parts in groupby(self._plan.steps, lambda step: step.commit):
            step, *rest = parts
            paths = self._selected({path for part in (step, *rest) for path in part.paths})
            if self._has_repository or step.before_refresh:  # What has been committed since is newer than the step.
                paths -= self._changed(step.head or self._start, base)
            tree, _ = self._loose.tree(store.tree_of(tip), paths, commit=commit)
            if tree != store.tree_of(tip):
                tip = self._committer.commit(tree, [tip], step.message, Made(commit, base))
        if final == store.tree_of(tip):
            return tip
        message = self._options.message or f"Add the uncommitted work of {name}"
        return self._committer.commit(final, [tip], message, Made(self._plan.commit, base))

    def _final_tree(self, delivered: bytes) -> bytes:
        base = self.objects.tree_of(self._base)
        touched = self._touched()
        selected = self._selected(touched)
        tree, self.left_out = self._loose.tree(base, selected, delivered=delivered)
        if others := touched - selected:  # They stay as the branch has them.
            in_git = [os.path.join(self._target.prefix, path) for path in others]
            kept = {path: self._trees.find(delivered or base, path) for path in in_git}
            tree = self._trees.edited(tree, {path: it for path, it in kept.items() if self._differs(tree, path, it)})
            self.is_partial = True
        return tree

    def _differs(self, tree: bytes, path: bytes, wanted: Entry | None) -> bool:
        """Whether a tree needs an edit to have `wanted` at a path. A folder comes and goes with its files."""
        found = self._trees.find(tree, path)
        return found != wanted and all(entry.mode != FOLDER for entry in (found, wanted) if entry)

    def _selected(self, paths: set[bytes]) -> set[bytes]:
        chosen = set(self._options.paths)
        if not chosen or b"." in chosen:
            return paths
        return {path for path in paths if not chosen.isdisjoint(_with_parents(path))}

    def _touched(self) -> set[bytes]:
        """Return the paths that the workspace's work may have changed. Any other is as committed, or is the user's."""
        paths = set(self._plan.touched)
        if self._plan.all_touched:
            paths |= self._changed(b"", self._base)
        for move in self._plan.moves if self._has_repository else ():
            paths |= self._changed(move.old, move.new)
        return paths

    def _changed(self, old: bytes, new: bytes) -> set[bytes]:
        return self._trees.changed(old, new, self._target.prefix)

    def _joined(self, earlier: Made) -> bytes:
        """Make the tree of the newest git commit, with the earlier loose work that has not been committed since."""
        kept = self._trees.changed(earlier.base, self.old) - self._trees.changed(earlier.base, self._base)
        delivered, base = map(self.objects.tree_of, (self.old, self._base))
        return self._trees.edited(base, {path: self._trees.find(delivered, path) for path in kept})

    def _refreshed_base(self) -> bytes:
        """For a workspace with no repository, find the newest of the user's commits whose files it has been given."""
        plan, store = self._plan, self.objects
        known = self._earlier.base if self._earlier and plan.follows_delivered else self._start
        newer = start.head_as_of(self._target, store, plan.refresh_time) if plan.refresh_commit else b""
        if not (newer and store.is_ancestor(known, newer)):
            return known
        # The time is only a guess. A file that was not read as that commit has it would take the commit back.
        at_stake = self._changed(known, newer) & self._touched()
        return known if self._loose.differing(store.tree_of(newer), at_stake, plan.refresh_commit) else newer

    def _unmoved(self) -> bytes:
        """Return the branch's tip if it has all the work already, beneath other commits. Otherwise refuse."""
        store, final = self.objects, self._final_tree(b"")
        ahead = [self._base, *store.commits_since([self._base], self.old)]
        if store.is_ancestor(self._base, self.old) and final in map(store.tree_of, ahead):
            return self.old
        raise Conflict(
            f"{quoted(self._target.branch)} has commits that {self._options.workspace} lacks or rewrote",
            "a branch is only moved forward: choose another name, or delete that branch",
        )

    def _add_notices(self) -> None:
        plan, store, notices = self._plan, self.objects, self.notices
        notices += [f"left out {quoted(path)}: {reason}" for path, reason in self.left_out.items()]
        notices += self._submodules.notices()
        if plan.ignored:
            notices.append(f"left out {_some(plan.ignored)}: ignored")
        if self._has_repository:
            if others := [ref.name.removeprefix(refs.BRANCHES) for ref in plan.refs if ref.id not in store]:
                notices.append(f"only what is checked out is brought, and not the commits of {_some(others)}")
        elif plan.head:
            notices.append("the workspace's repository has a history of its own, so only its files are brought")
        if self.new == self.old:
            return
        if not plan.import_commit:
            notices.append("the import is pruned, so the branch may hold changes that you had not committed then")
        elif self._start:
            changed = self._changed(self._start, self.new) & self._changed(self.old or self._start, self.new)
            if theirs := self._loose.differing(
                store.tree_of(self._start), changed & self._touched(), plan.import_commit
            ):
                notices.append(f"the branch also holds what you had not committed at the import in {_some(theirs)}")
        if self._committer.is_nameless and self.new != self._base:
            notices.append("git's user.name or user.email is not set, so the new commits are in the workspace's name")


def _with_parents(path: bytes) -> Iterator[bytes]:
    while path:
        yield path
        path = path.rpartition(b"/")[0]


def _some(names: Collection[bytes]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
    return ", ".join(quoted(os.fsdecode(name)) for name in sorted(names)[:_MOST_NAMED]) + more
