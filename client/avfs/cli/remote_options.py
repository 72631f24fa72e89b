"""The options of the commands that reach a remote."""

from argparse import ArgumentTypeError, BooleanOptionalAction
from typing import Any

from avfs.cli import key_files, options
from avfs.cli.command import Arguments, arg
from avfs.cli.invocation import BadUsage

WHERE = "s3://, gs://, az:// or file://, or a name from the daemon's config"


def _setting(word: str) -> tuple[str, str]:
    name, equals, value = word.partition("=")
    if not (name and equals):
        raise ArgumentTypeError("it is not NAME=VALUE")
    return name, value


ACCESS = (
    arg("--option", metavar="K=V", type=_setting, action="append", default=[], help="of the back end, as endpoint=URL"),
    key_files.option("the key that the remote is encrypted with"),
)
PUSHING = (
    arg("--auto", action=BooleanOptionalAction, help="from now on, push after each snapshot and call"),
    arg("--sync", action=BooleanOptionalAction, help="from now on, a snapshot or call returns only once it is pushed"),
    arg(
        "--lease",
        metavar="TIME",
        type=options.duration_or_zero,
        help="how long this host may be silent before another may take over; 60s with --auto, and 0 for none",
    ),
)


def access(args: Arguments) -> dict[str, Any]:
    """Return the SDK's arguments for `ACCESS`."""
    return {"key": args.key, "options": dict(args.option)}


def pushing(args: Arguments) -> dict[str, Any]:
    """Return the SDK's arguments for `PUSHING`."""
    return {"auto": args.auto, "sync": args.sync, "lease": args.lease}


def check_unused(args: Arguments) -> None:
    """Refuse these options in a command that was given no --remote."""
    if args.option or args.key or any(getattr(args, name, None) is not None for name in ("auto", "sync", "lease")):
        raise BadUsage("--option, --key-file and the options for pushing go with --remote")
