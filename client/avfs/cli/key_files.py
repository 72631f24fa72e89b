"""The --key-file option. A key is never an argument, which other users of the machine could see."""

from argparse import ArgumentTypeError

from avfs.cli.command import Argument, arg
from avfs_common.errors import InvalidArgument


def _read(path: str) -> bytes:
    from avfs_common.remote_settings import read_key_file

    try:
        return read_key_file(path)
    except InvalidArgument as error:
        raise ArgumentTypeError(error.message) from None


def option(help: str) -> Argument:
    return arg("--key-file", dest="key", metavar="FILE", type=_read, help=help)
