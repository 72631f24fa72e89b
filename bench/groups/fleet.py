"""A bucket on SeaweedFS, 30 ms away: whether forks and pushes cost more once it has many workspaces or pushes."""

import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from pathlib import Path
from statistics import mean, median

from obstore.store import S3Store

import avfs
from avfs_common.home import Home
from bench import figures, fleet_remotes, inputs
from bench.figures import Figure
from bench.fleet_remotes import TEMPLATE, Size
from bench.harness import Timings, interleave, note, run, verify
from bench.rig import Rig
from tests.support.s3 import KEYS, Proxy, seaweedfs

_DELAY_SECONDS = 0.03
_TEMPLATE_FILES = 3000
_FEW = 10
_PUSHES_IN_A_ROW = 16  # every fourth merges segments of the logs, and every sixteenth merges those again
_AT_MOST = 1.5
_numbers = count(1)


@dataclass
class _Costs:
    """The seconds, requests and bytes of each try at some work."""

    average: Callable[[list[float]], float] = median
    timings: Timings = field(default_factory=lambda: Timings("avfs"))
    requests: list[float] = field(default_factory=list)
    sizes: list[float] = field(default_factory=list)

    @contextmanager
    def counted(self, proxy: Proxy) -> Iterator[None]:
        proxy.reset()
        with self.timings.timed():
            yield
        self.requests.append(len(proxy.seen))
        self.sizes.append(proxy.sent + proxy.received)

    def averages(self) -> list[float]:
        return [self.average(each) for each in (self.timings.seconds, self.requests, self.sizes)]

    def __str__(self) -> str:
        seconds, requests, size = self.averages()
        return f"{figures.duration(seconds)}, {round(requests, 1):,g} requests, {size / 1024:,.0f} KiB"


class _Remote:
    """One remote behind a proxy of its own, with the daemon that owns its template, and the work to measure."""

    def __init__(self, rig: Rig, held: ExitStack, port: int, size: Size) -> None:
        self.size, self._folder = size, rig.folder
        cached = inputs.fleet_remote(size, min(_TEMPLATE_FILES, rig.files))
        self._direct = KEYS | {"endpoint": f"http://127.0.0.1:{port}"}
        store = S3Store("bucket", prefix=size.name, client_options={"allow_http": True}, **self._direct)
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda item: store.put(*item), fleet_remotes.objects(cached).items()))
        self._proxy = held.enter_context(Proxy(port, delay=_DELAY_SECONDS))
        self._owner = held.enter_context(self._host(cached / "store"))
        self._template = self._owner.workspace(TEMPLATE)
        self._template.mount()
        # So that the owner remembers the proxy's address.
        self._template.push(size.url, options=self._proxy.options)
        self._workspaces = size.workspaces

    def fork(self, costs: _Costs) -> None:
        name = f"fork-{next(_numbers)}"
        with self._host() as host, costs.counted(self._proxy):
            fork = host.fork_remote(TEMPLATE, name, self.size.url, options=self._proxy.options)
            data = (fork.path / inputs.EDITED).read_bytes()
        verify(data == self._template.read(inputs.EDITED), "the fork has the template's file")
        self._workspaces += 1

    def pull(self, costs: _Costs) -> None:
        with self._host() as host, costs.counted(self._proxy):
            pulled = host.pull(TEMPLATE, self.size.url, lazy=True, options=self._proxy.options)
            data = (pulled.path / inputs.EDITED).read_bytes()
        verify(data == self._template.read(inputs.EDITED), "the pulled file is the pushed one")

    def list(self, costs: _Costs) -> None:
        with costs.counted(self._proxy):
            found = self._owner.list_bucket(self.size.url)
        verify(len(found) == self._workspaces, "every workspace is listed")

    def push(self, costs: _Costs) -> None:
        line = f"// edit {next(_numbers)}\n"
        with (
            self._template.call("edit", {"path": inputs.EDITED, "append": line}) as call,
            (self._template.path / inputs.EDITED).open("a") as file,
        ):
            file.write(line)
        with costs.counted(self._proxy):
            pushed = self._template.push()
        verify(pushed.head == call.record.after, "the edit is pushed")

    def collect(self, costs: _Costs) -> None:
        with costs.counted(self._proxy):
            report = self._owner.gc_bucket(self.size.url, grace=0)
        verify(report.packs_deleted > report.packs_written, "a collection merges packs")

    @contextmanager
    def _host(self, store: Path | None = None) -> Iterator[avfs.Client]:
        """Start a daemon with a copy of a store, or else one that has never seen this remote."""
        with tempfile.TemporaryDirectory(dir=self._folder) as home:
            if store:
                run("cp", "-a", "--sparse=always", store, Home(home).store)
            with avfs.connect(home=home) as host:
                try:
                    # No work is charged for the daemon's first mount or its first import of obstore.
                    host.create("warm").push(f"s3://bucket/warm-{next(_numbers)}", options=self._direct)
                    yield host
                finally:
                    host.stop_daemon()


