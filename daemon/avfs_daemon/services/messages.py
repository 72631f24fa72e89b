"""Converting between the store's records and the protobuf messages that several services share."""

from collections.abc import Sequence
from stat import S_IFDIR, S_IFIFO, S_IFLNK, S_IFREG, S_IFSOCK

from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp

from avfs_common.errors import InvalidArgument
from avfs_proto.v1 import calls_pb2, common_pb2, history_pb2
from avfs_store.db.ids import ObjectId
from avfs_store.history.calls import Call, HolderKind, Status
from avfs_store.history.commits import Commit
from avfs_store.tree.entries import KIND_BITS, Entry

KINDS = {
    S_IFREG: common_pb2.KIND_FILE,
    S_IFDIR: common_pb2.KIND_FOLDER,
    S_IFLNK: common_pb2.KIND_SYMLINK,
    S_IFIFO: common_pb2.KIND_FIFO,
    S_IFSOCK: common_pb2.KIND_SOCKET,
}
STATUSES = {
    Status.PENDING: calls_pb2.CALL_STATUS_PENDING,
    Status.SUCCESS: calls_pb2.CALL_STATUS_SUCCESS,
    Status.ERROR: calls_pb2.CALL_STATUS_ERROR,
    Status.INTERRUPTED: calls_pb2.CALL_STATUS_INTERRUPTED,
}
HOLDER_KINDS = {
    HolderKind.PLAIN: calls_pb2.HOLDER_KIND_UNSPECIFIED,
    HolderKind.AGENT: calls_pb2.HOLDER_KIND_AGENT,
    HolderKind.RUN: calls_pb2.HOLDER_KIND_RUN,
    HolderKind.TOOL: calls_pb2.HOLDER_KIND_TOOL,
}


def timestamp(nanoseconds: int) -> Timestamp | None:
    return Timestamp(seconds=nanoseconds // 10**9, nanos=nanoseconds % 10**9) if nanoseconds else None


def span(what: str, duration: Duration) -> int:
    """Return a duration in nanoseconds, after checking its range. `what` names it in the error."""
    length = duration.seconds * 10**9 + duration.nanos
    if not 0 < length <= 100 * 365 * 86400 * 10**9:
        raise InvalidArgument(f"{what} must be more than nothing and at most 100 years")
    return length


def seconds(what: str, duration: Duration) -> float:
    """Return a duration that may be 0, in seconds."""
    return span(what, duration) / 1e9 if duration.seconds or duration.nanos else 0


def host_path(path: bytes) -> str:
    return path.decode(errors="replace")


def entry(path: bytes, found: Entry) -> common_pb2.Entry:
    return common_pb2.Entry(
        path=path,
        kind=KINDS[found.mode & KIND_BITS],
        mode=found.mode & 0o7777,
        size=min(found.used, (1 << 64) - 1) if found.is_folder else found.size,
        mtime_ns=found.mtime,
        target=found.target,
        uid=found.uid,
        gid=found.gid,
        xattrs=[common_pb2.Xattr(name=name, value=value) for name, value in found.xattrs],
        inode=found.inode,
        links=found.links,
        files=found.files,
    )


def commit(commit_id: ObjectId, found: Commit, names: Sequence[str] = ()) -> history_pb2.Commit:
    return history_pb2.Commit(
        id=commit_id.hex(),
        parents=[parent.hex() for parent in found.parents],
        time=timestamp(found.time),
        message=found.message,
        cause=found.cause,
        workspace=found.workspace,
        call=found.call,
        tool=found.tool if found.call else "",
        names=names,
        generation=found.generation,
        workspace_id=found.workspace_id.hex(),
    )


def call(found: Call) -> calls_pb2.Call:
    return calls_pb2.Call(
        id=found.number,
        tool=found.tool,
        status=STATUSES[found.status],
        input=found.input,
        output=found.output,
        error=found.error,
        input_truncated=found.input_truncated,
        output_truncated=found.output_truncated,
        started=timestamp(found.started),
        ended=timestamp(found.ended),
        before=found.before.hex(),
        after=found.after.hex(),
        external_id=found.external_id,
        deadline=timestamp(found.deadline),
        overlaps=found.overlaps,
        agent=found.agent,
        conversation=found.conversation,
        turn=found.turn,
        subagent=found.subagent,
        holder_kind=HOLDER_KINDS[found.holder_kind],
        paths=found.paths,
        command=found.command,
        container=found.container,
    )
