"""Getting a workspace from object storage, or a fork of one."""

from collections.abc import Iterable, Mapping
from datetime import timedelta

from avfs import _wire
from avfs._api import push
from avfs._api.base import ClientHandle, placement
from avfs._api.remote_access import access
from avfs._api.workspace import Workspace
from avfs._progress import OnProgress
from avfs_proto.v1 import remotes_pb2 as pb


class PullMethods(ClientHandle):
    def pull(
        self,
        name: str,
        url: str | None = None,
        *,
        take_over: bool = False,
        if_lapsed: bool = False,
        standby: bool | None = None,
        lazy: bool = False,
        key: str | bytes | None = None,
        options: Mapping[str, str] | None = None,
        remote_name: str | None = None,
        at: _wire.PathLike | None = None,
        mount: bool = True,
        progress: OnProgress | None = None,
        request_id: str | None = None,
        if_head: str | None = None,
    ) -> Workspace:
        """Make a workspace from a remote, or bring one up to date.

        Local work that this would displace is kept as a fork, which the result's `notices` name. `take_over` makes
        this host the owner, which may push. `if_lapsed` does that only if the owner's lease has lapsed, and otherwise
        raises `Conflict`. With `standby` the daemon keeps pulling, and takes over by itself once the lease has lapsed.
        `lazy` returns before the files have come. `key`, `options` and `remote_name` are as for `Workspace.push`.
        """
        request = pb.PullRequest(
            workspace=_wire.text(name),
            remote=access(url, key, options, remote_name),
            take_over=take_over,
            if_lapsed=if_lapsed,
            standby=standby,
            lazy=lazy,
            placement=placement(at, mount),
            guard=_wire.guard(request_id, if_head),
        )
        last = push.transfer(self._connection, "Remotes/Pull", request, progress)
        if (if_lapsed or standby) and not last.HasField("remote"):
            raise push.too_old("heed a lease")
        notices = [f"the work done here is kept as the fork {last.kept_as}"] if last.kept_as else []
        if standby and not (last.remote.owned or last.remote.HasField("lease")):
            notices.append("its owner keeps no lease, so this host will follow it but never take over")
        return Workspace(self._connection, last.workspace, notices)

    def fork_remote(
        self,
        revision: str,
        name: str,
        url: str,
        *,
        auto: bool | None = None,
        sync: bool | None = None,
        lease: float | timedelta | None = None,
        labels: Mapping[str, str] | None = None,
        quota: int | None = None,
        ttl: float | timedelta | None = None,
        key: str | bytes | None = None,
        options: Mapping[str, str] | None = None,
        at: _wire.PathLike | None = None,
        mount: bool = True,
        request_id: str | None = None,
        if_head: str | None = None,
    ) -> Workspace:
        """Fork `WS` or `WS@X` of a remote. Files are fetched when they are read, and in the background.

        The fork is in the remote too, and this host owns it there. `auto`, `sync`, `lease`, `key` and `options` are
        as for `Workspace.push`, and the rest as for `Workspace.fork`. `ttl` deletes only the copy on this host.
        """
        (fork,) = self.fork_remote_many(
            revision,
            [name],
            url,
            auto=auto,
            sync=sync,
            lease=lease,
            labels=labels,
            quota=quota,
            ttl=ttl,
            key=key,
            options=options,
            at=at,
            mount=mount,
            request_id=request_id,
            if_head=if_head,
        )
        return fork

    def fork_remote_many(
        self,
        revision: str,
        names: Iterable[str],
        url: str,
        *,
        auto: bool | None = None,
        sync: bool | None = None,
        lease: float | timedelta | None = None,
        labels: Mapping[str, str] | None = None,
        quota: int | None = None,
        ttl: float | timedelta | None = None,
        key: str | bytes | None = None,
        options: Mapping[str, str] | None = None,
        at: _wire.PathLike | None = None,
        mount: bool = True,
        request_id: str | None = None,
        if_head: str | None = None,
    ) -> list[Workspace]:
        """Make a fork for each name, all of the same commit, or none. The options are those of `fork_remote`."""
        request = pb.ForkRemoteRequest(
            remote=access(url, key, options, None),
            revision=_wire.text(revision),
            names=_wire.texts(names),
            placement=placement(at, mount),
            labels=_wire.labels(labels),
            quota=_wire.count("a quota", quota or 0),
            ttl=None if ttl is None else _wire.duration("a time to live", ttl),
            auto=auto,
            sync=sync,
            lease=_wire.duration_or_zero("a lease", lease),
            guard=_wire.guard(request_id, if_head),
        )
        answer = self._connection.unary("Remotes/ForkRemote", request, pb.ForkRemoteResponse)
        return [Workspace(self._connection, message) for message in answer.workspaces]
