"""The sections [remotes.NAME] of the config."""

import os
from dataclasses import dataclass, field
from typing import Annotated

from avfs_common.errors import InvalidArgument
from avfs_common.remote_settings import credential_options, normal_options, normal_url, read_key_file
from avfs_daemon.config.reading import BadSetting
from avfs_daemon.config.values import Expected


def _options(value: object) -> dict[str, str]:
    if not isinstance(value, dict) or not all(isinstance(item, str | int | float) for item in value.values()):
        raise Expected('a table of settings, such as options = { region = "eu-west-1" }')
    return {name: str(item).lower() if isinstance(item, bool) else str(item).strip() for name, item in value.items()}


@dataclass(frozen=True)
class NamedRemote:
    """A remote that requests can name. A field without `repr` may hold a secret, and no error repeats it."""

    url: str = field(default="", repr=False)
    options: Annotated[dict[str, str], _options] = field(default_factory=dict, repr=False)
    key_file: str = field(default="", repr=False)
    profile: str = ""

    def __post_init__(self) -> None:
        if not self.url:
            raise BadSetting("url", "is missing", 'write url = "s3://BUCKET/FOLDER"')
        try:
            scheme = normal_url(self.url).partition(":")[0]
        except InvalidArgument as error:
            hint = error.hint.replace("with --option", "under options")
            raise BadSetting("url", "is not the URL of a remote", hint) from None
        if self.options and scheme == "file":
            raise BadSetting("options", "is set, but a file:// remote takes none", "remove it")
        if self.profile and scheme != "s3":
            raise BadSetting("profile", "is only for an s3:// remote", "give the credentials under options")
        options = normal_options(scheme, self.options)
        credentials = [options[name] for name in credential_options(scheme) if name in options]
        if credentials and not any(credentials):
            raise BadSetting("options", "has only empty credentials", "fill them in, or remove them to use a role")
        if self.profile and credentials:
            raise BadSetting("profile", "is set beside credentials in options", "remove one of the two")
        if self.key_file and not os.path.isabs(os.path.expanduser(self.key_file)):
            raise BadSetting("key_file", "is not an absolute path", "write it in full, starting with / or ~/")

    def read_key(self) -> bytes:
        """Read the key, or return nothing if there is none. A file that is missing stops only this remote."""
        return read_key_file(os.path.expanduser(self.key_file)) if self.key_file else b""
