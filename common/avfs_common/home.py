"""Where a user's daemon keeps its files. Every command imports this, so it imports little."""

import os

MAX_SOCKET_PATH = 107
SECRETS_KEY = "secrets.key"
LAUNCH_VARIABLE = "AVFS_LAUNCH"
"""The environment variable that is set inside `avfs launch`, to the agent's name or else to `program`."""


class Home:
    """The paths of one daemon's files: under `folder` or `AVFS_HOME` if either is set, and else in the XDG folders."""

    def __init__(self, folder: str | None = None) -> None:
        folder = folder or os.environ.get("AVFS_HOME")
        self.folder = os.path.realpath(os.path.expanduser(folder)) if folder else None
        data = self.folder or _xdg("XDG_DATA_HOME", ".local/share")
        self.store = os.path.join(data, "store")
        self.mounts = os.path.join(data, "mounts")
        self.secrets_key = os.path.join(data, SECRETS_KEY)
        self.mcp_servers = os.path.join(data, "mcp-servers")
        """The client's: which MCP servers each workspace may call, and their logs."""
        self.overlays = os.path.join(data, "overlays")
        """The client's: the upper folder of each atomic run."""
        # Beside the store and not in XDG_RUNTIME_DIR, which a login shell has and cron lacks: they need one daemon.
        self.run = os.path.join(data, "run")
        self.socket = os.path.join(self.run, "avfs.sock")
        self.local_socket = os.path.join(self.run, "fast.sock")
        """See `avfs_proto.local_socket`. Its name is no longer than `socket`'s, so one length check covers both."""
        self.launches = os.path.join(self.run, "launches")
        """The client's: the lock, hooks and socket of each `avfs launch`."""
        self.lock = os.path.join(self.run, "daemon.lock")
        """The running daemon holds a flock on it, and has written its pid there."""
        self.log = os.path.join(self.folder or _xdg("XDG_STATE_HOME", ".local/state"), "daemon.log")
        self.config = os.path.join(self.folder or _xdg("XDG_CONFIG_HOME", ".config"), "config.toml")

    def socket_problem(self) -> tuple[str, str] | None:
        """Return a message and a hint if the socket's path is too long for Linux or is not text, or None."""
        if any("\udc80" <= character <= "\udcff" for character in self.socket):  # LMDB and gRPC take only text.
            return f"the socket path {self.socket!r} is not UTF-8", "set AVFS_HOME to a folder with a UTF-8 path"
        length = len(os.fsencode(self.socket))
        if length <= MAX_SOCKET_PATH:
            return None
        return (
            f"the socket path {self.socket} is {length} bytes long, and Linux allows {MAX_SOCKET_PATH}",
            "set AVFS_HOME to a shorter folder",
        )


def _xdg(variable: str, default: str) -> str:
    base = os.environ.get(variable, "")
    return os.path.realpath(os.path.join(base if os.path.isabs(base) else os.path.expanduser(f"~/{default}"), "avfs"))
