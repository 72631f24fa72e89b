"""Creating a workspace from a tar. GNU tar says what an archive means."""

import bz2
import gzip
import io
import lzma
import os
import random
import tarfile
from pathlib import Path

import pytest
import zstandard

import avfs
from avfs._import import tar
from avfs._import.options import ImportOptions
from avfs._import.room import Room
from tests.support.daemons import AVFS, sh
from tests.support.sources import described, tar_of


def test_a_tar_arrives_exactly_from_a_pipe(shared, source):
    path = sh(f"tar --format=pax --sparse -c . | {AVFS} create ws --from -", source, env=shared.env).strip()
    assert described(Path(path)) == described(source)


CODECS = pytest.mark.parametrize("codec", [gzip, bz2, lzma, zstandard], ids=["gz", "bz2", "xz", "zst"])


@CODECS
def test_a_compressed_tar_is_recognised_by_its_content(client, codec):
    content = os.urandom(50_000)
    packed = codec.compress(tar_of(("a", content)))
    assert client.create("whole", io.BytesIO(packed), mount=False).read("a") == content


@CODECS
def test_a_compressed_tar_that_is_cut_short_is_refused(client, codec):
    packed = codec.compress(tar_of(("a", os.urandom(50_000))))
    with pytest.raises(avfs.InvalidArgument):
        client.create("cut", io.BytesIO(packed[:-5000]))
    assert client.list() == []


def test_a_tar_loses_leading_slashes_devices_and_what_is_excluded(client):
    data = tar_of(("/etc/a", b"1"), ("null", tarfile.CHRTYPE, ""), ("x/build/o", b"2"), ("b.log", b"3"))
    ws = client.create("ws", io.BytesIO(data), exclude=["build/", "*.log"], mount=False)
    assert [entry.path for entry in ws.ls(recursive=True)] == ["etc", "etc/a"]
    assert ws.notices == ("left out 'null': it is a device",)


TWO_FILES = tar_of(("a", b"1" * 512), ("b", b"2" * 512))


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        pytest.param(b"", "is not a tar", id="empty"),
        pytest.param(b"some text\n" * 200, "is not a tar", id="text"),
        pytest.param(TWO_FILES[:700], "is cut short", id="cut in a file"),
        pytest.param(TWO_FILES[:1024], "is cut short", id="cut between files"),
        pytest.param(TWO_FILES[:1024] + b"X" + TWO_FILES[1025:], "is damaged", id="bad header"),
        pytest.param(TWO_FILES[:1024] + bytes(512) + TWO_FILES[1536:], "is damaged", id="zeroed header"),
        pytest.param(tar_of(("a/../../b", b"")), "'a/../../b' has '..'", id="dot dot"),
        pytest.param(tar_of(("l", tarfile.SYMTYPE, "d"), ("l/x", b"")), "through the symlink 'l'", id="symlink"),
        pytest.param(tar_of(("h", tarfile.LNKTYPE, "gone")), "hard link to 'gone'", id="hard link"),
    ],
)
def test_a_bad_tar_is_named_and_creates_nothing(client, tmp_path, data, problem):
    (tmp_path / "bad.tar").write_bytes(data)
    with pytest.raises(avfs.InvalidArgument) as caught:
        client.create("ws", tmp_path / "bad.tar")
    assert "bad.tar" in caught.value.message and problem in caught.value.message
    assert client.list() == []


def imported_by_both(client, archive):
    """Unpack an archive with GNU tar and with avfs, and describe what is in each result."""
    sh(f"mkdir by-tar && tar -xpf {archive.name} -C by-tar", archive.parent)
    client.create("ws", archive, mount=False).export(archive.parent / "by-avfs")
    results = described(archive.parent / "by-tar"), described(archive.parent / "by-avfs")
    return [{path: facts for path, facts in result.items() if path.name} for result in results]


