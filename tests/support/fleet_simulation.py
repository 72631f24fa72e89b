"""A fleet of hosts and collectors that run avfs's own code on one in-memory bucket, a request at a time.

A seed chooses who makes the next request, and whether that one is paused, loses its answer, lands late or is the last
before a crash. A judge looks at the bucket between two requests, after each acknowledgement and each deletion.
"""

import random
import threading
import time
from collections import Counter
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from unittest import mock

from avfs_common.errors import Conflict, Damaged, Error, FailedPrecondition
from avfs_common.home import Home
from avfs_daemon.core import Core
from avfs_daemon.lifecycle.placement import Placement
from avfs_daemon.lifecycle.workspace_settings import new_workspace
from avfs_daemon.remotes import deletion, listing, pack_writer, parallel, publishing
from avfs_daemon.remotes.checker import Checker
from avfs_daemon.remotes.collector import Collector
from avfs_daemon.remotes.context import RemoteSpec
from avfs_daemon.remotes.host_records import PIN_SECONDS
from avfs_daemon.remotes.inventory import inventory
from avfs_daemon.remotes.lazy_fetch import LazyFetch
from avfs_daemon.remotes.past import Past
from avfs_daemon.remotes.pointers import Pointers
from avfs_daemon.remotes.pull import Pull, PullOptions
from avfs_daemon.remotes.push import Push, PushOptions
from avfs_daemon.remotes.remote_fork import ForkOptions, RemoteFork
from avfs_daemon.remotes.storage import Entry, Meter, Storage
from avfs_daemon.workers import supervisor
from avfs_daemon.workspace.operations.edit import Write
from avfs_daemon.workspace.operations.snapshots import Snapshot
from avfs_store.db import fetching
from avfs_store.db.tables import Table, number_key
from avfs_store.history import commits
from avfs_store.history.commits import State
from avfs_store.records.receipts import Conditions
from avfs_store.tree import files, trees
from avfs_store.tree.entries import ROOT_INODE, empty_folder

URL = "s3://simulated/fleet"
UNMOUNTED = Placement(False, b"")
_PATHS = ("a", "b", "d/e", "d/f")
_STEP_SECONDS = 0.25  # so that a long pause outlasts a proposal and a pin
_CONTENTS = 6  # so few that pushes keep finding their chunks in the packs of deleted and pruned commits


class Violation(AssertionError):
    """A promise of the protocol was broken."""


class _Crash(BaseException):
    pass


class _InlinePool:
    """Stands in for a pool of threads, so that the seed alone orders the requests."""

    def __init__(self, *_, **__):
        pass

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def submit(self, work, *arguments):
        future = Future()
        try:
            future.set_result(work(*arguments))
        except Error as error:
            future.set_exception(error)
        return future


