"""The kernel keeps a copy of each small folder's listing, which must never be told from the truth."""

import ctypes
import os
import random
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.daemons import sh

_libc = ctypes.CDLL(None, use_errno=True)


def some_entries(folder, size):
    """One system call's worth of names, with their inode numbers."""
    buffer = ctypes.create_string_buffer(size)
    length, offset, found = _libc.getdents64(folder, buffer, size), 0, []
    assert length >= 0, os.strerror(ctypes.get_errno())
    while offset < length:
        number, _, record = struct.unpack_from("QqH", buffer, offset)
        found.append((buffer[offset + 19 : offset + record].partition(b"\0")[0].decode(), number))
        offset += record
    return found


def listed(path):
    """As the second reader sees it, who is served from the copy."""
    first, second = (sorted(os.listdir(path)) for _ in range(2))
    assert first == second
    return second


def test_a_restore_shows_although_the_folder_keeps_its_time_and_size(ws):
    sh("mkdir d; touch d/old d/same; touch -d 2020-01-01 d", ws.path)
    old = ws.snapshot()
    sh("mv d/old d/new; touch -d 2020-01-01 d", ws.path)
    new = ws.snapshot()
    for commit, names in [(old, ["old", "same"]), (new, ["new", "same"])] * 2:
        ws.restore(commit)
        assert listed(ws.path / "d") == names


def test_a_restored_name_shows_where_nothing_else_tells_the_kernel(ws):
    """It has never been asked for the name, and watchers are not told of anything this deep."""
    deep = "d/" * 40
    sh(f"mkdir -p {deep}; cd {deep}; touch back; touch -d 2020-01-01 .", ws.path)
    commit = ws.snapshot()
    sh("rm back; touch -d 2020-01-01 .", ws.path / deep)
    ws.unmount()
    assert listed(ws.mount() / deep) == []
    ws.restore(commit)
    assert listed(ws.path / deep) == ["back"]


def test_a_name_that_the_api_gives_to_another_kind_is_listed_as_that(ws):
    sh("touch x; touch -d 2020-01-01 .", ws.path)
    file = ws.snapshot()
    sh("rm x; mkdir x; touch -d 2020-01-01 .", ws.path)
    assert listed(ws.path) == ["x"]
    ws.restore(file)
    assert [(entry.is_file(), entry.inode()) for entry in os.scandir(ws.path)] == [
        (True, (ws.path / "x").stat().st_ino)
    ]


@pytest.mark.parametrize("count", [60, 250, 400])
def test_a_slow_reader_sees_once_each_name_that_stays_while_others_list_and_change_the_folder(ws, count):
    generator = random.Random(count)
    names = {f"file-{number}" for number in range(count)}
    for name in names:
        (ws.path / name).touch()
    assert listed(ws.path) == sorted(names)
    folder = os.open(ws.path, os.O_RDONLY)
    staying, seen = set(names), []
    while entries := some_entries(folder, 400):
        seen += [name for name, _ in entries]
        for name in {generator.choice(sorted(names)), entries[-1][0]} & names:
            (ws.path / name).unlink()
            names.remove(name)
            staying.discard(name)
        names.add(name := f"new-{len(seen)}")
        ws.write(name, b"") if generator.random() < 0.3 else (ws.path / name).touch()
        if generator.random() < 0.7:
            assert listed(ws.path) == sorted(names)
    os.close(folder)
    assert len(seen) == len(set(seen)) and staying <= set(seen)
    assert listed(ws.path) == sorted(names)


def test_a_reader_from_before_a_change_does_not_complete_the_copy_without_the_new_names(ws):
    names = [f"{number:03}" + "x" * 200 for number in range(250)]
    for name in names[:200]:
        (ws.path / name).touch()
    early, late = (os.open(ws.path, os.O_RDONLY) for _ in range(2))
    some_entries(early, 64)
    for name in names[200:]:
        (ws.path / name).touch()
    listed(ws.path)
    (ws.path / names.pop()).unlink()
    some_entries(late, 64)
    while some_entries(early, 32768):
        pass
    os.close(early), os.close(late)
    assert listed(ws.path) == names


def test_each_write_through_the_api_shows_while_other_programs_list_without_pause(ws):
    ws.write("d/first", b"")
    names = ["first"]

    def keep_listing():
        while len(names) <= 60:
            os.listdir(ws.path / "d")

    with ThreadPoolExecutor(2) as pool:
        readers = [pool.submit(keep_listing) for _ in range(2)]
        try:
            for number in range(60):
                ws.write(f"d/{number}", b"")
                assert listed(ws.path / "d") == sorted([*names, str(number)])
                names.append(str(number))
        finally:
            names += [""] * 60
    assert [reader.result() for reader in readers] == [None, None]


def test_a_moved_folder_lists_its_new_parent(ws):
    sh("mkdir -p a/moved b", ws.path)
    listed(ws.path / "a/moved")
    os.rename(ws.path / "a/moved", ws.path / "b/moved")
    folder = os.open(ws.path / "b/moved", os.O_RDONLY)
    entries = dict(some_entries(folder, 4096))
    os.close(folder)
    assert entries[".."] == (ws.path / "b").stat().st_ino
