"""Generate the Python code for the .proto files, or with --check, fail if what is committed is out of date."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent / "proto"
PACKAGE = Path("avfs_proto/v1")


def generate(target: Path) -> None:
    sources = sorted(str(path.relative_to(ROOT)) for path in (ROOT / PACKAGE).glob("*.proto"))
    outputs = [f"--{plugin}_out={target}" for plugin in ("python", "grpc_python", "mypy", "mypy_grpc")]
    # protoc finds the mypy plugins on PATH.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    subprocess.run(
        [
            sys.executable,
            "-m",
            "grpc_tools.protoc",
            "-I.",
            *outputs,
            "--mypy_opt=quiet",
            "--mypy_grpc_opt=quiet",
            *sources,
        ],
        cwd=ROOT,
        env=os.environ | {"PATH": path},
        check=True,
    )


def generated(root: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in (root / PACKAGE).glob("*_pb2*.py*")}


def main() -> None:
    if sys.argv[1:] != ["--check"]:
        for name in generated(ROOT):
            (ROOT / PACKAGE / name).unlink()
        generate(ROOT)
        return
    with tempfile.TemporaryDirectory() as folder:
        generate(Path(folder))
        stale = {name for name, _ in generated(ROOT).items() ^ generated(Path(folder)).items()}
    if stale:
        sys.exit(f"out of date: {', '.join(sorted(stale))}\nrun: make proto")


if __name__ == "__main__":
    main()
