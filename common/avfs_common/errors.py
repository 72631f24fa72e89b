"""The failures that a caller can act on. The class names and reason codes are part of the API."""

from __future__ import annotations

from enum import StrEnum, auto

TYPE_CHECKING = False
if TYPE_CHECKING:
    from avfs_common.conflicts import MergeConflict

_BY_NAME: dict[str, type[Error]] = {}


class Reason(StrEnum):
    """Why a request failed, more exactly than the error's class says. A code never changes its meaning."""

    __module__ = "avfs"

    NO_SUCH_WORKSPACE = auto()
    NO_SUCH_REVISION = auto()
    NO_SUCH_CALL = auto()
    NO_SUCH_TURN = auto()
    NO_SUCH_PATH = auto()
    NO_SUCH_KEY = auto()
    NO_SUCH_SECRET = auto()
    NO_SUCH_TOKEN = auto()
    WORKSPACE_EXISTS = auto()
    EXTERNAL_ID_EXISTS = auto()
    PATH_EXISTS = auto()
    PATH_CHANGED = auto()
    PATH_OUTSIDE = auto()
    FILE_OPEN = auto()
    NOT_A_FILE = auto()
    NOT_A_FOLDER = auto()
    FOLDER_NOT_EMPTY = auto()
    HEAD_MOVED = auto()
    VERSION_CHANGED = auto()
    MERGE_CONFLICT = auto()
    CALL_OPEN = auto()
    CALL_ENDED = auto()
    REQUEST_ID_REUSED = auto()
    NOT_MOUNTED = auto()
    MOUNT_NOT_VISIBLE = auto()
    MOUNT_BUSY = auto()
    TOO_MANY_REQUESTS = auto()
    NO_ANSWER = auto()
    DAEMON_TOO_OLD = auto()
    WORKER_TOO_OLD = auto()
    MISSING_EXTRA = auto()
    NOT_PUSHED = auto()


class Error(Exception):
    """A failure. `message` names the object and the cause, and `hint` is the way out, or empty.

    Both are for people and may be reworded. Programs test the class, or `reason`: one of `Reason`, or else the name
    of the class in snake case, such as `invalid_argument`.
    """

    __module__ = "avfs"  # where users import these classes from, and so what a traceback should call them

    def __init__(self, message: str, hint: str = "", reason: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.reason = str(reason) or _snake_case(type(self).__name__)

    def __init_subclass__(cls) -> None:
        if cls.__module__ == __name__:
            cls.__module__ = "avfs"
            _BY_NAME[cls.__name__] = cls

    def __str__(self) -> str:
        return f"{self.message}\nhint: {self.hint}" if self.hint else self.message


class InvalidArgument(Error):
    """The request can never succeed as written."""


class NotFound(Error):
    """A workspace, revision, call or path does not exist."""


class AlreadyExists(Error):
    """The name is taken."""


class Conflict(Error):
    """The state is not the one that the request expects, and nothing changed."""

    conflicts: tuple[MergeConflict, ...] = ()
    """What stopped a merge, an undo, an apply or a refresh."""


class FailedPrecondition(Error):
    """The request could succeed once something else has been put right."""

    result: object = None
    """With the reason `not_pushed`, the `RunResult` of a command that has just run."""


class Unauthenticated(Error):
    """The token is missing, unknown or revoked."""


class PermissionDenied(Error):
    """The token does not allow this."""


class LimitExceeded(Error):
    """The request is too large, or too many are under way."""


class NoSpace(Error):
    """The store's disk is full."""


class QuotaExceeded(NoSpace):
    """The workspace would hold more than its quota."""


class Damaged(Error):
    """Stored bytes are missing or do not match their id."""


class Pruned(Error):
    """The commit is still in the log, but its files have been dropped to save space."""


class Purged(Error):
    """The bytes were removed on purpose, by `avfs purge`."""


class Unavailable(Error):
    """A process went away during the request. A retry with the same request id is safe."""


class Unreachable(Unavailable):
    """The daemon does not answer, or could not be started."""


def to_fields(error: Error) -> tuple[str, str, str, str]:
    """Flatten an error to send it to another process, where `from_fields` rebuilds it."""
    return type(error).__name__, error.message, error.hint, error.reason


def from_fields(name: str, message: str, hint: str = "", reason: str = "") -> Error:
    """Rebuild an error that another process sent. A class that only a newer release has becomes a plain `Error`."""
    return _BY_NAME.get(name, Error)(message, hint, reason)


def quoted(name: bytes | str) -> str:
    """Quote a user's name or path for a message: short, on one line, and inert in a terminal."""
    text = name if isinstance(name, str) else name.decode(errors="surrogateescape")
    if len(text) > 300:
        text = f"{text[:150]}...{text[-150:]}"
    return "'" + "".join(char if char.isprintable() else _escaped(char) for char in text) + "'"


def not_json(what: str, text: str, problem: Exception) -> InvalidArgument:
    """Make the error for a value that should have been JSON."""
    structured = text.startswith(("{", "["))
    hint = "JSON has no comments, trailing commas or NaN" if structured else 'put plain text in double quotes: "..."'
    return InvalidArgument(f"the {what} is not JSON: {problem}", hint)


def daemon_too_old() -> FailedPrecondition:
    """Make the error for a request that the running daemon does not know."""
    return FailedPrecondition(
        "the daemon is older than this client", "run 'avfs daemon restart'", Reason.DAEMON_TOO_OLD
    )


def _escaped(char: str) -> str:
    # os.fsdecode puts a byte that is not UTF-8 in this range.
    return f"\\x{ord(char) - 0xDC00:02x}" if "\udc80" <= char <= "\udcff" else repr(char)[1:-1]


def _snake_case(name: str) -> str:
    return "".join(f"_{char.lower()}" if char.isupper() else char for char in name).lstrip("_")
