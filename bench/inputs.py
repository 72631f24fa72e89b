"""Real files to measure on. They are installed from npm and PyPI once, and kept in bench/.inputs."""

import json
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from bench import trees
from bench.harness import Failure, note, run

CACHE = Path(__file__).resolve().parent / ".inputs"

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
    """That tree, not compressed, so that unpacking it measures the filesystem alone."""

    def pack(archive: Path) -> None:
        run("tar", "-cf", archive, "-C", tree(count), ".")

    return _cached(f"tree-{count}.tar", pack)


def _cached(name: str, make: Callable[[Path], None]) -> Path:
    path = CACHE / name
    if not path.exists():
        note(f"making {path}")
        # Made aside and renamed, so that an interrupted run leaves no half of an input.
        staging = CACHE / f"{name}.partial"
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir(parents=True)
        make(staging / name)
        os.rename(staging / name, path)
        staging.rmdir()
    return path
