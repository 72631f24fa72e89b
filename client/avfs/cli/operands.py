"""Values on the command line that both the full commands and their light forms read."""

import json
import re
import sys

from avfs._errors import InvalidArgument
from avfs._json_text import Encoded

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_AMOUNT = r"([0-9]{1,9}(?:\.[0-9]+)?)(ms|[smhdw])"


def seconds_in(word: str) -> float:
    """Of a duration such as 1h30m, or of a bare number. 0 if it is neither."""
    text = word + "s" if re.fullmatch(r"[0-9.]+", word) else word
    if not re.fullmatch(f"(?:{_AMOUNT})+", text):
        return 0
    return sum(float(amount) * _SECONDS[unit] for amount, unit in re.findall(_AMOUNT, text))


def json_operand(option: str, operand: str | None) -> object:
    if operand is None:
        return None
    if operand == "-":
        operand = sys.stdin.buffer.read().decode(errors="replace")
    elif operand.startswith("@"):
        with open(operand[1:], "rb") as file:
            operand = file.read().decode(errors="replace")
    text = operand.removeprefix("\ufeff").strip()
    try:
        # Here and not only in the daemon, which never sees the whole of a text that is cut.
        json.loads(text or "null", parse_int=str)
    except (ValueError, RecursionError) as error:
        raise InvalidArgument(f"{option} is not JSON: {error}", 'put plain text in double quotes: "..."') from None
    return Encoded(text)
