"""The forms that a secret's value takes once programs have trimmed, quoted or escaped it."""

import json
import re
from functools import lru_cache
from itertools import groupby
from urllib.parse import quote, quote_plus

_SHELL_LETTERS = dict(zip("\a\b\t\n\v\f\r\x1b\\'", "abtnvfrE\\'", strict=True))
_ECHO_LETTERS = dict(zip(b"abtnvfr\\", b"\a\b\t\n\v\f\r\\", strict=True))
_NODE_ESCAPES = {code: f"\\x{code:02X}" for code in (*range(0x20), *range(0x7F, 0xA0))} | {
    ord(character): "\\" + letter for character, letter in zip("\b\t\n\f\r\\", "btnfr\\", strict=True)
}
SHORTEST_SECRET = 8
"""In bytes. A shorter value would be found in text that is no secret."""


def forms_of(value: bytes) -> set[bytes]:
    return {form for shape in _shapes(value) for form in _forms(shape)}


def _trimmed(value: bytes) -> bytes:
    """Return a value without the white space and byte order marks at its ends."""
    text = value.decode(errors="surrogateescape")
    blank = "".join(character for character in set(text) if character.isspace()) + "\ufeff"
    return text.strip(blank).encode(errors="surrogateescape")


def _shapes(value: bytes) -> set[bytes]:
    """Return what shells and programs make of a value: trimmed, out of its quotes, and with its lines joined.

    The trimmed value is part of any that is trimmed less, so it stands for those.
    """
    shapes = set()
    for core in (_trimmed(value), _trimmed(_trimmed(value).strip(b"\"'"))):
        lines = core.splitlines()
        shapes |= {core, b"\n".join(lines), b"".join(lines), b" ".join(core.split()), b"".join(core.split())}
        # To a shell, a carriage return is part of a word.
        shapes |= {re.sub(rb"[ \t\n]+", b" ", core), core.replace(b"\n", b""), core.replace(b"\n", b" ")}
        shapes |= {b" ".join(lines), b"\n".join(line.strip() for line in lines), _trimmed(_echoed(core))}
    return {shape for shape in shapes if len(shape) >= SHORTEST_SECRET} or {value}


def _echoed(value: bytes) -> bytes:
    """Expand escapes as the `echo` of Debian's `sh` does. A private key in JSON has one at the end of each line."""
    return re.sub(rb"\\([abtnvfr\\])", lambda found: bytes([_ECHO_LETTERS[found[1][0]]]), value)


def _forms(value: bytes) -> set[bytes]:
    """Return a value as it is, and as a terminal, JSON, a URL, a shell, Python or Node shows it."""
    escaped = _in_json(value) | _in_url(value) | _in_python(value) | _in_node(value) | _in_dollar_quotes(value)
    return {value, value.replace(b"\n", b"\r\n"), *_in_shell(value), _in_traced_words(value), *map(str.encode, escaped)}


def _in_json(value: bytes) -> set[str]:
    """Escape a value once or twice as a JSON string."""
    text = value.decode(errors="replace")
    once = {json.dumps(text, ensure_ascii=ascii_only)[1:-1] for ascii_only in (True, False)}
    # PHP escapes slashes, and Go what HTML would.
    once |= {form.replace("/", "\\/") for form in once}
    once |= {re.sub("[<>&]", lambda found: f"\\u{ord(found[0]):04x}", form) for form in once}
    return once | {json.dumps(form, ensure_ascii=False)[1:-1] for form in once}


def _in_url(value: bytes) -> set[str]:
    """Percent-encode a value. Python's `quote` spares slashes, and JavaScript's two functions other marks."""
    in_web_form = quote_plus(value, safe="*").replace("~", "%7E")  # as by `URLSearchParams`, and by Java
    spared = ("", "/", "!'()*", "!'()*#$&+,/:;=?@")
    return {quote_plus(value), in_web_form, *(quote(value, safe=marks) for marks in spared)}


