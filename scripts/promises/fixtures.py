"""A small store, a bundle and a remote with one of everything, and a description of what a reader must find in them."""

import hashlib
import json
import lzma
import os
import random
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import avfs

STORE, BUNDLE, EXPECTED = "data.mdb.xz", "main.avfs", "expected.json"
# From format 2 on. None of these keys guards anything but the fixture.
REMOTE, ACCESS, SECRETS_KEY = "remote", "access.json", "secrets.key"
REMOTE_KEY, SECRET = "the key of the fixture's remote", "the-value-of-the-fixtures-secret"

# Listed, so that a record can gain a field and the old descriptions still hold.
_ENTRY = ("path", "kind", "mode", "size", "mtime_ns", "target", "inode", "links", "xattrs")
_COMMIT = ("id", "parents", "time", "message", "cause", "names")
_CALL = ("id", "tool", "status", "input", "output", "error", "started", "ended", "before", "after", "external_id")
_EVENT = ("time", "kind", "call", "path", "target", "commit")
_TOKEN = ("id", "workspace", "read_only", "note")
_TURN = ("prompt", "agent", "calls")
_JOURNAL = ("number", "kind", "data")


def make(folder: Path) -> None:
    with tempfile.TemporaryDirectory(prefix="avfs-") as home:
        with _daemon(home) as client:
            _fill(client)
            token = _fill_history(client, Path(home, REMOTE))
            access = {"token": token, "tokens": describe_tokens(client)}
            expected = {info.name: describe(client.workspace(info.name)) for info in client.list()}
            client.workspace("main").export(Path(home, BUNDLE))
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(Path(home, REMOTE), folder / REMOTE)
        shutil.copyfile(Path(home, SECRETS_KEY), folder / SECRETS_KEY)
        (folder / ACCESS).write_text(json.dumps(access, indent=1) + "\n")
        (folder / STORE).write_bytes(lzma.compress(Path(home, "store/data.mdb").read_bytes()))
        (folder / BUNDLE).write_bytes(Path(home, BUNDLE).read_bytes())
        (folder / EXPECTED).write_text(json.dumps(expected, indent=1) + "\n")


def unpack_store(folder: Path, store: Path) -> None:
    store.mkdir(mode=0o700, parents=True)
    (store / "data.mdb").write_bytes(lzma.decompress((folder / STORE).read_bytes()))
    if (folder / SECRETS_KEY).exists():
        shutil.copyfile(folder / SECRETS_KEY, store.with_name(SECRETS_KEY))
        store.with_name(SECRETS_KEY).chmod(0o600)


def describe_tokens(client: avfs.Client) -> list[str]:
    return _rows(client.tokens(), _TOKEN)


def describe(ws: avfs.Workspace) -> dict[str, list[str]]:
    """Describe all that a reader finds, with every version of every file. Each row is one line of JSON."""
    commits = ws.log()
    hashes: dict[tuple[int, int, int], str] = {}
    states = ["pruned" if it.pruned else "\n".join(_state(ws, it.id, hashes)) for it in commits]
    runs = [it.external_id[4:] for it in ws.timeline() if it.external_id and it.external_id.startswith("run:")]
    return {
        "live": _state(ws, None, hashes),
        "commits": _rows(commits, _COMMIT),
        "states": [hashlib.sha256(state.encode()).hexdigest() for state in states],
        "calls": _rows(ws.timeline(), _CALL),
        "events": _rows(ws.events(), _EVENT),
        "turns": _rows(ws.turns(), _TURN),
        "journals": [row for run in runs for row in _rows(ws.journal(run), _JOURNAL)],
    }


def _state(ws: avfs.Workspace, revision: str | None, hashes: dict[tuple[int, int, int], str]) -> list[str]:
    entries = ws.ls("", revision, recursive=True)
    rows = []
    for entry, row in zip(entries, _rows(entries, _ENTRY), strict=True):
        if entry.kind == "file" and entry.size:
            version = (entry.inode, entry.mtime_ns, entry.size)
            if version not in hashes:
                hashes[version] = hashlib.sha256(ws.read(entry.path, revision)).hexdigest()
            row += f" {hashes[version]}"
        rows.append(row)
    return [*rows, json.dumps(ws.kv_list(revision=revision), sort_keys=True)]


