"""`create --from` a container image. tests/outside/containers compares the result with podman's."""

import gzip
import io
import json
import os
import tempfile

import pytest

import avfs
from tests.support.daemons import sh
from tests.support.images import CONFIG, Layout, digest, docker_archive, tar_of


@pytest.fixture
def layout(tmp_path):
    return Layout(tmp_path / "layout")


@pytest.fixture
def imported(client):
    """Imports a source, and gives the text of each of the image's files."""

    def files(source, **options):
        ws = client.create(f"w{os.urandom(4).hex()}", source, mount=False, **options)
        found, folders = {}, [""]
        for folder in folders:
            for entry in ws.ls(folder):
                if entry.kind == "folder":
                    folders.append(entry.path)
                elif entry.kind == "file" and entry.path != ".avfs-image.json":
                    found[entry.path] = ws.read(entry.path).decode()
        return found

    return files


@pytest.mark.parametrize(
    ("lower", "upper", "expected"),
    [
        (["a=1", "b=1", "d/x=1"], [".wh.a", ".wh.d", ".wh.absent"], {"b": "1"}),
        (["d/x=1", "d/s/y=1", "e=1"], ["d/s/z=2", "d/.wh..wh..opq", "d/w=2"], {"d/s/z": "2", "d/w": "2", "e": "1"}),
        (["a=1"], ["a=2", ".wh.a"], {"a": "2"}),
        (["a=1", "d/x=1"], ["a/", "a/x=2", "d=2"], {"a/x": "2", "d": "2"}),
        (["a=1", "b=>a"], ["c=>b", "a=2", ".wh.b"], {"a": "2", "c": "1"}),
        (["usr/lib/", "lib->/../usr/lib"], ["lib/x=2"], {"usr/lib/x": "2"}),
        (["usr/lib/x=1", "lib->usr/lib"], ["lib/", "lib/.wh..wh..opq"], {"usr/lib/x": "1"}),
    ],
    ids=["whiteout", "opaque", "own-layer", "kinds", "hard-links", "through-link", "link-replaced"],
)
def test_layers_stack_as_the_specification_says(imported, layout, lower, upper, expected):
    assert imported(layout.publish(layout.image(tar_of(*lower), tar_of(*upper), codec="+zstd"))) == expected


def test_an_image_reads_alike_in_every_wrapping(imported, layout, tmp_path):
    layers = tar_of("a=1"), tar_of("a=2", "b=2"), tar_of("a=1")
    sh("tar -cf ../oci.tar . && tar -czf ../oci.tgz *", layout.publish(layout.image(*layers)))
    (tmp_path / "saved").write_bytes(saved := docker_archive(*layers))
    paths = [tmp_path / name for name in ("oci.tar", "oci.tgz", "saved")]
    for source in (*paths, io.BytesIO(saved), io.BytesIO(gzip.compress(saved))):
        assert imported(source) == {"a": "1", "b": "2"}


def test_a_layer_may_lack_the_zeros_that_end_a_tar(imported, layout):
    assert imported(layout.publish(layout.image(b"", tar_of("a=1")[:1024]))) == {"a": "1"}


def test_the_variables_and_working_folder_are_kept(client, layout):
    ws = client.create("ws", layout.publish(layout.image(tar_of(".avfs-image.json/x=1"))), mount=False)
    assert json.loads(ws.read(".avfs-image.json")) == CONFIG


def test_exclude_applies_to_the_images_files(imported, layout):
    source = layout.publish(layout.image(tar_of("doc/a=1", "b=>doc/a")))
    assert imported(source, exclude=["doc"]) == {"b": "1"}


def test_one_of_several_images_is_chosen_by_name(imported, layout):
    source = layout.publish(*(layout.image(tar_of(f"tag={tag}"), name=f"localhost/app:{tag}") for tag in ("1", "2")))
    assert imported(source, ref="app:1") == {"tag": "1"}
    assert imported(source, ref="2") == {"tag": "2"}
    with pytest.raises(avfs.InvalidArgument, match=r"holds 2 images\n.*localhost/app:1"):
        imported(source)
    with pytest.raises(avfs.NotFound, match="no image named 'other'"):
        imported(source, ref="other")


def test_this_hosts_platform_is_chosen(imported, layout):
    own = {"x86_64": "amd64", "aarch64": "arm64"}.get(os.uname().machine, os.uname().machine)
    images = [
        layout.image(tar_of(f"for={architecture}")) | {"platform": {"os": system, "architecture": architecture}}
        for system, architecture in (("unknown", "unknown"), ("linux", "mips"), ("linux", own))
    ]
    assert imported(layout.publish(layout.index(*images))) == {"for": own}


def test_any_changed_or_missing_blob_is_refused(client, layout):
    source = layout.publish(layout.image(tar_of("a=linux"), tar_of(".wh.a", "b=linux"), codec=""))
    blobs = list(source.glob("blobs/*/*"))
    assert len(blobs) == 4
    for blob in blobs:
        whole = blob.read_bytes()
        blob.write_bytes(whole.replace(b"linux", b"minix").replace(b": 2,", b": 3,"))
        with pytest.raises(avfs.InvalidArgument, match="does not match its digest"):
            client.create("ws", source)
        blob.unlink()
        with pytest.raises(avfs.InvalidArgument, match=f"lacks '.*{digest(whole)[7:40]}"):
            client.create("ws", source)
        blob.write_bytes(whole)
    assert not client.list()


def test_a_changed_layer_of_docker_save_is_refused(client):
    with pytest.raises(avfs.InvalidArgument, match=r"layer 1 of the stream .* does not match its digest"):
        client.create("ws", io.BytesIO(docker_archive(tar_of("a=original")).replace(b"original", b"replaced")))


@pytest.mark.parametrize("entries", [["../a=1"], ["a=1", "a/b=1"], ["a->a", "a/b=1"], ["a=>absent"], ["d/", "a=>d"]])
def test_an_impossible_layer_is_refused(client, layout, entries):
    with pytest.raises(avfs.InvalidArgument, match=r"layer 1 of .* is (refused|damaged)"):
        client.create("ws", layout.publish(layout.image(tar_of(*entries))))


def test_a_tar_with_another_kind_of_manifest_stays_a_plain_tar(imported):
    assert imported(io.BytesIO(tar_of("manifest.json={}", "a=1"))) == {"manifest.json": "{}", "a": "1"}


@pytest.mark.skipif(os.geteuid() != 0, reason="making a small disk needs root")
def test_a_compressed_image_that_would_fill_the_temporary_folder_is_refused_first(client, tmp_path, monkeypatch):
    sh(f"echo [] > manifest.json; truncate -s 2M {'a' * 64}.tar; tar -czf image.tgz *; mkdir small", tmp_path)
    sh("mount -t tmpfs -o size=1m small small", tmp_path)
    try:
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "small"))
        with pytest.raises(avfs.NoSpace, match=r"expands to at least.*small' has room for"):
            client.create("ws", tmp_path / "image.tgz", mount=False)
    finally:
        sh("umount --lazy small", tmp_path)
