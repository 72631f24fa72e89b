"""Choosing the phrases of a purged file to hide in calls, events and journals, which may quote the file in part."""

import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import unquote

from dotenv.parser import parse_stream

from avfs_common.masking import PhraseMasker
from avfs_common.text import decoded_with_newlines

REPLACEMENT = "[purged]"
MAX_FILE_BYTES = 1 << 20
"""Phrases are taken from only this much of each version of a file."""

# Anything shorter would match too much that is no secret.
_SHORTEST_PART = 8
_SHORTEST_WHOLE = 4
_VALUE = re.compile(r"""[=:]\s*["']?(.*?)["']?[,;]?$""")
# Keys are matched too, or the quote that ends a key would be taken for the start of a value.
_QUOTED = re.compile(r"""(?:"([^"]*)"|'([^']*)')(\s*:)?""")
_JSON_STRING = re.compile(r"""("(?:[^"\\]|\\.)*+"?)(\s*:)?""")
_URL_PASSWORD = re.compile(r"://[^\s:/]*:([^\s/]+)@")
_NODE_ASSIGNMENT = re.compile(
    r"""
    ^[ \t]* (?:export[ \t]+)? [\w.-]+ (?:[ \t]*= | :[ \t])
    ( \s*+ (['"`]) (?:\\\2 | (?!\2).)* \2 | [^#\n]*+ )
    [ \t]*+ (?:\#|$)
    """,
    re.VERBOSE | re.MULTILINE | re.DOTALL,
)


class Redactor:
    """Collects the phrases to hide from the versions of a file."""

    def __init__(self) -> None:
        self._phrases: set[str] = set()

    def learn(self, data: bytes) -> None:
        """Add each line of a file, each value that dotenv reads in it, and each in a line such as `"key": "value"`.

        The password in a URL is added too, because programs print it apart from the rest.
        """
        text = decoded_with_newlines(data).strip()
        parts = {line.strip() for line in text.splitlines()}
        for line in list(parts):
            start = line[:4096]
            parts.update(match[1] for match in map(_VALUE.search, {start, start.partition(" #")[0].rstrip()}) if match)
            parts.update(double or single for double, single, colon in _QUOTED.findall(line) if not colon)
            parts.update(_json_values(line))
            for password in _URL_PASSWORD.findall(start):
                parts.update((password, unquote(password)))
        # Any file, whatever its name. `dotenv_values` would keep one value for a key, and log each line of other files.
        values = [binding.value for binding in parse_stream(io.StringIO(text))]
        for value in filter(None, [*values, *_values_for_node(text)]):
            parts.update(part.strip() for part in (value, *value.splitlines()))
        phrases = {part for part in parts if len(part) >= _SHORTEST_PART and len(set(part)) > 2}
        if _SHORTEST_WHOLE <= len(text) < _SHORTEST_PART:
            phrases.add(text)
        for phrase in phrases:
            # JSON text that was cut short is a string with its escapes still in it.
            self._phrases.update((phrase, json.dumps(phrase)[1:-1], json.dumps(phrase, ensure_ascii=False)[1:-1]))

    def masker(self) -> PhraseMasker:
        """Return a masker that replaces every phrase learnt so far by `[purged]`."""
        return PhraseMasker(self._phrases, REPLACEMENT)


def _json_values(line: str) -> Iterator[str]:
    """Read a line's JSON strings that are not keys, without their escapes, and each line of those strings."""
    for string, colon in _JSON_STRING.findall(line):
        if not colon:
            with suppress(ValueError):
                value = json.loads(string).encode(errors="replace").decode()  # It may hold half a surrogate pair.
                yield from (part.strip() for part in (value, *value.splitlines()))


def _values_for_node(text: str) -> Iterator[str]:
    """Read the values as Node's dotenv does, for which Python has no library.

    Unlike python-dotenv, it takes `KEY: value` and backticks, and any `#` outside quotes starts a comment.
    """
    for assignment in _NODE_ASSIGNMENT.finditer(text):
        value = assignment[1].strip()
        if value.startswith('"'):
            value = value.replace("\\n", "\n").replace("\\r", "\r")
        yield value[1:-1] if value.startswith(("'", '"', "`")) and value[0] == value[-1] else value
