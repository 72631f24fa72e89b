"""Choosing a source's reader, and streaming what it reads to the daemon."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from typing import IO

from avfs import _mount_table, _wire
from avfs._errors import FailedPrecondition, NotFound, quoted
from avfs._progress import OnProgress, Progress
from avfs._sources import folder, tar
from avfs._sources.reading import Reading
from avfs._transport.connection import Connection
from avfs_proto.home import Home
from avfs_proto.v1 import workspaces_pb2 as pb


def send(
    connection: Connection,
    create: pb.CreateRequest,
    source: _wire.PathLike | IO[bytes],
    exclude: Iterable[str],
    progress: OnProgress | None,
) -> tuple[pb.ImportResponse, Reading]:
    reading = Reading(exclude, xattrs=create.xattrs)
    first = pb.ImportRequest(create=create, message="Import a tar")
    with ExitStack() as stack:
        if isinstance(source, str | bytes | os.PathLike):
            path = os.fsdecode(source)
            try:
                if os.path.isdir(path):
                    real = os.path.realpath(path)
                    root = folder.open_quietly(real, os.O_DIRECTORY)
                    stack.callback(os.close, root)
                    items = folder.items(root, reading, _ours_below(real, connection))
                    first.source = real if _wire.text(real) == real else ""
                else:
                    items = tar.items(stack.enter_context(open(path, "rb")), quoted(path), reading)
            except OSError as error:
                kind = NotFound if isinstance(error, FileNotFoundError) else FailedPrecondition
                raise kind(f"cannot read {quoted(path)}: {error.strerror}") from None
            first.message = _wire.text(f"Import {os.path.abspath(path)}")
        else:
            name = getattr(source, "name", None)
            items = tar.items(source, quoted(name) if isinstance(name, str) else "the stream", reading)
        requests = _batched(first, stack.enter_context(closing(items)), progress)
        return connection.upload("Workspaces/Import", requests, pb.ImportResponse), reading


def _ours_below(source: str, connection: Connection) -> dict[bytes, str]:
    """What would be copied into itself, or could hang the copy: each path from `source`, and what it is."""
    homes = [connection.home or Home()]
    if connection.home is None and connection.address.startswith("/"):
        homes.append(Home(os.path.dirname(os.path.dirname(connection.address))))
    ours = {mount.point: f"the mount of {mount.workspace}" for mount in _mount_table.avfs_mounts()}
    for home in homes:
        if os.path.exists(home.lock):
            ours[home.store] = "the daemon's store"
            ours[home.run] = "the daemon's own folder"
            ours[home.mounts] = "the daemon's folder of mounts"
    return {os.fsencode(inside): what for path, what in ours.items() if (inside := _mount_table.below(source, path))}


def _batched(
    first: pb.ImportRequest, items: Iterable[pb.ImportItem], progress: OnProgress | None
) -> Iterator[pb.ImportRequest]:
    # Alone, so that a wrong name is refused before much has been read.
    yield first
    batch: list[pb.ImportItem] = []
    entries = sent = size = 0
    for item in items:
        batch.append(item)
        size += item.ByteSize()
        entries += not item.HasField("piece")
        if size >= _wire.PIECE_BYTES:
            yield pb.ImportRequest(items=batch)
            batch, sent, size = [], sent + size, 0
            if progress:
                progress(Progress(entries, size=sent))
    if progress:
        progress(Progress(entries, entries, sent + size))
    yield pb.ImportRequest(items=batch, end=True)
