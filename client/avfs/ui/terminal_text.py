"""Turning a program's output into styled tokens, as a terminal would show it."""

import colorsys
import re
from dataclasses import dataclass, replace

from avfs._escaping import escaped
from avfs.ui.highlighting import Tokens

_SEQUENCE = re.compile(
    r"\x1b\[(?P<style>[0-9;:]{0,100})m"
    r"|\x1b\[[0-?]{0,100}[ -/]?[@-~]"  # moving the cursor, erasing, and modes
    r"|\x1b\][^\x07\x1b\n]{0,2000}(?:\x07|\x1b\\)"  # a window's title, or a link's address
    r"|\x1b\([0AB]"  # choosing a character set
)
_BASIC = ("grey", "red", "green", "yellow", "blue", "magenta", "cyan", "")
_BY_HUE = ("red", "yellow", "green", "cyan", "blue", "magenta")


@dataclass(frozen=True, slots=True)
class _Pen:
    """The style in force. Each colour becomes one of the page's own, which can be read in either theme."""

    colour: str = ""
    background: str = ""
    bold: bool = False
    dim: bool = False
    italic: bool = False
    underline: bool = False

    def classes(self) -> str:
        # A background becomes a tint, in the colour of its text.
        names = [self.background or self.colour, "tinted" * bool(self.background)]
        names += [name for name in ("bold", "dim", "italic", "underline") if getattr(self, name)]
        return ".".join(f"ansi-{name}" for name in names if name)


def styled(text: str) -> Tokens:
    """Split output by its colour codes. Of a line that was redrawn, as a progress bar is, the last form is kept."""
    text = "\n".join(map(_last_drawn, text.split("\n")))
    pen, start, pieces = _Pen(), 0, []
    for sequence in _SEQUENCE.finditer(text):
        pieces.append((pen.classes(), text[start : sequence.start()]))
        start = sequence.end()
        if sequence["style"] is not None:
            pen = _restyled(pen, sequence["style"])
    pieces.append((pen.classes(), text[start:]))
    return [(style, escaped(piece, keep="\n\t")) for style, piece in pieces if piece]


def plain(text: str) -> str:
    """Take a terminal's codes out of a text."""
    return _SEQUENCE.sub("", text)


def _last_drawn(line: str) -> str:
    if "\r" not in line:
        return line
    forms = line.split("\r")
    last = max((index for index, form in enumerate(forms) if plain(form)), default=0)
    # The codes in the forms that were drawn over still count.
    codes = "".join(sequence[0] for form in forms[:last] for sequence in _SEQUENCE.finditer(form))
    return codes + "".join(forms[last:])


def _restyled(pen: _Pen, parameters: str) -> _Pen:
    codes = [int(code or 0) for code in re.split("::?|;", parameters)]
    while codes:
        code = codes.pop(0)
        if code == 0:
            pen = _Pen()
        elif code in (1, 2, 22):
            pen = replace(pen, bold=code == 1, dim=code == 2)
        elif code in (3, 23):
            pen = replace(pen, italic=code == 3)
        elif code in (4, 24):
            pen = replace(pen, underline=code == 4)
        elif code // 10 in (3, 9):
            pen = replace(pen, colour=_colour(code % 10, codes))
        elif code // 10 in (4, 10):
            pen = replace(pen, background=_colour(code % 10, codes))
    return pen


def _colour(digit: int, following: list[int]) -> str:
    """Name the colour of a code's last digit. An 8 takes a palette's index, or red, green and blue, off `following`."""
    if digit != 8:
        return _BASIC[digit] if digit < 8 else ""
    length = 2 if following[:1] == [5] else 4
    values, following[:] = following[1:length], following[length:]
    if len(values) != length - 1:
        return ""
    if length == 4:
        return _nearest(*values)
    if values[0] < 16:
        return _BASIC[values[0] % 8]
    cube = values[0] - 16
    return _nearest(cube // 36, cube // 6 % 6, cube % 6) if cube < 216 else "grey"


def _nearest(red: int, green: int, blue: int) -> str:
    hue, saturation, _ = colorsys.rgb_to_hsv(red, green, blue)
    return _BY_HUE[round(hue * 6) % 6] if saturation > 0.2 else "grey"
