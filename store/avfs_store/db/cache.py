"""A bounded cache that threads can share without a lock."""

from time import monotonic
from typing import Generic, TypeVar

V = TypeVar("V")

# Every save supersedes some pages. Without an age limit they would take hours to fill each worker's cache.
_GENERATION_SECONDS = 20


class Cache(Generic[V]):
    """A cache in two generations, which approximates least-recently-used eviction.

    When the young generation is full or aged, it replaces the old one. A hit in the old one moves the value back.
    """

    def __init__(self, capacity: int, *, ages: bool = True) -> None:
        self._ages = ages
        self._generation_size = capacity // 2
        self._young: dict[bytes, tuple[V, int]] = {}
        self._old: dict[bytes, tuple[V, int]] = {}
        self._size = 0
        self._ages_at = monotonic() + _GENERATION_SECONDS

    def get(self, key: bytes) -> V | None:
        found = self._young.get(key)
        if found is None:
            found = self._old.get(key)
            if found is None:
                return None
            self.put(key, *found)
        return found[0]

    def put(self, key: bytes, value: V, size: int) -> None:
        now = monotonic()
        if self._size >= self._generation_size or (self._ages and now >= self._ages_at):
            self._old, self._young, self._size = self._young, {}, 0
            self._ages_at = now + _GENERATION_SECONDS
        self._young[key] = (value, size)
        self._size += size

    def discard(self, key: bytes) -> None:
        self._old.pop(key, None)
        self._young.pop(key, None)

    def clear(self) -> None:
        self._old, self._young, self._size = {}, {}, 0
