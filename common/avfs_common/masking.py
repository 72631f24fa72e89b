"""Finding secrets in bytes, text and JSON, and replacing them."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import groupby
from typing import Any
from urllib.parse import quote, quote_plus

_JSON_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"')
_SHELL_LETTERS = dict(zip("\a\b\t\n\v\f\r\x1b\\'", "abtnvfrE\\'", strict=True))
_PREFIX_BYTES = 4
_FEW_PREFIXES = 64
SHORTEST_SECRET = 8
"""In bytes. A shorter value would be found in text that is no secret."""


class Masker:
    """Replaces the values of secrets, also in their escaped forms, by a placeholder with their names.

    A masker with no secrets is false. Threads can share one.
    """

    _decode_errors = "replace"  # a secret is bytes, and so may match half a character

    def __init__(self, values: Mapping[str, bytes], *, placeholder: str = "[secret:{name}]") -> None:
        self._placeholder = placeholder
        self._names = {
            form: name for name, value in values.items() for shape in _shapes(value) for form in _forms(shape)
        }
        self.longest = max(map(len, self._names), default=0)

    def __bool__(self) -> bool:
        return bool(self._names)

    def find(self, data: bytes) -> str | None:
        """Return the name of a secret that `data` holds, or None."""
        return next((name for form, name in self._candidates(data) if form in data), None)

    def mask(self, data: bytes) -> bytes:
        """Replace every secret in bytes. Where secrets overlap, no part of any remains."""
        parts, reached = [], 0
        for start, end, name in sorted(self._matches(data), key=lambda match: (match[0], -match[1])):
            if end > reached:
                parts += [data[reached:start], self._placeholder.format(name=name).encode()]
                reached = end
        return b"".join([*parts, data[reached:]])

    def text(self, text: str) -> str:
        """Replace every secret in text."""
        data = text.encode(errors="surrogatepass") if self else b""
        return self.mask(data).decode(errors=self._decode_errors) if self.find(data) is not None else text

    def json_text(self, text: str) -> str:
        """Replace every secret in JSON text, however its strings are escaped. The result is still JSON."""
        if not self:
            return text
        text = _JSON_STRING.sub(self._string, text)
        # What is left is a number, or a secret that is JSON itself.
        rest = self.text(text)
        return text if rest == text else json.dumps(rest)

    def settled(self, data: bytes) -> int:
        """Return how many bytes of a stream can be masked now. The rest may start a secret, and must wait for more."""
        cut = len(data)
        for form in self._names:
            at = max(0, len(data) - len(form) + 1)
            while 0 <= (at := data.find(form[:1], at)) < cut and not form.startswith(data[at:]):
                at += 1
            cut = min(cut, at) if at >= 0 else cut
        for start, end, _ in sorted(self._matches(data), reverse=True) if cut < len(data) else ():
            if start < cut < end:
                cut = start
        return cut

    def _candidates(self, data: bytes) -> Iterable[tuple[bytes, str]]:
        """Return the forms that are worth searching `data` for, each with its secret's name."""
        return self._names.items()

    def _matches(self, data: bytes) -> Iterator[tuple[int, int, str]]:
        for form, name in self._candidates(data):
            at = data.find(form)
            while at >= 0:
                yield at, at + len(form), name
                at = data.find(form, at + len(form))

    def _string(self, match: re.Match[str]) -> str:
        try:
            plain = json.loads(match[0])
        except ValueError:
            return match[0]
        masked = self._string_content(plain)
        return match[0] if masked == plain else json.dumps(masked)

    def _string_content(self, text: str) -> str:
        return self.text(text)


class PhraseMasker(Masker):
    """A masker for very many phrases, such as the lines of a file, that all get one placeholder.

    Each phrase is at least four characters long, and is looked for exactly as given.
    """

    _decode_errors = "surrogatepass"

    def __init__(self, phrases: Iterable[str], placeholder: str) -> None:
        self._placeholder = placeholder
        self._names = dict.fromkeys((phrase.encode() for phrase in phrases), "")
        self.longest = max(map(len, self._names), default=0)
        self._by_prefix: dict[bytes, list[bytes]] = {}
        for phrase in self._names:
            self._by_prefix.setdefault(phrase[:_PREFIX_BYTES], []).append(phrase)

    def json_text(self, text: str) -> str:
        """Mask JSON text, and the JSON that is nested in its strings. Other text is masked as it is."""
        try:
            json.loads(text, parse_int=str)
            return super().json_text(text)
        except (ValueError, RecursionError):
            return self.text(text)

    def value(self, value: Any) -> Any:
        """Mask every string in a decoded JSON or MessagePack value."""
        if isinstance(value, str):
            return self._string_content(value)
        if isinstance(value, list):
            return [self.value(item) for item in value]
        if isinstance(value, dict):
            return {self.value(key): self.value(item) for key, item in value.items()}
        return value

    def _candidates(self, data: bytes) -> Iterable[tuple[bytes, str]]:
        if len(self._by_prefix) <= _FEW_PREFIXES:
            prefixes = {prefix for prefix in self._by_prefix if prefix in data}
        else:
            prefixes = {data[at : at + _PREFIX_BYTES] for at in range(len(data))} & self._by_prefix.keys()
        return [(phrase, "") for prefix in prefixes for phrase in self._by_prefix[prefix]]

    def _string_content(self, text: str) -> str:
        return self.json_text(text) if text[:1] in ("{", "[", '"') else self.text(text)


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
        shapes |= {re.sub(rb"[ \t\n]+", b" ", core), core.replace(b"\n", b"")}
    return {shape for shape in shapes if len(shape) >= SHORTEST_SECRET} or {value}


def _forms(value: bytes) -> set[bytes]:
    """Return a value as it is, and as a terminal, JSON, a URL, a shell, Python or Node shows it."""
    escaped = _in_json(value) | _in_url(value) | _in_python(value) | _in_node(value) | _in_dollar_quotes(value)
    return {value, value.replace(b"\n", b"\r\n"), *_in_shell(value), *map(str.encode, escaped)}


def _in_json(value: bytes) -> set[str]:
    """Escape a value once or twice as a JSON string."""
    text = value.decode(errors="replace")
    once = {json.dumps(text, ensure_ascii=ascii_only)[1:-1] for ascii_only in (True, False)}
    # PHP escapes slashes, and Go what HTML would.
    once |= {form.replace("/", "\\/") for form in once}
    once |= {re.sub("[<>&]", lambda found: f"\\u{ord(found[0]):04x}", form) for form in once}
    return once | {json.dumps(form, ensure_ascii=False)[1:-1] for form in once}


def _in_url(value: bytes) -> set[str]:
    """Percent-encode a value. Python's `quote` spares slashes, and JavaScript's `encodeURIComponent` other marks."""
    in_web_form = quote_plus(value, safe="*").replace("~", "%7E")  # as by `URLSearchParams`, and by Java
    return {quote_plus(value), in_web_form, *(quote(value, safe=spared) for spared in ("", "/", "!'()*"))}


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
    lines = value.decode(errors="replace").split("\n")
    return {"\\n' +\n    '".join(repr(line)[1:-1] for line in lines)}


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


def _in_dollar_quotes(value: bytes) -> set[str]:
    """Escape a value for `$'...'`, where bash puts all of one that it cannot print, and coreutils only those parts.

    What can be printed depends on whether the locale is ASCII or UTF-8.
    """
    forms = set()
    for encoding in ("ascii", "utf-8"):
        text = value.decode(encoding, "surrogateescape")
        forms.add("".join(map(_dollar_escaped, text)))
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
