"""Gathering what the daemon needs to reach a remote: the caller's options, credentials and key."""

import configparser
import os
from collections.abc import Mapping
from contextlib import suppress

from avfs import _wire
from avfs_common.errors import InvalidArgument
from avfs_common.remote_settings import (
    KEY_VARIABLES,
    ROLE_VARIABLES,
    credential_options,
    from_environment,
    metadata_options,
    normal_options,
    profile_environment,
)
from avfs_proto.v1 import remotes_pb2 as pb

# The daemon ignores its own environment, so these travel with the request. Of two for one option, the later wins.
_SETTINGS = {
    "s3": "AWS_DEFAULT_REGION AWS_REGION AWS_ENDPOINT AWS_ENDPOINT_URL AWS_ENDPOINT_URL_S3 AWS_ENDPOINT_URL_STS"
    " AWS_ALLOW_HTTP AWS_VIRTUAL_HOSTED_STYLE_REQUEST AWS_S3_EXPRESS AWS_REQUEST_PAYER AWS_SKIP_SIGNATURE"
    " AWS_UNSIGNED_PAYLOAD AWS_CHECKSUM_ALGORITHM AWS_METADATA_ENDPOINT AWS_IMDSV1_FALLBACK"
    " AWS_SERVER_SIDE_ENCRYPTION AWS_SSE_KMS_KEY_ID AWS_SSE_BUCKET_KEY_ENABLED AWS_SSE_CUSTOMER_KEY_BASE64",
    "gs": "GOOGLE_BASE_URL GOOGLE_SKIP_SIGNATURE",
    "az": "AZURE_STORAGE_ACCOUNT_NAME AZURE_ENDPOINT AZURE_STORAGE_ENDPOINT AZURE_STORAGE_USE_EMULATOR AZURE_ALLOW_HTTP"
    " AZURE_SKIP_SIGNATURE AZURE_STORAGE_ENCRYPTION_KEY",
}
_PROFILE_FILES = {"AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials", "AWS_CONFIG_FILE": "~/.aws/config"}
_SIGNS_IN = ("aws_access_key_id", "sso_session", "sso_start_url", "role_arn", "credential_process", "login_session")
_PATHS = ("application_credentials", "service_account", "web_identity_token_file", "federated_token_file")


def secret(key: str | bytes | None) -> bytes:
    """An encryption key as a request carries it."""
    # On the wire, empty means none: an unset shell variable must not switch encryption off.
    if key is not None and not key:
        raise InvalidArgument("the key is empty", "make one with: openssl rand -base64 32 > avfs.key")
    return os.fsencode(key or b"")


def access(
    url: str | None, key: str | bytes | None, options: Mapping[str, str] | None, name: str | None
) -> pb.RemoteAccess:
    """How to reach a remote: the caller's options, over the settings in this process's environment."""
    if url == "":
        raise InvalidArgument("the remote's URL is empty")
    scheme = url.strip().partition(":")[0].lower() if url and ":" in url else ""
    given = normal_options(scheme, options or {})
    found = {}
    if scheme in _SETTINGS:
        settings = {name: os.environ[name] for name in _SETTINGS[scheme].split() if os.environ.get(name)}
        found = normal_options(scheme, settings) | _proxies() | _credentials(scheme, given)
    found |= given
    found |= {name: os.path.abspath(found[name]) for name in _PATHS if found.get(name)}
    return pb.RemoteAccess(
        url=_wire.text(url or ""), options=_wire.labels(found), key=secret(key), name=_wire.text(name or "")
    )


def _proxies() -> dict[str, str]:
    """Return this process's proxies. An empty one replaces the one that the daemon remembers."""

    def variable(name: str) -> str:
        return os.environ.get(name) or os.environ.get(name.upper(), "")

    found = {name: variable(name) or variable("all_proxy") for name in ("http_proxy", "https_proxy")}
    return found | {"no_proxy": variable("no_proxy") if any(found.values()) else ""}


def _credentials(scheme: str, given: Mapping[str, str]) -> dict[str, str]:
    """Choose credentials in the order of the AWS CLI. They come as a set, which replaces the one that is remembered."""
    blank = dict.fromkeys(credential_options(scheme), "")
    keys, role = from_environment(KEY_VARIABLES[scheme]), from_environment(ROLE_VARIABLES.get(scheme, {}))
    if scheme != "s3":
        # Azure's client secret goes with the ids that also name a role.
        if given.keys() & blank:
            return blank | (role if "client_secret" in given else {})
        return blank | role | keys if keys or role else {}
    profile = given.get("profile") or os.environ.get("AWS_PROFILE") or os.environ.get("AWS_DEFAULT_PROFILE")
    if not given.get("profile") and (given.keys() & blank or keys):
        return blank if given.keys() & blank else blank | keys
    if profile:
        return blank | {"profile": profile, "profile_environment": profile_environment()}
    has_default = _has_default_profile()
    if "web_identity_token_file" in role or (not has_default and any(name.startswith("container") for name in role)):
        return blank | role
    # This shell names nobody, so the credentials that are remembered stay. These count only if there are none.
    return {"default_profile_environment": profile_environment() if has_default else ""} | metadata_options()


def _has_default_profile() -> bool:
    parser = configparser.RawConfigParser(strict=False)
    for variable, usual in _PROFILE_FILES.items():
        with suppress(configparser.Error, UnicodeError):
            parser.read(os.path.expanduser(os.environ.get(variable) or usual))
    return any(parser.has_option(section, key) for section in ("default", "profile default") for key in _SIGNS_IN)
