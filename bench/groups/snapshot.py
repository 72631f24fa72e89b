"""A checkpoint after a one-file edit: against git, and against the same in a small tree."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import avfs
from bench import figures, inputs
from bench.harness import Timings, interleave, run, sync_disk, verify
from bench.peers import ShadowGit
from bench.rig import Rig

SMALL_TREE = 500


def measure(rig: Rig) -> Iterator[figures.Figure]:
    large = rig.client.create("large", inputs.tree(rig.files))
    small = rig.client.create("small", inputs.tree(SMALL_TREE))
    run("cp", "-a", inputs.tree(rig.files), rig.folder / "tree")
    git = ShadowGit(rig.folder / "tree", rig.folder / "tree.git")

    trials = {
        "avfs": partial(_snapshot, large),
        f"avfs, {SMALL_TREE} files": partial(_snapshot, small),
        "git add and commit": partial(_commit, git),
    }
    in_large, in_small, with_git = interleave(trials, 7 * rig.rounds, rig.folder)
    work = f"Snapshot after one edit, {rig.files:,} files"
    yield figures.faster(work, in_large, with_git, at_least=20)
    yield figures.within(work, in_large, in_small, at_most=1.5)


def _edit(root: Path) -> bytes:
    path = root / inputs.EDITED
    edited = path.read_bytes() + f"// {os.urandom(8).hex()}\n".encode()
    path.write_bytes(edited)
    return edited


def _snapshot(workspace: avfs.Workspace, timings: Timings) -> None:
    edited = _edit(workspace.path)
    # A snapshot is durable when it returns.
    with timings.timed():
        commit = workspace.snapshot()
    verify(workspace.read(inputs.EDITED, revision=commit) == edited, "the snapshot holds the edit")


def _commit(git: ShadowGit, timings: Timings) -> None:
    edited = _edit(git.tree)
    with timings.timed():
        git.commit()
        sync_disk(git.tree)
    verify(git.run("show", f"HEAD:{inputs.EDITED}") == edited, "git's commit holds the edit")
