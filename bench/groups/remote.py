"""A remote in a folder on the same disk: what a small push costs, and how soon a lazy pull can be read."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import avfs
from bench import figures, inputs
from bench.harness import Timings, interleave, verify
from bench.rig import Rig


def measure(rig: Rig) -> Iterator[figures.Figure]:
    remote = rig.folder / "remote"
    workspace = rig.client.create("pushed", inputs.tree(rig.files))
    workspace.push(remote.as_uri())
    edited = workspace.path / inputs.EDITED
    sizes, requests = [], []
    for number in range(rig.rounds):
        with edited.open("a") as file:
            file.write(f"# edit {number}\n")
        before = _size(remote)
        pushed = workspace.push()
        verify(0 < pushed.size == _size(remote) - before, "a push reports what the remote gained")
        sizes.append(pushed.size)
        requests.append(pushed.requests)
    work, most = f"Push after a one-file edit, {rig.files:,} files", max(requests)
    yield figures.smaller(work, sizes, under=100 << 10)
    yield figures.Figure(f"{work}: requests", f"{min(requests)} to {most}", "", f"{most}", "at most 6", most <= 6)

    def pull(timings: Timings, *, lazy: bool) -> None:
        with tempfile.TemporaryDirectory(dir=rig.folder) as home, avfs.connect(home=home) as host:
            try:
                # Neither side is charged for the daemon's first mount or its first import of obstore.
                host.create("warm").push((Path(home) / "warm").as_uri())
                with timings.timed():
                    data = (host.pull("pushed", remote.as_uri(), lazy=lazy).path / inputs.EDITED).read_bytes()
                verify(data == edited.read_bytes(), "the pulled file is the pushed one")
            finally:
                host.stop_daemon()

    trials = {"lazy": partial(pull, lazy=True), "full pull": partial(pull, lazy=False)}
    lazy, full = interleave(trials, rig.rounds, rig.folder)
    yield figures.faster(f"Lazy pull and first read, {rig.files:,} files", lazy, full, at_least=10)


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
