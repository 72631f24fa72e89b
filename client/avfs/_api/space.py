"""The client's methods for the store's space: usage, gc, evict, prune, purge and backups. Sizes are in bytes."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

from avfs import _wire
from avfs._api import push
from avfs._api.daemon import DaemonMethods
from avfs._progress import OnProgress, Progress
from avfs._transport import daemon_start
from avfs_common import extras
from avfs_common.atomic_write import atomic_file
from avfs_common.errors import AlreadyExists, FailedPrecondition, InvalidArgument, NotFound, Reason, Unavailable, quoted
from avfs_proto.v1 import space_pb2 as pb


@dataclass(frozen=True, slots=True)
class GcReport:
    """What a collection freed, and the size of the store afterwards."""

    objects: int
    freed: int
    stored: int
    file_size: int


@dataclass(frozen=True, slots=True)
class WorkspaceUsage:
    """The size of one workspace. `logical` is the size of its live files."""

    name: str
    logical: int
    files: int
    exclusive: int
    """The stored size of what no other workspace holds, history included."""
    remote_only: int = 0
    """How much of `logical` is only in a remote."""


@dataclass(frozen=True, slots=True)
class CallCost:
    """How much one call added to the store."""

    workspace: str
    call: int
    tool: str
    stored: int


@dataclass(frozen=True, slots=True)
class UsageReport:
    """The size of the store and of its workspaces, and the calls that cost the most."""

    logical: int
    stored: int
    file_size: int
    workspaces: tuple[WorkspaceUsage, ...]
    calls: tuple[CallCost, ...]
    evicted: int = 0
    """The size that all evicted files, history included, had in the store."""


@dataclass(frozen=True, slots=True)
class EvictReport:
    """What an eviction freed, or in a dry run would free, and how much of the store is in use afterwards."""

    chunks: int
    freed: int
    stored: int
    over_budget: int
    unverified: int
    """The size of what stayed because the remote's copy is lost or damaged."""
    skipped: tuple[str, ...]
    """For each remote that could not be used, its URL and the reason."""


@dataclass(frozen=True, slots=True)
class PruneReport:
    """What a prune dropped, or in a dry run would drop."""

    commits: tuple[str, ...]
    """As `WS@ID`, newest first."""
    events: int
    freed: int
    over_budget: int
    remotes: tuple[str, ...] = ()
    """The URLs of the remotes that it has reached."""


@dataclass(frozen=True, slots=True)
class PurgeHolder:
    """Another path, or the record of another workspace's call, turn or event, with some of the same bytes."""

    workspace: str
    path: str | None
    call: int | None
    turn: int | None = None
    event: int | None = None


@dataclass(frozen=True, slots=True)
class PurgeReport:
    """What a purge removed, or in a dry run would remove."""

    versions: int
    calls: int
    workspaces: tuple[str, ...]
    holders: tuple[PurgeHolder, ...]
    turns: int = 0
    """How many prompts quoted the file."""
    forgotten: tuple[str, ...] = ()
    """The deleted workspaces that are forks or held it, and can no longer be brought back."""
    remotes: tuple[str, ...] = ()
    """The URLs of the remotes that it has reached."""


