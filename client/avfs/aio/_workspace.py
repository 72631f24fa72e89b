"""`avfs.Workspace` for asyncio."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from avfs._api.current_turn import inside_turn
from avfs._api.turns import Turn
from avfs._api.workspace import Workspace as Blocking
from avfs._asyncio_twins import converting_twin, entering_twin, iterating_twin, on_thread, twin


def wrapped(workspace: Blocking) -> "Workspace":
    return Workspace(workspace)


def all_wrapped(workspaces: list[Blocking]) -> "list[Workspace]":
    return [Workspace(workspace) for workspace in workspaces]


class Workspace:
    """As `avfs.Workspace`. No property waits, so `head` is a coroutine."""

    def __init__(self, blocking: Blocking) -> None:
        self._blocking = blocking

    @property
    def name(self) -> str:
        return self._blocking.name

    @property
    def notices(self) -> tuple[str, ...]:
        return self._blocking.notices

    @property
    def path(self) -> Path:
        """The last known mount point. `await info()` learns of another client's mount or unmount."""
        return self._blocking._mount_point(self._blocking._known)

    async def head(self) -> str:
        return await on_thread(lambda: self._blocking.head)

    @asynccontextmanager
    async def turn(
        self, prompt: str | None = None, *, agent: str | None = None, conversation: str | None = None
    ) -> AsyncIterator[Turn]:
        """Log the `async with` block as one turn, with the calls of the tasks that start inside it."""
        async with entering_twin(Blocking._held_turn)(self, prompt, agent, conversation) as turn:
            # Set here, because a twin's thread has only a copy of this task's context.
            with inside_turn(self._blocking, turn.id):
                yield turn

    def __repr__(self) -> str:
        return f"<avfs.aio.Workspace {self.name}>"

    # Written by scripts/generate_twins.py. A method that is defined above gets no line here.
    apply = twin(Blocking.apply)
    apply_branch = twin(Blocking.apply_branch)
    begin_call = twin(Blocking.begin_call)
    begin_turn = twin(Blocking.begin_turn)
    bisect = twin(Blocking.bisect)
    blame = twin(Blocking.blame)
    call = entering_twin(Blocking.call)
    cat = twin(Blocking.cat)
    chmod = twin(Blocking.chmod)
    delete = twin(Blocking.delete)
    diff = twin(Blocking.diff)
    diff_page = twin(Blocking.diff_page)
    diff_unapplied = twin(Blocking.diff_unapplied)
    download = twin(Blocking.download)
    edit = entering_twin(Blocking.edit)
    end_call = twin(Blocking.end_call)
    end_turn = twin(Blocking.end_turn)
    events = twin(Blocking.events)
    export = twin(Blocking.export)
    follow_events = iterating_twin(Blocking.follow_events)
    follow_journal = iterating_twin(Blocking.follow_journal)
    follow_timeline = iterating_twin(Blocking.follow_timeline)
    forget_remote = twin(Blocking.forget_remote)
    fork = converting_twin(Blocking.fork, wrapped)
    fork_many = converting_twin(Blocking.fork_many, all_wrapped)
    forward_port = entering_twin(Blocking.forward_port)
    get_call = twin(Blocking.get_call)
    get_turn = twin(Blocking.get_turn)
    info = twin(Blocking.info)
    iter_diff = iterating_twin(Blocking.iter_diff)
    iter_events = iterating_twin(Blocking.iter_events)
    iter_journal = iterating_twin(Blocking.iter_journal)
    iter_log = iterating_twin(Blocking.iter_log)
    iter_read = iterating_twin(Blocking.iter_read)
    journal = twin(Blocking.journal)
    kv_delete = twin(Blocking.kv_delete)
    kv_get = twin(Blocking.kv_get)
    kv_list = twin(Blocking.kv_list)
    kv_set = twin(Blocking.kv_set)
    log = twin(Blocking.log)
    ls = twin(Blocking.ls)
    merge = twin(Blocking.merge)
    merge_remote = twin(Blocking.merge_remote)
    mkdir = twin(Blocking.mkdir)
    mount = twin(Blocking.mount)
    mv = twin(Blocking.mv)
    process_output = twin(Blocking.process_output)
    processes = twin(Blocking.processes)
    push = twin(Blocking.push)
    query = twin(Blocking.query)
    read = twin(Blocking.read)
    reads = twin(Blocking.reads)
    refresh = twin(Blocking.refresh)
    release = twin(Blocking.release)
    remote = twin(Blocking.remote)
    report_output = twin(Blocking.report_output)
    restore = twin(Blocking.restore)
    rm = twin(Blocking.rm)
    run = twin(Blocking.run)
    run_detached = twin(Blocking.run_detached)
    running_output = twin(Blocking.running_output)
    sandbox = twin(Blocking.sandbox)
    show = twin(Blocking.show)
    snapshot = twin(Blocking.snapshot)
    snapshot_names = twin(Blocking.snapshot_names)
    start_sandbox = twin(Blocking.start_sandbox)
    stat = twin(Blocking.stat)
    status = twin(Blocking.status)
    stop_processes = twin(Blocking.stop_processes)
    stop_sandbox = twin(Blocking.stop_sandbox)
    symlink = twin(Blocking.symlink)
    timeline = twin(Blocking.timeline)
    tool_names = twin(Blocking.tool_names)
    trace = twin(Blocking.trace)
    try_each = twin(Blocking.try_each)
    turns = twin(Blocking.turns)
    unapplied = twin(Blocking.unapplied)
    unapplied_page = twin(Blocking.unapplied_page)
    undo = twin(Blocking.undo)
    undo_apply = twin(Blocking.undo_apply)
    undo_turn = twin(Blocking.undo_turn)
    undone_calls = twin(Blocking.undone_calls)
    unmount = twin(Blocking.unmount)
    upload = twin(Blocking.upload)
    version = twin(Blocking.version)
    write = twin(Blocking.write)
