"""Putting a workspace's work on a branch of the user's git repository."""

import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Literal

from avfs import _wire
from avfs._api.exports import ExportMethods
from avfs._api.unapplied import UnappliedMethods
from avfs_common.errors import Conflict, FailedPrecondition, InvalidArgument, Reason, quoted
from avfs_proto.v1 import branches_pb2 as pb

_STEPS = {None: pb.BRANCH_STEPS_UNSPECIFIED, "call": pb.BRANCH_STEPS_CALLS, "turn": pb.BRANCH_STEPS_TURNS}


@dataclass(frozen=True, slots=True)
class GitCommit:
    """A commit of a git repository."""

    id: str
    subject: str


@dataclass(frozen=True, slots=True)
class AppliedBranch:
    """What `apply_branch` did, or in a dry run would do."""

    branch: str
    before: str | None
    """The git commit that the branch was on. None if the branch is new."""
    after: str | None
    """The git commit that it is on now. None only if the repository has no commit, and there is no work."""
    commits: tuple[GitCommit, ...]
    """The commits that the branch gained, newest first."""
    left_out: Mapping[str, str]
    """Each changed path that is neither ignored nor on the branch, with the reason."""
    dry_run: bool
    notices: tuple[str, ...]
    changed: tuple[str, ...] = ()
    """The paths that the new commits change, counted from the folder."""
    folder_version: str = ""
    """Stands for where the branch was and what it is to hold. Give it as `if_folder_version`."""


class BranchMethods(ExportMethods, UnappliedMethods):
    def apply_branch(
        self,
        branch: str,
        folder: _wire.PathLike | None = None,
        *,
        paths: Iterable[_wire.PathLike] = (),
        per: Literal["turn", "call"] | None = None,
        message: str | None = None,
        allow_secrets: bool = False,
        dry_run: bool = False,
        request_id: str | None = None,
        if_head: str | None = None,
        if_version: str | None = None,
        if_folder_version: str | None = None,
    ) -> AppliedBranch:
        """Put the agent's git commits on a branch of the folder's repository, with one more for uncommitted work.

        The folder is by default the one that this workspace, or an ancestor, came from. No working file or index is
        touched. A branch that is checked out, or that cannot be fast-forwarded, raises `Conflict`.
        `per` makes a commit of each turn or call in which the agent made none. `message` is that of the last commit.
        Unless `allow_secrets`, a file that holds a secret is left out, and a commit that holds one is refused.
        `paths` limits the uncommitted work that is taken; the agent's commits always come whole. With a dry run's
        `folder_version` as `if_folder_version`, it raises `Conflict` if the branch would now come out otherwise.
        """
        from avfs._branches.delivery import Delivery, Options  # Slow to load, and few commands need them.
        from avfs._branches.source import Source
        from avfs._branches.target import Target
        from avfs._host_folders import git_settings

        given = self._known.source if folder is None else os.fsdecode(folder)
        if not given:
            raise InvalidArgument(f"no folder is named for {self.name}", "give the folder of your repository")
        if per not in _STEPS:
            raise InvalidArgument(f"a commit can be made per 'turn' or per 'call', not per {per!r}")
        selected = tuple(os.path.normpath(path) for path in _wire.paths(paths))
        options = Options(self.name, _STEPS[per], (message or "").strip(), allow_secrets, selected)
        expected = _wire.version(if_folder_version)
        try:
            target = Target(given, branch)
            if dry_run:
                self._require_head(if_head)
                if _wire.version(if_version) and if_version != self.version():
                    raise _changed(self.name)
                revision = self.name
            else:
                saved = self.snapshot("Before the apply", request_id=request_id, if_head=if_head, if_version=if_version)
                revision = f"{self.name}@{saved}"
            with ExitStack() as held:
                delivery = Delivery(
                    Source(self._connection, revision, git_settings.facts(given)), target, options, held
                )
                subjects = [delivery.objects.commit(it).message.strip().partition(b"\n")[0] for it in delivery.commits]
                changed, version = delivery.changed(), delivery.version()
                if expected and expected != version:
                    raise _changed(f"the repository in {quoted(given)}")
                if not dry_run:
                    delivery.write()
        except OSError as error:
            raise FailedPrecondition(f"cannot write the branch in {quoted(given)}: {error}") from None
        if not (dry_run or delivery.left_out):
            taken = selected if delivery.is_partial else ()
            self._record_branch(revision.partition("@")[2], os.fsdecode(target.branch), taken)
        return AppliedBranch(
            branch=os.fsdecode(target.branch),
            before=delivery.old.decode() or None,
            after=delivery.new.decode() or None,
            commits=tuple(
                GitCommit(commit.decode(), subject.decode(errors="replace"))
                for commit, subject in zip(delivery.commits, subjects, strict=True)
            ),
            left_out={os.fsdecode(path): reason for path, reason in delivery.left_out.items()},
            dry_run=dry_run,
            notices=tuple(delivery.notices),
            changed=tuple(map(os.fsdecode, changed)),
            folder_version=version,
        )


def _changed(what: str) -> Conflict:
    return Conflict(f"{what} has changed, so nothing was done", "look at it again", Reason.VERSION_CHANGED)
