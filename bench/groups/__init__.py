"""One module for each group of measurements. Each has `measure(rig)`, which yields figures, and is listed here."""

from collections.abc import Callable, Iterator

from bench.figures import Figure
from bench.groups import fork, snapshot, untar
from bench.rig import Rig

GROUPS: dict[str, Callable[[Rig], Iterator[Figure]]] = {
    "snapshot": snapshot.measure,
    "fork": fork.measure,
    "untar": untar.measure,
}
