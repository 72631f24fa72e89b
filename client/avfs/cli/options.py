"""Operands and options that several commands share."""

import re
from argparse import ArgumentTypeError

from avfs.cli.command import Argument, arg, flag, one_of

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_AMOUNT = r"([0-9]{1,9}(?:\.[0-9]+)?)(ms|[smhdw])"


def count(word: str) -> int:
    if not re.fullmatch("[0-9]{1,18}", word):
        raise ArgumentTypeError(f"'{word}' is not a whole number of up to 18 digits")
    return int(word)


def duration(word: str) -> float:
    """In seconds, which a bare number is too."""
    text = word + "s" if re.fullmatch(r"[0-9.]+", word) else word
    seconds = sum(float(amount) * _SECONDS[unit] for amount, unit in re.findall(_AMOUNT, text))
    if not re.fullmatch(f"(?:{_AMOUNT})+", text) or not seconds:
        raise ArgumentTypeError(f"'{word}' is not a duration such as 90s, 10m or 1h30m")
    return seconds


def size(word: str) -> int:
    """In bytes. K, M, G and T are powers of 1024, with or without `B` or `iB` after them."""
    match = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]+)?) ?(?:([KMGT])I?)?B?", word.strip().upper())
    amount = int(float(match[1]) * 1024 ** " KMGT".index(match[2] or " ")) if match else 0
    if not 0 < amount < 1 << 63:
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
