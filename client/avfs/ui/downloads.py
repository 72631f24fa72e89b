"""Serving raw files. An image or a link cannot send the token, so each address is signed for its one file."""

import hmac
import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from urllib.parse import quote, urlencode

import avfs
from avfs.ui.request import PagePath, Request, ServerState

_IMAGES = {name: f"image/{name}" for name in ("png", "gif", "webp", "avif", "bmp", "jpeg")}
_IMAGES |= {"jpg": "image/jpeg", "svg": "image/svg+xml", "ico": "image/x-icon"}


@dataclass(frozen=True, slots=True)
class Download:
    quoted_name: str
    type: str
    size: int
    pieces: Iterator[bytes]


def image_type(path: str) -> str | None:
    return _IMAGES.get(os.path.splitext(path)[1][1:].lower())


def address(request: Request, revision: str, file: avfs.Entry) -> str:
    """Make the signed address of a file. It changes with the file, or a browser would keep an image that it has."""
    parameters = {"ws": request.text("ws"), "rev": revision, "path": PagePath.of(file.path).ref}
    signature = _signature(request.state, *parameters.values())
    return "/raw?" + urlencode({**parameters, "version": f"{file.mtime_ns}-{file.size}", "signature": signature})


def opened(request: Request) -> Download:
    """Check an address's signature, and start reading its file."""
    expected = _signature(request.state, request.text("ws"), request.text("rev"), request.text("path"))
    if not hmac.compare_digest(request.text("signature").encode(), expected.encode()):
        raise avfs.Unauthenticated("this link is not from this launch", "open the file in the page again")
    workspace, path, revision = request.workspace(), request.path(), request.revision(request.text("rev"))
    pieces = workspace.iter_read(path, revision)
    first = next(pieces, b"")  # A refusal must come before the headers go out.
    size = workspace.ls(path, revision)[0].size
    name = quote(os.fsencode(path.rpartition("/")[2]), safe="")
    return Download(name, image_type(path) or "application/octet-stream", size, _exactly(size, chain([first], pieces)))


def _exactly(size: int, pieces: Iterator[bytes]) -> Iterator[bytes]:
    """Pass on a file's pieces, and fail if the file has grown past its announced size.

    The last piece is held back until then, so that a cut copy never looks whole.
    """
    held = b""
    for piece in pieces:
        size -= len(piece)
        if size < 0:
            raise avfs.Conflict("the file changed while it was read")
        yield held
        held = piece
    yield held


def _signature(state: ServerState, *parts: str) -> str:
    return hmac.new(state.signing_key, repr(parts).encode(), "sha256").hexdigest()
