"""The child process that reads one AWS profile with botocore: keys, SSO, an assumed role or a credential process."""

import os
import signal
from typing import Any

from botocore import configprovider, exceptions, session

from avfs_common import child_process
from avfs_common.errors import FailedPrecondition, quoted

_MOST_SECONDS = 60


def _read(question: dict[str, Any]) -> dict[str, Any]:
    name = question["profile"]
    os.environ.update(question["environment"])
    try:
        return _sign_in(session.Session(profile=name))
    except (exceptions.SSOError, exceptions.TokenRetrievalError) as error:
        cause, hint = str(error), f"run: aws sso login --profile {quoted(name)}"
    except Exception as error:  # A profile's command, its output and its servers can fail in any way.
        cause, hint = str(error), "check it with 'aws sts get-caller-identity', or give the URL again with another"
    raise FailedPrecondition(f"cannot use the AWS profile {quoted(name)}: {' '.join(cause.split())[:300]}", hint)


def _sign_in(aws: Any) -> dict[str, Any]:
    profile = aws.get_scoped_config()
    if "mfa_serial" in profile and "role_arn" in profile:
        raise ValueError("it asks for an MFA code, which a daemon cannot")
    found = aws.get_credentials()
    if found is None:
        raise ValueError("it has no credentials")
    keys = found.get_frozen_credentials()
    # botocore has no public name for it, and the AWS CLI reads the same.
    expires = getattr(found, "_expiry_time", None)
    endpoint = configprovider.ConfiguredEndpointProvider(aws.full_config, profile, "s3").provide()
    settings = {"region": aws.get_config_variable("region"), "endpoint": endpoint}
    return {
        "credentials": {"access_key_id": keys.access_key, "secret_access_key": keys.secret_key, "token": keys.token},
        "settings": {name: value for name, value in settings.items() if value},
        "expires": expires.timestamp() if expires else None,
    }


if __name__ == "__main__":
    # A session of its own has no terminal to prompt on, and ends with the profile's command if that hangs.
    os.setsid()
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    signal.signal(signal.SIGALRM, lambda *_: os.killpg(0, signal.SIGKILL))
    signal.alarm(_MOST_SECONDS)
    child_process.answer(_read)
