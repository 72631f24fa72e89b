import errno
import os

import pytest

from avfs_common.errors import Conflict, Damaged
from avfs_daemon.workspace import reopening
from avfs_daemon.workspace.operations.edit import Append, Edit, Write
from avfs_store.tree.entries import ROOT_INODE
from tests.support.inventory import fails_with
from tests.support.store import FOLDER, file


def test_sync_makes_every_file_durable(store, live):
    live.put(b"a", b"1")
    live.put(b"b", b"2")
    live.vfs.sync()
    assert store.contents(store.pointer(live.workspace).state.root) == {b"a": file(b"1"), b"b": file(b"2")}


def test_an_entry_that_readdir_could_not_deliver_is_no_reference(live):
    live.make(b"file")
    live.entries(live.vfs.opendir(ROOT_INODE)[0], limit=2)
    assert list(live.tree.known) == [ROOT_INODE]


def test_a_name_that_the_api_has_replaced_must_be_looked_up_again_before_it_is_removed(live):
    live.put(b"file", b"old")
    live.cache(b"file")
    live.perform(Write(b"file", data=b"new"))
    with fails_with(errno.ESTALE):
        live.vfs.remove(ROOT_INODE, b"file", live.caller, is_folder=False)
    live.remove(b"file")
    assert live.saved() == {}


@pytest.mark.parametrize(
    ("request_", "left"),
    [
        (lambda live: live.vfs.remove(ROOT_INODE, b"file", live.caller, is_folder=False), {b"other": b"other"}),
        (lambda live: live.vfs.rename(ROOT_INODE, b"file", ROOT_INODE, b"other", 0, live.caller), {b"other": b"new"}),
        (lambda live: live.vfs.rename(ROOT_INODE, b"other", ROOT_INODE, b"file", 0, live.caller), {b"file": b"other"}),
    ],
)
def test_only_a_threads_own_lookup_since_the_last_change_lets_it_move_a_replaced_name(live, request_, left):
    live.put(b"file", b"old")
    live.put(b"other", b"other")
    for data in (b"newer", b"new"):
        live.cache(b"file")
        live.perform(Write(b"file", data=data))
    live.vfs.lookup(ROOT_INODE, b"file", live.caller._replace(pid=live.caller.pid + 1))
    with fails_with(errno.ESTALE):
        request_(live)
    live.cache(b"file")
    request_(live)
    assert live.saved() == {name: file(data) for name, data in left.items()}


def test_a_writer_must_look_again_for_a_replaced_file_that_a_reader_holds(live, clock):
    live.put(b"file", b"old")
    (number,) = live.cache(b"file")
    live.open(b"file", os.O_RDONLY)
    live.perform(Write(b"file", data=b"new"))
    with fails_with(errno.ESTALE):
        live.vfs.open(number, os.O_WRONLY | os.O_APPEND, live.caller)
    # The second try passes, because a path in /proc/self/fd leads to the old file again.
    assert live.vfs.read(live.vfs.open(number, os.O_RDWR, live.caller), 0, 9) == b"old"


def append_a_byte(live):
    live.put(b"added", b"+")
    live.save()
    live.perform(Edit([Append(b"file", live.node(b"added").entry)], []))


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(reopening, "monotonic", lambda: now[0])
    return now


@pytest.mark.parametrize("creates", [False, True])
def test_appends_wait_for_a_writer_that_must_look_again(live, clock, creates):
    live.put(b"file", b"1")
    (old,) = live.cache(b"file")
    append_a_byte(live)
    with fails_with(errno.ESTALE):
        if creates:
            live.vfs.create(ROOT_INODE, b"file", 0o644, os.O_WRONLY, live.caller)
        else:
            live.vfs.open(old, os.O_WRONLY, live.caller)
    with pytest.raises(Conflict, match="is opening a file"):
        live.perform(Edit([Append(b"file", live.node(b"added").entry)], []))
    live.vfs.close(live.open(b"file", os.O_WRONLY))
    append_a_byte(live)
    assert live.get(b"file") == b"1++"


def test_a_writer_that_comes_back_too_late_fails_and_does_not_get_a_replaced_file(live, clock):
    live.put(b"file", b"1")
    other = live.caller._replace(pid=live.caller.pid + 1)
    for _ in range(2):
        (number,) = live.cache(b"file")
        append_a_byte(live)
        with fails_with(errno.ESTALE):
            live.vfs.open(number, os.O_WRONLY, other)
        clock[0] += 1
    assert live.get(b"file") == b"1++"


@pytest.mark.parametrize(("flags", "code"), [(os.O_WRONLY, errno.ESTALE), (os.O_WRONLY | os.O_EXCL, errno.EEXIST)])
def test_creating_a_file_that_the_api_has_just_made_does_not_replace_it(live, flags, code):
    live.perform(Write(b"file", data=b"first"))
    with fails_with(code):
        live.vfs.create(ROOT_INODE, b"file", 0o644, flags, live.caller)
    assert live.get(b"file") == b"first"


def test_a_failure_with_no_errno_is_logged_with_its_path(live, caplog):
    live.make(b"d", FOLDER.mode)
    handle = live.open(b"d/file", os.O_RDWR | os.O_CREAT)
    assert live.vfs.errno_for(Damaged("a chunk is missing"), "read", handle=handle) == errno.EIO
    assert caplog.messages == ["read of 'd/file' in agent failed: a chunk is missing"]


@pytest.mark.parametrize(
    "use",
    [
        lambda live: live.get(b"file"),
        lambda live: live.make(b"new"),
        lambda live: live.remove(b"file"),
        lambda live: live.setattr(b"file", mtime=0),
        lambda live: live.vfs.opendir(ROOT_INODE),
    ],
)
def test_reading_or_changing_counts_as_use(live, use):
    live.make(b"file")
    live.vfs.last_used = 0
    use(live)
    assert live.vfs.last_used > 0


def test_monitoring_does_not_count_as_use(live):
    live.vfs.last_used = 0
    live.vfs.usage()
    live.vfs.getattr(ROOT_INODE)
    live.vfs.lookup(ROOT_INODE, b"missing", live.caller)
    assert live.vfs.last_used == 0
