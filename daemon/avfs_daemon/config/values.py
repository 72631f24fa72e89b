"""One TOML value, as people write it, read as the type of its setting."""

import math
import re
from typing import Annotated, Any, Literal, get_args, get_origin

_NUMBER = r"([0-9]{1,20}(?:\.[0-9]+)?)\s*"
_OFF = {"off", "never", "none", "unlimited"}
_BYTES = {"": 1, "b": 1} | {
    letter + ending: base**power
    for power, letter in enumerate("kmgtp", 1)
    for ending, base in (("", 1024), ("i", 1024), ("ib", 1024), ("b", 1000))
}
_SECONDS = {
    name: seconds
    for seconds, names in (
        (0.001, "ms"),
        (1, "s sec secs second seconds"),
        (60, "m min mins minute minutes"),
        (3600, "h hr hrs hour hours"),
        (86400, "d day days"),
        (604800, "w week weeks"),
    )
    for name in names.split()
}
_LONGEST_SECONDS = 100 * 365 * 86400  # times are kept in 63 bits of nanoseconds


class Expected(Exception):
    """Its text is what the value should have been."""


def _size(value: object) -> int:
    text = str(value).strip().lower()
    if text in _OFF:
        return 0
    match = re.fullmatch(_NUMBER + "([a-z]*)", text)
    if not match or match[2] not in _BYTES or (size := float(match[1]) * _BYTES[match[2]]) >= 1 << 63:
        raise Expected('a size such as "500MB" or "10GiB"')
    return math.ceil(size)


def _duration(value: object) -> float:
    text = str(value).strip().lower()
    if text in _OFF:
        return 0
    text += "s" * bool(re.fullmatch(_NUMBER, text))
    parts = re.findall(_NUMBER + "([a-z]+)", text)
    if not re.fullmatch(rf"(?:{_NUMBER}[a-z]+\s*)+", text) or any(unit not in _SECONDS for _, unit in parts):
        raise Expected('a duration such as "90s", "1h30m" or "7d"')
    seconds = sum(float(amount) * _SECONDS[unit] for amount, unit in parts)
    if seconds > _LONGEST_SECONDS:
        raise Expected("a duration of at most 100 years")
    return seconds


Size = Annotated[int, _size]
"""Bytes. "off" is 0."""
Duration = Annotated[float, _duration]
"""Seconds. "off" is 0."""

_PLAIN = {bool: "true or false", int: "a whole number, 0 or more", float: "a number, 0 or more", str: "text in quotes"}


def convert(value: Any, kind: Any) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return arguments[1](value)
    if origin is Literal:
        if not isinstance(value, str) or value.lower() not in arguments:
            raise Expected("one of " + ", ".join(f'"{choice}"' for choice in arguments))
        return value.lower()
    if origin is tuple:
        return tuple(convert(item, arguments[0]) for item in (value if isinstance(value, list) else [value]))
    if kind is float and type(value) is int:
        value = float(value)
    if type(value) is not kind or (kind in (int, float) and not 0 <= value < 1 << 63):
        raise Expected(_PLAIN[kind])
    if kind is str and "\0" in value:
        raise Expected("text with no NUL character")
    return value
