"""Deleting from a remote, collecting it, pruning and purging there, and checking and repairing it."""

from contextlib import suppress
from pathlib import Path

import pytest
import zstandard

import avfs
from tests.support.daemons import wait_until
from tests.support.store import noise

SECRET = "sk-live-4f9a8b7c6d5e4f3a2b1c"


def stored(place, below=""):
    return sorted(path for path in Path(place.url[7:], below).rglob("*") if path.is_file())


def size(place):
    return sum(path.stat().st_size for path in stored(place))


def holds(data, secret):
    """Search bytes, and every zstd frame in them at any depth."""
    start = -1
    while secret not in data and (start := data.find(zstandard.FRAME_HEADER, start + 1)) >= 0:
        with suppress(zstandard.ZstdError):
            if holds(zstandard.ZstdDecompressor().decompressobj().decompress(data[start:]), secret):
                return True
    return secret in data


def leaks(place, secret=SECRET):
    return [path for path in stored(place) if holds(path.read_bytes(), secret.encode())]


def pushed(client, place, name, **contents):
    ws = client.create(name, mount=False)
    for path, data in contents.items():
        with ws.call("write"):
            ws.write(path, data)
    ws.push(place.url)
    return ws


def test_a_delete_and_a_collection_give_back_what_only_that_workspace_had(shared, client, other, folder):
    common = noise(200_000, seed=folder.url)
    pushed(client, folder, "old", common=common, own=noise(500_000, seed=1))
    pushed(client, folder, "kept", common=common)
    shared.run("bucket", "delete", folder.url, "old")
    before = size(folder)
    young = other.gc_bucket(folder.url)
    assert young.waiting > 450_000 > young.freed
    listing = stored(folder)
    assert other.gc_bucket(folder.url, grace=0, dry_run=True).freed > 450_000 and stored(folder) == listing
    (done,) = shared.json("bucket gc", folder.url, "--grace", "0")
    assert done["freed"] > 495_000 and size(folder) < before - 495_000
    assert [each.name for each in other.list_bucket(folder.url)] == ["kept"]
    assert other.pull("kept", folder.url, mount=False).read("common") == common
    assert client.workspace("old").remote() is None


def test_a_collection_with_nothing_to_do_changes_nothing(client, folder):
    pushed(client, folder, "ws", a="1")
    client.gc_bucket(folder.url, grace=0)
    listing = stored(folder)
    assert client.gc_bucket(folder.url, grace=0).packs_deleted == 0 and stored(folder) == listing


def test_a_collection_merges_small_packs_and_drops_old_pointers(client, other, folder):
    ws = pushed(client, folder, "ws")
    for number in range(9):
        ws.write("f", str(number))
        ws.push()
    follower = other.pull("ws", folder.url, mount=False)
    client.gc_bucket(folder.url, grace=0)
    assert len(stored(folder, "packs")) == 1 and len(stored(folder, "workspaces")) == 3
    ws.write("f", "after")
    ws.push()
    assert other.pull("ws").head == ws.head and follower.read("f", "head~3") == b"6"


def test_a_fork_stays_whole_when_its_parent_is_deleted(client, other, folder):
    parent = pushed(client, folder, "parent", f=(data := noise(100_000, seed=folder.url)), g="2")
    client.fork_remote("parent", "fork", folder.url, mount=False)
    client.delete_from_bucket(folder.url, "parent")
    client.gc_bucket(folder.url, grace=0)
    fork = other.pull("fork", folder.url, mount=False)
    assert fork.read("f", parent.log()[1].id) == data


def test_a_push_does_not_count_on_chunks_that_were_collected(client, other, folder):
    pushed(client, folder, "old", f=(data := noise(1000, seed=folder.url)))
    ws = pushed(client, folder, "ws")
    other.delete_from_bucket(folder.url, "old")
    other.gc_bucket(folder.url, grace=0)
    ws.write("f", data)
    assert not ws.push().repaired
    assert other.pull("ws", folder.url, mount=False).read("f") == data


def test_the_owner_of_a_deleted_workspace_is_refused_until_it_gives_the_url(client, other, folder):
    ws = pushed(client, folder, "ws", a="1")
    follower = other.pull("copy", folder.url, remote_name="ws", mount=False)
    follower.forget_remote()
    other.delete_from_bucket(folder.url, "ws")
    ws.write("a", "2")
    with pytest.raises(avfs.Conflict, match="has been deleted"):
        ws.push()
    assert not other.list_bucket(folder.url)
    ws.push(folder.url)
    assert other.pull("ws", folder.url, mount=False).timeline() == ws.timeline()


