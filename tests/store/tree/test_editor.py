"""The editor's steps, with the host's filesystem as the judge."""

import os
import random
import shutil
import stat
from contextlib import contextmanager

import pytest

from avfs_common.errors import Error, Reason
from avfs_store.db.database import Database
from avfs_store.db.gc_roots import DAEMON
from avfs_store.db.objects import Reader
from avfs_store.db.writer import Writer
from avfs_store.tree import file_writer, files, trees
from avfs_store.tree.editor import Editor
from avfs_store.tree.entries import MAX_FILE_SIZE, Entry, empty_folder

EMPTY = empty_folder(b"", 1, 0)


@pytest.fixture
def writer(tmp_path):
    with Writer(Reader(Database(tmp_path / "store")), DAEMON) as opened:
        yield opened


def file(writer, data=b""):
    return file_writer.with_bytes(writer, Entry(b"", stat.S_IFREG | 0o644, 0, 0, 0), data)


def stored(writer, root):
    """Each path's mode, link count, and content or target. It also checks the totals that folders keep."""
    found = {}
    for path, entry in [(b"", root), *trees.walk(writer, root)]:
        if entry.is_folder:
            totals = trees.totals(trees.children(writer, entry))
            assert (entry.size, entry.links - 2, entry.used, entry.files, entry.linked) == totals
            found[path] = (entry.mode,)
        else:
            found[path] = (entry.mode, entry.links, entry.target or files.read(writer, entry))
    return found


def on_disk(root):
    found = {}
    for path in [root, *root.rglob("*")]:
        status, name = path.lstat(), os.fsencode(path)[len(bytes(root)) + 1 :]
        if stat.S_ISDIR(status.st_mode):
            found[name] = (status.st_mode,)
        else:
            content = os.readlink(bytes(path)) if path.is_symlink() else path.read_bytes()
            found[name] = (status.st_mode, status.st_nlink, content)
    return found


def random_step(rng, writer):
    """One step as two functions: of an editor, and of nothing, for the working directory."""
    a, b = (b"/".join(rng.choices([b"a", b"b", b"\xff"], k=rng.choice([1, 1, 2, 2, 3]))) for _ in range(2))
    data, mode, name = rng.randbytes(3), rng.choice([0o700, 0o755]), rng.choice([b"a", b"b"])

    def create():
        with open(a, "xb") as new:
            new.write(data)

    def append():
        with open(a, "ab") as old:
            old.write(data)

    def delete():
        (shutil.rmtree if os.path.isdir(a) and not os.path.islink(a) else os.unlink)(a)

    def rename():
        if os.path.lexists(b) and os.lstat(b).st_nlink > 1 and os.path.samestat(os.lstat(a), os.lstat(b)):
            raise FileExistsError  # Between two names of one file, rename(2) does nothing.
        os.rename(a, b)

    return rng.choice(
        [
            (lambda editor: editor.write(a, file(writer, data), None), create),
            (lambda editor: editor.mkdir(a, mode, exist_ok=False), lambda: os.mkdir(a, mode)),
            (lambda editor: editor.mkdir(a, mode, exist_ok=False), lambda: os.mkdir(a, mode)),
            (lambda editor: editor.symlink(a, name, overwrite=False), lambda: os.symlink(name, a)),
            (lambda editor: editor.append(a, file(writer, data)), append),
            (lambda editor: editor.set_mtime(a, 5), lambda: os.utime(a)),
            (lambda editor: editor.chmod(a, mode), lambda: os.chmod(a, mode)),
            (lambda editor: editor.link(b, a), lambda: os.link(a, b, follow_symlinks=False)),
            (lambda editor: editor.move(a, b, overwrite=True, into_folder=False), rename),
            (lambda editor: editor.delete(a, recursive=True, missing_ok=False), delete),
        ]
    )


@pytest.mark.parametrize("seed", range(8))
def test_random_steps_give_what_the_host_gives(writer, tmp_path, monkeypatch, seed):
    rng, root, disk = random.Random(seed), EMPTY, tmp_path / "disk"
    disk.mkdir()
    monkeypatch.chdir(disk)
    for _ in range(25):
        editor = Editor(writer, root, 1)
        for _ in range(40):
            in_editor, on_host = random_step(rng, writer)
            try:
                on_host()
            except OSError:
                continue
            in_editor(editor)
        root = editor.finish()
        assert stored(writer, root) == on_disk(disk)


@pytest.fixture
def editor(writer):
    """Over a file, an empty folder, a folder with a file, and symlinks."""
    first = Editor(writer, EMPTY, 1)
    for path in (b"file", b"full/file"):
        first.write(path, file(writer, b"x"), None)
    first.mkdir(b"empty", 0o755, exist_ok=False)
    for path, target in {b"in": b"full", b"up": b"..", b"out": b"/etc"}.items():
        first.symlink(path, target, overwrite=False)
    return Editor(writer, first.finish(), 2)


