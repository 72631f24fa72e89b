"""What the timeline shows of one call or turn: its input, its output, also while it runs, and what it read."""

from dataclasses import dataclass

import avfs
from avfs._folded_reads import folded_reads
from avfs.ui import call_text, terminal_text
from avfs.ui.request import PagePath, Request
from avfs.ui.timeline import CallRow, TurnRow

_READS = 100


@dataclass(frozen=True, slots=True)
class ReadView:
    file: PagePath
    files: int | None
    """Of a folded folder, how many files were read in it."""


def call(request: Request) -> object:
    workspace = request.workspace()
    found = workspace.get_call(request.number("call"))
    return {
        "call": CallRow.of(found),
        "command": call_text.command(found),
        "input": call_text.fields(call_text.other_input(found)),
        "output": call_text.fields(_output(workspace, found), printed=True),
        "error": None if found.error is None else terminal_text.styled(found.error),
        "truncated": found.input_truncated or found.output_truncated,
        "overlaps": found.overlaps,
        "reads": _reads(request, workspace, found.id),
    }


def turn(request: Request) -> object:
    found = request.workspace().get_turn(request.number("turn"))
    return {
        "turn": TurnRow.of(found, characters=None),
        "truncated": found.prompt_truncated,
        "last_call": max(found.calls, default=None),
    }


def _reads(request: Request, workspace: avfs.Workspace, number: int) -> object:
    """List a page of what a call read: all with tools' folders folded, or the files in the folder `read_in`."""
    folder, offset = request.path("read_in"), request.number("read_offset")
    paths = workspace.reads(number, paths=[folder] if folder else [])
    rows = list(folded_reads(paths, () if folder else workspace.info().opaque).items())
    listed = [
        ReadView(PagePath.of(path.removesuffix("/")), files if path.endswith("/") else None)
        for path, files in rows[offset : offset + _READS]
    ]
    return {"listed": listed, "files": len(paths), "total": len(rows), "size": _READS}


def _output(workspace: avfs.Workspace, call: avfs.Call) -> object:
    if call.status != avfs.CallStatus.PENDING:
        # A run's timeout is told by its error.
        is_run = call.holder_kind == "run" and isinstance(call.output, dict)
        return {name: part for name, part in call.output.items() if name != "timed_out"} if is_run else call.output
    so_far = workspace.running_output(call.id)
    streams = {"stdout": so_far.stdout, "stderr": so_far.stderr}
    return {name: data.decode(errors="replace") for name, data in streams.items() if data} or None
