"""How long each view of `avfs ui` takes to open in Chromium, from loading its address to the painted content."""

import json
import threading
import time
from collections.abc import Iterator
from functools import partial
from stat import S_IFREG

from msgspec.structs import replace

from avfs.ui.server import Server
from avfs_store.history import calls, commits, turns, workspaces
from avfs_store.history.calls import Call, Status
from avfs_store.history.commits import Commit, State
from avfs_store.history.turns import Turn
from avfs_store.records import events
from avfs_store.records.events import Event
from avfs_store.tree import edits, file_writer
from avfs_store.tree.entries import Entry
from bench import figures, synthetic
from bench.harness import Timings, interleave
from bench.rig import Rig

_CALLS_IN_A_TURN = 20


def measure(rig: Rig) -> Iterator[figures.Figure]:
    from bench.browser import chromium  # The other groups run without Playwright.

    count, files = rig.scaled(100_000), rig.scaled(20_000)
    _busy(rig, "busy", count)
    wide = synthetic.workspace(rig, "wide", files, 1)
    wide.unmount()
    start = wide.log()[-1].id
    wide.fork("wide-fork", revision=start, mount=False).merge(wide)
    busy, large = f"at {count:,} calls", f"of {files:,} files"
    views = {
        f"Workspaces {busy}": ("", ".overview .row"),
        f"Timeline {busy}": ("busy/timeline", ".call .chip"),
        f"An early call {busy}": ("busy/timeline?before=50&call=7", ".plus"),
        f"Search with one early match {busy}": ("busy/timeline?q=step+7.", ".call"),
        f"Search with no match {busy}": ("busy/timeline?q=nowhere", ".calls .empty"),
        f"The tool filter's choices {busy}": ("busy/timeline", "option[value=Setup]"),
        f"A link to an early call {busy}": ("busy/timeline?call=7", ".call[aria-current]"),
        f"A turn of {_CALLS_IN_A_TURN} calls {busy}": ("busy/timeline?turn=2", ".plus"),
        f"History {busy}": ("busy/history", ".history .chip"),
        f"Files {busy}": ("busy/files?rev=@call:7&path=count.py", ".code"),
        f"Blame {busy}": ("busy/files?path=count.py&blame=1", ".origin"),
        f"A file's history {busy}": ("busy/history?path=count.py", ".history .row"),
        f"Blame of an old file {busy}": ("busy/files?path=old.py&blame=1", ".origin"),
        f"An old file's history {busy}": ("busy/history?path=old.py", "#view .empty"),
        f"A commit {busy}": ("busy/compare?new=@call:7", ".commit"),
        f"State {busy}": ("busy/keys", "#view .empty"),
        f"Diff {large}": ("wide/compare?new=@head", ".plus"),
        f"Last page of a diff {large}": (f"wide/compare?new=@head&split=1&offset={files - 10}", ".plus"),
        f"Review {busy}": ("busy/review", "#view :is(.change, .empty)"),
        f"Sandbox {busy}": ("busy/sandbox", "#view :is(.card, .empty)"),
        f"Review {large}": ("wide/review", ".change"),
        f"Forks with a diff {large}": ("wide/forks", ".forks .kind"),
    }
    with Server(rig.client) as server, chromium() as browser:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page = browser.new_page()
        page.goto(server.url)
        page.wait_for_selector(".overview")
        # They are fetched once for each launch, behind a list that is already shown.
        with (merges := Timings("merges")).timed():
            page.evaluate(_PAINTED, "path.merge")

        def visit(view: str, content: str, timings: Timings) -> None:
            page.goto("about:blank")
            with timings.timed():
                page.goto(f"{server.origin}/#/{view}", wait_until="commit")
                page.evaluate(_PAINTED, content)

        # Whatever the daemon works out only once, a median would hide.
        visit(*views[f"Review {busy}"], first_review := Timings(f"Review, first after the daemon's start, {busy}"))
        trials = {name: partial(visit, *view) for name, view in views.items()}
        results = interleave(trials, rig.rounds, rig.folder)
        server.shutdown()
    for timings in (*results, first_review):
        yield figures.quicker(f"Page: {timings.name}", timings, under=1)
    yield figures.quicker(f"Page: merge lines after launch {busy}", merges, under=1)


# Playwright's own waiting looks ever more rarely, which would add up to half a second.
_PAINTED = """async (content) => {
    while (!document.querySelector(content)) {
        if (performance.now() > 60000) throw new Error(`no ${content} in: ${document.body.innerText}`);
        await new Promise((done) => setTimeout(done, 10));
    }
    await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
}"""


def _busy(rig: Rig, name: str, count: int) -> None:
    """Each call rewrites one file, and has its commit, its events and a turn."""
    rig.client.create(name, mount=False)
    with synthetic.writing(rig, name) as (writer, record, pointer):
        blank = Entry(b"", S_IFREG | 0o644, 0, time.time_ns(), time.time_ns())
        state, head, made = pointer.state, pointer.head, []
        for number in range(1, count + 1):
            now, file = time.time_ns(), file_writer.with_bytes(writer, blank, b"count = %d\n" % number)
            written = {b"count.py": file} | ({b"old.py": file} if number == 1 else {})
            state = State(edits.apply(writer, state.root, written, now))
            commit = Commit(state, (head,), number, now, "", "call", record.id, name, number, "Bash")
            before, head = head, commits.store(writer, commit)
            texts = json.dumps({"command": f"make step {number}."}), json.dumps("a line of its output\n" * 10)
            tool, turn = "Setup" if number == 1 else "Bash", (number - 1) // _CALLS_IN_A_TURN + 1
            made.append(Call(number, tool, Status.SUCCESS, now, before, head, now + 10**6, *texts, turn=turn))
        with writer.commit() as txn:
            for call in made[::_CALLS_IN_A_TURN]:
                prompt = f"Go on with part {call.turn} of the plan"
                turns.put(txn, record.id, Turn(call.turn, call.started, call.ended, "claude", prompt=prompt))
            for call in made:
                calls.put(txn, record.id, call)
                for kinds in (["call-begin"], ["write", "call-end"]):
                    events.append(txn, record, [Event(call.started, kind, call.number) for kind in kinds])
            workspaces.set_pointer(txn, record, replace(pointer, head=head, state=state, calls=count))
