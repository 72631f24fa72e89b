"""Writing many small files through a mount, against a FUSE filesystem in C."""

from collections.abc import Iterator

from bench import figures, inputs, trees
from bench.harness import Timings, interleave, run, sync_disk, sync_mount
from bench.peers import fuse_overlayfs
from bench.rig import Rig, set_up


def measure(rig: Rig) -> Iterator[figures.Figure]:
    archive = inputs.tar(rig.files)
    expected = trees.contents(inputs.tree(rig.files))

    def into_avfs(timings: Timings) -> None:
        # A new store each round, or all but the first would find their chunks stored already.
        with set_up(rig.folder, rig.rounds, rig.files) as fresh:
            workspace = fresh.client.create("untar")
            with timings.timed():
                run("tar", "-xpf", archive, "-C", workspace.path)
                sync_mount(workspace.path)
            # After a remount the bytes come from the store, not from the kernel's cache.
            workspace.unmount()
            trees.verify_contents(workspace.mount(), expected)

    def into_overlay(timings: Timings) -> None:
        with fuse_overlayfs(rig.folder) as mount:
            with timings.timed():
                run("tar", "-xpf", archive, "-C", mount)
                sync_disk(rig.folder)
            trees.verify_contents(mount, expected)

    ours, overlay = interleave({"avfs": into_avfs, "fuse-overlayfs": into_overlay}, rig.rounds, rig.folder)
    yield figures.within(f"Untar into a mount, {rig.files:,} files", ours, overlay, at_most=2)
