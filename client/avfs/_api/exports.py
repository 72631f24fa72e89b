"""Exporting a revision as a folder, an archive or another file."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from avfs import _wire
from avfs._api.changes import ChangeMethods
from avfs._api.remote_access import secret
from avfs._api.revisions import Revision
from avfs._api.secrets import check_export
from avfs._progress import OnProgress
from avfs_common.errors import Conflict, InvalidArgument, NoSpace, quoted


@dataclass(frozen=True, slots=True)
class Exported:
    """What `export` wrote."""

    path: Path | None
    """None for an open file."""
    format: str
    commit: str
    notices: tuple[str, ...]
    """What was left out, because the format cannot hold it."""


class ExportMethods(ChangeMethods):
    def export(
        self,
        to: _wire.PathLike | IO[bytes],
        revision: Revision | None = None,
        *,
        format: str | None = None,
        force: bool = False,
        key: str | bytes | None = None,
        depth: int | None = None,
        allow_secrets: bool = False,
        progress: OnProgress | None = None,
        request_id: str | None = None,
        if_head: str | None = None,
    ) -> Exported:
        """Write a revision to a path, whole or not at all, or to an open file. A live state is snapshotted first.

        Unless `format` is given, the name decides: `.tar`, `.tar.gz`, `.zip` and so on, or else a folder, which must
        be new or empty. An open file gets a tar. `force` replaces a file that exists.
        For `.avfs`, `key` encrypts, and `depth` keeps the files of only the newest commits and of named snapshots.
        An export that would hold a secret is refused, unless `allow_secrets` is given.
        """
        from avfs._export import folder, formats, staging  # Slow to load, and few commands need them.
        from avfs._export.job import Export

        source = self._revision(revision)
        if source.partition("@")[0] != self.name:
            raise InvalidArgument(f"{quoted(source)} is not a revision of {self.name}", "export that workspace")
        path = os.fsdecode(to) if isinstance(to, str | bytes | os.PathLike) else None
        if path is not None and (not path or "\0" in path):
            raise InvalidArgument(f"{quoted(path)} cannot be the target's path")
        chosen = formats.format_of(path, format)
        kind = formats.FILE_KINDS.get(chosen)
        if chosen != "avfs" and (key is not None or depth is not None):
            raise InvalidArgument("only an .avfs bundle takes a key or a depth")
        sealing, newest = secret(key), _wire.count("the depth", depth or 0)

        def begin() -> Export:
            """Choose the commit. Call this once the target is known to be free, so that a refusal adds no commit."""
            commit, notices, live = None, [], False
            if "@" not in source and (kind is None or kind.snapshots):
                try:
                    commit = self.snapshot("Before exporting", request_id=request_id, if_head=if_head)
                except NoSpace:
                    if chosen in formats.WITH_HISTORY and self.status():
                        raise NoSpace(
                            f"the store's disk is full, so the newest work in {self.name} cannot become a commit",
                            f"export {self.name} as a tar, and {self.name}@head for its history",
                        ) from None
                    live = chosen not in formats.WITH_HISTORY
                    notices.append("the store's disk is full, so this state was exported without a snapshot")
            if commit is None:
                self._require_head(if_head)
                commit = self.log(revision, limit=1)[0].id
            export = Export(
                self._connection, self.name, commit, chosen, progress, sealing, newest, allow_secrets, notices, live
            )
            if not allow_secrets:
                # The audit log is exported whole, whichever revision is named.
                check_export(self._connection, self.name if chosen == "sqlite" else export.revision, chosen)
            return export

        if not isinstance(to, str | bytes | os.PathLike):
            if kind is None:
                raise InvalidArgument("a folder cannot be written to a stream", "give a path")
            kind.write(export := begin(), to)
        elif kind is None:
            with staging.new_folder(os.fsdecode(to)) as (root, made):
                folder.write(export := begin(), root, made)
        else:
            with staging.new_file(os.fsdecode(to), overwrite=force) as file:
                kind.write(export := begin(), file)
        return Exported(None if path is None else Path(path).absolute(), chosen, export.commit, tuple(export.notices))

    def _require_head(self, if_head: str | None) -> None:
        expected = _wire.guard(None, if_head).if_head.lower()
        if expected and (len(expected) < 8 or not self.head.startswith(expected)):
            raise Conflict(f"the head of {self.name} is not {quoted(expected)}")
