"""The remotes that the config names. A request may give such a name wherever a URL goes.

A restart, which is how the config is reloaded, makes a new `Config`. Nothing is kept here, so each call follows it.
"""

import difflib
from dataclasses import dataclass, field

from avfs_common import remote_settings
from avfs_common.errors import FailedPrecondition, InvalidArgument, quoted
from avfs_common.remote_settings import normal_url
from avfs_daemon.config import Config


@dataclass(frozen=True)
class Resolved:
    """How to open a remote. For a named one, the options are complete: merge none that were remembered."""

    url: str
    options: dict[str, str] = field(default_factory=dict, repr=False)
    secret: bytes = field(default=b"", repr=False)
    name: str = ""
    """Its name in the config, or empty if a URL was given."""


def is_name(given: str) -> bool:
    """Whether a request gives a name. Anything else is taken for a URL, which only the daemon's owner may give."""
    return bool(given.strip()) and ":" not in given and "/" not in given


def resolve(config: Config, given: str) -> Resolved:
    """Turn a remote's name or URL into what opens it. A URL gets nothing from the config."""
    if not is_name(given):
        return Resolved(normal_url(given))
    name = given.strip()
    if name not in config.remotes:
        raise InvalidArgument(f"the daemon's config names no remote {quoted(name)}", _way_out(config, name))
    remote = config.remotes[name]
    url = normal_url(remote.url)
    try:
        secret = remote.read_key()
    except InvalidArgument as error:
        raise FailedPrecondition(
            f"the remote {name} has no key: {error.message}", f"correct key_file under [remotes.{name}] in the config"
        ) from None
    scheme = url.partition(":")[0]
    options = remote_settings.normal_options(
        scheme, remote.options | {"profile": remote.profile} if remote.profile else remote.options
    )
    options = {option: value for option, value in options.items() if value}
    return Resolved(url, _identity(scheme, options) | options, secret, name)


def name_of(config: Config, url: str) -> str | None:
    """Return the first name that the config has for a URL in its normal form."""
    return next((name for name, remote in config.remotes.items() if normal_url(remote.url) == url), None)


def _identity(scheme: str, options: dict[str, str]) -> dict[str, str]:
    """Add what the daemon's own surroundings say: where its profiles are, or else its machine's role. Never keys."""
    if "profile" in options:
        return {"profile_environment": remote_settings.profile_environment(role_only=True)}
    if options.keys() & remote_settings.credential_options(scheme):
        return {}
    found = remote_settings.from_environment(remote_settings.ROLE_VARIABLES.get(scheme, {}))
    found |= remote_settings.metadata_options() if scheme == "s3" else {}
    return {option: value for option, value in found.items() if value}


def _way_out(config: Config, name: str) -> str:
    by_lower_case = {known.lower(): known for known in config.remotes}
    if close := difflib.get_close_matches(name.lower()[:100], by_lower_case, 1):
        return f"did you mean '{by_lower_case[close[0]]}'?"
    known = f"choose from {', '.join(sorted(config.remotes)[:20])}; or " if config.remotes else ""
    return f"{known}give a URL such as s3://BUCKET/FOLDER, or add [remotes.NAME] there and run 'avfs daemon restart'"
