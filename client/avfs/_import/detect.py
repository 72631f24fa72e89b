"""Choosing the reader for an import's source. A file's content decides, not its name."""

import os
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import replace
from importlib import import_module
from typing import IO

from avfs import _wire
from avfs._import import folder, git, git_layout, git_urls, image_files, leaving_links, own_repositories
from avfs._import.compression import decompressor_for, is_tar_header, peeked
from avfs._import.job import Job, SourceFile
from avfs._import.options import ImportOptions
from avfs._import.own_files import ours_below
from avfs._progress import OnProgress
from avfs._transport.connection import Connection
from avfs_common.errors import FailedPrecondition, InvalidArgument, NotFound, quoted
from avfs_proto.v1 import workspaces_pb2 as pb

_READERS = {
    b"\x89avfs\r\n\x1a": "avfs_bundle",
    b"# v2 git bundle\n": "git",
    b"# v3 git bundle\n": "git",
    b"SQLite format 3\0": "agentfs",
    b"PK\x03\x04": "zip",
    b"PK\x05\x06": "zip",
}
"""How a file starts, and the module of this package whose `send(job, source)` reads it."""


def send(
    connection: Connection,
    create: pb.CreateRequest,
    source: _wire.PathLike | IO[bytes],
    exclude: Iterable[str],
    progress: OnProgress | None,
    *,
    ref: str | None = None,
    base: _wire.PathLike | None = None,
    key: bytes = b"",
    in_place: bool = False,
) -> tuple[pb.ImportResponse, ImportOptions]:
    """Create a workspace from a path, URL or stream. Return the daemon's answer, and the options with their notices.

    `in_place` says that the workspace will take the folder's own path, so its repositories and links stay right.
    """
    create.exclude.extend(_wire.texts(exclude))
    options = ImportOptions(create.exclude, xattrs=create.xattrs)
    if ref == "" or base in ("", b""):
        raise InvalidArgument("--ref and --base cannot be empty")
    job = Job(connection, create, "Import a stream", options, progress, ref, key=key)
    if base is not None:
        real = os.path.realpath(os.fsdecode(base))
        job = replace(job, base=real, base_skips=ours_below(real, connection))
    if isinstance(source, str | bytes | os.PathLike):
        path = os.fsdecode(source)
        location = path if (is_url := git_urls.is_url(path)) else os.path.abspath(path)
        shown = git_urls.without_credentials(location)
        job = replace(job, message=_wire.text(f"Import {shown}" + f" at {ref}" * bool(ref)))
        if is_url or (ref and os.path.isdir(path) and not image_files.is_image_folder(path)):
            _check_options(job, "git")
            return git.send_repository(job, location), options
        return _send_path(job, path, in_place), options
    name = getattr(source, "name", None)
    return _send_file(job, source, quoted(name) if isinstance(name, str) else "the stream", None), options


def _send_path(job: Job, path: str, in_place: bool) -> pb.ImportResponse:
    with ExitStack() as stack:
        try:
            file = None if os.path.isdir(path) else stack.enter_context(open(path, "rb"))
            if file is None:
                root = folder.open_quietly(path, os.O_DIRECTORY)
                stack.callback(os.close, root)
        except OSError as error:
            kind = NotFound if isinstance(error, FileNotFoundError) else FailedPrecondition
            raise kind(f"cannot read {quoted(path)}: {error.strerror}") from None
        if file is not None:
            return _send_file(job, file, quoted(path), path if os.path.isfile(path) else None)
        if not in_place and image_files.is_image_folder(path):
            return _send_image(job, image_files.FolderFiles(path), quoted(path))
        _check_options(job, "folder")
        real = os.path.realpath(path)
        ours, notices = ours_below(real, job.connection), job.options.notices
        if in_place:
            items = folder.items(root, job.options, ours)
        else:
            items = leaving_links.noting(own_repositories.items(root, real, job.options, ours, notices), real, notices)
        job = replace(job, message=job.message + _at_commit(real, job.options))
        return job.upload(items, folder=real if _wire.text(real) == real else "")


def _at_commit(source: str, options: ImportOptions) -> str:
    """Name the git commit and branch of a folder whose repository stays behind, for a later apply."""
    with suppress(OSError):  # A folder can be readable in a repository that is not.
        layout = git_layout.discover(source)
        stays_behind = layout and (layout.work_tree != os.fsencode(source) or options.excludes(b".git", True))
        if layout and layout.work_tree and stays_behind:
            ref, commit = git_layout.head(layout)
            name = _wire.text(os.fsdecode(ref.removeprefix(b"refs/heads/")))
            branch = f" on {name}" if ref != b"HEAD" else ""
            return f" at {commit.decode()}{branch}" if commit else ""
    return ""


def _send_file(job: Job, file: IO[bytes], name: str, path: str | None) -> pb.ImportResponse:
    start, stream = peeked(file)
    reader = _reader_for(start)
    with ExitStack() as held:
        if reader == "tar":
            files, stream = held.enter_context(image_files.in_tar(SourceFile(stream, name, path)))
            if files and import_module("avfs._import.image_manifest").is_image(files):
                return _send_image(job, files, name)
        _check_options(job, reader)
        answer: pb.ImportResponse = import_module(f"avfs._import.{reader}").send(job, SourceFile(stream, name, path))
    return answer


def _send_image(job: Job, files: image_files.ImageFiles, name: str) -> pb.ImportResponse:
    from avfs._import import image  # Slow to load, and few sources need it.

    _check_options(job, "image")
    return image.send(job, files, name)


def _reader_for(start: bytes) -> str:
    # A tar comes first, because it starts with its first entry's name, which can be anything.
    if start[257:263] in (b"ustar\0", b"ustar ") or is_tar_header(start):
        return "tar"
    for signature, reader in _READERS.items():
        if start.startswith(signature):
            return reader
    # An empty tar is all zeros. A zip is found by its end, so it may start with anything.
    return "tar" if decompressor_for(start) or not any(start) else "zip"


def _check_options(job: Job, reader: str) -> None:
    if job.key and reader != "avfs_bundle":
        raise InvalidArgument("a key needs an .avfs bundle as the source")
    if job.ref is not None and reader not in ("git", "image"):
        raise InvalidArgument("--ref needs a git repository or bundle, or an image, as the source")
    if job.base is not None and reader != "agentfs":
        raise InvalidArgument("--base needs an AgentFS database as the source")
