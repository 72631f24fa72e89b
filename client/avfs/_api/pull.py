"""Getting a workspace from object storage."""

from collections.abc import Mapping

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
        this host the owner, which may push. `lazy` returns before the files have come. `key`, `options` and
        `remote_name` are as for `Workspace.push`.
        """
        request = pb.PullRequest(
            workspace=_wire.text(name),
            remote=access(url, key, options, remote_name),
            take_over=take_over,
            lazy=lazy,
            placement=placement(at, mount),
            guard=_wire.guard(request_id, if_head),
        )
        last = push.transfer(self._connection, "Remotes/Pull", request, progress)
        notices = [f"the work done here is kept as the fork {last.kept_as}"] if last.kept_as else []
        return Workspace(self._connection, last.workspace, notices)
