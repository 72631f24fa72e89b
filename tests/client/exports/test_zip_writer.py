"""The zips that avfs writes, as unzip reads them."""

import os
import stat

import pytest

from avfs._export import zip_writer
from avfs._export.zip_writer import ZipWriter
from tests.support.daemons import sh

TIME = 1_600_000_001
FILE = stat.S_IFREG | 0o751


def write_zip(path, entries):
    with open(path, "wb") as file:
        archive = ZipWriter(file)
        for name, mode, data in entries:
            archive.add(name, mode, TIME, len(data), [data[:10], data[10:]])
        archive.finish()


@pytest.mark.parametrize("zip64_from", [1 << 31, 1000], ids=["small", "with 64-bit fields"])
def test_unzip_restores_what_was_written(tmp_path, monkeypatch, zip64_from):
    monkeypatch.setattr(zip_writer, "_ZIP64_FROM", zip64_from)
    files = {b"d/big": os.urandom(5000), b"empty": b"", "caf\u00e9".encode(): b"UTF-8", b"caf\xe9": b"Latin-1"}
    entries = [(name, FILE, data) for name, data in files.items()]
    write_zip(
        tmp_path / "x.zip", [(b"d/", stat.S_IFDIR | 0o750, b""), *entries, (b"l", stat.S_IFLNK | 0o777, b"d/big")]
    )
    sh("LC_ALL=C.UTF-8 unzip -q x.zip -d out", tmp_path)
    for name, data in files.items():
        path = tmp_path / "out" / os.fsdecode(name)
        assert (path.read_bytes(), path.stat().st_mode, path.stat().st_mtime) == (data, FILE, TIME)
    assert os.readlink(tmp_path / "out/l") == "d/big" and stat.S_IMODE((tmp_path / "out/d").stat().st_mode) == 0o750


def test_unzip_lists_more_entries_than_16_bits_can_count(tmp_path):
    write_zip(tmp_path / "x.zip", ((b"%d" % number, FILE, b"") for number in range(66_000)))
    assert len(sh("unzip -Z1 x.zip", tmp_path).split()) == 66_000


def test_a_time_after_2037_keeps_its_second_in_any_time_zone(tmp_path):
    mtime = 2208988801
    with open(tmp_path / "x.zip", "wb") as file:
        archive = ZipWriter(file)
        archive.add(b"late", FILE, mtime, 1, [b"x"])
        archive.finish()
    sh("TZ=JST-9 unzip -q x.zip", tmp_path)
    assert (tmp_path / "late").stat().st_mtime == mtime
