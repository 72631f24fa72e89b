"""--key-file. A key is never an argument, which other users of the machine could see."""

import codecs
from argparse import ArgumentTypeError
from contextlib import suppress

from avfs._errors import quoted
from avfs.cli.command import Argument, arg

_MAX_BYTES = 16 << 10


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            data = file.read(_MAX_BYTES)
    except OSError as error:
        raise ArgumentTypeError(f"cannot read {quoted(path)}: {error.strerror}") from None
    # One key must stay one key when an editor or another system saves it.
    with suppress(UnicodeError):
        wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        data = data.decode("utf-16" if wide else "utf-8-sig").strip().encode()
    if not data:
        raise ArgumentTypeError(f"{quoted(path)} is empty")
    return data


def option(help: str) -> Argument:
    return arg("--key-file", dest="key", metavar="FILE", type=_read, help=help)