class SpaceMethods(DaemonMethods):
    def gc(self, *, compact: bool = False, force: bool = False) -> GcReport:
        """Frees the objects that nothing refers to. `compact` also shrinks the store's file, with the daemon stopped.

        Compacting remounts every workspace, so it needs `force` while programs are using one.
        """
        if compact:
            answer = self._while_stopped(force, action="compact")
            return GcReport(answer["objects"], answer["freed"], answer["size"], answer["size"])
        done = self._connection.unary("Space/Gc", pb.GcRequest(), pb.GcResponse)
        return GcReport(done.objects, done.freed, done.stored, done.file_size)

    def usage(self, workspace: str | None = None, *, calls: int = 5) -> UsageReport:
        """Measures the store and each workspace, and names the `calls` calls that cost the most."""
        request = pb.UsageRequest(workspace=_workspace_filter(workspace), calls=min(_wire.count("calls", calls), 1000))
        parts = list(self._connection.stream("Space/Usage", request, pb.UsageResponse))
        rows = tuple(
            WorkspaceUsage(w.name, w.logical, w.files, w.exclusive, w.remote_only)
            for part in parts
            for w in part.workspaces
        )
        costs = tuple(CallCost(cost.workspace, cost.call, cost.tool, cost.stored) for cost in parts[-1].calls)
        last = parts[-1]
        return UsageReport(sum(row.logical for row in rows), last.stored, last.file_size, rows, costs, last.evicted)

    def evict(self, workspace: str | None = None, *, budget: int | None = None, dry_run: bool = False) -> EvictReport:
        """Drops the bytes of files that a remote holds, until the store fits `budget`, or else all that can go.

        They are fetched again when they are read.
        """
        request = pb.EvictRequest(
            workspace=_workspace_filter(workspace), budget=_wire.count("a budget", budget or 0), dry_run=dry_run
        )
        done = self._connection.unary("Space/Evict", request, pb.EvictResponse)
        return EvictReport(done.chunks, done.freed, done.stored, done.over_budget, done.unverified, tuple(done.skipped))

    def prune(
        self,
        workspace: str | None = None,
        *,
        older_than: float | timedelta | None = None,
        keep: int | None = None,
        budget: int | None = None,
        history_limit: int | None = None,
        events_older_than: float | timedelta | None = None,
        keep_events: int | None = None,
        remote: bool = False,
        dry_run: bool = False,
        request_id: str | None = None,
        if_head: str | None = None,
    ) -> PruneReport:
        """Drops the files of old unnamed commits, and old file events. With no limit, the config's policy applies.

        With `remote`, the remotes of the workspaces that this host owns give up all that is pruned here.
        """
        if 0 in (keep, budget, history_limit, keep_events):
            raise InvalidArgument("a limit of 0 is not possible", "the least is 1")
        request = pb.PruneRequest(
            workspace=_workspace_filter(workspace),
            older_than=None if older_than is None else _wire.duration("an age", older_than),
            keep=_wire.count("keep", keep or 0),
            budget=_wire.count("a budget", budget or 0),
            history_limit=_wire.count("a history limit", history_limit or 0),
            events_older_than=None if events_older_than is None else _wire.duration("an age", events_older_than),
            keep_events=_wire.count("keep_events", keep_events or 0),
            remote=remote,
            dry_run=dry_run,
            guard=_wire.guard(request_id, if_head),
        )
        parts = [pb.PruneResponse(), *self._connection.stream("Space/Prune", request, pb.PruneResponse)]
        commits = tuple(commit for part in parts for commit in part.commits)
        last = parts[-1]
        if remote and len(parts) > 1 and not last.remotes:
            raise push.too_old("prune a remote")
        return PruneReport(commits, last.events, last.freed, last.over_budget, tuple(last.remotes))

    def purge(
        self,
        workspace: str,
        path: _wire.PathLike,
        *,
        force: bool = False,
        remote: bool = False,
        dry_run: bool = False,
        request_id: str | None = None,
        if_head: str | None = None,
    ) -> PurgeReport:
        """Takes a path's contents out of a workspace, its forks, their history and their calls, for good.

        With `remote`, also out of their remotes, and out of the forks that other hosts have pushed there.
        """
        request = pb.PurgeRequest(
            workspace=_workspace_filter(workspace),
            path=os.fsencode(path),
            force=force,
            remote=remote,
            dry_run=dry_run,
            guard=_wire.guard(request_id, if_head),
        )
        parts = [pb.PurgeResponse(), *self._connection.stream("Space/Purge", request, pb.PurgeResponse)]
        holders = tuple(
            PurgeHolder(
                one.workspace, os.fsdecode(one.path) or None, one.call or None, one.turn or None, one.event or None
            )
            for part in parts
            for one in part.holders
        )
        last = parts[-1]
        if remote and len(parts) > 1 and not last.remotes:
            raise push.too_old("purge a remote")
        return PurgeReport(
            last.versions,
            last.calls,
            tuple(last.workspaces),
            holders,
            last.turns,
            tuple(last.forgotten),
            tuple(last.remotes),
        )

    def backup(
        self,
        file: _wire.PathLike,
        *,
        progress: OnProgress | None = None,
        on_notice: Callable[[str], object] | None = None,
    ) -> int:
        """Writes the whole store to a new file, which appears whole or not at all. Returns its size.

        `on_notice` is told if the backup lacks files that are only in a remote.
        """
        target = os.path.abspath(os.fsdecode(file))
        if os.path.lexists(target):
            raise AlreadyExists(f"{quoted(target)} already exists", "name a new file", Reason.PATH_EXISTS)
        try:
            with atomic_file(target, mode=0o600, replace=False) as out:
                part = pb.BackupResponse()
                for part in self._connection.stream("Space/Backup", pb.BackupRequest(), pb.BackupResponse):
                    out.write(part.data)
                    if progress:
                        progress(Progress(out.tell() >> 20, part.size >> 20, out.tell()))
                if not 0 < part.size == out.tell():
                    raise Unavailable("the backup was cut short", "try again")
        except OSError as error:
            raise FailedPrecondition(f"cannot write {quoted(target)}: {error.strerror}") from None
        if part.needs_remote and on_notice:
            on_notice("the backup lacks the files that are only in a remote; 'avfs pull WS' brings them back")
        return part.size

    def restore_backup(self, file: _wire.PathLike, *, force: bool = False, accept_damage: bool = False) -> Path | None:
        """Checks a backup and makes it the store, with the daemon stopped. Returns where the earlier store is kept.

        A damaged backup needs `accept_damage`; `check` then lists what is lost.
        """
        source = os.path.abspath(os.fsdecode(file))
        if not os.path.isfile(source):
            raise NotFound(f"no file {quoted(source)}")
        kept = self._while_stopped(force, action="restore", file=source, accept_damage=accept_damage)["kept"]
        return Path(kept) if kept else None

    def _while_stopped(self, force: bool, **question: object) -> Any:
        """Stop the daemon, run an offline command, and start the daemon again if it was running."""
        from avfs._api import offline_commands

        home = self._connection.home
        if home is None:
            raise FailedPrecondition(
                "this needs the daemon stopped, which cannot be done through an address",
                "stop it, and run this as its user with AVFS_HOME set and no AVFS_ADDRESS",
            )
        extras.require_daemon()  # Before stopping one that this install could not start again.
        running = daemon_start.is_running(home)
        if running and not force:
            mounts = [str(worker.path) for worker in self.status().workers]
            if users := sorted(offline_commands.users_of(mounts)):
                raise FailedPrecondition(
                    f"this remounts every workspace, and some are in use (pid {', '.join(map(str, users[:10]))})",
                    "leave the mounts, or use --force: all work is saved, but those programs lose their open files",
                    Reason.MOUNT_BUSY,
                )
        self.stop_daemon()
        try:
            return offline_commands.run(home, **question)
        finally:
            if running:
                daemon_start.ensure(home)


def _workspace_filter(workspace: str | None) -> str:
    if workspace == "":  # An unset shell variable must not come to mean every workspace.
        raise InvalidArgument("the workspace's name is empty")
    return _wire.text(workspace or "")
