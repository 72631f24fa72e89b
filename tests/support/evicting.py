"""Workspaces with random files in a file:// remote, for the tests of eviction."""

import random
from contextlib import contextmanager
from pathlib import Path

from tests.support.changed_python import starting_with

SIZE = 100_000

_GATE = """
import os, pkgutil, sys, time
if any("avfs_daemon" in word for word in sys.orig_argv):
    owner = pkgutil.resolve_name({owner!r})
    original = getattr(owner, {name!r})

    def gated(*arguments, **options):
        with open({reached!r}, "a") as file:
            file.write("x")
        while not os.path.exists({opened!r}):
            time.sleep(0.01)
        return original(*arguments, **options)

    setattr(owner, {name!r}, gated)
"""


class Gate:
    """A place in the daemon's code at which each thread is counted, and waits until the gate is opened."""

    def __init__(self, folder):
        self.reached, self.opened = folder / "reached", folder / "opened"

    def arrivals(self):
        return self.reached.stat().st_size if self.reached.exists() else 0

    def open(self):
        self.opened.touch()


@contextmanager
def gated(daemon, function):
    """Start a daemon with a gate before a function, which is named as `module:name` or `module:Class.name`."""
    gate, (owner, _, name) = Gate(daemon.folder), function.replace(":", ".").rpartition(".")
    with starting_with(_GATE.format(owner=owner, name=name, reached=str(gate.reached), opened=str(gate.opened))) as env:
        daemon.run("daemon", "start", env=env)
        try:
            yield gate
        finally:
            gate.open()


def fill(ws, prefix="", count=3):
    """Write and snapshot some files of random bytes, and return them."""
    files = {f"{prefix}{number}": random.randbytes(SIZE) for number in range(count)}
    with ws.edit() as edit:
        for name, data in files.items():
            edit.write(name, data)
    ws.snapshot()
    return files


def pushed(client, place, name="ws"):
    ws = client.create(name, mount=False)
    files = fill(ws)
    ws.push(place.url)
    return ws, files


def contents(ws, commit=None):
    return {entry.name: ws.read(entry.name, commit) for entry in ws.ls("", commit)}


def folder_of(place):
    return Path(place.url.removeprefix("file://"))


def take_away(folder):
    """Make a remote vanish in one step. Deleting its files would race with a daemon that is renewing its pins there."""
    folder.rename(folder.with_name(f"{folder.name}-taken-away"))


def packed_bytes(place):
    return sum(pack.stat().st_size for pack in folder_of(place).glob("packs/*"))


def configure(daemon, text):
    Path(daemon.home.config).write_text(text)
