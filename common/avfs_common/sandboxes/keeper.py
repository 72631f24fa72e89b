"""The process inside a sandbox that starts one command, and adopts every process that the command leaves behind.

So a command's tree is exactly its keeper's descendants, whatever they do with sessions and process groups. A timeout
ends those, and the daemon takes their writes for that command's call.
"""

import ctypes
import errno
import fcntl
import os
import select
import signal
import socket
import termios
import warnings  # noqa: F401  `os.execvpe` would import it late.
from collections.abc import Container
from contextlib import suppress
from typing import NoReturn

from avfs_common.sandboxes import messages
from avfs_common.sandboxes.messages import Message

_PR_SET_DUMPABLE, _PR_SET_NAME, _PR_SET_CHILD_SUBREAPER = 4, 15, 36
_KILL_AGAIN_SECONDS = 0.02
_libc = ctypes.CDLL(None)


def set_name(name: bytes) -> None:
    _libc.prctl(_PR_SET_NAME, name, 0, 0, 0)


def refuse_tracing() -> None:
    """Keep commands, which have the same user, out of this process's memory and open files."""
    _libc.prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)


def hear_only_of_children() -> int:
    """Block every signal but SIGCHLD, and return a descriptor that is readable after that one."""
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_DFL)  # Commands would inherit an ignored one.
    signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals() - {signal.SIGCHLD})
    signal.signal(signal.SIGCHLD, lambda *_: None)
    return _new_wakeup_pipe()


def _new_wakeup_pipe() -> int:
    reading, writing = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
    return reading


def parents() -> dict[int, int]:
    """Map each visible process to its parent."""
    found = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        # Not `stat`, which waits for a process that is in `exec`.
        with suppress(OSError, IndexError), open(f"/proc/{name}/status", "rb") as status:
            found[int(name)] = int(status.read().partition(b"\nPPid:")[2].split(None, 1)[0])
    return found


def descendants(root: int, parent_of: dict[int, int], spared: Container[int] = ()) -> list[int]:
    """List a process's descendants, parents first, without the trees of `spared`."""
    children: dict[int, list[int]] = {}
    for pid, parent in parent_of.items():
        if pid not in spared:
            children.setdefault(parent, []).append(pid)
    found = [root]
    for pid in found:
        found += children.pop(pid, ())
    return found[1:]


def signal_descendants(number: int, spared: Container[int] = ()) -> None:
    for pid in descendants(os.getpid(), parents(), spared):
        with suppress(OSError):
            os.kill(pid, number)


def serve(runner: socket.socket) -> None:
    """Wait for the runner's command, start it, and return when its last process has ended."""
    set_name(b"avfs-keeper")
    _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    os.setsid()
    children_changed = _new_wakeup_pipe()
    if not messages.receive(runner)[0]:
        return
    runner.send(b"!")  # The kernel adds this process's id, as the runner sees it.
    request, streams = messages.receive(runner)
    if "command" not in request:
        return
    terminal = streams[0] if request["terminal"] else None
    if terminal is not None:
        # The session is the keeper's, so that the command's exit does not hang up on what it left in the background.
        fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
    try:
        command = _spawn(request, streams) or os.fork()
    except OSError as error:
        os.write(streams[2], f"avfs: cannot start a process: {error.strerror}\n".encode())
        messages.send(runner, {"exit_code": 126, "alone": True})
        return
    if not command:
        _become(request, streams)
    with suppress(OSError):  # Here too, so that the group exists before any signal for it.
        os.setpgid(command, command)
    messages.close_all(stream for stream in streams if stream != terminal)
    _watch(runner, command, terminal, children_changed)


def _watch(runner: socket.socket, command: int, terminal: int | None, children_changed: int) -> None:
    """Pass signals on, and report the command's exit. Once told to end the tree, report only when all of it is gone."""
    exit_code: int | None = None
    ending = killing = reported = False
    sources: list[int | socket.socket] = [runner, children_changed]
    while True:
        ready = select.select(sources, [], [], _KILL_AGAIN_SECONDS if killing else None)[0]
        if runner in ready:
            request, _ = messages.receive(runner)
            if not request:
                sources.remove(runner)
            if request.get("do") == "signal":
                with suppress(OSError):
                    os.killpg(_foreground(terminal) or command, request["number"])
            elif request.get("do") == "terminate":
                ending = True
                signal_descendants(signal.SIGTERM)
            else:
                ending = killing = True
        if killing:
            signal_descendants(signal.SIGKILL)
        if children_changed in ready:
            os.read(children_changed, 4096)
        alone = False
        try:
            while (changed := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
                pid, status = changed
                if os.WIFSTOPPED(status):
                    if pid == command and os.WSTOPSIG(status) == signal.SIGTSTP:  # No shell would resume it.
                        os.killpg(command, signal.SIGCONT)
                elif pid == command and exit_code is None:
                    exit_code = 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
        except ChildProcessError:
            alone = True
        if exit_code is not None and not reported and (alone or not ending):
            reported = True
            if terminal is not None:
                with suppress(OSError):  # The keeper's own exit would hang up on the foreground.
                    os.tcsetpgrp(terminal, os.getpid())
            messages.send(runner, {"exit_code": exit_code, "alone": alone})
        if alone:
            return


def _foreground(terminal: int | None) -> int:
    with suppress(OSError):
        return 0 if terminal is None else os.tcgetpgrp(terminal)
    return 0


def _words(request: Message) -> list[str]:
    command = request["command"]
    if isinstance(command, str):
        return ["/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh", "-c", command]
    return list(command)


def _spawn(request: Message, streams: list[int]) -> int | None:
    """Start the command without copying this process, which is quicker. None leaves the odd cases to `_become`."""
    if request["terminal"]:
        return None
    words, env = _words(request), request["env"]
    actions = [(os.POSIX_SPAWN_DUP2, stream, number) for number, stream in enumerate(streams)]
    try:
        os.putenv("PATH", env.get("PATH", os.defpath))  # The search uses this process's own.
        os.chdir(request["cwd"])
        return os.posix_spawnp(words[0], words, env, file_actions=actions, setpgroup=0, setsigmask=())
    except (OSError, ValueError):
        return None
    finally:
        os.chdir("/")


def _become(request: Message, streams: list[int]) -> NoReturn:
    """Turn this child into the command, or exit as a shell would."""
    command, exit_code = _words(request), 126
    subject = request["cwd"]
    try:
        os.setpgid(0, 0)
        if request["terminal"]:
            os.tcsetpgrp(streams[0], os.getpid())
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        os.chdir(request["cwd"])
        subject = command[0]
        try:
            os.execvpe(command[0], command, request["env"])
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
        os.execve("/bin/sh", ["/bin/sh", "-c", 'exec "$@"', "avfs", *command], request["env"])  # A script with no #!.
    except (OSError, ValueError) as error:
        missing = isinstance(error, FileNotFoundError | ValueError)
        exit_code = 127 if missing else 126
        cause = "not found" if missing else getattr(error, "strerror", "")
        os.write(2, os.fsencode(f"avfs: {subject}: {cause}\n"))
    finally:
        os._exit(exit_code)
