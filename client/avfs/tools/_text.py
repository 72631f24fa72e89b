"""A text file as a model sees it, with plain newlines and no BOM, and edits that keep the file's own form."""

import codecs
import re
from dataclasses import dataclass
from typing import Self

from avfs import InvalidArgument

MAX_BYTES = 32 << 20
_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


@dataclass(frozen=True, slots=True)
class Text:
    content: str
    """With its own line ends. Bytes that are not UTF-8 are surrogates, so they survive an edit."""
    mark: bytes = b""

    @classmethod
    def decode(cls, data: bytes) -> Self | None:
        """None for a binary file."""
        mark = next((mark for mark in _MARKS if data.startswith(mark)), b"")
        try:
            content = data[len(mark) :].decode(*_codec(mark))
        except UnicodeDecodeError:
            return None
        return None if "\0" in content[:8000] else cls(content, mark)

    def lines(self) -> list[str]:
        return self.content.replace("\r\n", "\n").removesuffix("\n").split("\n") if self.content else []

    def rewritten(self, content: str) -> bytes:
        """Other content, with this file's encoding, and with CRLF if most of its lines have that."""
        crlf = self.content.count("\r\n") * 2 > self.content.count("\n")
        content = content.removeprefix("\ufeff") if self.mark else content
        return encoded(_with_ends(content, "\r\n") if crlf else content, self.mark)

    def replaced(self, old: str, new: str, *, everywhere: bool) -> tuple[bytes, int]:
        """The file after the edit, and how many places changed."""
        if not old:
            raise InvalidArgument("the text to replace is empty", "use write for a new file")
        pattern = re.compile(r"\r?\n".join(map(re.escape, re.split(r"\r?\n", old))))
        content, count = pattern.subn(lambda found: _with_ends(new, self._line_end(found.start())), self.content)
        if not count:
            raise InvalidArgument("the text to replace is not in the file", "read it, and copy the text exactly")
        if count > 1 and not everywhere:
            raise InvalidArgument(
                f"the text to replace is in the file {count} times", "give more of its surroundings, or set replace_all"
            )
        return encoded(content, self.mark), count

    def _line_end(self, position: int) -> str:
        """Of the line at that position, so that a file with mixed ends stays as it is."""
        end = self.content.find("\n", position)
        end = self.content.rfind("\n") if end < 0 else end
        return "\r\n" if end > 0 and self.content[end - 1] == "\r" else "\n"


def encoded(content: str, mark: bytes = b"") -> bytes:
    try:
        return mark + content.encode(*_codec(mark))
    except UnicodeEncodeError:
        raise InvalidArgument("the text has half of a surrogate pair, which is no character") from None


def _codec(mark: bytes) -> tuple[str, str]:
    name = _MARKS.get(mark, "utf-8")
    return name, "surrogateescape" if name == "utf-8" else "surrogatepass"


def _with_ends(text: str, end: str) -> str:
    return text.replace("\r\n", "\n").replace("\n", end)