@pytest.mark.parametrize(
    "options",
    [
        "--format=gnu --sparse",
        "--format=oldgnu --label=backup",
        "--format=gnu --listed-incremental=snar",
        "--format=pax --listed-incremental=snar",
        "--format=pax --sparse-version=0.0",
        "--format=pax --sparse-version=0.1",
        "--format=pax --sparse-version=1.0 --pax-option=comment=global",
        "--format=ustar --exclude=far*",
        "--format=v7 --exclude=far* --exclude=fifo --exclude=ddd*",
    ],
)
def test_each_format_of_gnu_tar_is_read_as_gnu_tar_reads_it(client, source, options):
    (source / ("d" * 90)).mkdir()
    (source / ("d" * 90) / ("n" * 90)).write_text("a long path")
    (source / "far link").symlink_to("t" * 300)
    (source / "far past").touch()
    os.utime(source / "far past", (0, -86400))
    with open(source / "islands", "wb") as file:
        for number in range(60):  # More than one block of the map holds.
            file.seek(number << 16)
            file.write(b"island")
    sh(f"tar {options} -cf x.tar source", source.parent)
    by_tar, by_avfs = imported_by_both(client, source.parent / "x.tar")
    assert by_avfs == by_tar and len(by_tar) > 10


def pax_tar(records, stored=b"", name="f"):
    header = tarfile.TarInfo(name)
    header.size, header.pax_headers = len(stored), records
    return header.tobuf(tarfile.PAX_FORMAT) + stored + bytes(-len(stored) % 512 + 1024)


def sparse_tar(numbers, data, size=700):
    stored = b"".join(b"%d\n" % number for number in numbers).ljust(512, b"\0") + data
    marks = {"major": "1", "minor": "0", "name": "f", "realsize": str(size)}
    records = {f"GNU.sparse.{key}": value for key, value in marks.items()} | {"size": str(len(stored))}
    return pax_tar(records, stored, "GNUSparseFile.0/f")


def test_a_pax_size_is_the_stored_size_of_a_sparse_file(client, tmp_path):
    (tmp_path / "x.tar").write_bytes(sparse_tar([1, 4096, 700], b"x" * 700, size=4796))
    by_tar, by_avfs = imported_by_both(client, tmp_path / "x.tar")
    assert by_avfs == by_tar and (tmp_path / "by-avfs/f").stat().st_size == 4796


def test_an_xattr_whose_name_has_an_equals_sign_passes_through_gnu_tar(client, source, tmp_path):
    os.setxattr(source / "big", "user.a=b%3D", b"c")
    sh("tar --xattrs -cf in.tar -C source big", tmp_path)
    client.create("ws", tmp_path / "in.tar", xattrs=True, mount=False).export(tmp_path / "out.tar")
    sh("mkdir out; tar --xattrs -xf out.tar -C out", tmp_path)
    assert os.getxattr(tmp_path / "out/big", "user.a=b%3D") == b"c"


def extended_header(data, size=None):
    header = tarfile.TarInfo("x")
    header.type, header.size = tarfile.XHDTYPE, len(data) if size is None else size
    return header.tobuf(tarfile.GNU_FORMAT) + data + bytes(-len(data) % 512)


def read_all(data):
    return list(tar.items(io.BytesIO(data), "the tar", ImportOptions((), xattrs=True), Room("x")))


BAD_HEADERS = {
    "claims 1099511627776 bytes": lambda: extended_header(b"", 1 << 40),
    "claims -1 bytes": lambda: extended_header(b"", -1),
    "headers of one entry are too large": lambda: extended_header(bytes(1 << 20)) * 9 + TWO_FILES,
    "extended header cannot be read": lambda: extended_header(b"99 path=a\n") + TWO_FILES,
    "extended header has no entry": lambda: extended_header(b"9 path=a\n") + bytes(1024),
    "'-5' is not a number": lambda: pax_tar({"size": "-5"}),
    "'nan' is not a number": lambda: pax_tar({"mtime": "nan"}),
    "impossible map": lambda: sparse_tar([1, 600, 700], b"x" * 700),
    "impossible map of": lambda: sparse_tar([1, 0, 100], b"x" * 700),
    "impossible map of holes": lambda: sparse_tar([2, 0, 350, 100, 350], b"x" * 700),
    "is cut short": lambda: sparse_tar([10**20], b""),
}


