"""Every name that `import avfs` offers. Each is kept for good."""

from avfs._client import Client, connect
from avfs._doctor import Finding, Verdict, doctor
from avfs._errors import (
    AlreadyExists,
    Conflict,
    Damaged,
    Error,
    FailedPrecondition,
    IncompleteImport,
    InvalidArgument,
    LimitExceeded,
    NoSpace,
    NotFound,
    PermissionDenied,
    Pruned,
    Purged,
    QuotaExceeded,
    Unauthenticated,
    Unavailable,
    Unreachable,
)
from avfs._progress import Progress
from avfs._subjects.attempts import Attempt
from avfs._subjects.audit import Event, QueryResult
from avfs._subjects.bisection import Bisection, BisectStep
from avfs._subjects.blames import BlameLine
from avfs._subjects.calls import Call, CallStatus, OpenCall
from avfs._subjects.changes import Change, ChangeKind, DiffPage, Shown
from avfs._subjects.daemon import CheckReport, DaemonStatus, Problem, Worker
from avfs._subjects.exports import Exported
from avfs._subjects.files import Entry, Kind
from avfs._subjects.handles import WorkspaceInfo
from avfs._subjects.history import Commit
from avfs._subjects.hooks import install_hooks, uninstall_hooks
from avfs._subjects.journals import JournalRecord
from avfs._subjects.merges import ConflictHunk, ConflictKind, MergeConflict, Merged, StaleRead
from avfs._subjects.remotes import Pushed, Remote
from avfs._subjects.runs import RunResult
from avfs._subjects.secrets import Secret
from avfs._subjects.space import CallCost, GcReport, PruneReport, PurgeHolder, PurgeReport, UsageReport, WorkspaceUsage
from avfs._subjects.tokens import Token
from avfs._workspace import Workspace

__all__ = [
    "AlreadyExists",
    "Attempt",
    "BisectStep",
    "Bisection",
    "BlameLine",
    "Call",
    "CallCost",
    "CallStatus",
    "Change",
    "ChangeKind",
    "CheckReport",
    "Client",
    "Commit",
    "Conflict",
    "ConflictHunk",
    "ConflictKind",
    "DaemonStatus",
    "Damaged",
    "DiffPage",
    "Entry",
    "Error",
    "Event",
    "Exported",
    "FailedPrecondition",
    "Finding",
    "GcReport",
    "IncompleteImport",
    "InvalidArgument",
    "JournalRecord",
    "Kind",
    "LimitExceeded",
    "MergeConflict",
    "Merged",
    "NoSpace",
    "NotFound",
    "OpenCall",
    "PermissionDenied",
    "Problem",
    "Progress",
    "PruneReport",
    "Pruned",
    "PurgeHolder",
    "PurgeReport",
    "Purged",
    "Pushed",
    "QueryResult",
    "QuotaExceeded",
    "Remote",
    "RunResult",
    "Secret",
    "Shown",
    "StaleRead",
    "Token",
    "Unauthenticated",
    "Unavailable",
    "Unreachable",
    "UsageReport",
    "Verdict",
    "Worker",
    "Workspace",
    "WorkspaceInfo",
    "WorkspaceUsage",
    "connect",
    "doctor",
    "install_hooks",
    "uninstall_hooks",
]
