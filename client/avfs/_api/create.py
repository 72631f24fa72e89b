"""Creating and finding workspaces."""

import builtins
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import IO

from avfs import _wire
from avfs._api.base import WorkspaceInfo, info_from, placement
from avfs._api.deleting import DeletingMethods
from avfs._api.remote_access import secret
from avfs._api.workspace import Workspace
from avfs._progress import OnProgress
from avfs_common.errors import Error, InvalidArgument, quoted
from avfs_proto.v1 import workspaces_pb2 as pb


class IncompleteImport(Error):
    """An import could not read some `paths`, and made `workspace` without them. `reasons` says why for each."""

    __module__ = "avfs"

    workspace: Workspace
    paths: tuple[str, ...]
    reasons: Mapping[str, str]


class WorkspacesMethods(DeletingMethods):
    def create(
        self,
        name: str,
        source: _wire.PathLike | IO[bytes] | None = None,
        *,
        key: str | bytes | None = None,
        ref: str | None = None,
        base: _wire.PathLike | None = None,
        at: _wire.PathLike | None = None,
        mount: bool = True,
        exclude: Iterable[str] = (),
        xattrs: bool = False,
        labels: Mapping[str, str] | None = None,
        opaque: Iterable[str] = (),
        owner: str | int | None = None,
        all_users: bool = False,
        quota: int | None = None,
        history_limit: int | None = None,
        ttl: float | timedelta | None = None,
        audit: bool = True,
        progress: OnProgress | None = None,
        request_id: str | None = None,
        if_head: str | None = None,
    ) -> Workspace:
        """Make a workspace: empty, or from a folder, a git URL, or a file or open file, which is only read.

        `ref` is a branch, tag or commit of a git source, or one image's name in an OCI layout or `docker save` archive.
        `base` is the folder beneath an AgentFS overlay. `key` opens an encrypted `.avfs` bundle.
        `exclude` has the syntax of `.gitignore`. If some files cannot be read, the workspace is made without them
        and `IncompleteImport` carries it. A new workspace has no head, so any `if_head` is refused.

        `at` is the mount point, and `owner` the user (a name, UID or `UID:GID`) whom the mount is given to. `xattrs`
        keeps extended attributes, which slows writes. `opaque` has patterns for folders to treat as `.git` is treated.
        `audit=False` logs no file events. `quota` is the most bytes that the files and keys may hold. The daemon prunes
        the oldest commits once they hold more than `history_limit` bytes. After `ttl` seconds the
        daemon deletes the workspace, whatever it holds. `all_users` lets every user into the mount, as far as the
        files' modes allow, which a container with several users needs.
        """
        request = pb.CreateRequest(
            name=_wire.text(name),
            placement=placement(at, mount),
            labels=_wire.labels(labels),
            xattrs=xattrs,
            opaque=_wire.texts(opaque),
            owner="" if owner is None else _wire.text(str(owner)),
            all_users=all_users,
            quota=_wire.count("a quota", quota or 0),
            history_limit=_wire.count("a history limit", history_limit or 0),
            ttl=None if ttl is None else _wire.duration("a time to live", ttl),
            no_audit=not audit,
            guard=_wire.guard(request_id, if_head),
        )
        if source is None:
            if ref is not None or base is not None or key is not None:
                raise InvalidArgument("--ref, --base and --key-file need a source")
            created = self._connection.unary("Workspaces/Create", request, pb.CreateResponse)
            return Workspace(self._connection, created.workspace)

        from avfs._import import detect  # Slow to load, and few commands need it.

        answer, reading = detect.send(
            self._connection, request, source, exclude, progress, ref=ref, base=base, key=secret(key)
        )
        workspace = Workspace(self._connection, answer.workspace, [*reading.notices, *answer.notices])
        if reading.unreadable:
            raise _incomplete(workspace, reading.unreadable)
        return workspace

    def workspace(self, name: str) -> Workspace:
        """Find a workspace by name, or raise `NotFound`."""
        answer = self._connection.unary("Workspaces/Get", pb.GetRequest(workspace=_wire.text(name)), pb.GetResponse)
        return Workspace(self._connection, answer.workspace)

    def list(self, labels: Mapping[str, str] | None = None) -> builtins.list[WorkspaceInfo]:
        """List the workspaces that have all of `labels`, in order of name."""
        parts = self._connection.stream("Workspaces/List", pb.ListRequest(labels=_wire.labels(labels)), pb.ListResponse)
        return [info_from(message) for part in parts for message in part.workspaces]


def _incomplete(workspace: Workspace, reasons: Mapping[str, str]) -> IncompleteImport:
    paths = tuple(reasons)
    others = f" and {len(paths) - 3} more" if len(paths) > 3 else ""
    error = IncompleteImport(
        f"{workspace.name} was created without {', '.join(map(quoted, paths[:3]))}{others}, which could not be read",
        "exclude what is not needed, or make it readable and create the workspace again",
    )
    error.workspace, error.paths, error.reasons = workspace, paths, reasons
    return error