def test_a_follower_is_not_given_another_workspace_of_the_same_name(client, other, folder):
    pushed(client, folder, "ws", a="1")
    follower = other.pull("ws", folder.url, mount=False)
    client.delete_from_bucket(folder.url, "ws")
    client.delete("ws")
    pushed(client, folder, "ws", b="2")
    with pytest.raises(avfs.FailedPrecondition, match="another workspace has that name"):
        other.pull("ws")
    assert follower.read("a") == b"1"


def test_a_delete_checks_every_workspace_first(client, folder):
    ws = pushed(client, folder, "ws", a="1")
    with pytest.raises(avfs.NotFound):
        client.delete_from_bucket(folder.url, ["ws", "nobody"])
    with pytest.raises(avfs.Conflict):
        client.delete_from_bucket(folder.url, "ws", if_head="0" * 12)
    for _ in "12":
        assert client.delete_from_bucket(folder.url, "ws", if_head=ws.head, request_id=folder.url) == ["ws"]


@pytest.mark.outside
def test_a_lazy_reader_keeps_its_files_across_a_delete_and_a_collection(client, daemon, s3, proxy):
    ws = client.create("ws", mount=False)
    ws.write("d/f", data := noise(2_000_000, seed=s3.url))
    ws.push(s3.url, options=s3.options)
    pushed_garbage = client.create("garbage", mount=False)
    pushed_garbage.write("f", noise(100_000))
    pushed_garbage.push(s3.url, options=s3.options)
    lazy = daemon.client.pull("ws", s3.url, options=s3.options, lazy=True, mount=False)
    daemon.stop()
    client.delete_from_bucket(s3.url, ["ws", "garbage"])
    assert 100_000 < client.gc_bucket(s3.url, grace=0).freed < 1_000_000
    assert lazy.read("d/f") == data
    wait_until(lambda: client.gc_bucket(s3.url, grace=0).size == 0)


def test_a_prune_reaches_the_remote(shared, client, other, folder):
    ws = pushed(client, folder, "ws", f=noise(300_000, seed=folder.url))
    follower = other.pull("follower", folder.url, remote_name="ws", mount=False)
    with ws.call("second"):
        ws.write("f", "small")
    ws.push()
    shared.run("prune", "ws", "--keep", "1", "--remote")
    client.gc_bucket(folder.url, grace=0)
    assert size(folder) < 30_000 and not client.check_bucket(folder.url).problems
    fresh = other.pull("ws", folder.url, mount=False)
    other.pull("follower")
    assert fresh.timeline() == follower.timeline() == ws.timeline()
    assert [each.detail for each in follower.events() if each.kind == "call-begin"] == ["write", "second"]
    other.delete("ws", "follower", permanent=True)
    other.gc()
    with pytest.raises(avfs.Pruned):
        other.pull("ws", folder.url, mount=False).read("f", "call:1")
    with pytest.raises(avfs.Pruned):
        other.fork_remote("ws@call:1", "fork", folder.url)


def test_a_smaller_depth_takes_nothing_from_the_remote(client, other, folder):
    ws = pushed(client, folder, "ws", f="first", g="second")
    ws.write("f", "third")
    ws.push(depth=1)
    client.gc_bucket(folder.url, grace=0)
    assert other.pull("ws", folder.url, mount=False).read("f", "call:1") == b"first"


def test_a_greater_depth_sends_the_history_that_stayed_behind(client, other, folder):
    ws = client.create("ws", mount=False)
    for data in ("first", "second"):
        ws.write("f", data)
        ws.snapshot()
    ws.push(folder.url, depth=1)
    ws.push(depth=0)
    client.gc_bucket(folder.url, grace=0)
    assert other.pull("ws", folder.url, mount=False).read("f", "head~1") == b"first"


