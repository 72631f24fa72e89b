"""The work that a workspace has, and its source folder or parent lacks."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from avfs import _wire
from avfs._api.base import WorkspaceHandle
from avfs._api.changes import Change, Detail, changes_from, detail_number
from avfs_common.errors import Error
from avfs_proto.v1 import unapplied_pb2 as pb
from avfs_proto.v1.hosts_pb2 import FolderFacts


@dataclass(frozen=True, slots=True)
class Unapplied:
    """How much work is only in a workspace. It is false if there is none, ignored paths aside."""

    folder: str | None
    """The source folder."""
    parent: str | None
    """The nearest workspace that it was forked from and that still exists."""
    files: int
    keys: int
    git_commits: int
    """The commits that were made in the workspace's own `.git`. A plain `apply` does not deliver them."""
    ignored: tuple[str, ...]
    """The first 100 changed paths that `apply` leaves out, because they are ignored."""
    summary: str
    """The counts as a sentence, or nothing if they are all 0."""
    git_stashes: int = 0
    """The stashes that were made in the workspace's own `.git`. Neither an apply nor a branch delivers them."""

    def __bool__(self) -> bool:
        return bool(self.summary)


@dataclass(frozen=True, slots=True)
class UnappliedPage:
    """Some of the unapplied changes, with an outline of all of them."""

    work: Unapplied
    all_paths: tuple[str, ...]
    """Every unapplied path, whatever the page was limited to. A rename has only its new path."""
    changes: tuple[Change, ...]
    total: int
    """How many changes all the pages have."""
    base: str = ""
    """The commit that the files are compared with."""


def _unapplied_from(found: pb.GetUnappliedResponse) -> Unapplied:
    return Unapplied(
        folder=found.folder or None,
        parent=found.parent or None,
        files=found.files,
        keys=found.keys,
        git_commits=found.git_commits,
        ignored=tuple(map(os.fsdecode, found.ignored)),
        summary=found.summary,
        git_stashes=found.git_stashes,
    )


class UnappliedMethods(WorkspaceHandle):
    def unapplied(self) -> Unapplied:
        """Count the changes that have reached neither the source folder, the parent, nor a git branch."""
        request = pb.GetUnappliedRequest(workspace=self.name, facts=self._folder_facts())
        found = self._connection.unary("UnappliedWork/GetUnapplied", request, pb.GetUnappliedResponse, repeatable=True)
        return _unapplied_from(found)

    def unapplied_page(
        self, *, offset: int = 0, limit: int = 100, search: str = "", paths: Iterable[_wire.PathLike] = ()
    ) -> UnappliedPage:
        """Return what a review needs in one request: the counts, all paths, and a page as of `diff_page`."""
        request = pb.PageUnappliedRequest(
            workspace=self.name,
            facts=self._folder_facts(),
            paths=_wire.paths(paths),
            search=_wire.text(search),
            offset=_wire.count("an offset", offset),
            limit=_wire.count("a limit", limit),
        )
        whole = pb.PageUnappliedResponse()
        for part in self._connection.stream("UnappliedWork/PageUnapplied", request, pb.PageUnappliedResponse):
            whole.MergeFrom(part)
        return UnappliedPage(
            work=_unapplied_from(whole.work),
            all_paths=tuple(map(os.fsdecode, whole.all_paths)),
            changes=tuple(changes_from(whole.changes)),
            total=whole.total,
            base=whole.base,
        )

    def diff_unapplied(
        self, *, paths: Iterable[_wire.PathLike] = (), exclude: Iterable[str] = (), detail: Detail = "patch"
    ) -> list[Change]:
        """List the changes that `unapplied` counts. The options are those of `diff`."""
        return list(self._unapplied_changes(paths, exclude, detail))

    def _unapplied_changes(
        self, paths: Iterable[_wire.PathLike], exclude: Iterable[str], detail: Detail
    ) -> Iterator[Change]:
        request = pb.DiffUnappliedRequest(
            workspace=self.name,
            paths=_wire.paths(paths),
            exclude=_wire.texts(exclude),
            detail=detail_number(detail),
            facts=self._folder_facts(),
        )
        parts = self._connection.stream("UnappliedWork/DiffUnapplied", request, pb.DiffUnappliedResponse)
        return changes_from(message for part in parts for message in part.changes)

    def _folder_facts(self) -> FolderFacts | None:
        """Read git's rules from around the source folder, as an apply would. None if the folder is not to be had."""
        source = self._known.source
        if not source or self._known.adopted or not os.path.isdir(source):
            return None
        from avfs._host_folders import git_settings  # Slow to load.

        with suppress(Error, OSError):
            return git_settings.facts(source)
        return None

    def _record_branch(self, commit: str, branch: str, paths: Sequence[bytes] = ()) -> None:
        """Tell the daemon that a commit's changes, or those at `paths`, are on a git branch now."""
        request = pb.RecordBranchRequest(
            revision=f"{self.name}@{commit}",
            branch=_wire.text(branch),
            paths=paths,
            facts=self._folder_facts() if paths else None,
        )
        self._connection.unary("UnappliedWork/RecordBranch", request, pb.RecordBranchResponse, repeatable=True)
