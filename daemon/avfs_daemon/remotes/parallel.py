"""Making several requests of a remote at once."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

A = TypeVar("A")
B = TypeVar("B")


def in_parallel(work: Callable[[A], B], items: Iterable[A], width: int = 16) -> Iterator[B]:
    """Map `work` over items on threads, and yield the results in order.

    Items are taken only as results are consumed, which bounds the memory that both hold.
    """
    with ThreadPoolExecutor(width, thread_name_prefix="remote") as pool:
        running: deque[Future[B]] = deque()
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) >= width:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
