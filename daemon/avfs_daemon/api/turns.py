"""Requests with the same id, one at a time."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Turns:
    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._changed = threading.Condition()

    @contextmanager
    def turn(self, request_id: str) -> Iterator[None]:
        if not request_id:
            yield
            return
        with self._changed:
            self._changed.wait_for(lambda: request_id not in self._taken)
            self._taken.add(request_id)
        try:
            yield
        finally:
            with self._changed:
                self._taken.remove(request_id)
                self._changed.notify_all()
