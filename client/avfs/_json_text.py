"""Any Python value as bounded JSON text. Logging a tool call must never be what breaks it."""

from __future__ import annotations

import json
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_BYTES = 256 << 10
"""The daemon's limit on a call's input, output or error."""


class Encoded(str):
    """Text that is JSON already."""


def encode(value: object) -> tuple[str, bool]:
    """The text, and whether it was cut. What is too long becomes a JSON string of its beginning."""
    if value is None:
        return "", False
    # A lone surrogate can only be inside a JSON string, where its backslash form is a valid escape.
    start, truncated = cut(value if isinstance(value, Encoded) else _dumps(value))
    if not truncated:
        return start, False
    # Quoting makes it longer, and the daemon would cut and quote it a second time.
    while (size := len((text := json.dumps(start, ensure_ascii=False)).encode())) > MAX_BYTES:
        start = start[: len(start) * MAX_BYTES // size - 1]
    return text, True


def cut(text: str) -> tuple[str, bool]:
    data = text[: MAX_BYTES + 1].encode(errors="backslashreplace")
    return data[:MAX_BYTES].decode(errors="ignore"), len(data) > MAX_BYTES


def decode(text: str) -> Any:
    try:
        return json.loads(text) if text else None
    except (ValueError, RecursionError):  # Valid JSON that Python cannot hold, such as a number of 5,000 digits.
        return text


def described(value: object) -> str:
    try:
        return str(value) if isinstance(value, BaseException) else repr(value)
    except Exception:
        return f"<{type(value).__name__}>"


def _dumps(value: object) -> str:
    try:
        return json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_plain)
    except Exception:  # A cycle, NaN, a key that is not text, or anything that the value's own methods raise.
        return json.dumps(described(value), ensure_ascii=False)


def _plain(value: object) -> object:
    import dataclasses  # Slow to load, and a hook has only plain values.

    if isinstance(value, bytes | bytearray):
        return value.decode(errors="backslashreplace")
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, set | frozenset):
        return list(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return described(value)
