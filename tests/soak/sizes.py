"""How much each part of the soak does. Each field is an option of `python -m tests.soak`."""

from dataclasses import dataclass, field


def _size(default, meaning):
    return field(default=default, metadata={"help": meaning})


@dataclass(frozen=True)
class Sizes:
    seed: int = _size(0, "for all that is random")
    seconds: int = _size(90, "for each of model, git, power-cuts, fsx, fio, stress and the fuzzers")
    rounds: int = _size(500, "of crashes")
    fleet_seconds: int = _size(600, "for the fleet")
    bucket_seconds: int = _size(300, "for the simulation of hosts on one bucket")
    workspaces: int = _size(100, "mounted in the fleet")
    writers: int = _size(16, "of the fleet's workspaces that are written to")
