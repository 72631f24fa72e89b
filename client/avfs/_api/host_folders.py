"""Moving changes between a workspace and the host folder that it came from."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from avfs import _wire
from avfs._api.base import WorkspaceHandle
from avfs._api.changes import Detail
from avfs._api.merges import Merged, Resolution, merged_from, reporting, resolution, streamed_guard
from avfs_common import extras, file_lock, mountinfo
from avfs_common.errors import FailedPrecondition, InvalidArgument, NotFound, quoted
from avfs_proto.v1 import hosts_pb2 as pb
from avfs_proto.v1.merges_pb2 import MergeResponse


class HostMethods(WorkspaceHandle):
    def apply(
        self,
        folder: _wire.PathLike | None = None,
        paths: Iterable[_wire.PathLike] = (),
        *,
        ignored: bool = False,
        dry_run: bool = False,
        detail: Detail | None = None,
        fold: bool = False,
        request_id: str | None = None,
        if_head: str | None = None,
        if_version: str | None = None,
        if_folder_version: str | None = None,
    ) -> Merged:
        """Merge this workspace's changes into the folder that it, or an ancestor, came from.

        Edits made in the folder since then are kept. `paths` limits the merge. `.git` is never written, and
        git-ignored paths only with `ignored`.
        Conflicts and dry runs are as for `merge`, with the folder as "ours". With a dry run's `folder_version` as
        `if_folder_version`, it raises `Conflict` if the folder has changed since.
        """
        request = pb.ApplyRequest(
            paths=_wire.paths(paths),
            ignored=ignored,
            reporting=reporting(dry_run, detail, fold),
            guard=_wire.guard(request_id, if_head),
            if_version=_wire.version(if_version),
            if_folder_version=_wire.version(if_folder_version),
        )
        return self._write_folder(folder, request, undoing=False)

    def undo_apply(
        self,
        folder: _wire.PathLike | None = None,
        *,
        dry_run: bool = False,
        detail: Detail | None = None,
        fold: bool = False,
        request_id: str | None = None,
        if_head: str | None = None,
    ) -> Merged:
        """Take the last apply out of the folder, and keep the edits made there since.

        The workspace keeps its work, which can be applied again. Conflicts and dry runs are as for `merge`.
        """
        request = pb.ApplyRequest(reporting=reporting(dry_run, detail, fold), guard=_wire.guard(request_id, if_head))
        return self._write_folder(folder, request, undoing=True)

    def refresh(
        self,
        folder: _wire.PathLike | None = None,
        *,
        resolve: Resolution | None = None,
        dry_run: bool = False,
        detail: Detail | None = None,
        fold: bool = False,
        request_id: str | None = None,
        if_head: str | None = None,
    ) -> Merged:
        """Merge the source folder's newer changes into this workspace. The options are those of `merge`."""
        request = pb.RefreshRequest(
            resolution=resolution(resolve),
            reporting=reporting(dry_run, detail, fold),
            guard=streamed_guard(request_id, if_head),
        )
        with self._scanned(folder, applying=False) as (host, facts, _, notices):
            request.MergeFrom(pb.RefreshRequest(folder=host, facts=facts))
            done = merged_from(self._connection.stream("Hosts/Refresh", request, MergeResponse))
        return replace(done, notices=(*notices, *done.notices))

    def _write_folder(self, folder: _wire.PathLike | None, request: pb.ApplyRequest, *, undoing: bool) -> Merged:
        """Ask the daemon what to write, write that to the folder's disk, and only then have it recorded."""
        from avfs._host_folders.apply_to_disk import FolderWriter
        from avfs._host_folders.staging import clear_stages

        # It keeps each file's ACL and xattrs, and takes names that differ in case for different files.
        extras.require_linux("applying to a folder", "use 'avfs apply --branch NAME', or 'avfs export'")
        plan, finish = ("Hosts/UndoApply", "Hosts/RecordUndo") if undoing else ("Hosts/Apply", "Hosts/RecordApply")
        with (
            self._scanned(folder, applying=True, ignored=request.ignored or undoing) as (host, facts, root, notices),
            FolderWriter(root, restoring=undoing) as out,
        ):
            if not request.reporting.dry_run:
                clear_stages(root)
            request.folder.CopyFrom(host)
            record = pb.RecordApplyRequest(apply=request)
            request.MergeFrom(pb.ApplyRequest(facts=facts))

            def reports() -> Iterator[MergeResponse]:
                for part in self._connection.stream(plan, request, pb.ApplyResponse):
                    out.stage(part)
                    record.commit = part.commit
                    yield part.report

            done = merged_from(reports())
            if record.commit:
                out.commit()
                self._connection.unary(finish, record, pb.RecordApplyResponse)
            return replace(done, notices=(*notices, *done.notices, *out.notices))

    @contextmanager
    def _scanned(
        self, folder: _wire.PathLike | None, *, applying: bool, ignored: bool = False
    ) -> Iterator[tuple[pb.HostFolder, pb.FolderFacts | None, int, list[str]]]:
        """Open the folder, lock it against another apply or refresh, and tell the daemon its state."""
        from avfs._host_folders import git_settings
        from avfs._host_folders.scan import scan

        known = self._known
        given = known.source if folder is None else os.fsdecode(folder)
        if not given:
            raise InvalidArgument(f"no folder is named for {self.name}", "give the folder that it came from")
        path = os.path.realpath(given)
        mount = mountinfo.mount_holding(path)
        is_own = mount and mount.workspace == self.name
        is_adopted = is_own and str(known.adopted) == path
        if mount and not is_adopted and (is_own or os.environ.get("AVFS_LAUNCH")):
            raise FailedPrecondition(
                f"{quoted(given)} shows the workspace {mount.workspace} here, and not your own folder",
                "name the folder that it came from, and run this outside 'avfs launch'",
            )
        try:
            root = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        except OSError as error:
            kind = NotFound if isinstance(error, FileNotFoundError) else FailedPrecondition
            raise kind(f"cannot open the folder {quoted(given)}: {error.strerror}") from None
        try:
            file_lock.lock(root)
            host = pb.HostFolder(workspace=self.name, path=os.fsencode(path))
            facts = git_settings.facts(path)
            request = pb.ListHostRequest(folder=host, applying=applying, ignored=ignored, facts=facts)
            found = scan(self._connection, request, root, is_source=path == known.source, xattrs=known.xattrs)
            facts.hard_links.extend(found.hard_links)
            facts.git_commits.extend(git_settings.commits_present(path, found.git_commits))
            yield host, facts if found.takes_facts else None, root, found.notices
        except OSError as error:
            raise FailedPrecondition(
                f"cannot write in {quoted(given)}: {error.strerror}",
                "put that right and run the command again, which does the rest",
            ) from None
        finally:
            os.close(root)