class _Backend:
    """One host's way to the bucket. Each method is one request."""

    def __init__(self, simulation, host):
        self._files, self._simulation, self._host = simulation.files, simulation, host

    def get(self, path, start=0, length=None):
        def get():
            data = self._files.get(path, (None,))[0]
            return data if data is None or length is None else data[start : start + length]

        return self._host.request(get)

    def put(self, path, data):
        self._host.request(lambda: self._files.__setitem__(path, (data, time.time_ns())), changes=True)

    def create(self, path, data):
        def create():
            if path in self._files:
                return False
            self._files[path] = (data, time.time_ns())
            self._simulation.first_writers.setdefault(path, self._host)
            return True

        self._simulation.may_stall(self._host, path)
        return self._host.request(create, changes=True)

    def entries(self, folder, after):
        def entries():
            below = {path[len(folder) + 1 :]: it for path, it in self._files.items() if path.startswith(folder + "/")}
            return [Entry(name, len(data), at) for name, (data, at) in sorted(below.items()) if name > after]

        return self._host.request(entries)

    def delete(self, paths):
        # In any order, and not at once.
        paths = self._simulation.random.sample(paths, len(paths))
        for some in (paths[: len(paths) // 2], paths[len(paths) // 2 :]):
            self._host.request(partial(self._simulation.remove, some), changes=True)


class _Storage(Storage):
    def __init__(self, backend, meter):
        self.url, self.meter, self._backend = URL, meter, backend


class _Host:
    """A daemon's parts, without its threads. `request` hands the turn back to the simulation."""

    def __init__(self, simulation, folder, *, is_judge=False):
        self.name, self._simulation, self._is_judge = folder.name, simulation, is_judge
        folder.mkdir()
        self.core = Core(Home(str(folder)))
        self.context = self.core.remotes
        self.context.storage = lambda access, meter, create: _Storage(_Backend(simulation, self), meter)
        self.turn = threading.Semaphore(0)
        self.wakes_at, self.has_crashed, self.is_done = 0, False, False

    def request(self, perform, changes=False):
        return perform() if self._is_judge else self._simulation.request(self, perform, changes)

    def finder(self, create=False):
        return self.context.finder(self.context.reach(RemoteSpec(URL), Meter(), create=create))

    def workspace(self, name):
        return next((each for each in self.core.workspaces() if each.name == name), None)

    def pull(self, name, *, take_over=False, lazy=False, remote_name=""):
        pull = Pull(self.context, self.core.lazy_fetch, PullOptions(take_over, lazy, UNMOUNTED), Meter(), lambda: None)
        pull.run(name, RemoteSpec(URL, name=remote_name), Conditions())
        return self.workspace(name)

    def read(self, commit_id):
        reader, root = self.core.reader, commits.state_of(self.core.reader, commit_id).root
        found = {path: trees.find(reader, root, path.encode()) for path in _PATHS}
        return {path: files.read(reader, entry, 0, entry.size) for path, entry in found.items() if entry}


class Simulation:
    def __init__(self, folder: Path, seed: int, steps: int = 12) -> None:
        """Each of three hosts and two collectors does about `steps` things."""
        self.random, self._folder, self._steps, self._seed = random.Random(seed), folder, steps, seed
        self.files, self.first_writers = {}, {}
        self.counts = Counter()
        self._acknowledged = {}  # by name: each commit with its files
        self._doomed, self._pruned = set(), set()  # names that a host has tried to delete, and commits to prune
        self._late, self._stalled = [], None
        self._clock, self._ticks, self._names, self._failure = 0, 0, 0, None
        self._back = threading.Semaphore(0)

    def run(self) -> Counter:
        """Return how often each thing happened. Raises `Violation`."""
        with ExitStack() as stack:
            for module in (parallel, pack_writer):
                stack.enter_context(mock.patch.object(module, "ThreadPoolExecutor", _InlinePool))
            stack.enter_context(mock.patch("os.urandom", random.Random(f"ids {self._seed}").randbytes))
            stack.enter_context(mock.patch("time.time_ns", self._now))
            stack.enter_context(mock.patch.object(supervisor, "ForkServer"))  # Nothing is mounted.
            stack.enter_context(mock.patch.object(publishing, "_PAUSE_SECONDS", 0))
            stack.enter_context(mock.patch.object(LazyFetch, "_start", lambda _: None))
            stack.enter_context(mock.patch.object(fetching, "request", self._fetch))
            self._judge = _Host(self, self._folder / "judge", is_judge=True)
            self._hosts = [_Host(self, self._folder / f"host-{number}") for number in range(5)]
            for host in [self._judge, *self._hosts]:
                stack.callback(host.core.db.close)
            self._judge.finder(create=True)
            self._take_turns()
            if self._failure:
                raise self._failure
            for _, perform in self._late:
                perform()
            self._collect(self._judge)
            self._pull_everything()
        return self.counts

    def _now(self):
        self._ticks += 1
        return 10**18 + int(self._clock * _STEP_SECONDS * 1e9) + self._ticks

    def request(self, host, perform, changes):
        """Wait for a host's turn, and make its request with whatever fault the seed has for it."""
        if not host.has_crashed:
            if host.wakes_at <= self._clock and self.random.random() < (0.12 if changes else 0.01):
                host.wakes_at = self._clock + self.random.choice((20, 100, 400))
                self.counts["pauses"] += 1
            self._back.release()
            host.turn.acquire()
        if self._stalled and self._stalled[0] is host:
            self._stalled = None
        self.counts["requests"] += 1
        fate = self.random.random() * (1 if changes else 10)
        if host.has_crashed or self._failure or fate < 0.01:
            self.counts["crashes"] += not host.has_crashed
            host.has_crashed = True
            raise _Crash
        if fate < 0.02 and changes:
            self.counts["late requests"] += 1
            self._late.append((self._clock + self.random.choice((5, 50, 300)), perform))
            raise FailedPrecondition("the request timed out")
        answer = perform()
        if fate < 0.06:
            self.counts["lost replies"] += 1
            if fate < 0.04:
                raise FailedPrecondition("the answer was lost")
            return perform()
        return answer

    def may_stall(self, host, path):
        """Now and then, stop a host before it creates a pointer, until another's of that number has come and gone."""
        if (
            host in self._hosts[:3]
            and not self._stalled
            and path.startswith("workspaces/")
            and self.random.random() < 0.1
        ):
            host.wakes_at, self._stalled = self._clock + 1000, (host, path)
            self.counts["stalls"] += 1

    def remove(self, paths):
        for path in paths:
            self.counts[f"deleted {path.partition('/')[0]}"] += self.files.pop(path, None) is not None
            if self._stalled and self._stalled[1] == path:
                self._stalled[0].wakes_at = self._clock
        self._inspect()

    def _take_turns(self):
        threads = [
            threading.Thread(target=self._live, args=(host, index > 2)) for index, host in enumerate(self._hosts)
        ]
        for thread in threads:
            thread.start()
        while alive := [host for host in self._hosts if not host.is_done]:
            self._clock = max(self._clock + 1, min(host.wakes_at for host in alive))
            due, self._late = (
                [it for it in self._late if it[0] <= self._clock],
                [it for it in self._late if it[0] > self._clock],
            )
            try:
                for _, perform in due:
                    perform()
            except Violation as violation:
                self._failure = self._failure or violation
            self.random.choice([host for host in alive if host.wakes_at <= self._clock]).turn.release()
            self._back.acquire()
        for thread in threads:
            thread.join()

    def _live(self, host, is_collector):
        host.turn.acquire()
        try:
            for _ in range(self._steps):
                host.has_crashed = False
                host.wakes_at = self._clock + (self.random.randrange(200) if is_collector else 0)
                with suppress(_Crash):
                    self._act(host, self._collect if is_collector else self._work)
        except BaseException as failure:
            self._failure = self._failure or failure
        finally:
            host.is_done = True
            self._back.release()

    def _act(self, host, action):
        try:
            action(host)
        except Damaged as error:
            # A reader may lose a race with a delete or a prune. Those who only add must never find damage.
            if action == self._collect:
                raise Violation(f"seed {self._seed}: a collection found damage: {error.message}") from error
            self.counts["reads of what was given up"] += 1
        except Conflict:
            self.counts["conflicts"] += 1
        except Error:
            self.counts["failures"] += 1

    def _collect(self, host):
        finder = host.finder()
        with inventory(finder.bucket, host.context.keyring.folder) as stock:
            Collector(stock, finder, 0, lambda: None).run()
        self.counts["collections"] += 1

    def _work(self, host):
        living = sorted(self._acknowledged.keys() - self._doomed)
        mine = [name for name in living if (here := host.workspace(name)) and host.context.link(here).owned]
        choice = self.random.random()
        if len(living) < 2:
            self._create(host)
        elif mine and choice < 0.55:
            self._push(host, host.workspace(self.random.choice(mine)), prune=choice < 0.15)
        elif choice < 0.8:
            self._take_over(host, self.random.choice(living))
        elif choice < 0.85:
            self._follow(host, self.random.choice(living))
        elif choice < 0.92:
            self._fork(host, self.random.choice(living))
        else:
            self._doomed.add(name := self.random.choice(living))
            finder = host.finder()
            deletion.delete(host.context, finder, Pointers(finder.bucket, name).current(), Conditions(), force=True)
            self.counts["deletes"] += 1

    def _new_name(self):
        self._names += 1
        return f"w{self._names}"

    def _create(self, host):
        blank = new_workspace(self._new_name())
        with host.core.writer() as writer:
            state = State(empty_folder(b"", ROOT_INODE, 1))
            self._push(host, host.core.lifecycle.create(blank, writer, state, "", UNMOUNTED, Conditions()))

    def _push(self, host, workspace, prune=False):
        before = host.core.pointer(workspace).head
        contents = {path: random.Random(self.random.randrange(_CONTENTS)).randbytes(300) for path in _PATHS}
        for path, data in contents.items():
            host.core.supervisor.perform(workspace, Write(path.encode(), None, data))
        head = host.core.supervisor.perform(workspace, Snapshot("Edit")).commit
        if prune and head != before:
            old = [commit_id for commit_id, _ in commits.ancestors(host.core.reader, before)]
            self._pruned.update(old)
            with host.core.db.write() as txn:
                for commit_id in set(old) - {host.core.pointer(each).head for each in host.core.workspaces()}:
                    txn.put(Table.PRUNED, commit_id, number_key(1))
        push = Push(host.context, workspace, Meter(), lambda: None)
        given = RemoteSpec() if host.context.link(workspace) else RemoteSpec(URL)
        assert push.run(given, PushOptions(rewrite=prune), Conditions(), snapshot=False) == head
        if push.repaired:
            raise Violation(f"seed {self._seed}: {host.name} had to repair {workspace.name}")
        self._acknowledge(host, workspace, "pushes", {head: contents})

    def _take_over(self, host, name):
        workspace = host.pull(name, take_over=True, lazy=self.random.random() < 0.5)
        self._acknowledge(host, workspace, "takeovers", {})
        self._read_back(host, workspace)

    def _follow(self, host, name):
        """Read a workspace lazily, while others may delete it. Nothing renews the pin here, so it holds for a while."""
        began, faults = self._clock, self.counts["late requests"]
        workspace = host.pull(self._new_name(), lazy=True, remote_name=name)
        host.wakes_at = self._clock + 200
        try:
            host.read(host.core.pointer(workspace).head)
        except Damaged as error:
            has_lapsed = (self._clock - began) * _STEP_SECONDS >= PIN_SECONDS
            if not has_lapsed and faults == self.counts["late requests"]:
                raise Violation(f"seed {self._seed}: a pin of {host.name} did not hold: {error.message}") from error
        self.counts["lazy reads"] += 1

    def _fork(self, host, parent):
        options = ForkOptions({}, 0, 0, UNMOUNTED, PushOptions())
        fork = RemoteFork(host.context, host.core.lazy_fetch, options, Meter(), lambda: None)
        (workspace,) = fork.run(parent, [self._new_name()], RemoteSpec(URL), Conditions())
        self._acknowledge(host, workspace, "forks", {})
        self._read_back(host, workspace)

    def _read_back(self, host, workspace):
        """A lazy reader gets what it has just been given, whatever is collected meanwhile."""
        head = host.core.pointer(workspace).head
        try:
            found = host.read(head)
        except Damaged as error:
            if workspace.name in self._doomed or head in self._pruned:
                raise
            raise Violation(f"seed {self._seed}: {host.name} cannot read {workspace.name}: {error.message}") from error
        for known in self._acknowledged.values():
            assert known.get(head, found) == found

    def _fetch(self, store, object_id, name):
        lazy = next(host for host in [self._judge, *self._hosts] if host.core.db.path == store).core.lazy_fetch
        lazy._fetch(lazy._unfetched([object_id]))

    def _acknowledge(self, host, workspace, kind, pushed):
        self.counts[kind] += 1
        self._acknowledged.setdefault(workspace.name, {}).update(pushed)
        path = f"workspaces/{workspace.name}/{host.context.link(workspace).number:016}"
        if (first := self.first_writers[path]) is not host:
            raise Violation(f"seed {self._seed}: two owners: {host.name} and {first.name} both won {path}")
        self._inspect()

    def _inspect(self):
        """Check that the bucket is whole, and that each workspace has every commit that was acknowledged."""
        finder = self._judge.finder()
        with inventory(finder.bucket, self._folder) as stock:
            for problem in Checker(stock, lambda: None, quick=False).run().problems:
                raise Violation(f"seed {self._seed}: lost objects: {problem}")
            there = {each.name: each for each in listing.every(finder.bucket)}
            for name in self._acknowledged.keys() - self._doomed:
                if (
                    name not in there
                    or self._acknowledged[name].keys() - Past(stock, there[name]).history().commits.keys()
                ):
                    raise Violation(f"seed {self._seed}: two owners: {name} has lost an acknowledged commit")

    def _pull_everything(self):
        for name in self._acknowledged.keys() - self._doomed:
            head = self._judge.core.pointer(self._judge.pull(name)).head
            for commit_id, contents in self._acknowledged[name].items():
                assert commits.is_ancestor(self._judge.core.reader, commit_id, head)
                if commit_id not in self._pruned:
                    assert self._judge.read(commit_id) == contents
                    self.counts["commits pulled"] += 1
