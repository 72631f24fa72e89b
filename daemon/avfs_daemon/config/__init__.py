"""The daemon's settings. Each section of config.toml is a class here, and each key a field with its default.

A field is a bool, int, float, str, Size, Duration, a Literal of strings, or a tuple[..., ...] of one of them. A section
can refuse its values in `__post_init__` by raising BadSetting. docs/config.md has a row for each field.
A dict of sections stands for any number of them, each with a name: [remotes.NAME].
"""

from dataclasses import dataclass, field
from typing import Literal

from avfs_daemon.config.listen import Limits, Listen
from avfs_daemon.config.reading import BadSetting, read
from avfs_daemon.config.remotes import NamedRemote
from avfs_daemon.config.values import Duration, Size


@dataclass(frozen=True)
class Log:
    level: Literal["debug", "info", "warning", "error"] = "info"
    format: Literal["text", "json"] = "text"
    max_size: Size = 10 << 20

    def __post_init__(self) -> None:
        if 0 < self.max_size < 4096:
            raise BadSetting("max_size", "is less than 4KiB", 'write a size with its unit, such as "10MiB"')


@dataclass(frozen=True)
class Metrics:
    listen: str = ""

    def __post_init__(self) -> None:
        if self.listen:
            self.address()

    def address(self) -> tuple[str, int]:
        host, _, port = self.listen.rpartition(":")
        if "/" in host or not (port.isdecimal() and len(port) < 6 and 0 < int(port) < 65536):
            raise BadSetting("listen", "is not HOST:PORT", 'write it like "127.0.0.1:9469"')
        return host.strip("[]") or "127.0.0.1", int(port)


@dataclass(frozen=True)
class Mounts:
    idle_timeout: Duration = 0


@dataclass(frozen=True)
class Gc:
    auto: bool = True
    growth: Size = 64 << 20

    def __post_init__(self) -> None:
        if self.growth < 1 << 20:
            raise BadSetting("growth", "is less than 1MiB", "to switch collection off, write auto = false")


@dataclass(frozen=True)
class Retention:
    older_than: Duration = 0
    keep: int = 0
    budget: Size = 0
    events_older_than: Duration = 0
    keep_events: int = 0

    def __post_init__(self) -> None:
        if 0 < self.budget < 1 << 20:
            raise BadSetting("budget", "is less than 1MiB", 'write a size with its unit, such as "20GiB"')


@dataclass(frozen=True)
class Evict:
    budget: Size = 0

    def __post_init__(self) -> None:
        if 0 < self.budget < 1 << 20:
            raise BadSetting("budget", "is less than 1MiB", 'write a size with its unit, such as "20GiB"')

    @property
    def target(self) -> int:
        """The size to evict down to. It is below the budget, so that the next write needs no eviction."""
        return self.budget * 9 // 10


@dataclass(frozen=True)
class Run:
    remote: bool = False
    network: bool = False
    images: tuple[str, ...] = ()
    root: bool = False
    sandboxes: int = 256


@dataclass(frozen=True)
class Config:
    gc: Gc = Gc()
    retention: Retention = Retention()
    evict: Evict = Evict()
    limits: Limits = field(default_factory=Limits)
    listen: Listen = field(default_factory=Listen)
    log: Log = Log()
    metrics: Metrics = Metrics()
    mounts: Mounts = Mounts()
    remotes: dict[str, NamedRemote] = field(default_factory=dict)
    run: Run = Run()


def load(path: str) -> Config:
    """Read config.toml, or give the defaults if there is none. A mistake raises InvalidArgument with its line."""
    return read(path, Config)
