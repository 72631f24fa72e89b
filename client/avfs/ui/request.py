"""What a handler of the page's requests is given: the server's state, and one request's parameters."""

import os
import secrets
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from urllib.parse import quote, unquote_to_bytes

import avfs
from avfs._escaping import escaped_path

COMMITS_FOLLOWED = 1500


@dataclass(frozen=True, slots=True)
class MergeEdge:
    """A merge between two workspaces. They are given by id, because a name can be used again."""

    source: str
    into: str
    time: datetime


@dataclass
class ServerState:
    """What all requests to one server share."""

    client: avfs.Client
    signing_key: bytes = field(default_factory=lambda: secrets.token_bytes(32))
    merges: list[MergeEdge] = field(default_factory=list)
    merges_position: int = 0
    """How far the event log has been searched for merges."""
    merges_lock: threading.Lock = field(default_factory=threading.Lock)
    last_apply: int = 0
    applies_position: int | None = None
    """How far the event log has been searched for applies."""
    applies_lock: threading.Lock = field(default_factory=threading.Lock)

    @cached_property
    def sees_all(self) -> bool:
        """Whether a workspace that is not listed is gone. A token for one workspace and its forks hides the rest."""
        try:
            self.client.status()
        except avfs.PermissionDenied:
            return False
        return True


@dataclass(frozen=True, slots=True)
class PagePath:
    """A path in two forms, since JavaScript cannot hold every name: `text` to show, and `ref` to send back."""

    text: str
    ref: str

    @classmethod
    def of(cls, path: str) -> "PagePath":
        return cls(escaped_path(path), quote(os.fsencode(path)))


@dataclass(frozen=True, slots=True)
class Request:
    """One request's parameters, with accessors that check them."""

    state: ServerState
    parameters: Mapping[str, str]

    def text(self, name: str) -> str:
        return self.parameters.get(name, "")

    def number(self, name: str) -> int:
        text = self.text(name) or "0"
        if not (text.isascii() and text.isdigit() and len(text) < 18):
            raise avfs.InvalidArgument(f"{name} must be a whole number")
        return int(text)

    def within(self) -> int | None:
        """How many commits back a file is followed: few enough for a view to open at once, unless it asks for all."""
        return None if self.text("deep") else COMMITS_FOLLOWED

    def path(self, name: str = "path") -> str:
        return os.fsdecode(unquote_to_bytes(self.text(name)))

    def workspace(self) -> avfs.Workspace:
        return self.state.client.workspace(self.text("ws"))

    def revision(self, text: str) -> str | avfs.Workspace:
        """Resolve `WS`, `WS@X` or `@X` as the command line does. An empty text means the live state."""
        return text.strip() if "@" in text else self.state.client.workspace(text.strip() or self.text("ws"))
