"""Reading a TOML file that a person wrote, with errors that name the line."""

import re
import tomllib
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from avfs_common.errors import InvalidArgument, quoted
from avfs_common.text import decoded

_MOST_BYTES = 1 << 16
_SYNTAX_ERROR = re.compile(r"(.*?)(?: \(at (?:line (\d+), column \d+|end of document)\))?", re.DOTALL)
_MAY_END_A_VALUE = re.compile(r"[]}]|\"{3}|'{3}")


class TomlFile:
    """A parsed file. Its readers check `document` themselves, and report a bad key through `error`."""

    def __init__(
        self, path: str, *, place: Callable[[int], str], syntax_hint: str, secret: re.Pattern[str] | None = None
    ) -> None:
        """Read and parse the file. Raises FileNotFoundError if there is none, and otherwise InvalidArgument.

        `place` words the start of an error's message from its line's number. If `secret` matches anywhere in the file,
        errors repeat none of its lines.
        """
        self._place = place
        # A file that has been converted to CRLF twice ends its lines in CR CR LF.
        self._lines = re.split(r"\r{0,2}\n|\r", self._text(path))
        try:
            self.document: dict[str, Any] = _parsed(self._lines)
        except RecursionError:
            raise InvalidArgument(f"{quoted(path)} is nested too deeply", syntax_hint) from None
        except ValueError as error:
            match = _SYNTAX_ERROR.fullmatch(str(error))
            assert match
            number = min(int(match[2]), len(self._lines)) if match[2] else self._line_of(None)
            is_secret = secret and any(map(secret.search, self._lines))
            line = "" if is_secret else f", in {quoted(self._lines[number - 1].strip()[:80])}"
            raise InvalidArgument(f"{place(number)}: {match[1]}{line}", syntax_hint) from None

    def error(self, keys: Sequence[str], message: str, hint: str = "") -> InvalidArgument:
        """Make an error that points at a key. `keys` are the tables around it and its name, all as written."""
        return InvalidArgument(f"{self._place(self._line_of(keys))}: {message}", hint)

    def _text(self, path: str) -> str:
        try:
            with open(path, "rb") as file:
                data = file.read(_MOST_BYTES + 1)
        except FileNotFoundError:
            raise
        except OSError as error:
            raise InvalidArgument(f"cannot read {quoted(path)}: {error.strerror}", "make it a readable file") from None
        if len(data) > _MOST_BYTES:
            raise InvalidArgument(f"{quoted(path)} is larger than 64 KiB", "check that it is the right file")
        try:
            return decoded(data, "strict")
        except UnicodeDecodeError as error:
            number = error.object.count(b"\n", 0, error.start) + 1
            raise InvalidArgument(f"{self._place(number)}: this is not UTF-8", "save the file as UTF-8") from None

    def _line_of(self, keys: Sequence[str] | None) -> int:
        """Find the line on which a key begins, or with no keys, the first statement that cannot be parsed.

        tomllib keeps no positions, so each statement is parsed again, alone below the heading of its table.
        """
        heading, start = "", 0
        for end, line in enumerate(self._lines, 1):
            if end > start + 1 and not _MAY_END_A_VALUE.search(line):
                continue
            if self._lines[start].lstrip().startswith("["):
                heading = ""
            with suppress(ValueError):
                table = _parsed([heading, *self._lines[start:end]])
                if keys and _holds(table, keys):
                    break
                if self._lines[start].lstrip().startswith("["):
                    heading = line
                start = end
        return min(start + 1, len(self._lines))


def _holds(table: Any, keys: Sequence[str]) -> bool:
    return not keys or (isinstance(table, dict) and keys[0] in table and _holds(table[keys[0]], keys[1:]))


def _parsed(lines: list[str]) -> dict[str, Any]:
    return tomllib.loads("\n".join(lines) + "\n")


def normalized(key: str) -> str:
    """Spell a key as the code does. People also write `Max-Size` for `max_size`."""
    return key.lower().replace("-", "_")
