"""Folding the list of files that a call read, so that a tool's folder is one line."""

from collections import Counter
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cache


def folded_reads(paths: Iterable[str], opaque: Sequence[str]) -> Counter[str]:
    """Count the files for each line. A folder whose name matches one of `opaque` is one line, which ends in a slash."""

    @cache
    def is_opaque(name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in opaque)

    def shown(path: str) -> str:
        names = path.split("/")
        depth = next((depth for depth, name in enumerate(names[:-1], 1) if is_opaque(name)), 0)
        return "/".join(names[:depth]) + "/" if depth else path

    return Counter(map(shown, paths))
