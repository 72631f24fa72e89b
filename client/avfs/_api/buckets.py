"""Acting on a whole remote."""

from collections.abc import Mapping

from avfs._api.base import ClientHandle
from avfs._api.remote_access import access
from avfs_proto.v1 import remotes_pb2 as pb


class BucketMethods(ClientHandle):
    def upgrade_bucket(
        self, url: str, *, key: str | bytes | None = None, options: Mapping[str, str] | None = None
    ) -> int:
        """Raise the format of a remote that an older avfs made, and return the format that it has now.

        Later pushes are smaller, and hosts with the older avfs can no longer push or pull. `key` and `options` are as
        for `Workspace.push`.
        """
        request = pb.UpgradeBucketRequest(remote=access(url, key, options, None))
        return self._connection.unary("Remotes/UpgradeBucket", request, pb.UpgradeBucketResponse).format
