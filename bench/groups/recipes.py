"""A second workspace with its dependencies installed: `up` against `npm install` from a warm cache."""

import os
import shutil
import sys
from collections.abc import Iterator

from bench import figures, inputs, trees
from bench.harness import Timings, interleave, run, sync_disk, sync_mount, verify
from bench.rig import Rig

_INSTALL = ("npm", "install", "--offline", "--no-audit", "--no-fund")


def measure(rig: Rig) -> Iterator[figures.Figure]:
    given, home, app = inputs.npm_app(), rig.folder / "avfs", rig.folder / "app"
    shutil.copytree(given / "app", app)
    shutil.copytree(given / "cache", cache := home / "cache/npm")
    (app / "avfs.toml").write_text(f'setup = "{" ".join(_INSTALL)}"\nshared_cache = true\n')
    first = rig.client.up("first", app)
    run("node", "-e", "require('express')", cwd=first.path)
    packages = sorted(os.listdir(first.path / "node_modules"))

    def check(name: str) -> None:
        made = rig.client.workspace(name)
        verify(made.info().forked_from == first.info().forked_from, "the setup did not run again")
        verify(not made.diff(first), "it has what the first has")
        made.unmount()

    def through_sdk(timings: Timings) -> None:
        with timings.timed():
            path = rig.client.up(name := f"sdk-{len(timings.seconds)}", app).path
            found = sorted(os.listdir(path / "node_modules"))
            sync_mount(path)
        verify(found == packages, "the packages are there")
        check(name)

    def through_cli(timings: Timings) -> None:
        name = f"cli-{len(timings.seconds)}"
        with timings.timed():
            run(sys.executable, "-m", "avfs", "up", name, cwd=app, env=os.environ | {"AVFS_HOME": str(home)})
        check(name)

    def install(timings: Timings) -> None:
        shutil.copytree(given / "app", target := rig.folder / "installed")
        trees.warm(cache)
        with timings.timed():
            run(*_INSTALL, "--cache", cache, cwd=target)
            sync_disk(target)
        verify(sorted(os.listdir(target / "node_modules")) == packages, "npm installs the same packages")
        shutil.rmtree(target)

    trials = {"SDK": through_sdk, "CLI": through_cli, "npm install": install}
    sdk, cli, npm = interleave(trials, rig.rounds, rig.folder)
    yield figures.faster("A second `up`, through the SDK", sdk, npm, at_least=20)
    yield figures.faster("A second `up`, as a command", cli, npm, at_least=20)