def test_after_a_purge_no_object_of_the_remote_has_the_secret(shared, client, other, folder):
    ws = client.create("ws")
    ws.write(".env", f"KEY={SECRET}\n")
    ws.write("other", "stays")
    ws.run_detached("head -c 12 .env; sleep 0.3; tail -c +13 .env", id="job")
    assert [*ws.follow_journal("job")][-1].status == "success"
    ws.push(folder.url)
    fork = other.fork_remote("ws", "fork", folder.url, mount=False)
    with fork.call("read", {"found": SECRET}):
        fork.write(".env", f"KEY={SECRET[::-1]}\n")
    fork.push()
    assert leaks(folder) and leaks(folder, SECRET[::-1]) and leaks(folder, SECRET[8:])

    assert folder.url in shared.run("purge", "ws", ".env", "--remote").stdout
    assert not leaks(folder) and not leaks(folder, SECRET[::-1]) and not leaks(folder, SECRET[8:])
    assert not client.check_bucket(folder.url).problems
    fork.write("other", "changed")
    fork.push()
    assert not leaks(folder) and not leaks(folder, SECRET[::-1])
    for lazy in (False, True):
        copy = client.pull(f"copy-{lazy}", folder.url, remote_name="fork", mount=False, lazy=lazy)
        assert copy.read("other") == b"changed" and copy.timeline()[0].tool == "read"
        with pytest.raises(avfs.Purged):
            copy.read(".env")


def test_a_purge_spares_an_unrelated_workspace_unless_it_is_forced(client, other, folder):
    pushed(client, folder, "ws", leak=SECRET)
    pushed(other, folder, "stranger", same=SECRET)
    with pytest.raises(avfs.FailedPrecondition, match=r"still in .* for stranger"):
        client.purge("ws", "leak", remote=True)
    assert leaks(folder) and not client.check_bucket(folder.url).problems
    assert client.purge("ws", "leak", remote=True, force=True).remotes == (folder.url,)
    assert not leaks(folder)


def test_a_purge_takes_no_other_file_of_a_fork_on_another_host_unless_it_is_forced(client, other, folder):
    pushed(client, folder, "ws", leak=SECRET)
    fork = other.fork_remote("ws", "fork", folder.url, mount=False)
    for path in ("leak", "deep/example"):
        fork.write(path, f"defaults for {folder.url}")
    fork.push()
    with pytest.raises(avfs.FailedPrecondition, match="fork 'deep/example'"):
        client.purge("ws", "leak", remote=True)
    assert leaks(folder, "defaults for")
    client.purge("ws", "leak", remote=True, force=True)
    assert not leaks(folder, "defaults for")


def test_the_host_that_purged_a_file_can_write_and_push_it_again(client, other, folder):
    ws = pushed(client, folder, "ws", leak=(data := noise(100, seed=folder.url)))
    client.purge("ws", "leak", remote=True)
    ws.write("leak", data)
    ws.push()
    assert other.pull("ws", folder.url, mount=False).read("leak") == data


@pytest.mark.parametrize("when", ["before the push", "in the remote"])
def test_purged_bytes_that_a_fork_writes_again_are_pushed_again(client, other, folder, when):
    ws, data = client.create("ws", mount=False), noise(100, seed=folder.url)
    ws.write("leak", data)
    leaky = ws.snapshot(name="leaky")
    if when == "in the remote":
        ws.push(folder.url)
    client.purge("ws", "leak", remote=when == "in the remote")
    ws.push(folder.url)
    fork = other.fork_remote(f"ws@{leaky}", "fork", folder.url, mount=False)
    fork.write("leak", data)
    fork.push()
    other.delete("fork", permanent=True)
    other.gc()
    assert other.pull("fork", folder.url, mount=False).read("leak") == data


@pytest.mark.parametrize("action", ["prune", "purge"])
def test_a_prune_or_purge_that_cannot_reach_a_remote_changes_nothing(client, action):
    ws = client.create("ws", mount=False)
    ws.write("f", "1")
    first = ws.snapshot()
    ws.write("f", "2")
    ws.snapshot()
    with pytest.raises(avfs.FailedPrecondition, match="remote"):
        client.prune("ws", keep=1, remote=True) if action == "prune" else client.purge("ws", "f", remote=True)
    assert ws.read("f", first) == b"1"


def three_pushes(client, folder):
    """Return a workspace, and the pack of the second of its three pushes."""
    ws = pushed(client, folder, "ws", a="1")
    before = stored(folder, "packs")
    with ws.call("second"):
        ws.write("d/b", noise(5000, seed=folder.url))
    ws.push()
    (pack,) = set(stored(folder, "packs")) - set(before)
    with ws.call("third"):
        ws.write("c", "3")
    ws.push()
    return ws, pack


def flip_a_bit(pack):
    data = bytearray(pack.read_bytes())
    data[1000] ^= 1
    pack.write_bytes(data)


