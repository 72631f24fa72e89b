"""The rules for the names of workspaces and snapshots, and the map of a workspace's snapshot names.

The map is paged like a folder, so that a fork copies one id.
"""

import difflib
import re
from collections.abc import Iterable

import msgspec

from avfs_common.errors import InvalidArgument, quoted
from avfs_store.db.ids import Kind, ObjectId
from avfs_store.db.objects import Reader
from avfs_store.tree.pages import Page, Paged

NAME = re.compile(r"[A-Za-z][A-Za-z0-9._-]{0,63}")
COMMIT_DIGITS = re.compile(r"[0-9a-fA-F]{8,}")
_RULE = "a name is a letter, then up to 63 letters, digits, '.', '_' or '-'"


class SnapshotName(msgspec.Struct, array_like=True, frozen=True, gc=False):
    name: bytes
    commit: ObjectId


NAMES = Paged(Kind.NAMES, Page[bytes, SnapshotName], key="name", bits=4)


def named_commits(reader: Reader, root: ObjectId) -> set[ObjectId]:
    return {item.commit for item in NAMES.items(reader, root)}


def check_workspace_name(name: str) -> None:
    if not NAME.fullmatch(name):
        raise InvalidArgument(f"{quoted(name)} cannot name a workspace", _RULE)


def check_snapshot_name(name: str) -> None:
    if not NAME.fullmatch(name):
        raise InvalidArgument(f"{quoted(name)} cannot name a snapshot", _RULE)
    if name == "head" or COMMIT_DIGITS.fullmatch(name):
        raise InvalidArgument(
            f"{quoted(name)} cannot name a snapshot", "'head', and 8 or more hex digits, already mean commits"
        )


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return a "did you mean" hint with the closest known name, or an empty string."""
    close = difflib.get_close_matches(name, list(known), n=1)
    return f"did you mean '{close[0]}'?" if close else ""


def check_length(what: str, text: str, limit: int) -> None:
    if len(text.encode()) > limit:
        raise InvalidArgument(f"{what} is longer than {limit} bytes")
