"""The simulation of hosts and collectors on one bucket, with one seed after another."""

import itertools
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.support.fleet_simulation import Simulation


def run(daemon, sizes):
    deadline, total = time.monotonic() + sizes.bucket_seconds, Counter()
    seeds = itertools.count(sizes.seed * 1_000_000 + 1000)
    while time.monotonic() < deadline:
        seed = next(seeds)
        with tempfile.TemporaryDirectory(prefix="avfs-bucket-") as folder:
            total += Simulation(Path(folder), seed, steps=30 if seed % 5 == 0 else 12).run() + Counter(seeds=1)
    return ", ".join(f"{count:,} {what}" for what, count in sorted(total.items()))
