"""Whether this machine can run avfs, and the cure for each thing that is wrong."""

import enum
import errno
import os
import pwd
import shlex
import shutil
import stat
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from avfs._api.client import Client
from avfs._transport import daemon_start
from avfs._transport.connection import Connection
from avfs_common import apparmor, child_process, extras, mountinfo, network_disks
from avfs_common.errors import Error, PermissionDenied
from avfs_common.home import Home

_TOO_LITTLE_DISK = 128 << 20
_LITTLE_DISK = 1 << 30
_TOO_LITTLE_ADDRESS_SPACE = 160 << 20  # as a store's third; the rest is then too small for the daemon's threads
_LITTLE_ADDRESS_SPACE = 16 << 30
_FUSE_DEVICE = (10, 229)
_MOUNT_SECONDS = 3
_DAEMON_SECONDS = 10


class Verdict(enum.StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"


@dataclass(frozen=True, slots=True)
class Finding:
    """The result of one check. `cure` says how to put it right."""

    check: str
    verdict: Verdict
    detail: str
    cure: str | None = None


def doctor(
    address: str | None = None, *, home: str | os.PathLike[str] | None = None, token: str | None = None
) -> list[Finding]:
    """Examine this machine and the daemon that `connect` would use. No daemon is started, and nothing is left."""
    folder = None if home is None else os.fspath(home)
    if address or (not folder and os.environ.get("AVFS_ADDRESS")):
        # That daemon does the mounting and storing, on a machine that may be another.
        return [*_mounts(None), _daemon(address, None, token)]
    own = Home(folder)
    if not extras.has_daemon():
        return [_daemon(None, own, token)]
    findings = [_device(), _fusermount()]
    if all(finding.verdict == Verdict.OK for finding in findings):
        findings.append(_mounting(own))
    findings += [_kernel(), _sandbox(), _launch(), socket := _socket(own), disk := _disk(own)]
    if disk.verdict != Verdict.FAILED:
        findings.append(_store(own))
    findings += _mounts(own)
    if socket.verdict == Verdict.FAILED:
        return findings
    return [*findings, _daemon(None, own, token)]


def _device() -> Finding:
    try:
        descriptor = os.open("/dev/fuse", os.O_RDWR)
    except PermissionError:
        if os.access("/dev/fuse", os.R_OK | os.W_OK):  # Then its mode is not what forbids it.
            cure = "start a container with '--device /dev/fuse --cap-add SYS_ADMIN'"
        else:
            cure = "run 'sudo chmod 666 /dev/fuse'"
        return Finding("fuse", Verdict.FAILED, "this user may not open /dev/fuse", cure)
    except OSError as error:
        problem = error.strerror
    else:
        found = os.fstat(descriptor)
        os.close(descriptor)
        if stat.S_ISCHR(found.st_mode) and found.st_rdev == os.makedev(*_FUSE_DEVICE):
            return Finding("fuse", Verdict.OK, "/dev/fuse can be opened")
        problem = "not the FUSE device"
    cure = "run 'sudo modprobe fuse'; start a container with '--device /dev/fuse --cap-add SYS_ADMIN'"
    return Finding("fuse", Verdict.FAILED, f"/dev/fuse: {problem}", cure)


def _fusermount() -> Finding:
    if path := shutil.which("fusermount3"):
        return Finding("fusermount3", Verdict.OK, path)
    return Finding("fusermount3", Verdict.FAILED, "fusermount3 is not on PATH", "run 'sudo apt-get install fuse3'")


def _mounting(home: Home) -> Finding:
    try:
        _try("mount", home.mounts)
    except Error as error:
        # A refusal that is not understood points at this command.
        cure = _mounting_cure() if "doctor" in error.hint else error.hint
        return Finding("mounting", Verdict.FAILED, error.message, cure)
    return Finding("mounting", Verdict.OK, f"workspaces can be mounted in {home.mounts}")


def _mounting_cure() -> str:
    """Name what keeps fusermount3 from mounting for this user, or else what a container needs."""
    if (user := os.geteuid()) and (program := shutil.which("fusermount3")):
        try:
            pwd.getpwuid(user)
        except KeyError:
            return f"fusermount3 needs a name for user {user}: add one to /etc/passwd, as 'useradd -u {user} NAME' does"
        found = os.stat(program)
        if found.st_uid or not found.st_mode & stat.S_ISUID or os.statvfs(program).f_flag & os.ST_NOSUID:
            return f"{program} does not run setuid root: put the system's first on PATH, or reinstall the package fuse3"
        with suppress(OSError), open("/proc/self/status", "rb") as status:
            if b"NoNewPrivs:\t1\n" in status:
                return "fusermount3 is setuid: drop systemd's NoNewPrivileges=, or a container's no-new-privileges"
    return "start a container with '--cap-add SYS_ADMIN --security-opt apparmor=unconfined'"


def _try(trial: str, folder: str, **details: str) -> Any:
    """Run one of the daemon's trials in a folder, or in the nearest one above it that exists."""
    question = {"trial": trial, "folder": folder, "parent": _existing(folder), **details}
    hint = "install avfs again with this Python; docs/install.md lists what that needs"
    return child_process.ask("avfs_daemon.trials", question, purpose=f"trying a {trial}", hint=hint)


def _existing(folder: str) -> str:
    while not os.path.exists(folder):
        folder = os.path.dirname(folder)
    return folder


def _kernel() -> Finding:
    from avfs_common import syscalls

    try:
        os.close(syscalls.memfd_create("trial"))
        with open(syscalls.pidfd_open(os.getpid()), "rb", buffering=0) as process:
            syscalls.pidfd_send_signal(process.fileno(), 0)
    except OSError as error:  # Only `run` and what stands on it need pidfds.
        cure = "use Linux 5.3 or newer; in a container, allow memfd_create, pidfd_open and pidfd_send_signal"
        return Finding("kernel", Verdict.WARNING, f"commands cannot be watched: {error.strerror}", cure)
    return Finding("kernel", Verdict.OK, "this Python can make memfd and pidfd calls")


def _sandbox() -> Finding:
    from avfs._run.sandbox import bubblewrap

    try:
        bubblewrap.verify()
    except Error as error:  # Only `run` and what stands on it need one.
        return Finding("sandbox", Verdict.WARNING, error.message, error.hint)
    if bubblewrap.sees_later_mounts():
        detail = "a workspace that is mounted during a run, in a folder that the sandbox shows, can be seen from it"
        cure = apparmor.namespace_cure() or "let 'unshare --map-current-user --mount' run"
        return Finding("sandbox", Verdict.WARNING, detail, cure)
    return Finding("sandbox", Verdict.OK, "bubblewrap can make one")


def _launch() -> Finding:
    from avfs._run import user_namespaces
    from avfs._run.launch import foreground

    try:
        foreground.run([sys.executable, "-ISc", ""], "/", [], {})
    except Error as error:
        return Finding("launch", Verdict.WARNING, error.message, user_namespaces.cure())
    return Finding("launch", Verdict.OK, "an agent can have a mount namespace of its own")


def _socket(home: Home) -> Finding:
    if problem := home.socket_problem():
        return Finding("socket", Verdict.FAILED, *problem)
    if path := _unwritable(os.path.join(home.run, "new"), home.lock, home.log):
        return Finding("socket", Verdict.FAILED, f"a daemon could not write {path}", _writing_cure(path))
    return Finding("socket", Verdict.OK, home.socket)


def _unwritable(*files: str) -> str | None:
    """Find the first path that keeps this user from writing or making one of these files."""
    for file in files:
        path = file
        while not os.path.lexists(path):
            path = os.path.dirname(path)
        if path == file and os.path.islink(file):  # Writing makes the file at which a link points.
            path = _existing(file := os.path.realpath(file))
        if not os.access(path, os.W_OK) or (path != file and not os.path.isdir(path)):
            return path
    return None


def _writing_cure(path: str) -> str:
    cure = "set AVFS_HOME to a folder that you can write"
    if not os.path.exists(path):
        return f"it is a symlink to {os.readlink(path)}, which is missing: bring that folder back, or {cure}"
    # As one command under sudo leaves it. A new home would lack the user's workspaces.
    user = os.geteuid()
    if user and os.stat(path).st_uid == 0 and os.stat(os.path.dirname(path)).st_uid == user:
        return f"run 'sudo chown -R {user} {shlex.quote(path)}', or {cure}"
    return cure


def _disk(home: Home) -> Finding:
    if path := _unwritable(*(os.path.join(home.store, name) for name in ("new", "data.mdb", "lock.mdb"))):
        return Finding("disk", Verdict.FAILED, f"the store cannot be written in {path}", _writing_cure(path))
    free = shutil.disk_usage(_existing(home.store)).free
    detail = f"{free >> 20:,} MiB free for {home.store}"
    if free >= _LITTLE_DISK:
        return Finding("disk", Verdict.OK, detail)
    verdict = Verdict.FAILED if free < _TOO_LITTLE_DISK else Verdict.WARNING
    return Finding("disk", verdict, detail, "free some space there, or set AVFS_HOME to a folder on a larger disk")


def _store(home: Home) -> Finding:
    if problem := network_disks.problem(home.store):
        if network_disks.has_store(home.store):
            return Finding("store", Verdict.WARNING, problem, network_disks.OLD_STORE_CURE)
        return Finding("store", Verdict.FAILED, problem, network_disks.NEW_STORE_CURE)
    try:
        largest = _try("store", home.store)
    except Error as error:
        return Finding("store", Verdict.FAILED, error.message, error.hint)
    detail = f"the address space has room for a store of {largest >> 20:,} MiB"
    if largest < _TOO_LITTLE_ADDRESS_SPACE:
        detail = "the address space is too small for a daemon and its store"
        return Finding("store", Verdict.FAILED, detail, "raise 'ulimit -v' to 500000 or more")
    if largest < _LITTLE_ADDRESS_SPACE:
        return Finding("store", Verdict.WARNING, detail, "raise 'ulimit -v': a store can take a third of it")
    return Finding("store", Verdict.OK, detail)


def _mounts(home: Home | None) -> Iterator[Finding]:
    sound = True
    for mount in mountinfo.avfs_mounts():
        if problem := _mount_problem(mount.point):
            sound = False
            # Elsewhere, it may belong to another daemon.
            ours = home is not None and mountinfo.below(home.mounts, mount.point) is not None
            restart = "run 'avfs daemon restart'" if ours else "restart the daemon that made it"
            yield Finding(
                "mounts",
                Verdict.FAILED if ours else Verdict.WARNING,
                f"the mount of {mount.workspace} at {mount.point} {problem}",
                f"{restart}; if it stays, 'fusermount3 -uz {shlex.quote(mount.point)}'",
            )
    if sound:
        yield Finding("mounts", Verdict.OK, "no mount is dead")


def _mount_problem(point: str) -> str | None:
    """Ask a mount for its size, on a thread, because a hung mount would never answer."""
    outcome: list[str | None] = []

    def ask() -> None:
        try:
            os.statvfs(point)  # Unlike stat, it is never answered from the kernel's cache.
        except OSError as error:
            outcome.append("is dead" if error.errno in (errno.ENOTCONN, errno.ECONNABORTED) else None)
        else:
            outcome.append(None)

    asker = threading.Thread(target=ask, daemon=True)
    asker.start()
    asker.join(_MOUNT_SECONDS)
    return outcome[0] if outcome else "does not answer"


def _daemon(address: str | None, home: Home | None, token: str | None) -> Finding:
    log = f"see {home.log}" if home else "see its log"
    try:
        if home and not daemon_start.answers(home) and not daemon_start.is_running(home):
            extras.require_daemon()
            _try("start", home.store, config=home.config)
            return Finding("daemon", Verdict.OK, "not running; the first command starts it")
        with Client(Connection(address, home.folder if home else None, token, start=False)) as client:
            # Closing the client is what ends a request to a daemon that hangs.
            alarm = threading.Timer(_DAEMON_SECONDS, client.close)
            alarm.start()
            status = None
            try:
                failed = [info for info in client.list() if info.mount_error]
                with suppress(PermissionDenied):
                    status = client.status()
            except Error:
                if client._connection.closed:
                    return Finding("daemon", Verdict.FAILED, f"it has not answered in {_DAEMON_SECONDS} s", log)
                raise
            finally:
                alarm.cancel()
    except Error as error:
        return Finding("daemon", Verdict.FAILED, error.message, error.hint or log)
    if failed:
        detail = f"it could not mount {failed[0].name}: {failed[0].mount_error}"
        return Finding("daemon", Verdict.FAILED, detail, f"put that right, and run 'avfs mount {failed[0].name}'")
    if status is None:
        return Finding("daemon", Verdict.OK, "it accepts this token, which is for a workspace and its forks")
    if status.settings_error:
        detail = f"it runs with its earlier settings: {status.settings_error}"
        return Finding("daemon", Verdict.WARNING, detail, "correct its config.toml, and run 'avfs daemon restart'")
    if status.build is None:
        cure = "run 'avfs daemon restart', which keeps the mounts"
        return Finding("daemon", Verdict.WARNING, "it is from an earlier release than this client", cure)
    if problem := next((worker.problem for worker in status.workers if worker.problem), None):
        return Finding("daemon", Verdict.WARNING, problem)
    return Finding("daemon", Verdict.OK, f"pid {status.pid}, version {status.version}")
