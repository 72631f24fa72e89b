"""A folder of numbered, create-only files, in which the highest number is what counts."""

import re
from contextlib import suppress

from avfs_common.errors import Error
from avfs_daemon.remotes.bucket import Bucket

NUMBER = re.compile(r"[0-9]{16}")
_SHORTCUT = "latest"
_SHORTCUT_EVERY = 8


class NumberedFiles:
    """Finds the last file with a short listing, by way of a note of some recent number."""

    def __init__(self, bucket: Bucket, folder: str) -> None:
        self._bucket = bucket
        self._folder = folder

    def path(self, number: int) -> str:
        return f"{self._folder}/{number:016}"

    def numbers(self, start: int = 0) -> list[int]:
        """List the numbers from `start` on."""
        found = self._bucket.storage.names(self._folder, f"{start - 1:016}" if start > 1 else "")
        return [int(name) for name in found if NUMBER.fullmatch(name)]

    def last(self, known: int | None) -> int:
        """Return the highest number, or 0. `known` is one that was seen before, if the folder has been."""
        start = self._shortcut() if known is None else known
        numbers = self.numbers(start) or (self.numbers() if start > 1 else [])
        return numbers[-1] if numbers else 0

    def create(self, number: int, data: bytes) -> bool:
        """Write a file unless its number is taken, and return whether the number now has these bytes."""
        storage, path = self._bucket.storage, self.path(number)
        # The request may have been repeated because its answer was lost. Sealing makes each writer's bytes its own.
        if not storage.create(path, data) and storage.get(path) != data:
            return False
        if number % _SHORTCUT_EVERY == 0 and not self._bucket.is_old:
            with suppress(Error):
                storage.put(f"{self._folder}/{_SHORTCUT}", b"%016d" % number)
        return True

    def _shortcut(self) -> int:
        if self._bucket.is_old:
            return 0
        noted = (self._bucket.storage.get(f"{self._folder}/{_SHORTCUT}") or b"").decode("latin-1")
        return int(noted) if NUMBER.fullmatch(noted) else 0
