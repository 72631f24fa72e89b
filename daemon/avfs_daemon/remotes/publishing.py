"""Changing a workspace in a remote, safely beside other hosts and collections. docs/packs.md has the argument.

A change starts from a `View`, and counts only if the remote's generation has lasted until after its last request.
"""

import random
import time
from collections.abc import Iterator

from avfs_common.errors import Unavailable
from avfs_daemon.remotes.finder import Finder
from avfs_daemon.remotes.pointers import Pointers, Published, RemotePointer
from avfs_store.packs.frames import VERSION

_ATTEMPTS = 30
_PAUSE_SECONDS = 0.02


class View:
    """A remote's generation, and the newest pointer of one workspace as it was after that had been read."""

    def __init__(self, finder: Finder, name: str, known: int = 0) -> None:
        self.finder = finder
        self.pointers = Pointers(finder.bucket, name)
        self.generation = finder.generation()
        self.pointer = self.pointers.newest(known)
        if self.pointer.first and finder.bucket.is_old:
            finder.bucket.version = VERSION  # It has been upgraded since it was opened.
            self.generation = finder.generation()
            self.pointer = self.pointers.newest(known)
        self.current = self.pointer.current
        if self.current:
            finder.add_hints(self.current.hints)

    @property
    def needs_logs(self) -> bool:
        """Whether the workspace is still in format 1, in a remote that has been upgraded."""
        return bool(self.current and not self.current.has_logs and not self.finder.bucket.is_old)

    @property
    def push_number(self) -> int:
        """The number that a push from this view gets."""
        return self.pointer.number + (1 if self.finder.bucket.is_old else 2)

    def required(self) -> Published:
        if self.current is None:
            raise self.pointers.absence()
        return self.current

    def push(self, published: Published) -> bool:
        """Publish what refers to new objects. False means that it may or may not count: look again."""
        if not self.finder.bucket.is_old and not (self._append(self.current, published) and self.no_pack_was_doomed()):
            return False
        return self.set(published)

    def set(self, published: Published | None) -> bool:
        """Publish what needs no object that the newest pointer does not keep. False is as for `push`."""
        return self._append(published, None) and self.no_pointer_was_deleted()

    def no_pack_was_doomed(self) -> bool:
        """Check, after a proposal, that each collection either was heeded by this push or will heed it.

        A push leaves out what some pack has. A collection that had not seen the proposal could delete that pack.
        """
        return self.has_lasted()

    def no_pointer_was_deleted(self) -> bool:
        """Check, after creating a pointer, that its number was free because it is new.

        A collection deletes old pointers. A writer that has stalled meanwhile could create one of them again.
        """
        return self.has_lasted()

    def has_lasted(self) -> bool:
        return self.finder.has_lasted(self.generation)

    def _append(self, current: Published | None, proposed: Published | None) -> bool:
        last = self.pointer
        first = 0 if self.finder.bucket.is_old else last.first or last.number + 1
        self.pointer = RemotePointer(last.name, last.number + 1, current, proposed, first)
        return self.pointers.create(self.pointer)


def views(finder: Finder, name: str, known: int = 0) -> Iterator[View]:
    """Yield a fresh view for each attempt at a change, and raise once there have been too many."""
    for attempt in range(_ATTEMPTS):
        if attempt > 1:
            time.sleep(random.uniform(0, _PAUSE_SECONDS * attempt))
        yield View(finder, name, known)
    raise Unavailable(
        f"other hosts changed {name} or collected {finder.bucket.url} each time that this one tried", "try again"
    )
