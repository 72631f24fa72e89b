"""Converting between Python values and the protocol's fields, and refusing what a field cannot hold."""

import os
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta

from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp

from avfs_common.errors import InvalidArgument, quoted
from avfs_proto.v1.common_pb2 import Guard

PathLike = str | bytes | os.PathLike[str] | os.PathLike[bytes]

PIECE_BYTES = 1 << 20
"""The size that a streamed message stays near."""


def text(value: str) -> str:
    """Escape the stray bytes in a string, because protobuf refuses one that is not UTF-8."""
    return value if value.isascii() else value.encode(errors="backslashreplace").decode()


def texts(values: str | Iterable[str]) -> list[str]:
    # A lone string is iterable too, and would silently mean each of its letters.
    return [text(value) for value in ([values] if isinstance(values, str) else values)]


def labels(values: Mapping[str, str] | None) -> dict[str, str]:
    return {text(key): text(value) for key, value in (values or {}).items()}


def paths(values: PathLike | Iterable[PathLike]) -> list[bytes]:
    return [os.fsencode(value) for value in ([values] if isinstance(values, str | bytes | os.PathLike) else values)]


def mount_point(at: PathLike | None) -> str:
    """Make a mount point absolute, because the daemon has another working directory."""
    if at is None:
        return ""
    path = os.path.abspath(os.fsdecode(at))
    if not os.fspath(at) or text(path) != path:
        raise InvalidArgument(f"{quoted(os.fspath(at))} cannot be a mount point", "give a path that is valid UTF-8")
    return path


def guard(request_id: str | None, if_head: str | None) -> Guard:
    # On the wire, empty means unconditional: an unset shell variable must not switch the condition off.
    if if_head == "":
        raise InvalidArgument("the expected head is empty", "give a commit id, or 8 or more of its digits")
    return Guard(request_id=text(request_id or ""), if_head=text(if_head or ""))


def version(expected: str | None) -> str:
    """Encode an expected version. As with a head, an empty one must not switch the condition off."""
    if expected == "":
        raise InvalidArgument("the expected version is empty", "give what version() or a dry run returned")
    return text(expected or "")


def count(what: str, value: int) -> int:
    """Check that a number fits an unsigned field. `what` names it in the error."""
    if not 0 <= value < 1 << 63:
        raise InvalidArgument(f"{what} cannot be {value}")
    return value


def duration(what: str, length: float | timedelta) -> Duration:
    """Convert a positive time, in seconds or as a timedelta. `what` names it in the error."""
    seconds = length.total_seconds() if isinstance(length, timedelta) else length
    if not 0 < seconds < 10**10:
        raise InvalidArgument(f"{what} cannot be {seconds} seconds")
    return Duration(seconds=int(seconds), nanos=int(seconds % 1 * 10**9))


def duration_or_zero(what: str, length: float | timedelta | None) -> Duration | None:
    """Convert a time that may be 0, or be left out."""
    return None if length is None else duration(what, length) if length else Duration()


def moment(stamp: Timestamp) -> datetime:
    return stamp.ToDatetime(UTC)
