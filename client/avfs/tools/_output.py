"""Text for a model: valid Unicode, within a limit, and saying so when it is cut."""

from collections.abc import Iterable

_LINE_CHARS = 2000
_NOTE_CHARS = 200


def valid(text: str) -> str:
    """Bytes that are not UTF-8 become `\\xff`, since JSON cannot carry them."""
    try:
        return text.encode(errors="surrogateescape").decode(errors="backslashreplace")
    except UnicodeEncodeError:
        return text.encode(errors="backslashreplace").decode()


def clipped(text: str, limit: int = _LINE_CHARS) -> str:
    return text if len(text) <= limit else f"{text[:limit]}[cut: {len(text) - limit:,} more characters]"


def first_lines(lines: Iterable[str], limit: int, advice: str, *, start: int = 1) -> str:
    """Takes no more from `lines` than fits. `{next}` in the advice is the number of the first line left out."""
    kept: list[str] = []
    room = limit - _NOTE_CHARS
    for whole in lines:
        line = clipped(valid(whole), min(_LINE_CHARS, limit // 2))
        room -= len(line) + 1
        if room < 0:
            kept.append(f"[cut: {advice.format(next=start + len(kept))}]")
            break
        kept.append(line)
    return "\n".join(kept)


def both_ends(text: str, limit: int) -> str:
    """A command's first error is near its start, and its verdict at the end."""
    text = valid(text)
    if len(text) <= limit:
        return text
    half = (limit - _NOTE_CHARS) // 2
    return f"{text[:half]}\n[cut: {len(text) - 2 * half:,} characters]\n{text[-half:]}"