@pytest.mark.parametrize("problem", BAD_HEADERS)
def test_an_impossible_extended_header_is_refused(problem):
    with pytest.raises(avfs.InvalidArgument, match=problem):
        read_all(BAD_HEADERS[problem]())


@pytest.mark.parametrize("name", ["]", "BZh"])
def test_an_old_tar_whose_first_name_looks_like_a_compression_is_read(tmp_path, name):
    sh(f"touch {name}; tar -H v7 -cf old.tar {name}", tmp_path)
    assert [item.entry.path for item in read_all((tmp_path / "old.tar").read_bytes())] == [name.encode()]


@pytest.mark.parametrize("form", ["gnu", "pax"])
def test_the_second_volume_of_an_archive_is_refused(source, tmp_path, form):
    sh(f"tar -H {form} -cM -L 600 -f one.tar -f two.tar -C source big", tmp_path)
    with pytest.raises(avfs.InvalidArgument, match="one volume of several"):
        read_all((tmp_path / "two.tar").read_bytes())


def test_a_tar_cut_anywhere_before_its_end_marker_is_refused():
    whole = pax_tar({"path": "long"}, b"data")[:-1024] + sparse_tar([1, 0, 700], b"x" * 700)
    assert len(read_all(whole)) == 4
    for length in range(0, len(whole) - 512, 64):
        with pytest.raises(avfs.InvalidArgument):
            read_all(whole[:length])


def test_any_damage_to_a_header_is_read_or_refused_and_never_crashes():
    whole, chance, refused = sparse_tar([1, 0, 700], b"x" * 700), random.Random(1), 0
    for _ in range(2000):
        data = bytearray(whole)
        data[chance.choice([*range(160), *range(512, 650), *range(1024, 1550)])] = chance.choice(b"\0\n -9=SL\x80\xff")
        for start in (0, 1024):
            data[start + 148 : start + 156] = b" " * 8
            data[start + 148 : start + 155] = b"%06o\0" % sum(data[start : start + 512])
        try:
            read_all(bytes(data))
        except avfs.InvalidArgument:
            refused += 1
    assert 100 < refused < 1900


@pytest.mark.parametrize("packer", ["lzip", "xz --format=lzma"])
def test_a_tar_in_an_older_relative_of_xz_is_read(client, source, packer):
    sh(f"tar -c source | {packer} > x.lzma", source.parent)
    by_tar, by_avfs = imported_by_both(client, source.parent / "x.lzma")
    assert by_avfs == by_tar


def test_a_codec_that_is_not_read_is_named_with_a_command_that_works(shared, source):
    sh("tar --lzop -cf FILE source", source.parent)
    hint = shared.run("create", "ws", "--from", source.parent / "FILE", status=1).stderr.rpartition("pipe it in: ")[2]
    sh(hint.replace("avfs create", f"{AVFS} create --no-mount"), source.parent, env=shared.env)
    assert [entry.path for entry in shared.client.workspace("NAME").ls()] == ["source"]


@pytest.mark.parametrize(("quota", "error"), [(1 << 20, avfs.QuotaExceeded), (None, avfs.NoSpace)])
def test_a_tar_that_expands_too_far_is_refused_at_the_header_that_says_so(client, quota, error):
    header = tarfile.TarInfo("big")
    header.size = 2 << 20 if quota else 1 << 55
    with pytest.raises(error, match=f"expands to at least {header.size} bytes"):
        client.create("ws", io.BytesIO(gzip.compress(header.tobuf(tarfile.GNU_FORMAT))), mount=False, quota=quota)
    assert client.list() == []


def test_holes_and_replaced_files_do_not_count_against_the_quota(client, tmp_path):
    sh("truncate -s 1G holes; seq 200 > a; tar -Scf x.tar holes a; tar -rf x.tar a; tar -rf x.tar a", tmp_path)
    assert client.create("ws", tmp_path / "x.tar", mount=False, quota=1000).info().size == 692
