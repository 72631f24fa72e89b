"""Turning changes into the numbered, highlighted lines that the page draws."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import zip_longest

import avfs
from avfs._escaping import escaped
from avfs.ui import downloads
from avfs.ui.highlighting import Highlighter, Tokens
from avfs.ui.request import PagePath, Request

_HUNK = re.compile(r"@@ -(\d+)\S* \+(\d+)")
_LINES_FOR_A_FILE = 300
_LINES_FOR_A_PAGE = 2000

Line = tuple[str, int, int, Tokens]
"""A patch's line: its sign (one of `+- @\\`), its old and new numbers or 0, and its text."""


@dataclass(frozen=True, slots=True)
class ChangeView:
    """One changed file or key, ready for the page."""

    kind: str
    file: PagePath
    old_file: PagePath | None
    is_key: bool
    added: int
    removed: int
    modified: int
    """Of a folded folder, whose `added` and `removed` count paths too."""
    notes: list[str]
    lines: list[Line]
    lines_left: int
    images: list[str | None]


def change_views(
    request: Request,
    changes: Iterable[avfs.Change],
    sides: tuple[str | None, str | None],
    *,
    from_line: int | None = None,
) -> list[ChangeView]:
    """Prepare changes for the page, within its limits on lines.

    `sides` are the revisions that hold the old and new images. `from_line` pages through one long patch.
    """
    highlighter, room, result = Highlighter(), _LINES_FOR_A_PAGE, []
    for change in changes:
        rows = _key_rows(change) if change.key else _rows(change.patch)
        endings = _line_endings(rows)
        rows = rows[from_line or 0 :]
        shown = rows[: min(room, _LINES_FOR_A_FILE) if from_line is None else _LINES_FOR_A_PAGE]
        room = max(room - len(shown), 0)
        images = [
            downloads.address(request, side, entry) if side is not None and _is_image(entry) and entry else None
            for side, entry in zip(sides, (change.old, change.new), strict=True)
        ]
        result.append(
            ChangeView(
                kind=change.kind,
                file=PagePath(escaped(change.key), "") if change.key else PagePath.of(change.path),
                old_file=PagePath.of(change.old_path) if change.old_path else None,
                is_key=bool(change.key),
                added=change.added,
                removed=change.removed,
                modified=change.modified,
                notes=_notes(change) + endings,
                lines=_highlighted(highlighter, "value.json" if change.key else change.path, shown, bool(endings)),
                lines_left=len(rows) - len(shown),
                images=images if any(images) else [],
            )
        )
    return result


_Row = tuple[str, int, int, str]


def _rows(patch: bytes) -> list[_Row]:
    rows: list[_Row] = []
    old = new = 0
    inside = False
    for line in patch.decode(errors="surrogateescape").split("\n"):
        sign = line[:1]
        if hunk := _HUNK.match(line):
            old, new, inside = int(hunk[1]), int(hunk[2]), True
            rows.append(("@", 0, 0, line))
        elif sign == "\\":
            rows.append((sign, 0, 0, line[2:]))
        elif inside and sign in ("+", "-", " "):
            rows.append((sign, old * (sign != "+"), new * (sign != "-"), line[1:]))
            old, new = old + (sign != "+"), new + (sign != "-")
        else:  # A file that became a symlink has a second header.
            inside = False
    return rows


def _key_rows(change: avfs.Change) -> list[_Row]:
    sides = (("-", change.old_value, avfs.ChangeKind.ADDED), ("+", change.new_value, avfs.ChangeKind.DELETED))
    return [
        (sign, number * (sign == "-"), number * (sign == "+"), line)
        for sign, value, absent in sides
        if change.kind != absent
        for number, line in enumerate(json.dumps(value, indent=2, ensure_ascii=False).split("\n"), 1)
    ]


def _highlighted(highlighter: Highlighter, path: str, rows: list[_Row], mark_returns: bool) -> list[Line]:
    """Highlight a patch's rows. Each side is lexed by itself, since the two interleaved are not a program."""
    tokens: dict[int, Tokens] = {}
    for signs in ("- ", "+ "):
        indexes = [index for index, row in enumerate(rows) if row[0] in signs]
        tokens.update(zip(indexes, highlighter.lines(path, [rows[index][3] for index in indexes]), strict=True))
    for index, line in tokens.items():
        if mark_returns and rows[index][3].endswith("\r"):
            line.append(("ending", "CRLF"))
    return [(sign, old, new, tokens.get(at) or [("", escaped(text))]) for at, (sign, old, new, text) in enumerate(rows)]


def _line_endings(rows: list[_Row]) -> list[str]:
    """Say so in a note if a patch's lines do not all end alike, which their text would not show."""
    old, new = set[str](), set[str]()
    for (sign, _, _, text), following in zip_longest(rows, rows[1:]):
        if following is None or following[0] != "\\":  # Else it is a last line, with no ending.
            for signs, endings in (("- ", old), ("+ ", new)):
                if sign in signs:
                    endings.add("CRLF" if text.endswith("\r") else "LF")
    if len(old | new) < 2:
        return []
    before, after = ("mixed" if len(endings) > 1 else "".join(endings) for endings in (old, new))
    return [f"line endings {before} → {after}" if before and after and before != after else "mixed line endings"]


def _is_image(entry: avfs.Entry | None) -> bool:
    return bool(entry and entry.kind == avfs.Kind.FILE and downloads.image_type(entry.path))


def _notes(change: avfs.Change) -> list[str]:
    old, new, notes = change.old, change.new, []
    kinds = list(dict.fromkeys(entry.kind.value for entry in (old, new) if entry))
    if kinds and kinds != ["file"]:
        notes.append(" → ".join(kinds))
    if old and new and old.mode != new.mode:
        notes.append(f"mode {old.mode & 0o7777:o} → {new.mode & 0o7777:o}")
    if change.binary:
        notes.append("binary, " + " → ".join(f"{entry.size:,}" for entry in (old, new) if entry) + " bytes")
    return notes