def _rows(records: Iterable[object], fields: tuple[str, ...]) -> list[str]:
    return [json.dumps([getattr(record, field) for field in fields], default=_plain) for record in records]


def _plain(value: Any) -> object:
    if isinstance(value, bytes):
        return value.hex()
    return value.timestamp() if hasattr(value, "timestamp") else dict(value)


@contextmanager
def _daemon(home: str) -> Iterator[avfs.Client]:
    with avfs.connect(home=home) as client:
        try:
            yield client
        finally:
            client.stop_daemon()


def _fill(client: avfs.Client) -> None:
    main = client.create("main", xattrs=True, labels={"purpose": "fixture"})
    with main.call("setup", {"text": "naïve ✓"}, external_id="first") as call:
        _write_every_kind(main.path)
        call.output = {"ok": True}
    main.kv_set("plan", {"step": 1, "tags": ["a", None]})
    main.snapshot("one of everything", name="green")

    fork = main.fork("fork")
    with fork.call("edit"):
        (fork.path / "notes.txt").write_text("one\ntwo\nthree\nfour\nFIVE\n")
    with main.call("edit") as call:
        (main.path / "notes.txt").write_text("ONE\ntwo\nthree\nfour\nfive\n")
        (main.path / "many/000").rename(main.path / "moved")
        call.error = "it failed"
    main.merge(fork)
    with main.call("remove"):
        (main.path / "run.sh").unlink()
    main.undo()
    main.kv_set("plan", {"step": 2})
    main.snapshot("merged", name="done")
    fork.write("unsnapshotted", "only in the live state\n")
    for ws in (main, fork):
        ws.unmount()


def _fill_history(client: avfs.Client, remote: Path) -> str:
    """Add deltas, pruned commits, a turn, a journal, a secret, tokens and a collected remote. Return a token."""
    ws = client.create("history")
    ws.snapshot(name="start")
    lines = [f"{number**7}\n" for number in range(400)]
    with ws.turn("Edit it", agent="bot"):
        for number in range(12):
            lines[number * 30] = f"edit {number}\n"
            with ws.call("edit"):
                (ws.path / "text").write_text("".join(lines))
                (ws.path / f"note-{number}").write_text(lines[number + 1])
            if number == 1:
                ws.snapshot(name="early")
    ws.run_detached("echo out; sleep 0.2; echo err >&2", id="job", sandbox=False)
    list(ws.follow_journal("job"))
    ws.unmount()
    client.prune("history", keep=8)
    client.gc()
    ws.push(remote.as_uri(), key=REMOTE_KEY)
    ws.snapshot(name="collected")
    ws.push()
    client.gc_bucket(remote.as_uri(), grace=0)
    ws.snapshot(name="after-the-collection")
    ws.push()
    ws.forget_remote()
    client.set_secret("KEY", SECRET, grants=["history"])
    client.create_token(admin=True, note="for the fixture")
    token = client.create_token("history", read_only=True).secret
    assert token
    return token


def _write_every_kind(root: Path) -> None:
    (root / "notes.txt").write_text("one\ntwo\nthree\nfour\nfive\n")
    (root / "run.sh").write_text("#!/bin/sh\n")
    (root / "run.sh").chmod(0o755)
    os.setxattr(root / "run.sh", "user.origin", b"\0fixture")
    (root / os.fsdecode(b"not-utf8-\xff")).write_text("bytes\n")
    (root / "empty").mkdir()
    (root / "linked").write_text("two names\n")
    os.link(root / "linked", root / "linked-too")
    (root / "symlink").symlink_to("notes.txt")
    os.mkfifo(root / "fifo")
    with open(root / "sparse", "wb") as sparse:
        sparse.write(b"start")
        sparse.seek(4 << 20)
        sparse.write(b"end")
    # Several times the largest chunk, and yet small once compressed.
    block = random.Random(1).randbytes(1000)
    (root / "chunks").write_bytes(b"".join(b"%d" % number + block for number in range(1000)))
    (root / "many").mkdir()
    for number in range(200):
        (root / f"many/{number:03}").touch()
