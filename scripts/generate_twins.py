"""Write the asyncio twin of every public SDK method into `avfs.aio`, or with --check, fail if one is out of date.

The twins are lines of source, and are not made at import time, so that type checkers and editors see them.
"""

import ast
import inspect
import re
import sys
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path

AIO = Path(__file__).resolve().parent.parent / "client/avfs/aio"

_HEADING = "    # Written by scripts/generate_twins.py. A method that is defined above gets no line here.\n"
_CONVERTERS = {"Workspace": "wrapped", "list[Workspace]": "all_wrapped"}


def regenerated(path: Path) -> str:
    """Return a module's source with the twins of each class written afresh.

    `aio/memory.py` holds the twins of `avfs.memory`'s classes, and a private module those of `avfs`'s.
    """
    source = path.read_text()
    lines = source.splitlines(keepends=True)
    is_private = path.name.startswith("_")
    for node in reversed(ast.parse(source).body):
        if not isinstance(node, ast.ClassDef):
            continue
        blocking = getattr(import_module("avfs" if is_private else f"avfs.{path.stem}"), node.name)
        methods = [member for member in node.body if isinstance(member, ast.FunctionDef | ast.AsyncFunctionDef)]
        owner = "Blocking" if is_private else f"{path.stem}.{node.name}"
        twins = _twins(blocking, owner, skipped={method.name for method in methods})
        lines[methods[-1].end_lineno : node.end_lineno] = ["\n", _HEADING, *twins]
    return "".join(lines)


def _twins(blocking: type, owner: str, skipped: set[str]) -> Iterator[str]:
    for name, method in inspect.getmembers(blocking, inspect.isfunction):
        if not name.startswith("_") and name not in skipped:
            yield f"    {name} = {_twin(method, f'{owner}.{name}')}\n"


def _twin(method: Callable[..., object], reference: str) -> str:
    """Choose the function of `avfs._asyncio_twins` that suits what the method returns."""
    annotation = inspect.signature(method).return_annotation
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    returned = re.sub(r"""\b(\w+\.)+|['"]""", "", text).replace("Self", "Workspace")
    if returned not in _CONVERTERS and re.search(r"\bWorkspace\b", returned):
        sys.exit(f"{reference} would give a blocking Workspace in its {returned}: write its twin by hand")
    if returned.startswith(("Iterator[", "Generator[")):
        is_context_manager = inspect.unwrap(method) is not method and not inspect.isgeneratorfunction(method)
        return f"{'entering' if is_context_manager else 'iterating'}_twin({reference})"
    if returned in _CONVERTERS:
        return f"converting_twin({reference}, {_CONVERTERS[returned]})"
    return f"twin({reference})"


def stale() -> dict[Path, str]:
    """Return the new source of each module whose twins are out of date."""
    return {path: source for path in sorted(AIO.glob("*.py")) if (source := regenerated(path)) != path.read_text()}


def main() -> None:
    changes = stale()
    if sys.argv[1:] != ["--check"]:
        for path, source in changes.items():
            path.write_text(source)
    elif changes:
        sys.exit(f"out of date: {', '.join(path.name for path in changes)}\nrun: python scripts/generate_twins.py")


if __name__ == "__main__":
    main()
