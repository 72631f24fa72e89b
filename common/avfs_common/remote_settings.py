"""A remote's URL, options and key file, as both a caller and the daemon's config give them."""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import quote, unquote_to_bytes, urlsplit

from avfs_common.errors import InvalidArgument, quoted
from avfs_common.text import decoded

_URLS = "a remote is s3://BUCKET/FOLDER, gs://BUCKET/FOLDER, az://CONTAINER/FOLDER or file:///FOLDER"
_MOST_KEY_BYTES = 16 << 10

KEY_VARIABLES = {
    "s3": {
        "AWS_ACCESS_KEY_ID": "access_key_id",
        "AWS_SECRET_ACCESS_KEY": "secret_access_key",
        "AWS_SESSION_TOKEN": "session_token",
    },
    "gs": {
        "GOOGLE_APPLICATION_CREDENTIALS": "application_credentials",
        "GOOGLE_SERVICE_ACCOUNT": "service_account",
        "GOOGLE_SERVICE_ACCOUNT_PATH": "service_account",
        "GOOGLE_SERVICE_ACCOUNT_KEY": "service_account_key",
        "GOOGLE_BEARER_TOKEN": "bearer_token",
    },
    "az": {
        "AZURE_STORAGE_ACCESS_KEY": "account_key",
        "AZURE_STORAGE_ACCOUNT_KEY": "account_key",
        "AZURE_STORAGE_SAS_KEY": "sas_key",
        "AZURE_STORAGE_SAS_TOKEN": "sas_key",
        "AZURE_STORAGE_TOKEN": "bearer_token",
        "AZURE_CLIENT_SECRET": "client_secret",
        "AZURE_STORAGE_CLIENT_SECRET": "client_secret",
    },
}
"""For each scheme, the variables that hold credentials, and their options. Of two for one option, the later wins."""

ROLE_VARIABLES = {
    "s3": {
        "AWS_WEB_IDENTITY_TOKEN_FILE": "web_identity_token_file",
        "AWS_ROLE_ARN": "role_arn",
        "AWS_ROLE_SESSION_NAME": "role_session_name",
        "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI": "container_credentials_relative_uri",
        "AWS_CONTAINER_CREDENTIALS_FULL_URI": "container_credentials_full_uri",
        "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": "container_authorization_token_file",
    },
    "az": {
        "AZURE_CLIENT_ID": "client_id",
        "AZURE_STORAGE_CLIENT_ID": "client_id",
        "AZURE_TENANT_ID": "tenant_id",
        "AZURE_STORAGE_TENANT_ID": "tenant_id",
        "AZURE_AUTHORITY_HOST": "authority_host",
        "AZURE_FEDERATED_TOKEN_FILE": "federated_token_file",
        "IDENTITY_ENDPOINT": "msi_endpoint",
    },
}
"""The variables with which a container platform gives a process its role."""

_OTHER_NAMES = {
    "endpoint_url": "endpoint",
    "endpoint_url_s3": "endpoint",
    "default_region": "region",
    "service_account_path": "service_account",
    "access_key": "account_key",
    "master_key": "account_key",
    "sas_token": "sas_key",
    "authority_id": "tenant_id",
    "identity_endpoint": "msi_endpoint",
}
_PROFILE_VARIABLES = re.compile(r"AWS_\w+|HOME|PATH|XDG_\w+|SSL_CERT_\w+|DBUS_SESSION_BUS_ADDRESS|(?i:\w+_proxy)")


def normal_url(url: str) -> str:
    """Validate a remote's URL, and return it in the one form under which it is remembered."""
    try:
        parts = urlsplit(url.strip())
    except ValueError:
        raise InvalidArgument("the remote's URL is malformed", _URLS) from None
    if "@" in parts.netloc or parts.query or parts.fragment:
        # Not repeated, because it may hold a password.
        raise InvalidArgument("a remote's URL cannot have '@', '?' or '#'", "give settings and keys with --option")
    path = unquote_to_bytes(parts.path)
    if parts.scheme == "file" and not parts.netloc and path.startswith(b"/") and b"\0" not in path:
        return "file://" + quote(os.path.normpath(path))
    if parts.scheme in ("s3", "gs", "az") and re.fullmatch(r"[\w.-]+", parts.netloc) and len(url) < 900:
        return f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/')}"
    raise InvalidArgument(f"{quoted(url)} is not a remote", _URLS)


def normal_options(scheme: str, options: Mapping[str, str]) -> dict[str, str]:
    """Give each option the one name under which it is remembered. obstore knows several for most."""
    names = _OTHER_NAMES | {"token": "session_token" if scheme == "s3" else "bearer_token"}
    normal = {}
    for written, value in options.items():
        name = re.sub(r"\A(aws|google|azure_storage|azure)_", "", written.lower().replace("-", "_"))
        normal[names.get(name, name)] = value
    return normal


def credential_options(scheme: str) -> set[str]:
    """Name the options that say who is asking. They are given, and replaced, as one set."""
    profile = ("profile", "profile_environment") if scheme == "s3" else ()
    return {*KEY_VARIABLES.get(scheme, {}).values(), *ROLE_VARIABLES.get(scheme, {}).values(), *profile}


def from_environment(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the options of those variables that are set."""
    return {option: value for variable, option in variables.items() if (value := os.environ.get(variable))}


def metadata_options() -> dict[str, str]:
    """Return the option that keeps requests from EC2's metadata service, which is empty if they may go there."""
    disabled = os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true"
    return {"ec2_metadata_disabled": "true" if disabled else ""}


def profile_environment(*, role_only: bool = False) -> str:
    """Return, as JSON, the variables with which this process would read an AWS profile.

    With `role_only`, AWS's own variables are left out, but for those of the machine's role.
    """
    found = {name: value for name, value in os.environ.items() if _PROFILE_VARIABLES.fullmatch(name)}
    for name in [name for name in found if name.startswith("AWS_")]:
        if role_only and name != "AWS_EC2_METADATA_DISABLED" and name not in ROLE_VARIABLES["s3"]:
            del found[name]
        elif name.endswith("_FILE") and found[name]:
            found[name] = os.path.abspath(os.path.expanduser(found[name]))
    return json.dumps(found, sort_keys=True)


def read_key_file(path: str) -> bytes:
    """Read an encryption key, or raise InvalidArgument."""
    try:
        with open(path, "rb") as file:
            data = file.read(_MOST_KEY_BYTES)
    except OSError as error:
        raise InvalidArgument(f"cannot read {quoted(path)}: {error.strerror}") from None
    # One key must stay one key when an editor or another system saves it.
    with suppress(UnicodeError):
        data = decoded(data, "strict").strip().encode()
    if not data:
        raise InvalidArgument(f"{quoted(path)} is empty")
    return data
