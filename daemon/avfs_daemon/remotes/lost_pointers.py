"""Noticing that a workspace's newest pointer is lost or damaged, and putting an empty one in its place.

Until then nobody knows what the workspace needs, so no collection can run.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress

from avfs_common.errors import Damaged, Unavailable
from avfs_daemon.remotes.finder import Finder
from avfs_daemon.remotes.pointers import Pointers, RemotePointer


def vanished(census: Mapping[str, int], newest: Iterable[RemotePointer]) -> list[str]:
    """Return the workspaces of a census that are left with only the pointers which a collection always keeps."""
    found = {pointer.name: pointer for pointer in newest}

    def is_gone(pointer: RemotePointer | None, number: int) -> bool:
        return pointer is None or (pointer.number < number and not 0 < pointer.first < pointer.number)

    return [name for name, number in census.items() if is_gone(found.get(name), number)]


def replace_any(finder: Finder, name: str) -> bool:
    """Delete a workspace if its newest pointer is lost or damaged, and return whether it was."""
    pointers, generation = Pointers(finder.bucket, name), finder.generation()
    census, numbers = finder.generations.workspaces(generation), pointers.files.numbers()
    with suppress(Damaged):
        if name not in vanished(census, [pointers.newest()]):
            return False
    _append_empty(pointers, numbers, 0)
    return True


def replace_own(finder: Finder, name: str, known: int, owner: bytes) -> bool:
    """As `replace_any`, for an owner whose last pointer was `known`. Nothing that another host wrote is replaced."""
    pointers = Pointers(finder.bucket, name)
    numbers = pointers.files.numbers()
    if not numbers or numbers[-1] > known:
        return False
    with suppress(Damaged):
        left = pointers.read(numbers[-1])
        if left is None or left.number == known or (left.current and left.current.owner != owner):
            return False
    _append_empty(pointers, numbers, known)
    return True


def _append_empty(pointers: Pointers, numbers: list[int], known: int) -> None:
    """Write a pointer without a state after `numbers`, which were listed before the loss was seen."""
    first = max(numbers, default=1)
    for number in reversed(numbers):
        with suppress(Damaged):
            if sound := pointers.read(number):
                first = sound.first or number + 1
                break
    if not pointers.create(RemotePointer(pointers.name, max(*numbers, first, known) + 1, first=first)):
        raise Unavailable(f"another host has changed {pointers.name} meanwhile", "try again")
