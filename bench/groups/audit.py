"""What logging every file operation costs."""

from collections.abc import Iterator
from functools import partial

from bench import figures, inputs, trees
from bench.harness import Timings, interleave, run, sync_mount
from bench.rig import Rig, set_up


def measure(rig: Rig) -> Iterator[figures.Figure]:
    count = rig.files // 10
    archive, expected = inputs.tar(count), trees.contents(inputs.tree(count))

    def untar(audit: bool, timings: Timings) -> None:
        with set_up(rig.folder, rig.rounds, rig.files) as fresh:
            path = fresh.client.create("untar", audit=audit).path
            with timings.timed():
                run("tar", "-xpf", archive, "-C", path)
                sync_mount(path)
            trees.verify_contents(path, expected)

    # The difference is small beside the noise, so it takes more rounds.
    trials = {"avfs": partial(untar, True), "avfs --no-audit": partial(untar, False)}
    audited, silent = interleave(trials, 3 * rig.rounds, rig.folder)
    yield figures.within(f"Untar with auditing, {count:,} files", audited, silent, at_most=1.1)