@contextmanager
def refused(reason):
    with pytest.raises(Error) as raised:
        yield
    assert raised.value.reason == reason


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        (b"absent", b"new", Reason.NO_SUCH_PATH),
        (b"file", b"empty", Reason.NOT_A_FILE),
        (b"empty", b"file", Reason.NOT_A_FOLDER),
        (b"empty", b"file/below", Reason.NOT_A_FOLDER),
        (b"empty", b"full", Reason.FOLDER_NOT_EMPTY),
        (b"empty", b"", Reason.FOLDER_NOT_EMPTY),
        (b"full", b"full/inside", "invalid_argument"),
        (b"full", b"in/inside", "invalid_argument"),
        (b"", b"new", "invalid_argument"),
        (b"file", b"up/file", Reason.PATH_OUTSIDE),
        (b"out/passwd", b"new", Reason.PATH_OUTSIDE),
    ],
)
def test_an_impossible_move_is_refused_with_its_reason(editor, old, new, reason):
    with refused(reason):
        editor.move(old, new, overwrite=True, into_folder=False)


def test_a_move_can_refuse_to_replace(editor):
    with refused(Reason.PATH_EXISTS):
        editor.move(b"file", b"full/file", overwrite=False, into_folder=False)


def test_a_move_can_go_into_a_folder(editor):
    assert editor.move(b"empty", b"in", overwrite=True, into_folder=True) == (b"empty", b"full/empty")


def test_a_folder_that_an_earlier_step_filled_is_not_empty(editor):
    editor.mkdir(b"empty/inner", 0o755, exist_ok=True)
    with refused(Reason.FOLDER_NOT_EMPTY):
        editor.delete(b"empty", recursive=False, missing_ok=False)


def test_a_symlink_from_an_earlier_step_cannot_lead_outside(editor, writer):
    editor.symlink(b"full/escape", b"../..", overwrite=False)
    with refused(Reason.PATH_OUTSIDE):
        editor.write(b"full/escape/file", file(writer), None)


def test_a_write_leaves_other_hard_links_as_they_were(editor, writer):
    editor.link(b"second", b"file")
    editor.write(b"file", file(writer, b"new"), None)
    found = stored(writer, editor.finish())
    assert (found[b"file"][1:], found[b"second"][1:]) == ((1, b"new"), (1, b"x"))


def test_steps_on_two_names_of_a_file_build_on_each_other(editor, writer):
    editor.link(b"second", b"file")
    editor.append(b"file", file(writer, b"1"))
    editor.chmod(b"second", 0o600)
    editor.append(b"second", file(writer, b"2"))
    editor.set_mtime(b"file", 7)
    root = editor.finish()
    found = stored(writer, root)
    assert found[b"file"] == found[b"second"] == (stat.S_IFREG | 0o600, 2, b"x12")
    assert trees.find(writer, root, b"second").mtime == 7


@pytest.mark.parametrize("seed", range(4))
def test_appends_of_any_size_follow_each_other_and_keep_holes(editor, writer, seed):
    rng, expected, used = random.Random(seed), b"", 0
    for _ in range(12):
        before, after = rng.choices([0, 0, 5000], k=2)
        data = rng.randbytes(rng.choice([0, 1, 3000, 700_000]))
        added = file_writer.FileWriter(writer, file(writer))
        added.write(before, data)
        editor.append(b"log", added.finish(before + len(data) + after))
        expected, used = expected + bytes(before) + data + bytes(after), used + len(data)
    log = trees.find(writer, editor.finish(), b"log")
    assert files.read(writer, log) == expected
    assert log.used == used


def test_an_append_reads_none_of_the_old_bytes_and_stops_at_the_largest_size(writer):
    unreadable = Entry(b"log", stat.S_IFREG | 0o600, 2, 0, 0, size=MAX_FILE_SIZE - 1, content=b"x" * 32, used=9, uid=12)
    editor = Editor(writer, trees.update(writer, EMPTY, {b"log": unreadable}), 1)
    editor.append(b"log", file(writer, b"!"))
    log = trees.find(writer, editor.finish(), b"log")
    assert (files.read(writer, log, MAX_FILE_SIZE - 2), log.uid, log.inode, log.mtime) == (b"\0!", 12, 2, 1)
    with refused("limit_exceeded"):
        editor.append(b"log", file(writer, b"!"))


@pytest.mark.parametrize(
    ("path", "reason"),
    [(b"in", Reason.NOT_A_FILE), (b"file/below", Reason.NOT_A_FOLDER), (b"out/passwd", Reason.PATH_OUTSIDE)],
)
def test_an_impossible_append_is_refused_with_its_reason(editor, writer, path, reason):
    with refused(reason):
        editor.append(path, file(writer))


def test_moving_a_folder_reads_nothing_below_it(writer):
    unreadable = Entry(b"big", stat.S_IFDIR | 0o755, 2, 0, 0, 2, size=9, content=b"x" * 32, files=9, linked=2)
    editor = Editor(writer, trees.update(writer, EMPTY, {b"big": unreadable}), 1)
    editor.move(b"big", b"else/where", overwrite=True, into_folder=False)
    assert trees.find(writer, editor.finish(), b"else/where").content == unreadable.content
