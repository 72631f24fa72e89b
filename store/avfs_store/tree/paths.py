"""Paths inside a workspace: bytes, joined by slashes, with no leading slash. The root is the empty path."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator

from avfs_common.errors import InvalidArgument, Reason, quoted

NAME_MAX = 255
MAX_DEPTH = 10_000

_NO_NAMES = (b"", b".", b"..")


def clean(path: bytes) -> bytes:
    """Normalise a caller's path, resolving `.` and `..` by name. A path that leaves the workspace is an error."""
    if b"\0" in path:
        raise InvalidArgument(f"the path {quoted(path)} has a NUL byte")
    given = path.split(b"/")
    if len(given) <= MAX_DEPTH and max(map(len, distinct := set(given))) <= NAME_MAX and distinct.isdisjoint(_NO_NAMES):
        return path  # Most paths are clean, and the loop is slow for deep ones.
    names: list[bytes] = []
    for name in given:
        if name == b"..":
            if not names:
                raise InvalidArgument(
                    f"the path {quoted(path)} leads outside the workspace", reason=Reason.PATH_OUTSIDE
                )
            names.pop()
        elif len(name) > NAME_MAX:
            raise InvalidArgument(f"the path {quoted(path)} has a name longer than {NAME_MAX} bytes")
        elif name and name != b".":
            names.append(name)
    if len(names) > MAX_DEPTH:
        raise InvalidArgument(f"the path {quoted(path)} is more than {MAX_DEPTH} folders deep")
    return b"/".join(names)


def names(path: bytes) -> list[bytes]:
    return path.split(b"/") if path else []


def join(folder: bytes, name: bytes) -> bytes:
    return folder + b"/" + name if folder else name


def split(path: bytes) -> tuple[bytes, bytes]:
    folder, _, name = path.rpartition(b"/")
    return folder, name


def parents(path: bytes) -> Iterator[bytes]:
    """Yield the folders above a path, nearest first, down to the root."""
    while path:
        path = split(path)[0]
        yield path


def is_within(path: bytes, folder: bytes) -> bool:
    """Whether `path` is `folder` or lies below it."""
    return not folder or path == folder or path.startswith(folder + b"/")


class Selection:
    """A set of paths, each with everything below it. An empty selection includes every path."""

    def __init__(self, selected: Iterable[bytes] = ()) -> None:
        self.paths = [clean(path) for path in selected]
        self._sorted = sorted(self.paths)
        self._set = frozenset(self.paths)
        self._lengths = frozenset(map(len, self.paths))

    def includes(self, path: bytes) -> bool:
        if not self.paths or b"" in self._set:
            return True
        return any(path[end : end + 1] in (b"", b"/") and path[:end] in self._set for end in self._lengths)

    def leads_through(self, path: bytes) -> bool:
        """Whether a selected path is at or below `path`, so that a walk must enter it."""
        # In sorted order the paths below a folder are neighbours, so the first of them decides.
        at = bisect_left(self._sorted, path and path + b"/")
        return path in self._set or (at < len(self._sorted) and is_within(self._sorted[at], path))
