"""Two busy mounts at once, each against itself alone."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from bench import figures, inputs, trees
from bench.harness import Timings, interleave, run, sync_disk, sync_mount
from bench.peers import fuse_overlayfs
from bench.rig import Rig, set_up


def measure(rig: Rig) -> Iterator[figures.Figure]:
    count = rig.files // 10
    archive, expected = inputs.tar(count), trees.contents(inputs.tree(count))

    def untar(ours: bool, mounts: int, timings: Timings) -> None:
        def work(path: Path) -> None:
            run("tar", "-xpf", archive, "-C", path)
            sync_mount(path) if ours else sync_disk(rig.folder)

        with ExitStack() as stack, ThreadPoolExecutor(mounts) as pool:
            if ours:
                client = stack.enter_context(set_up(rig.folder, rig.rounds, rig.files)).client
                paths = [client.create(f"busy-{number}").path for number in range(mounts)]
            else:
                paths = [stack.enter_context(fuse_overlayfs(rig.folder)) for _ in range(mounts)]
            with timings.timed():
                list(pool.map(work, paths))
            for path in paths:
                trees.verify_contents(path, expected)

    trials = {
        f"{name} x{mounts}": partial(untar, name == "avfs", mounts)
        for name in ("avfs", "fuse-overlayfs")
        for mounts in (1, 2)
    }
    one, two, peer_one, peer_two = (timings.median for timings in interleave(trials, rig.rounds, rig.folder))
    yield figures.ratio(
        "Slowdown of untar with two mounts busy",
        f"{two / one:.2f}x ({one:.1f} to {two:.1f} s)",
        f"fuse-overlayfs: {peer_two / peer_one:.2f}x ({peer_one:.1f} to {peer_two:.1f} s)",
        (two / one) / (peer_two / peer_one),
        "the slowdown",
        at_most=1,
    )