def _in_python(value: bytes) -> set[str]:
    """Escape a value as `repr` does, for text, for bytes and for JSON text."""
    text = value.decode(errors="surrogateescape")
    forms = set()
    # `repr` escapes a single quote only in a string that also has a double one, perhaps outside the value.
    for end in ("", '"'):
        shown = (repr(text + end)[1:], repr(value + end.encode())[2:], repr(json.dumps(text)[1:-1] + end)[1:])
        forms |= {form[: -1 - len(end)] for form in shown}
    return forms


def _in_node(value: bytes) -> set[str]:
    """Escape a value as `console.log(process.env)` does, which quotes each line of a long one by itself."""
    text = value.decode(errors="replace")
    by_line = " +\n    ".join(map(_node_quoted, re.split(r"(?<=\n)", text)))
    return {_node_quoted(text)[1:-1], by_line[1:-1]}


def _node_quoted(text: str) -> str:
    """Put text in the first kind of quotes that it does not hold, or else in single ones."""
    mark = next((mark for mark in "'\"`" if mark not in text and not (mark == "`" and "${" in text)), "'")
    return mark + text.translate(_NODE_ESCAPES).replace(mark, "\\" + mark) + mark


def _in_shell(value: bytes) -> set[bytes]:
    """Escape a value as `set -x` and `shlex` do for single quotes, `export -p` for double ones, and `printf %q`."""
    with_backslashes = re.sub(rb"""[ !"$&'()*,;<>?[\\\]^`{|}]""", rb"\\\g<0>", value)
    return {
        value.replace(b"'", rb"'\''"),
        value.replace(b"'", b"'\"'\"'"),
        re.sub(rb'["$`\\]', rb"\\\g<0>", value),
        with_backslashes,
        re.sub(rb"(?<=[:=])~", rb"\\~", with_backslashes),
    }


def _in_traced_words(value: bytes) -> bytes:
    """Quote each word of a value by itself, as `set -x` does where the variable is used without quotes."""
    words = []
    for word in re.split(r"[ \t\n]+", value.decode(errors="surrogateescape")):
        if re.search(r"""[!"$&'()*;<>?[\\\]^`{|}]|^[#~]|[:=]~""", word):
            words.append("'" + word.replace("'", r"'\''") + "'")
        else:
            words.append(word if word.isprintable() else "$'" + "".join(map(_dollar_escaped, word)) + "'")
    return " ".join(words).removeprefix("'").removesuffix("'").encode(errors="surrogateescape")


def _in_dollar_quotes(value: bytes) -> set[str]:
    """Escape a value for `$'...'`, where bash puts all of one that it cannot print, and coreutils only those parts.

    What can be printed depends on whether the locale is ASCII or UTF-8.
    """
    forms = set()
    for encoding in ("ascii", "utf-8"):
        text = value.decode(encoding, "surrogateescape")
        escaped = list(map(_dollar_escaped, text))
        forms.add("".join(escaped))
        # Some errors of coreutils, such as mkdir's, have C's escapes. Between curly quotes, a `'` needs none.
        for changes in ({r"\E": r"\033"}, {r"\E": r"\033", r"\'": "'"}):
            forms.add("".join(changes.get(each, each) for each in escaped))
        parts = []
        for is_printable, characters in groupby(text, str.isprintable):
            if is_printable:
                parts.append("".join(characters).replace("'", r"'\''"))
            else:
                parts.append("'$'" + "".join(map(_dollar_escaped, characters)).replace(r"\E", r"\033") + "''")
        forms.add("".join(parts))
    return forms


@lru_cache(maxsize=1024)
def _dollar_escaped(character: str) -> str:
    if letter := _SHELL_LETTERS.get(character):
        return "\\" + letter
    if character.isprintable():
        return character
    return "".join(f"\\{byte:03o}" for byte in character.encode(errors="surrogateescape"))
