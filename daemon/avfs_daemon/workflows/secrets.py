"""Setting, deleting and handing out secrets, and deciding which of them a token may use."""

import re
import time
from collections.abc import Callable, Iterable

import msgspec
from msgspec.structs import replace

from avfs_common.errors import InvalidArgument, NotFound, Reason, quoted
from avfs_common.secret_forms import SHORTEST_SECRET
from avfs_daemon.secrets import vault
from avfs_daemon.secrets.vault import Secret
from avfs_store.db.database import Database, Txn
from avfs_store.db.ids import WorkspaceId
from avfs_store.history import names, workspaces
from avfs_store.history.workspaces import Workspace
from avfs_store.records import events, receipts
from avfs_store.records.events import Event
from avfs_store.records.receipts import Conditions

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,127}")
_MAX_BYTES = 64 << 10


def put(db: Database, name: str, value: bytes, grants: dict[str, WorkspaceId], request: Conditions) -> Secret:
    """Store a secret, in the place of any with that name."""
    _check_name(name)
    if len(value) > _MAX_BYTES or len(value.strip()) < SHORTEST_SECRET or b"\0" in value:
        raise InvalidArgument(
            f"a secret has {SHORTEST_SECRET} bytes to 64 KiB, and no NUL",
            "a shorter one would be found in text that is no secret; pass it with 'avfs run --env NAME'",
        )

    def change(txn: Txn) -> Secret:
        vault.put(txn, name, secret := Secret(name, vault.seal(db, name, value), time.time_ns(), grants))
        return secret

    return _change_once(db, "secret-set", request, change)


def delete(db: Database, name: str, request: Conditions) -> Secret:
    _check_name(name)

    def change(txn: Txn) -> Secret:
        if (secret := vault.get(txn, name)) is None:
            raise NotFound(f"no secret {name}", "'avfs secret list' shows them", Reason.NO_SUCH_SECRET)
        vault.put(txn, name, None)
        return secret

    return _change_once(db, "secret-delete", request, change)


def granted(db: Database, workspace: Workspace) -> dict[str, Secret]:
    """Return the secrets granted to a workspace or to an ancestor. A token that writes there may read them."""
    secrets = vault.contents(db).secrets
    with db.read() as txn:
        return {
            name: secret
            for name, secret in secrets.items()
            if any(workspaces.descends(txn, workspace.id, grant) for grant in secret.grants.values())
        }


def listed_for_token(
    db: Database, writable: Iterable[Workspace], may_read: Callable[[WorkspaceId], bool]
) -> list[Secret]:
    """List the secrets that a scoped token may use, with only the grants to workspaces that the token can see."""
    allowed = {name for workspace in writable for name in granted(db, workspace)}
    return [
        replace(secret, grants={name: key for name, key in secret.grants.items() if may_read(key)})
        for secret in vault.contents(db).secrets.values()
        if secret.name in allowed
    ]


def use(db: Database, workspace: Workspace, wanted: Iterable[str], *, is_admin: bool) -> dict[str, bytes]:
    """Decrypt secrets for a command in a workspace, and log their use."""
    allowed, values = vault.contents(db).secrets if is_admin else granted(db, workspace), {}
    for name in wanted:
        _check_name(name)
        if name not in allowed:
            whose, grant = ("", "") if is_admin else (" that this token may use", f" --grant {workspace.name}")
            hint = names.suggestion(name, allowed) or f"'avfs secret set {name}{grant}' sets it"
            raise NotFound(f"no secret {name}{whose}", hint, Reason.NO_SUCH_SECRET)
        values[name] = vault.unseal(db, allowed[name])
    with db.write() as txn:
        events.append(txn, workspace, [Event(time.time_ns(), "secret-use", detail=name) for name in values])
    return values


def _change_once(db: Database, event: str, request: Conditions, change: Callable[[Txn], Secret]) -> Secret:
    if request.if_head:
        raise InvalidArgument("a secret belongs to no workspace whose head could be a condition")
    with db.write() as txn:
        if (earlier := receipts.earlier_result(txn, request)) is not None:
            return msgspec.msgpack.decode(earlier, type=Secret)
        secret = change(txn)
        events.log_for_store(txn, event, secret.name)
        receipts.record(txn, request, replace(secret, sealed=b""))
    vault.contents(db)  # So that the log is masked from now on.
    return secret


def _check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        # What follows a `=` is likely the value.
        raise InvalidArgument(
            f"{quoted(name.partition('=')[0] + '=...' * ('=' in name))} cannot name a secret",
            "it names an environment variable: a letter or _, then up to 127 letters, digits or _",
        )
