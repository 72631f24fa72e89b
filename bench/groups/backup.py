"""Taking a tree in, and the room that its history needs, against restic."""

import os
import random
import shutil
from collections.abc import Iterator
from pathlib import Path

from bench import figures, inputs, trees
from bench.harness import Timings, interleave, run, sync_disk, verify
from bench.rig import Rig, set_up

_CALLS, _FORKS = 100, 20


class _Restic:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._env = os.environ | {
            "RESTIC_REPOSITORY": str(folder / "repository"),
            "RESTIC_CACHE_DIR": str(folder / "cache"),
            "RESTIC_PASSWORD": "bench",
        }
        self.run("init")

    def run(self, *arguments: str | Path) -> bytes:
        return run("restic", "-q", *arguments, env=self._env)

    def size(self) -> int:
        return sum(path.stat().st_size for path in (self.folder / "repository").rglob("*") if path.is_file())


def measure_import(rig: Rig) -> Iterator[figures.Figure]:
    source = inputs.tree(rig.files)
    sample = (source / inputs.EDITED).read_bytes()

    def with_avfs(timings: Timings) -> None:
        trees.warm(source)
        # Leaving this block verifies every object against its id.
        with set_up(rig.folder, rig.rounds, rig.files) as fresh:
            with timings.timed():
                workspace = fresh.client.create("import", source)
            verify((workspace.info().files, workspace.read(inputs.EDITED)) == (rig.files, sample), "all is imported")

    def with_restic(timings: Timings) -> None:
        restic = _Restic(rig.folder / "restic")
        trees.warm(source)
        with timings.timed():
            restic.run("backup", source)
            sync_disk(rig.folder)
        verify(restic.run("dump", "latest", source / inputs.EDITED) == sample, "restic has the file")
        shutil.rmtree(restic.folder)

    ours, theirs = interleave({"avfs": with_avfs, "restic backup": with_restic}, rig.rounds, rig.folder)
    yield figures.within(f"Import of {rig.files:,} files", ours, theirs, at_most=1)


def measure_size(rig: Rig) -> Iterator[figures.Figure]:
    """Each call edits three files and adds one. Each fork starts at one of those states, which restic has already."""
    tree = rig.folder / "tree"
    run("cp", "-a", inputs.tree(rig.files), tree)
    workspace, restic = rig.client.create("sized", tree), _Restic(rig.folder / "restic")
    restic.run("backup", tree)
    sources = [name for name in trees.files(tree) if name.endswith((".js", ".py"))]
    generator = random.Random(0)
    for number in range(1, _CALLS + 1):
        edited = generator.sample(sources, 3)
        with workspace.call("edit", {"paths": edited}):
            for root in (workspace.path, tree):
                for name in edited:
                    (root / name).write_bytes(b"// edit %d\n" % number + (root / name).read_bytes())
                (root / f"note-{number}.txt").write_bytes((root / edited[0]).read_bytes()[::-1])
        restic.run("backup", tree)
        if number % (_CALLS // _FORKS) == 0:
            workspace.fork(f"fork-{number}", mount=False)
    verify(len(workspace.log()) == _CALLS + 1, "every call has its commit")
    ours, theirs = rig.client.status().store_size, restic.size()
    work = f"Store after that import, {_CALLS} calls and {_FORKS} forks"
    yield figures.ratio(
        work, f"{ours / 1e6:.1f} MB", f"restic: {theirs / 1e6:.1f} MB", ours / theirs, "the size", at_most=1.25
    )
