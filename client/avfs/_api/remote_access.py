"""Gathering what the daemon needs to reach a remote: the caller's options, credentials and key."""

import os
from collections.abc import Mapping

from avfs import _wire
from avfs_common.errors import InvalidArgument
from avfs_proto.v1 import remotes_pb2 as pb

# The daemon may have been started with another environment, so these travel with the request.
_PLACES = {
    "s3": {
        "AWS_DEFAULT_REGION": "region",
        "AWS_REGION": "region",
        "AWS_ENDPOINT": "endpoint",
        "AWS_ENDPOINT_URL": "endpoint",
        "AWS_ENDPOINT_URL_S3": "endpoint",
    },
    "az": {"AZURE_STORAGE_ACCOUNT_NAME": "account_name"},
}
_CREDENTIALS = {
    "s3": {
        "AWS_ACCESS_KEY_ID": "access_key_id",
        "AWS_SECRET_ACCESS_KEY": "secret_access_key",
        "AWS_SESSION_TOKEN": "session_token",
    },
    "gs": {
        "GOOGLE_APPLICATION_CREDENTIALS": "application_credentials",
        "GOOGLE_SERVICE_ACCOUNT_KEY": "service_account_key",
    },
    "az": {"AZURE_STORAGE_ACCOUNT_KEY": "account_key", "AZURE_STORAGE_SAS_TOKEN": "sas_key"},
}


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
    scheme = (url or "").partition(":")[0].lower()
    given = {option.lower().removeprefix("aws_"): value for option, value in (options or {}).items()}
    found = {option: value for source, option in _PLACES.get(scheme, {}).items() if (value := os.environ.get(source))}
    variables = _CREDENTIALS.get(scheme, {})
    # Credentials come as a set, which also replaces the one that the daemon remembers.
    if given.keys() & variables.values():
        found |= dict.fromkeys(variables.values(), "")
    elif any(map(os.environ.get, variables)):
        found |= {option: os.environ.get(source, "") for source, option in variables.items()}
    return pb.RemoteAccess(
        url=_wire.text(url or ""), options=_wire.labels(found | given), key=secret(key), name=_wire.text(name or "")
    )
