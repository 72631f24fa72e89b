"""Putting a call into words: its command, a line that sums it up, and the fields of its input and output."""

import json
import re
import shlex
from dataclasses import dataclass
from itertools import islice

import avfs
from avfs._escaping import escaped
from avfs.ui import terminal_text
from avfs.ui.highlighting import Tokens

_BRIEF = 200
_MAX_FIELDS = 50
_JSON_TYPES = {str: "string", bool: "boolean", list: "array", dict: "object", type(None): "null"}


@dataclass(frozen=True, slots=True)
class Field:
    """A part of an input or output, or a key's value. A string is given without quotes, so its lines can be read."""

    label: str
    type: str
    """The value's JSON type, which tells the string "1" from the number."""
    text: Tokens

    @classmethod
    def of(cls, label: str, value: object, *, printed: bool = False) -> "Field":
        """Describe a value. One that a program `printed` has its colour codes turned into colours."""
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)
        tokens = terminal_text.styled(text) if printed else [("", escaped(text.replace("\r\n", "\n"), keep="\n\t"))]
        return cls(escaped(label), _JSON_TYPES.get(type(value), "number"), tokens)


def fields(value: object, *, printed: bool = False) -> list[Field]:
    if value is None:
        return []
    parts = value.items() if isinstance(value, dict) and 0 < len(value) <= _MAX_FIELDS else [("", value)]
    return [Field.of(label, part, printed=printed) for label, part in parts]


def command(call: avfs.Call) -> str:
    """Return a call's command as a shell takes it, from the workspace's root. Empty if the call ran none."""
    line = _command_line(call)
    folder = call.input.get("cwd") if isinstance(call.input, dict) else None
    if not (line and folder and isinstance(folder, str)):
        return line
    # Unless it is grouped, only the first part of a longer command would depend on the cd.
    return f"cd {_quoted(folder)} && " + (f"(\n{line}\n)" if re.search(r"[;&|\n]", line) else line)


def other_input(call: avfs.Call) -> object:
    """Return a call's input, without the command if `command` shows that."""
    if _given_command(call) is None:
        return call.input
    return {name: value for name, value in call.input.items() if name != "command"} or None


def summary(call: avfs.Call) -> str:
    """Sum a call up in one line: its command, or else the first values of its input."""
    parts = call.input.items() if isinstance(call.input, dict) else [("", call.input)]
    words = (_words(name, value) for name, value in islice(parts, 5) if value is not None)
    return brief(_command_line(call) or " ".join(words))


def brief(text: str) -> str:
    return escaped(" ".join(text[: 2 * _BRIEF].split())[:_BRIEF])


def _words(name: str, value: object) -> str:
    """Put a value into the words that the daemon's search finds. A number or a boolean says little without its name."""
    if isinstance(value, int | float):
        return f"{name} {json.dumps(value)}"
    if isinstance(value, list) and all(isinstance(word, str) for word in value):
        value = " ".join(value)
    return (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))[:_BRIEF]


def _given_command(call: avfs.Call) -> str | list[str] | None:
    given = call.input.get("command") if isinstance(call.input, dict) else None
    # An editing tool may have a `command` too: a verb such as "view" beside a path, or a patch.
    if not given or call.paths or {"path", "file_path"} & call.input.keys():
        return None
    words = given if isinstance(given, list) else [given]
    return given if all(isinstance(word, str) for word in words) else None


def _command_line(call: avfs.Call) -> str:
    given = _given_command(call) or call.command or ""
    if isinstance(given, list):
        return " ".join(map(_quoted, given))
    return given if _is_visible(given) else f"bash -c {_quoted(given)}"


def _quoted(word: str) -> str:
    """Quote a word for a shell. Bytes that cannot be shown are spelled out, in the form that bash and zsh read."""
    if _is_visible(word):
        return shlex.quote(word)
    return "$'" + "".join(map(_spelled, word)) + "'"


def _spelled(char: str) -> str:
    if char.isprintable():
        return f"\\{char}" if char in "\\'" else char
    errors = "surrogateescape" if "\udc80" <= char <= "\udcff" else "surrogatepass"
    return "".join(f"\\x{byte:02x}" for byte in char.encode(errors=errors))


def _is_visible(text: str) -> bool:
    return escaped(text, keep="\n\t") == text
