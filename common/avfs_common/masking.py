"""Finding secrets in bytes, text and JSON, and replacing them."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any

from avfs_common.secret_forms import forms_of

_JSON_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"')
_PREFIX_BYTES = 4
_FEW_PREFIXES = 64


def _shared_start(first: bytes, last: bytes) -> bytes:
    """Return what the first and the last of some sorted strings start with, and so all between them."""
    return first[: next((at for at, byte in enumerate(last) if at == len(first) or byte != first[at]), None)]


class Masker:
    """Replaces the values of secrets, also in their escaped forms, by a placeholder with their names.

    A masker with no secrets is false. Threads can share one.
    """

    _decode_errors = "replace"  # a secret is bytes, and so may match half a character

    def __init__(self, values: Mapping[str, bytes], *, placeholder: str = "[secret:{name}]") -> None:
        self._placeholder = placeholder
        self._names = {form: name for name, value in values.items() for form in forms_of(value)}
        self.longest = max(map(len, self._names), default=0)
        # A value of several lines has dozens of forms, and most of them start alike. One search rules those out.
        alike = (list(forms) for _, forms in groupby(sorted(self._names), lambda form: form[:_PREFIX_BYTES]))
        self._by_prefix = {_shared_start(forms[0], forms[-1]): forms for forms in alike}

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
        found = (forms for prefix, forms in self._by_prefix.items() if prefix in data)
        return ((form, self._names[form]) for forms in found for form in forms)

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
        self._by_prefix = {}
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
