"""The tools for commands, keys and history, added to those for files. Their docstrings are what a model reads."""

import builtins
import json
from collections.abc import Callable, Iterable, Iterator

from avfs import Call, Change, Conflict, InvalidArgument, PermissionDenied, Workspace
from avfs.tools._files import FileTools
from avfs.tools._logged import CONVERSATION_KEYS, logged
from avfs.tools._output import both_ends, clipped, first_lines
from avfs_common.errors import quoted

READING = ("read", "list", "glob", "grep", "kv_get", "kv_list", "diff", "timeline")
CHANGING = ("write", "edit", "run", "kv_set", "kv_delete", "snapshot", "undo", "fork")
_LONGEST_RUN = 3600


class Tools(FileTools):
    """A workspace as tools for a model.

    Each use is one logged call, returns at most `max_output` characters, and fails with an `avfs.Error`.
    """

    def __init__(
        self, workspace: Workspace, *, read_only: bool = False, network: bool = True, max_output: int = 30_000
    ) -> None:
        super().__init__(workspace, read_only=read_only, max_output=max_output)
        self._network = network

    def functions(self) -> builtins.list[Callable[..., str]]:
        """List the tools to offer a model, each with a name, type hints and a docstring."""
        return [getattr(self, name) for name in READING + CHANGING * (not self._read_only)]

    def run(self, command: str, cwd: str = ".", timeout: float = 120) -> str:
        """Run a shell command in a sandbox, where only changes to the workspace last. `timeout` is in seconds."""
        with self._logging_itself("run", {"command": command}):
            if timeout > _LONGEST_RUN:
                raise InvalidArgument(f"the timeout can be at most {_LONGEST_RUN} seconds")
            result = self._workspace.run(
                command,
                cwd=self._relative_path(cwd),
                timeout=timeout,
                network=self._network,
                external_id=self._external_id,
            )
        parts = [f"Timed out after {timeout:g} s." if result.timed_out else f"Exit code {result.exit_code}."]
        parts += ["[cut: only the end of the output was kept]"] * result.truncated
        streams = {name: data for name, data in (("stdout", result.stdout), ("stderr", result.stderr)) if data}
        share = (self._max_output - 100) // max(len(streams), 1)
        parts += [f"{name}:\n{both_ends(data.decode(errors='replace'), share)}" for name, data in streams.items()]
        return "\n".join(parts)

    @logged()
    def kv_get(self, key: str) -> str:
        """Get a key's value, as JSON. Keys are versioned with the files."""
        return _json(self._workspace.kv_get(_unreserved(key)))

    @logged(changes=True)
    def kv_set(self, key: str, value: str) -> str:
        """Set a key. `value` is JSON text, so a string needs its double quotes."""
        try:
            decoded = json.loads(value)
        except (ValueError, RecursionError) as error:
            raise InvalidArgument(f"the value is not JSON: {error}", "put a string in double quotes") from None
        self._workspace.kv_set(_unreserved(key), decoded)
        return f"Set {key}."

    @logged(changes=True)
    def kv_delete(self, key: str) -> str:
        """Delete a key."""
        return f"Deleted {key}." if self._workspace.kv_delete(_unreserved(key)) else f"{key} was not set."

    @logged()
    def kv_list(self, prefix: str = "") -> str:
        """List the keys that start with `prefix`, with their values."""
        items = self._workspace.kv_list(prefix).items()
        lines = (
            f"{key}\t{clipped(_json(value), 200)}" for key, value in items if not key.startswith(CONVERSATION_KEYS)
        )
        return first_lines(lines, self._max_output, "there are more; give a longer prefix") or "[no keys]"

    @logged(changes=True)
    def snapshot(self, message: str = "", name: str = "") -> str:
        """Mark the present state in history. Its `name` or id can be given to diff and fork as a revision."""
        return f"Snapshot {self._workspace.snapshot(message, name=name or None)[:12]} {name}".strip()

    @logged()
    def diff(self, old: str = "", new: str = "", path: str = ".", names_only: bool = False) -> str:
        """Show changes as a patch; by default all since this session began.

        A revision is a snapshot's name, a commit id, `before:7` or `call:7`. `new="call:7"` alone shows that call.
        """
        inside = self._relative_path(path)
        changes = self._workspace.iter_diff(
            self._revision(old) or (None if new else self._start_commit),
            self._revision(new),
            paths=[inside] if inside else [],
            detail="paths" if names_only else "patch",
            fold=not inside,
        )
        return first_lines(_described(changes), self._max_output, "give a path, or set names_only") or "No changes."

    def undo(self, call: int = 0, force: bool = False) -> str:
        """Take back one call from the timeline, and keep later work. By default the last that changed anything.

        `force` goes on although it ran at the same time as another call.
        """
        with self._logging_itself("undo", {"call": call}):
            try:
                merged = self._workspace.undo(call or None, force=force, fold=True)
            except Conflict as error:
                error.hint = "undo the later calls first, or edit the files"
                raise
        lines = [f"Undid call {merged.undone}; undo call {merged.call} to bring it back.", *merged.notices]
        return first_lines([*lines, *_described(merged.changes)], self._max_output, "more paths changed")

    @logged(changes=True)
    def fork(self, name: str, revision: str = "") -> str:
        """Copy the workspace, as it is or at a revision, to a new one. These tools stay in this workspace."""
        info = self._workspace.info()
        self._workspace.fork(
            name, revision=self._revision(revision), mount=bool(info.path or info.idle or info.mounting)
        )
        return f"Made the workspace {name}."

    @logged()
    def timeline(self, limit: int = 20, tool: str = "") -> str:
        """List the latest calls, newest first: number, tool, status, whether anything changed, and input."""
        if limit < 1:
            raise InvalidArgument("the limit counts from 1")
        calls = self._workspace.timeline(tool=tool or None, limit=limit + 2)[::-1]
        calls = [call for call in calls if (call.tool, call.status) != ("timeline", "pending")]
        lines = [*map(_summary, calls[:limit]), *["[cut: there are earlier calls]"] * (len(calls) > limit)]
        return first_lines(lines, self._max_output, "there are earlier calls") or "[no calls]"

    def _revision(self, revision: str) -> str | None:
        if revision.rpartition("@")[0] not in ("", self._workspace.name):
            raise PermissionDenied(f"{quoted(revision)} is in another workspace")
        return revision or None


def _unreserved(key: str) -> str:
    if key.startswith(CONVERSATION_KEYS):
        raise PermissionDenied(f"keys that start with {' or '.join(CONVERSATION_KEYS)} hold conversations")
    return key


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _described(changes: Iterable[Change]) -> Iterator[str]:
    for change in changes:
        if change.patch:
            yield from change.patch.decode(errors="replace").removesuffix("\n").split("\n")
        elif change.key is None:
            yield f"{change.kind} {f'{change.old_path} -> ' if change.old_path else ''}{change.path}"
        elif not change.key.startswith(CONVERSATION_KEYS):
            yield f"{change.kind} key {change.key}"


def _summary(call: Call) -> str:
    effect = "changed" if call.after not in (None, call.before) else "-"
    return f"{call.id}\t{call.tool}\t{call.status}\t{effect}\t{clipped(_json(call.input), 200)}"