@pytest.mark.parametrize("damage", [Path.unlink, flip_a_bit])
def test_a_check_finds_damage_and_a_repair_mends_it(shared, client, other, folder, damage):
    ws, pack = three_pushes(client, folder)
    pushed(client, folder, "sound", z="1")
    assert "2 workspaces checked" in shared.run("bucket", "check", folder.url).stdout
    damage(pack)
    assert [problem.workspace for problem in other.check_bucket(folder.url).problems] == ["ws"]
    assert bool(other.check_bucket(folder.url, quick=True).damaged) == (damage is Path.unlink)
    with pytest.raises(avfs.Damaged):
        other.pull("ws", folder.url, mount=False)
    assert ws.push(repair=True).repaired and not ws.push(repair=True).repaired
    for _ in "12":
        assert shared.json("bucket check", folder.url)[0]["damaged"] == 0
        client.gc_bucket(folder.url, grace=0)
    copy = other.pull("ws", folder.url, mount=False)
    assert (copy.read("d/b"), copy.timeline()) == (ws.read("d/b"), ws.timeline())


@pytest.mark.parametrize("which", ["nothing new", "the last pack"])
def test_a_plain_push_repairs_a_lost_pack(client, other, folder, which):
    ws, pack = three_pushes(client, folder)
    if which == "the last pack":
        pack = max(stored(folder, "packs"), key=lambda path: path.stat().st_mtime_ns)
        ws.write("new", "4")
    pack.unlink()
    assert ws.push().repaired
    assert other.pull("ws", folder.url, mount=False).timeline() == ws.timeline()


def test_a_collection_deletes_nothing_while_a_workspace_is_damaged(shared, client, folder):
    _, pack = three_pushes(client, folder)
    pack.unlink()
    listing = stored(folder)
    assert "nothing was deleted" in shared.run("bucket", "gc", folder.url, "--grace", "0", status=1).stderr
    assert stored(folder) == listing
    assert shared.run("bucket", "check", folder.url, status=1).stdout.startswith("ws: ")
    client.delete_from_bucket(folder.url, "ws")
    assert client.gc_bucket(folder.url, grace=0).size == 0


def test_a_collection_does_not_keep_a_damaged_copy_in_the_place_of_a_sound_one(client, other, folder):
    first, second = pushed(client, folder, "first"), pushed(other, folder, "second")
    data = noise(1_500_000, seed=folder.url)
    for ws in (first, second):  # Neither host looks for so few chunks in the other's packs.
        ws.write("f", data)
        ws.push()
    older, newer = sorted(stored(folder, "packs"), key=lambda path: path.stat().st_mtime_ns)[-2:]
    assert min(older.stat().st_size, newer.stat().st_size) > len(data)
    flip_a_bit(newer)
    client.gc_bucket(folder.url, grace=0)
    assert not client.check_bucket(folder.url).damaged


def test_a_lost_merged_index_is_made_again(client, other, folder):
    ws, _ = three_pushes(client, folder)
    client.gc_bucket(folder.url, grace=0)
    for path in stored(folder, "indexes"):
        path.unlink()
    client.gc_bucket(folder.url, grace=0)
    assert other.pull("ws", folder.url, mount=False).read("d/b") == ws.read("d/b")


def test_an_encrypted_remote_stays_unreadable_after_a_collection(client, other, folder):
    ws = client.create("ws", mount=False, labels={"word": "xyzzy"})
    for number in range(3):
        ws.write("xyzzy", f"xyzzy {number}")
        ws.push(folder.url, key=SECRET, lease=100)
    client.gc_bucket(folder.url, grace=0)
    assert not leaks(folder, "xyzzy")
    assert other.fork_remote("ws", "fork", folder.url, key=SECRET, mount=False).read("xyzzy") == b"xyzzy 2"


def test_a_purge_finds_a_copy_of_a_file_that_grew_in_steps(client, ws, folder):
    (ws.path / ".env").write_text(f"KEY={SECRET}\n")
    ws.snapshot()
    with (ws.path / ".env").open("a") as file:
        file.write("MORE=2\n")
    ws.snapshot()
    ws.write("copy", ws.read(".env"))
    ws.push(folder.url)
    with pytest.raises(avfs.FailedPrecondition, match="also in ws 'copy'"):
        client.purge("ws", ".env", remote=True)
    client.purge("ws", ".env", remote=True, force=True)
    assert not leaks(folder)
