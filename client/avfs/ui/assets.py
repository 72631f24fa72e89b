"""The page's own files, and the addresses at which a browser may keep them."""

import hashlib
from dataclasses import dataclass
from importlib import resources

_TYPES = {"html": "text/html", "js": "text/javascript", "css": "text/css", "svg": "image/svg+xml"}


@dataclass(frozen=True, slots=True)
class Asset:
    type: str
    content: bytes
    caching: str


def load() -> dict[str, Asset]:
    """Read the files, by address. All but the index lie in a folder that is named for their contents."""
    files = dict(sorted((it.name, it.read_bytes()) for it in (resources.files("avfs.ui") / "static").iterdir()))
    folder = "/" + hashlib.sha256(repr(files).encode()).hexdigest()[:16]
    index = files.pop("index.html").decode()
    for name in files:
        index = index.replace(f'"/{name}"', f'"{folder}/{name}"')
    # Otherwise the browser learns of each module only when the one that imports it has arrived.
    preloads = "".join(f'<link rel="modulepreload" href="{folder}/{name}">' for name in files if name.endswith(".js"))
    assets = {"/": Asset(_TYPES["html"], index.replace("</head>", f"{preloads}</head>").encode(), "no-store")}
    for name, content in files.items():
        assets[f"{folder}/{name}"] = Asset(_TYPES[name.rpartition(".")[2]], content, "max-age=86400, immutable")
    return assets
