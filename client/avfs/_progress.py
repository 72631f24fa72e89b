"""How long work tells its caller that it is moving."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Progress:
    done: int
    """Entries imported, or objects checked."""
    total: int | None = None
    size: int = 0
    """Bytes moved."""


OnProgress = Callable[[Progress], object]
