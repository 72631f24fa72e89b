"""The `ui` command, which serves the local page."""

from __future__ import annotations

import os
import threading
from contextlib import suppress

from avfs.cli.command import Arguments, arg, command, flag
from avfs.cli.invocation import BadUsage, Invocation
from avfs_common.errors import FailedPrecondition


@command(
    arg("workspace", metavar="WS", nargs="?", help="start at this workspace's timeline"),
    arg("--port", type=int, default=0, help="listen on this port of 127.0.0.1 (default: a free one)"),
    flag("--no-open", "only print the address"),
    example="avfs ui\navfs ui agent-1 --port 8400 --no-open",
)
def run_ui(cli: Invocation, args: Arguments) -> None:
    """It serves until Ctrl-C. The address holds a token: whoever has it can read and change every workspace."""
    import webbrowser

    import avfs
    from avfs._transport.connection import Connection
    from avfs.ui.server import Server

    if not 0 <= args.port < 1 << 16:
        raise BadUsage("a port is a number from 1 to 65535")
    cli.client()  # The command starts the daemon, as others do. The page must not undo a later 'avfs daemon stop'.
    cli.close()
    client = avfs.Client(Connection(None, None, None, start=False))
    view = f"#/{client.workspace(args.workspace).name}/timeline" if args.workspace else ""
    try:
        server = Server(client, args.port)
    except OSError as error:
        raise FailedPrecondition(
            f"cannot listen on port {args.port}: {error.strerror}", "choose another --port, or leave it out"
        ) from None
    with client, server, suppress(KeyboardInterrupt):
        cli.out.result({"url": server.url + view}, server.url + view)
        cli.out.notice("serving until Ctrl-C")
        # With no display, webbrowser would start a text browser in this terminal.
        if not args.no_open and any(os.environ.get(name) for name in ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")):
            threading.Thread(target=webbrowser.open, args=[server.single_use_url() + view], daemon=True).start()
        server.serve_forever()
