"""Credentials from an AWS profile, renewed before they expire, for obstore's `credential_provider`.

A profile names files and commands, so a child process reads it, in the environment of whoever named it. obstore's own
provider for boto3 would read it in the daemon, and takes any credentials to last for 30 minutes.
"""

import functools
import os
import site
import threading
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib.util import find_spec
from typing import Any

import msgspec

from avfs_common import child_process
from avfs_common.errors import Error, InvalidArgument, quoted
from avfs_common.extras import missing_extra

_READER = "avfs_daemon.remotes.aws_profile_reader"
_MARGIN_SECONDS = 300
_REREAD_SECONDS = 300
"""How soon a change to a profile whose credentials never expire is noticed, unless a refusal comes first."""
_RETRY_SECONDS = 10


@dataclass(frozen=True)
class SignedIn:
    credentials: dict[str, str | None] = field(repr=False)
    settings: dict[str, str]
    """The profile's region and endpoint."""
    expires: float | None


class Profile:
    """One profile's current credentials. Threads and remotes share it."""

    def __init__(self, name: str, environment: dict[str, str]) -> None:
        self._name, self._environment = name, environment
        self._lock = threading.Lock()
        self._current: SignedIn | None = None
        self._due = 0.0
        self._read_at = 0.0

    def sign_in(self) -> SignedIn:
        """Return the credentials, after renewing them if that is due. While they last, a failed renewal is no error."""
        with self._lock:
            if self._current is None or time.time() >= self._due:
                self._read_at = time.monotonic()
                try:
                    self._current = self._read()
                except Error:
                    if self._current is None or (self._current.expires or 0) < time.time() + _RETRY_SECONDS:
                        raise
                    self._due = time.time() + _RETRY_SECONDS
                else:
                    self._due = _renewal_time(self._current.expires)
            return self._current

    def credentials(self) -> dict[str, Any]:
        """Give obstore the newest credentials, marked as expired so that it asks again for each request."""
        assert self._current is not None
        return {**self._current.credentials, "expires_at": datetime.now(UTC)}

    def forget_if_before(self, moment: float) -> bool:
        """Make a renewal due if the last was before a monotonic time, and return whether it was."""
        with self._lock:
            if self._read_at < moment:
                self._due = 0
            return self._read_at < moment

    def _read(self) -> SignedIn:
        python = {name: value for name, value in os.environ.items() if name.startswith(("PYTHON", "LD_LIBRARY_PATH"))}
        # botocore finds the SSO cache as it is imported, before the child has read the other variables.
        home = self._environment.get("HOME") or os.path.expanduser("~")
        answer = child_process.ask(
            _READER,
            {"profile": self._name, "environment": self._environment},
            purpose=f"reading the AWS profile {quoted(self._name)}",
            hint="it has a minute, and cannot ask for input; try it with 'aws sts get-caller-identity'",
            environment=python | {"HOME": home, "PYTHONUSERBASE": site.getuserbase()},
        )
        return SignedIn(**answer)


def _renewal_time(expires: float | None) -> float:
    now = time.time()
    if expires is None:
        return now + _REREAD_SECONDS
    return max(expires - _MARGIN_SECONDS, (now + expires) / 2)


def is_supported() -> bool:
    return find_spec("botocore") is not None


@functools.lru_cache(maxsize=64)
def profile(name: str, environment: str) -> Profile:
    """Return the profile of this name, as a process with these variables, given in JSON, would read it."""
    if not is_supported():
        raise missing_extra("aws", f"the AWS profile {quoted(name)}", "botocore")
    try:
        return Profile(name, msgspec.json.decode(environment, type=dict[str, str]))
    except msgspec.DecodeError:
        raise InvalidArgument(
            "the option profile_environment is not a JSON object of strings", "leave it out"
        ) from None
