"""Starting the NFS server as root, from a command that stays the user's."""

import json
import os
import shutil
import subprocess
from collections.abc import Callable

from avfs._nfs.export import Export
from avfs._transport import daemon_start
from avfs_common import child_process, errors
from avfs_common.errors import FailedPrecondition, Unreachable

_PROGRAMS = ("ganesha.nfsd", "rpcbind", "setpriv", "unshare")


def check_host() -> None:
    """Raise, with the cure, unless the server's programs are here and there is a way to become root."""
    if missing := [name for name in _PROGRAMS if not shutil.which(name, path=_search_path())]:
        raise FailedPrecondition(
            f"cannot serve NFS: there is no {missing[0]}",
            "run 'sudo apt install nfs-ganesha-vfs rpcbind', then, unless the host has other uses for them, "
            "'sudo systemctl disable --now nfs-ganesha rpcbind.service rpcbind.socket'",
        )
    if os.geteuid() != 0 and not shutil.which("sudo"):
        raise FailedPrecondition(
            "cannot serve NFS: only root may open files by handle, and there is no sudo",
            "run this command as root, with AVFS_ADDRESS set to your daemon's socket",
        )


def serve(
    export: Export, current_id: Callable[[], str], on_ready: Callable[[int], None], on_notice: Callable[[str], None]
) -> None:
    """Serve until this thread is interrupted. `on_ready` gets the port once clients can mount.

    `current_id` asks the daemon for the id of the workspace that has the export's name.
    """
    # Ctrl-C reaches this command too, which then ends the supervisor.
    command = ["env", "--ignore-signal=INT", *child_process.command("avfs._nfs.supervisor")]
    if os.geteuid() != 0:
        on_notice("starting the server with sudo, because only root may open files by handle")
        command = ["sudo", "--", *command]
    # Closing its input ends the supervisor, which a user could not signal.
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd="/", bufsize=0) as supervisor:
        assert supervisor.stdin and supervisor.stdout
        try:
            supervisor.stdin.write(json.dumps([export, _search_path()]).encode() + b"\n")
            for line in supervisor.stdout:
                match json.loads(line):
                    case {"started": _}:
                        _check_workspace(export, current_id)
                        supervisor.stdin.write(b"\n")
                    case {"port": port}:
                        on_ready(port)
                    case {"notice": text}:
                        on_notice(text)
                    case {"error": fields}:
                        raise errors.from_fields(*fields)
        except BrokenPipeError:
            pass
        finally:
            supervisor.stdin.close()
            supervisor.wait()
    raise FailedPrecondition(
        f"the NFS server's supervisor ended with status {supervisor.returncode}",
        "" if os.geteuid() == 0 else "it needs sudo; or run this command as root, with AVFS_ADDRESS set",
    )


def _check_workspace(export: Export, current_id: Callable[[], str]) -> None:
    """Raise if the export's name has passed to another workspace, which its clients were never meant to see."""

    def has_answered() -> bool:
        try:
            current = current_id()
        except Unreachable:  # A daemon that is starting makes its mounts before it answers.
            return False
        if current != export.workspace_id:
            raise FailedPrecondition(
                f"the workspace that was served is gone, and {export.workspace} now names another",
                "to serve that one, run this command again, and have the clients mount again",
            )
        return True

    if not daemon_start.wait_until(has_answered):
        raise Unreachable(f"cannot serve {export.workspace}: the daemon does not answer", "run 'avfs doctor'")


def _search_path() -> str:
    return os.environ.get("PATH", os.defpath) + ":/usr/sbin:/sbin"
