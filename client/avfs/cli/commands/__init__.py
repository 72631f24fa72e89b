"""Every command, in the order of `avfs --help`. Only the chosen one's module is imported.

Each row is the name, the module in this package, and a summary. `call begin` is that module's `run_call_begin`.
"""

_ROWS = (
    ("create", "workspaces", "make a workspace: empty, or from a folder, an archive or a repository"),
    ("fork", "workspaces", "make workspaces from a revision, with its history"),
    ("list", "workspaces", "list the workspaces"),
    ("delete", "workspaces", "delete workspaces; their forks live on"),
    ("mount", "mounts", "mount a workspace"),
    ("unmount", "mounts", "save and unmount a workspace"),
    ("path", "mounts", "print where a workspace is mounted"),
    ("snapshot", "history", "add the live state to history"),
    ("log", "history", "list commits, newest first"),
    ("restore", "history", "set the live state, or some paths, to a commit's"),
    ("merge", "merges", "merge a revision into a workspace, line by line"),
    ("undo", "merges", "take back one tool call, and keep later work"),
    ("status", "changes", "list what has changed since the head"),
    ("diff", "changes", "compare two revisions"),
    ("show", "changes", "print a commit or a call, with its patch"),
    ("ls", "files", "list a folder of any revision"),
    ("cat", "files", "print a file of any revision"),
    ("write", "files", "replace a file with standard input"),
    ("kv get", "keys", "print a key's JSON value"),
    ("kv set", "keys", "set a key, which is versioned with the files"),
    ("kv delete", "keys", "delete a key"),
    ("kv list", "keys", "list keys and their values"),
    ("export", "exports", "write a revision to a folder, an archive or another file"),
    ("call begin", "calls", "snapshot, and open a tool call"),
    ("call end", "calls", "snapshot, and close a tool call"),
    ("run", "runs", "run a command in a sandbox, as one call"),
    ("timeline", "calls", "list tool calls, oldest first"),
    ("try", "experiments", "run commands side by side in forks, and check each"),
    ("bisect", "experiments", "find the first call after which a command fails"),
    ("events", "audit", "list or follow what programs and the API did"),
    ("query", "audit", "run read-only SQL over calls, events, commits and changes"),
    ("trace", "audit", "send tool calls to an OpenTelemetry collector"),
    ("check", "health", "verify every object and reference in the store"),
    ("doctor", "health", "examine this machine, and name the cure for what is wrong"),
    ("daemon run", "daemon", "run the daemon in the foreground"),
    ("daemon start", "daemon", "start the daemon unless it is running"),
    ("daemon stop", "daemon", "save and unmount every workspace, and end the daemon"),
    ("daemon restart", "daemon", "start the daemon afresh, keeping the mounts"),
    ("daemon status", "daemon", "describe the daemon and its workers"),
)

COMMANDS = {name: (module, summary) for name, module, summary in _ROWS}
