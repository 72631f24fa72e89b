"""The page's view of a workspace's lasting sandbox: its settings, its processes, and what they have printed."""

import shlex
from contextlib import suppress

import avfs
from avfs._escaping import escaped
from avfs.ui import terminal_text
from avfs.ui.request import Request

_PROCESSES = 500
_COMMAND_CHARACTERS = 2000


def describe(request: Request) -> object:
    workspace = request.workspace()
    # Not `workspace.sandbox()`, which would mount an idle workspace just to say that it has none.
    found = next((it for it in request.state.client.sandboxes() if it.workspace == workspace.name), None)
    with suppress(avfs.NotFound):  # It has stopped meanwhile.
        if found:
            processes = workspace.processes()
            return {"sandbox": found, "processes": [*map(_row, processes[:_PROCESSES])], "total": len(processes)}
    return {"sandbox": None}


def output(request: Request) -> object:
    """Return what a call's background processes have printed. It keeps the sandbox alive, so it is not polled."""
    printed = request.workspace().process_output(request.number("call"))
    return {"text": terminal_text.styled(printed.decode(errors="surrogateescape"))}


def _row(process: avfs.SandboxProcess) -> object:
    command = escaped(shlex.join(process.command)[:_COMMAND_CHARACTERS])
    return {"call": process.call, "pid": process.pid, "command": command, "background": process.background}
