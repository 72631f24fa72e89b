"""`avfs.Client` for asyncio, and the functions that connect."""

import os
from typing import Self

from avfs import _doctor
from avfs._api.client import Client as Blocking
from avfs._asyncio_twins import converting_twin, iterating_twin, on_thread, twin
from avfs._transport.connection import Connection
from avfs.aio._workspace import all_wrapped, wrapped


class Client:
    """As `avfs.Client`. A `progress` callback runs on another thread than the loop."""

    def __init__(self, blocking: Blocking) -> None:
        self._blocking = blocking

    async def __aenter__(self) -> Self:
        try:
            await on_thread(self._blocking._connection.open)
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    # Written by scripts/generate_twins.py. A method that is defined above gets no line here.
    adopt = converting_twin(Blocking.adopt, wrapped)
    backup = twin(Blocking.backup)
    check = twin(Blocking.check)
    check_bucket = twin(Blocking.check_bucket)
    close = twin(Blocking.close)
    create = converting_twin(Blocking.create, wrapped)
    create_token = twin(Blocking.create_token)
    delete = twin(Blocking.delete)
    delete_from_bucket = twin(Blocking.delete_from_bucket)
    delete_secret = twin(Blocking.delete_secret)
    events = twin(Blocking.events)
    evict = twin(Blocking.evict)
    follow_events = iterating_twin(Blocking.follow_events)
    fork_remote = converting_twin(Blocking.fork_remote, wrapped)
    fork_remote_many = converting_twin(Blocking.fork_remote_many, all_wrapped)
    gc = twin(Blocking.gc)
    gc_bucket = twin(Blocking.gc_bucket)
    iter_events = iterating_twin(Blocking.iter_events)
    launch = twin(Blocking.launch)
    list = twin(Blocking.list)
    list_bucket = twin(Blocking.list_bucket)
    list_deleted = twin(Blocking.list_deleted)
    prune = twin(Blocking.prune)
    pull = converting_twin(Blocking.pull, wrapped)
    purge = twin(Blocking.purge)
    query = twin(Blocking.query)
    restart_daemon = twin(Blocking.restart_daemon)
    restore_backup = twin(Blocking.restore_backup)
    revoke_token = twin(Blocking.revoke_token)
    sandboxes = twin(Blocking.sandboxes)
    secrets = twin(Blocking.secrets)
    set_secret = twin(Blocking.set_secret)
    status = twin(Blocking.status)
    stop_daemon = twin(Blocking.stop_daemon)
    tokens = twin(Blocking.tokens)
    undelete = converting_twin(Blocking.undelete, wrapped)
    up = converting_twin(Blocking.up, wrapped)
    upgrade_bucket = twin(Blocking.upgrade_bucket)
    usage = twin(Blocking.usage)
    workspace = converting_twin(Blocking.workspace, wrapped)


def connect(
    address: str | None = None, *, home: str | os.PathLike[str] | None = None, token: str | None = None
) -> Client:
    """As `avfs.connect`. The daemon is started by `async with`, or else by the first request."""
    return Client(Blocking(Connection(address, None if home is None else os.fspath(home), token)))


async def doctor(
    address: str | None = None, *, home: str | os.PathLike[str] | None = None, token: str | None = None
) -> list[_doctor.Finding]:
    """As `avfs.doctor`."""
    return await on_thread(lambda: _doctor.doctor(address, home=home, token=token))
