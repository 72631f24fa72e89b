"""Operands and options that several commands share."""

import re
from argparse import ArgumentTypeError

from avfs.cli.command import Argument, arg, flag, one_of
from avfs_common.quantities import LONGEST_SECONDS, bytes_in, seconds_in


def count(word: str) -> int:
    if not re.fullmatch("[0-9]{1,18}", word):
        raise ArgumentTypeError(f"'{word}' is not a whole number of up to 18 digits")
    return int(word)


def duration(word: str) -> float:
    if not (seconds := seconds_in(word)):
        raise ArgumentTypeError(f"'{word}' is not a duration such as 90s, 10m or 1h30m")
    if seconds > LONGEST_SECONDS:
        raise ArgumentTypeError(f"'{word}' is more than 100 years")
    return seconds


def duration_or_zero(word: str) -> float:
    return 0 if seconds_in(word) == 0 else duration(word)


def size(word: str) -> int:
    if not (amount := bytes_in(word)):
        raise ArgumentTypeError(f"'{word}' is not a size such as 500M or 2G")
    return amount


def _label(word: str) -> tuple[str, str]:
    key, equals, value = word.partition("=")
    if not (key and equals):
        raise ArgumentTypeError(f"'{word}' is not KEY=VALUE")
    return key, value


def labels(help: str) -> Argument:
    return arg("--label", dest="labels", metavar="K=V", type=_label, action="append", default=[], help=help)


WORKSPACE = arg("workspace", metavar="WS", help="the workspace; '.' inside a mount")
ONLY_WORKSPACE = arg("workspace", metavar="WS", nargs="?", help="the workspace; by default the one you are in")
REVISION = arg("revision", metavar="REV", help="WS for its live state, or WS@X; @X inside a mount")
ONLY_REVISION = arg("revision", metavar="REV", nargs="?", help="WS or WS@X; by default the workspace you are in")
AT = arg("--at", metavar="DIR", help="mount it on DIR, which is empty or does not exist")
PLACEMENT = one_of(AT, flag("--no-mount", "leave it unmounted"))
LIMIT = arg("-n", dest="limit", metavar="N", type=count, help="only the newest N")
EXCLUDE = arg(
    "--exclude", metavar="GLOB", action="append", default=[], help="leave out what matches, as .gitignore would"
)