def measure(rig: Rig) -> Iterator[Figure]:
    workspaces, pushes = (max(rig.scaled(many), _FEW + 1) for many in (1000, 10_000))
    sizes = [Size(_FEW, _FEW), Size(workspaces, _FEW), Size(_FEW, pushes)]
    (rig.folder / "s3").mkdir()
    with seaweedfs(rig.folder / "s3") as port, ExitStack() as held:
        remotes = [_Remote(rig, held, port, size) for size in sizes]
        yield from _compare_all(rig, remotes, "never collected")
        for remote in remotes:
            remote.collect(costs := _Costs())
            note(f"collection, {_described(remote.size)}: {costs}")
            yield Figure(f"`bucket gc`, {_described(remote.size)}", str(costs), "", "", "", True)
        yield from _compare_all(rig, remotes, "collected")


def _compare_all(rig: Rig, remotes: list[_Remote], state: str) -> Iterator[Figure]:
    def compare(
        work: str,
        perform: Callable[[_Remote, _Costs], None],
        rounds: int,
        at_most: float | None = None,
        average: Callable[[list[float]], float] = median,
    ) -> Iterator[Figure]:
        costs = {remote: _Costs(average) for remote in remotes}

        def trial(remote: _Remote, timings: Timings) -> None:
            costs[remote].timings = timings
            perform(remote, costs[remote])

        interleave({remote.size.name: partial(trial, remote) for remote in remotes}, rounds, rig.folder)
        small, *large = remotes
        for remote in large:
            title = f"{work}, {_described(remote.size)}, {state}"
            note(f"{title}: {costs[remote]}, against {costs[small]}")
            yield _figure(title, costs[remote], costs[small], at_most)

    yield from compare("`bucket list`", _Remote.list, rig.rounds)
    yield from compare("Remote fork and first read", _Remote.fork, rig.rounds, _AT_MOST)
    yield from compare("Lazy pull and first read", _Remote.pull, 1)
    yield from compare("One-edit push", _Remote.push, _PUSHES_IN_A_ROW, _AT_MOST, mean)


def _figure(work: str, large: _Costs, small: _Costs, at_most: float | None) -> Figure:
    """Compare a large remote with the small one. The target holds for the time, the requests and the bytes."""
    ratios = [ours / theirs for ours, theirs in zip(large.averages(), small.averages(), strict=True)]
    result = "{:,.2f}x the time, {:,.2f}x the requests, {:,.2f}x the bytes".format(*ratios)
    target = f"each at most {at_most:g}x" if at_most else ""
    beside = f"{_FEW} of each: {small}"
    return Figure(work, str(large), beside, result, target, at_most is None or max(ratios) <= at_most)


def _described(size: Size) -> str:
    return f"{size.workspaces:,} workspaces and {size.pushes:,} pushes"
