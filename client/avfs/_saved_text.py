"""Text as editors save it: UTF-8, UTF-16 with a BOM, or Windows' code page, with any kind of line end."""

import codecs
import re


def encoding_of(data: bytes) -> str:
    """For a caller that must not guess a code page. Decoding with it drops the BOM."""
    return "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"


def decoded(data: bytes) -> str:
    if encoding_of(data) == "utf-16":
        text = data.decode("utf-16", errors="replace")
    else:
        try:
            text = data.decode("utf-8-sig")
        except UnicodeDecodeError:
            text = data.decode("cp1252", errors="replace")
    return re.sub(r"\r\n?", "\n", text)
