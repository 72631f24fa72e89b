"""Refusing a push or a bundle that holds a secret. Everything that is about to leave is checked here."""

from collections.abc import Container, Iterator

from avfs_daemon.secrets import scan
from avfs_store.db import codec
from avfs_store.db.ids import Kind
from avfs_store.db.objects import Reader
from avfs_store.packs.outgoing import OutgoingFile, Plan


class SecretCheck:
    """Scans the files, commit messages and rows of one push or bundle, and raises on finding a secret."""

    def __init__(self, reader: Reader, *, allow_secrets: bool, sent: Container[bytes] = ()) -> None:
        """`sent` holds the objects that the other side has already, which are not scanned."""
        self._scan = None if allow_secrets else scan.OutgoingScan(reader)
        self._sent = sent
        self._seen: set[bytes] = set()

    def file(self, file: OutgoingFile) -> None:
        if self._scan:
            content = file.entry.content
            is_known = file.is_sent or content in self._seen or content in self._sent
            self._scan.file(file.commit, file.path, file.entry, is_key=file.is_key, name_only=is_known)
            self._seen.add(content)

    def messages(self, plan: Plan) -> None:
        if self._scan:
            self._scan.messages(object_id for kind, object_id in plan.history if kind == Kind.COMMIT)

    def rows(self, payloads: Iterator[bytes]) -> Iterator[bytes]:
        """Pass on the payloads of rows, scanning each first."""
        for payload in payloads:
            if self._scan:
                self._scan.data(codec.decompress(payload), "a call, a prompt, an event or a journal")
            yield payload
