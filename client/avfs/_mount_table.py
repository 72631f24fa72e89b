"""The avfs mounts that this process can see. Reading the table touches none of them, so a dead one cannot hang it."""

import os
import re

_SOURCE_PREFIX = "avfs:"


class Mount:
    # No NamedTuple or dataclass: hooks read this table, and both are slow to load.
    def __init__(self, point: str, root: str, device: str, workspace: str | None) -> None:
        self.point = point
        self.root = root
        """The folder of the filesystem that shows at `point`: `/`, except in a bind mount."""
        self.device = device
        self.workspace = workspace
        """None for another kind of filesystem."""


def avfs_mounts() -> list[Mount]:
    return [mount for mount in _all_mounts() if mount.workspace]


def mount_holding(path: str) -> Mount | None:
    """The avfs mount that a real, absolute path lies in."""
    found = None
    for mount in _all_mounts():
        if below(mount.point, path) is not None and (found is None or len(mount.point) >= len(found.point)):
            found = mount
    return found if found and found.workspace else None


def is_mount_at(mount: Mount, path: str | None) -> bool:
    """Whether `mount` is the one that a daemon has at `path`, and not another daemon's of the same name."""
    # In a container the daemon's own mount point may be out of sight, and then nothing speaks against it.
    return path is not None and (mount_holding(path) or mount).device == mount.device


def below(folder: str, path: str) -> str | None:
    """`path` as seen from `folder`: empty for the folder itself, None if it lies outside."""
    prefix = folder.rstrip("/") + "/"
    return path[len(prefix) :] if (path + "/").startswith(prefix) else None


def _all_mounts() -> list[Mount]:
    try:
        with open("/proc/self/mountinfo", "rb") as table:
            lines = table.read().split(b"\n")[:-1]
    except FileNotFoundError:
        return []
    mounts = []
    for line in lines:
        fields = line.split(b" ")
        kind, source = fields[fields.index(b"-", 6) + 1 :][:2]
        workspace = _unescaped(source).removeprefix(_SOURCE_PREFIX) if kind == b"fuse.avfs" else None
        mounts.append(Mount(_unescaped(fields[4]), _unescaped(fields[3]), fields[2].decode(), workspace))
    return mounts


def _unescaped(field: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), field))
