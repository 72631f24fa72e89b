"""Real files to measure on. They are installed from npm and PyPI once, and kept in bench/.inputs."""

import json
import os
import random
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from bench import fleet_remotes, trees
from bench.harness import Failure, note, run
from bench.peers import ShadowGit

CACHE = Path(__file__).resolve().parent / ".inputs"
OWN_REPOSITORY = CACHE.parents[1]

NPM_PACKAGES = {"react-scripts": "5.0.1", "react": "18.3.1", "react-dom": "18.3.1", "date-fns": "4.1.0"}
PYPI_PACKAGES = ["django==5.2", "sympy==1.14.0"]

EDITED = "web/node_modules/express/lib/application.js"
"""A source file that every tree has. Its path leads through the largest folder, which is the hard case."""


def project() -> Path:
    """A React app with its node_modules, and a virtual environment with Django and SymPy."""

    def install(folder: Path) -> None:
        web = folder / "web"
        web.mkdir(parents=True)
        (web / "package.json").write_text(json.dumps({"private": True, "dependencies": NPM_PACKAGES}))
        run("npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", cwd=web)
        run(sys.executable, "-m", "venv", folder / "venv")
        run(folder / "venv/bin/python", "-m", "pip", "install", *PYPI_PACKAGES)

    return _cached("project", install)


def tree(count: int) -> Path:
    """Exactly `count` of the project's files: those nearest to `EDITED` in order of path."""

    def copy(folder: Path) -> None:
        source = project()
        names = list(trees.files(source))
        if len(names) < count:
            raise Failure(f"the project in {source} has {len(names):,} files, fewer than {count:,}")
        start = max(0, min(names.index(EDITED) - count // 2, len(names) - count))
        for name in names[start : start + count]:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(source / name, folder / name, follow_symlinks=False)

    return _cached(f"tree-{count}", copy)


def tar(count: int) -> Path:
    """Return the tree as an uncompressed tar, so that unpacking measures the filesystem alone."""

    def pack(archive: Path) -> None:
        run("tar", "-cf", archive, "-C", tree(count), ".")

    return _cached(f"tree-{count}.tar", pack)


def repository(count: int) -> Path:
    """Return the tree as a packed git repository."""
    return _cached(f"tree-{count}.git", lambda folder: ShadowGit(tree(count), folder))


def npm_app() -> Path:
    """Prepare an npm install: `app` has a package.json and its lock file, and `cache` has the packages."""

    def resolve(folder: Path) -> None:
        app = folder / "app"
        app.mkdir(parents=True)
        dependencies = {"express": "4.21.2", "eslint": "8.57.1", "lodash": "4.17.21", "react-dom": "18.3.1"}
        (app / "package.json").write_text(json.dumps({"private": True, "dependencies": dependencies}))
        # The second time it installs from the lock file, for which it may ask the registry in another way.
        for _ in range(2):
            run("npm", "install", "--no-audit", "--no-fund", "--cache", folder / "cache", cwd=app)
            shutil.rmtree(app / "node_modules")

    return _cached("npm-app", resolve)


def pip() -> tuple[Path, str, str]:
    """A pip that can install into another environment."""
    return (project() / "venv/bin/python", "-m", "pip")


def wheels() -> Path:
    return _cached("wheels", lambda folder: run(*pip(), "download", "-d", folder, PYPI_PACKAGES[0]))


def c_project() -> Path:
    """The C library of the tree-sitter parser, with a Makefile."""

    def unpack(folder: Path) -> None:
        run("npm", "pack", "tree-sitter@0.21.1", cwd=folder.parent)
        run("tar", "-xf", "tree-sitter-0.21.1.tgz", cwd=folder.parent)
        (folder.parent / "package/vendor/tree-sitter/lib").rename(folder)
        (folder / "Makefile").write_text(
            "CFLAGS = -fPIC -Iinclude -Isrc\n"
            "library.so: $(patsubst %.c,%.o,$(filter-out src/lib.c,$(wildcard src/*.c)))\n\t$(CC) -shared -o $@ $^\n"
        )

    return _cached("c-project", unpack)


def mixed_data(size: int) -> Path:
    """Pieces of 1 MiB: two in five from the large tree's tar, and the rest random, as media and archives are."""

    def mix(path: Path) -> None:
        generator = random.Random(0)
        with open(tar(50_000), "rb") as real, open(path, "wb") as file:
            for number in range(size >> 20):
                piece = real.read(1 << 20) if number % 5 in (0, 2) else b""
                file.write(piece + generator.randbytes((1 << 20) - len(piece)))

    return _cached(f"mixed-{size}", mix)


def fleet_remote(size: fleet_remotes.Size, files: int) -> Path:
    """A remote whose template began as a tree of `files` files."""
    return _cached(f"{size.name}-{files}", lambda folder: fleet_remotes.make(folder, tree(files), size))


def _cached(name: str, make: Callable[[Path], object]) -> Path:
    path = CACHE / name
    if not path.exists():
        note(f"making {path}")
        # Made aside and renamed, so that an interrupted run leaves no half of an input.
        staging = CACHE / f"{name}.partial"
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir(parents=True)
        make(staging / name)
        os.rename(staging / name, path)
        shutil.rmtree(staging)
    return path
