"""Telling apart the remotes that have one URL on different servers, or in different Azure accounts.

Logins, links, pins and leases are all kept by URL. The first remote has the plain URL on this host, and each later one
has the start of its id as a tag, as in `s3://bucket/agents#1f0c9a2e`.
"""

import re
from collections.abc import Iterable, Mapping, Sequence

from avfs_common.errors import InvalidArgument
from avfs_daemon.remotes import aws_profiles
from avfs_daemon.remotes.credentials import Access
from avfs_store.packs.remote_links import Link

_TAG = re.compile(r"#[0-9a-f]{8}\Z")
_SERVER_OPTIONS = ("endpoint", "base_url", "account_name")


def untagged(url: str) -> str:
    return _TAG.sub("", url)


def tag_of(url: str) -> str:
    """Return a URL's tag with its `#`, or an empty text."""
    return url[len(untagged(url)) :]


def check_tag(tagged_url: str, logins: Sequence[Access], links: Iterable[Link]) -> None:
    """Raise unless this host keeps a remote under a tagged URL."""
    if tagged_url not in [*(login.url for login in logins), *(link.url for link in links)]:
        raise InvalidArgument(
            f"this host has no remote with the tag of {tagged_url}",
            "leave out the '#' and what follows, and name the server with --option endpoint=URL",
        )


def with_server_of_profile(url: str, given: Mapping[str, str]) -> dict[str, str]:
    """Return a request's options, with the remembered endpoint cleared if its AWS profile has one."""
    if url.startswith("s3:") and "endpoint" not in given and given.get("profile"):
        profile = aws_profiles.profile(given["profile"], given.get("profile_environment") or "{}")
        if "endpoint" in profile.sign_in().settings:
            return {**given, "endpoint": ""}
    return dict(given)


def meant(logins: Sequence[Access], given: Mapping[str, str], usual_url: str) -> Access | None:
    """Choose the login whose options a request adds to. That of another server lends nothing."""
    named = [option for option in _SERVER_OPTIONS if option in given]
    fitting = [login for login in logins if _values(login.options, named) == _values(given, named)]

    def rank(login: Access) -> tuple[bool, bool]:
        return bool(given.get("profile")) and login.options.get("profile") == given["profile"], login.url == usual_url

    return max(fitting, key=rank, default=None)


def own_url(opened: Access, logins: Sequence[Access], links: Iterable[Link]) -> str:
    """Return the URL under which this host keeps a remote. `logins` and `links` are those of its plain URL."""
    if known := next((login for login in logins if login.bucket == opened.bucket), None):
        return known.url
    # A restored backup has links and no logins, and the first release's logins have no id.
    linked = {link.bucket: link.url for link in links}
    if opened.bucket in linked:
        return linked[opened.bucket]
    # A remote that was wiped and made anew takes the old one's place.
    if replaced := next((login for login in logins if _server(login) == _server(opened)), None):
        return replaced.url
    url = untagged(opened.url)
    is_taken = url in [*linked.values(), *(login.url for login in logins)] and not url.startswith("file:")
    return f"{url}#{opened.bucket[:4].hex()}" if is_taken else url


def _server(access: Access) -> list[str]:
    if access.name:
        return [access.name]
    # A profile may have the endpoint.
    return _values(access.options, [*_SERVER_OPTIONS, *(() if access.options.get("endpoint") else ("profile",))])


def _values(options: Mapping[str, str], names: Sequence[str]) -> list[str]:
    return [options.get(name, "").rstrip("/") for name in names]
