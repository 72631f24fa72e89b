"""Making obstore's client for a remote from its options alone. This is the only module that imports obstore."""

import os
import re
import time
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from avfs_common.errors import FailedPrecondition, InvalidArgument, quoted
from avfs_common.extras import missing_extra
from avfs_common.quantities import seconds_in
from avfs_common.remote_settings import credential_options, normal_options
from avfs_daemon.remotes import aws_profiles
from avfs_daemon.remotes.cloud_answers import Failure

_READ_BY_OBSTORE = re.compile(
    r"(AWS|GOOGLE|AZURE|AZURITE)_.*|SERVICE_ACCOUNT|IDENTITY_ENDPOINT|(?i:(https?|all|no)_proxy)"
)
_CLIENT_OPTIONS = ("allow_http", "connect_timeout", "proxy_url", "proxy_excludes", "root_certificate")
_MANY_LINES = ("root_certificate", "proxy_ca_certificate", "service_account_key")
# obstore has no short name for these.
_FULL_NAMES = {"endpoint_url_sts": "aws_endpoint_url_sts"}
_METADATA_SERVICES = "169.254.0.0/16,metadata.google.internal"
_DEFAULT_TIMEOUT = "120s"
_LONGEST_TIMEOUT = 86400
_NO_TIMEOUT = timedelta(days=30)
_NO_RETRIES = {
    "max_retries": 0,
    "retry_timeout": timedelta(seconds=1),
    "backoff": {"init_backoff": timedelta(seconds=1), "max_backoff": timedelta(seconds=1), "base": 2},
}


class CloudClient:
    """A remote's options, checked and sorted into those of obstore and those of avfs."""

    def __init__(self, url: str, options: Mapping[str, str]) -> None:
        try:
            from obstore import exceptions, store
        except ImportError:
            raise missing_extra("remote", "reaching a remote", "obstore") from None
        self._url, self._made = url, time.monotonic()
        self._from_url: Any = store.from_url
        self.errors = (exceptions.BaseError, OSError, ValueError)
        self.config = {name: value for name, value in normal_options(url[:2], options).items() if value}
        _check_text(self.config)
        self.timeout = _seconds(self.config.pop("timeout", _DEFAULT_TIMEOUT))
        """For how many seconds nothing may move."""
        self._profile = self._take_profile() if url.startswith("s3:") else None
        if self._profile:
            self.config = self._profile.sign_in().settings | self.config
        self._client_options = self._take_client_options()

    def open(self, *, timed: bool = True, **more: str) -> Any:
        """Make a store of obstore's. Its timeout cannot see an upload move, so one for uploads is not `timed`."""
        silence = timedelta(seconds=self.timeout) if timed else _NO_TIMEOUT
        provider = {"credential_provider": self._profile.credentials} if self._profile else {}
        _hide_environment()
        try:
            return self._from_url(
                self._url,
                config={_FULL_NAMES.get(name, name): value for name, value in (self.config | more).items()},
                client_options=self._client_options | {"timeout": _NO_TIMEOUT, "read_timeout": silence},
                retry_config=_NO_RETRIES,
                **provider,
            )
        except (*self.errors, TypeError) as error:
            cause = Failure.of(error).cause
            raise InvalidArgument(f"cannot use {self._url}: {cause}", "check the URL and its options") from None

    def sign_in(self) -> None:
        """Renew credentials that are about to expire. Call before each request, so that obstore never waits."""
        if self._profile:
            self._profile.sign_in()

    def renew(self) -> bool:
        """After a refusal, read the profile again unless that was done for this client. Returns whether it was."""
        return bool(self._profile and self._profile.forget_if_before(self._made))

    def _take_profile(self) -> aws_profiles.Profile | None:
        config = self.config
        is_named = bool(config.keys() & credential_options("s3")) or config.get("skip_signature") == "true"
        name, environment = config.pop("profile", ""), config.pop("profile_environment", "{}")
        default, no_metadata = config.pop("default_profile_environment", ""), config.pop("ec2_metadata_disabled", "")
        if name:
            return aws_profiles.profile(name, environment)
        if is_named:
            return None
        if default and (no_metadata or aws_profiles.is_supported()):
            return aws_profiles.profile("default", default)
        if no_metadata:
            raise FailedPrecondition(
                f"there are no credentials for {self._url}, and the metadata service is switched off",
                "set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and give the URL again",
            )
        return None

    def _take_client_options(self) -> dict[str, Any]:
        config = self.config
        client = {name: config.pop(name) for name in _CLIENT_OPTIONS if name in config}
        if "read_timeout" in config:
            self.timeout = _seconds(config.pop("read_timeout"))
        endpoint = config.get("endpoint") or config.get("base_url", "")
        if endpoint and not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w./~%-]*)?", endpoint, re.ASCII):
            raise InvalidArgument("the endpoint is not a URL", "write it as https://HOST or http://HOST:PORT")
        plain = endpoint.startswith("http://") or config.get("use_emulator") == "true"
        if plain:
            client.setdefault("allow_http", "true")
        http, https, excluded = (config.pop(name, "") for name in ("http_proxy", "https_proxy", "no_proxy"))
        if (proxy := http if plain else https) and "proxy_url" not in client and excluded.strip() != "*":
            client |= {"proxy_url": proxy, "proxy_excludes": f"{excluded},{_METADATA_SERVICES}"}
        return client


def _hide_environment() -> None:
    """Keep the variables of whichever shell started the daemon from obstore, which has no way to ignore them.

    They go only from the C library's copy. `os.environ` keeps them, for a restart and for the machine's role.
    """
    for name in filter(_READ_BY_OBSTORE.fullmatch, list(os.environ)):
        os.unsetenv(name)


def _check_text(options: Mapping[str, str]) -> None:
    for name, value in options.items():
        # obstore panics on a header that it cannot send.
        if name not in _MANY_LINES and not value.isprintable():
            raise InvalidArgument(f"the option {quoted(name)} has a line break or a control character", "remove it")


def _seconds(timeout: str) -> float:
    seconds = seconds_in(timeout)
    if not seconds or seconds > _LONGEST_TIMEOUT:
        raise InvalidArgument(f"the timeout cannot be {quoted(timeout)}", "give a duration of up to a day, such as 20s")
    return seconds
