"""Fitting the daemon's hints and notices, which are written for the command line, to a page that has no flags."""

import re
from collections.abc import Iterable

from avfs._escaping import escaped

_COMMAND = re.compile(r"'avfs [^']*'")
_FLAG = re.compile(r"(?<![\w'-])--[a-z]")
_CLAUSE_ABOUT_A_FLAG = re.compile(r"; --[a-z][^;']*$")
_BRANCH_COMMAND = re.compile(r"'avfs apply \S+ --branch NAME'")
_SAID_BY_THE_DIALOG = re.compile(r"\S+ (was already merged in|already has all of) ")


def hint(text: str) -> str:
    """Leave out each clause that names a flag. Whole commands stay, since they can be run as they are."""
    if text.startswith("--force "):
        return 'tick "Also take back what others may have changed" to see what that would do'
    return "; ".join(clause for clause in text.split("; ") if not _FLAG.search(_COMMAND.sub("", clause)))


def notices(texts: Iterable[str]) -> list[str]:
    shown = (_CLAUSE_ABOUT_A_FLAG.sub("", text) for text in texts if not _SAID_BY_THE_DIALOG.match(text))
    return [escaped(_BRANCH_COMMAND.sub('"Make a branch"', text)) for text in shown]
