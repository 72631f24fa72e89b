"""A second copy of a tree, ready to work in: its time against `cp -a`, and its room in the store."""

import os
import shutil
from collections.abc import Iterator

from bench import figures, inputs, trees
from bench.harness import Timings, interleave, run, sync_disk, sync_mount, verify
from bench.rig import Rig


def measure(rig: Rig) -> Iterator[figures.Figure]:
    source = inputs.tree(rig.files)
    expected = trees.contents(source)
    empty = rig.store_bytes()
    parent = rig.client.create("parent", source)
    verify(rig.store_bytes() > empty, "the measure of the store sees an import")
    growth: list[int] = []

    def fork(timings: Timings) -> None:
        before = rig.store_bytes()
        with timings.timed():
            child = parent.fork(f"fork-{len(growth)}")
            os.listdir(child.path)
            sync_mount(child.path)
        growth.append(rig.store_bytes() - before)
        trees.verify_contents(child.path, expected)
        # Not deleted: the next fork would fill the room that this one left.
        child.unmount()

    def copy(timings: Timings) -> None:
        target = rig.folder / "copy"
        with timings.timed():
            run("cp", "-a", source, target)
            sync_disk(target)
        trees.verify_contents(target, expected)
        shutil.rmtree(target)

    forking, copying = interleave({"avfs": fork, "cp -a": copy}, rig.rounds, rig.folder)
    yield figures.faster(f"Mounted fork, {rig.files:,} files", forking, copying, at_least=20)
    yield figures.smaller("Store pages that a fork adds", growth, under=64 << 10)
