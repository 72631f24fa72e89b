"""Whether cost follows the change: the same work in a small workspace, and in ones that are huge in one way."""

import itertools
import os
from collections.abc import Callable, Iterator
from functools import partial

import avfs
from bench import figures, inputs, synthetic
from bench.groups.checkpoints import edit, snapshot_after_edit
from bench.harness import Timings, Trial, interleave, verify
from bench.rig import Rig

_fork_numbers = itertools.count()


def measure(rig: Rig) -> Iterator[figures.Figure]:
    files, commits = rig.scaled(1_000_000), rig.scaled(100_000)
    sizes = {
        "1,000 files, 100 commits": (1000, 100),
        f"{files:,} files": (files, 100),
        f"{commits:,} commits": (1000, commits),
    }
    workspaces = {
        name: synthetic.workspace(rig, f"w{index}", *size) for index, (name, size) in enumerate(sizes.items())
    }
    works: dict[str, Callable[[avfs.Workspace, Timings], None]] = {
        "Snapshot": lambda workspace, timings: snapshot_after_edit(workspace, synthetic.EDITED, timings),
        "Fork": _fork,
        "Diff": _diff,
        "Mount": _mount,
    }
    for work, trial in works.items():
        trials = {name: partial(trial, workspace) for name, workspace in workspaces.items()}
        small, *huge = interleave(trials, 7 * rig.rounds, rig.folder)
        for timings in huge:
            yield figures.within(f"{work} at {timings.name}", timings, small, at_most=1.5)
    yield from _huge_things(rig)


def _fork(workspace: avfs.Workspace, timings: Timings) -> None:
    with timings.timed():
        fork = workspace.fork(f"fork-{next(_fork_numbers)}", mount=False)
    verify(fork.head == workspace.head, "the fork has its parent's head")


def _diff(workspace: avfs.Workspace, timings: Timings) -> None:
    before = workspace.head
    edit(workspace.path / synthetic.EDITED)
    after = workspace.snapshot()
    with timings.timed():
        changes = workspace.diff(before, after)
    verify([change.path for change in changes] == [synthetic.EDITED], "the diff has the edit")


def _mount(workspace: avfs.Workspace, timings: Timings) -> None:
    workspace.unmount()
    with timings.timed():
        content = (workspace.mount() / synthetic.EDITED).read_bytes()
    verify(content == workspace.read(synthetic.EDITED), "the mount shows the file")


def _huge_things(rig: Rig) -> Iterator[figures.Figure]:
    entries, size = rig.scaled(100_000), rig.scaled(4 << 30)
    small = rig.client.create("small", inputs.tree(500))
    wide = synthetic.workspace(rig, "wide", entries, 1, per_folder=entries)
    long = rig.client.create("long")
    synthetic.write_file(long.path / "long", size)
    long.snapshot()

    def change_a_page(timings: Timings) -> None:
        page, offset = os.urandom(4096), int.from_bytes(os.urandom(8)) % (size - 4096)
        with open(long.path / "long", "r+b", buffering=0) as file:
            os.pwrite(file.fileno(), page, offset)
        with timings.timed():
            commit = long.snapshot()
        verify(long.read("long", revision=commit, offset=offset, length=4096) == page, "the snapshot holds the page")

    trials: dict[str, Trial] = {
        "a one-file snapshot": partial(snapshot_after_edit, small, inputs.EDITED),
        f"one edit in a folder of {entries:,}": partial(snapshot_after_edit, wide, synthetic.EDITED),
        f"4 KiB changed in {size >> 20:,} MiB": change_a_page,
    }
    usual, *huge = interleave(trials, 7 * rig.rounds, rig.folder)
    for timings in huge:
        yield figures.within(f"Snapshot after {timings.name}", timings, usual, at_most=5)
