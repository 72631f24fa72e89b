"""A remote that has lost something other than a pack: a pointer, an index, a generation or a host's record."""

import os
from pathlib import Path

import pytest

import avfs
from tests.daemon.remotes.test_upkeep import SECRET, flip_a_bit, pushed, stored
from tests.support.store import noise


@pytest.fixture
def collected(client, folder):
    """A workspace of two pushes, beside another, in a remote that has been collected."""
    pushed(client, folder, "bystander", own="1")
    ws = pushed(client, folder, "ws", big=noise(5000, seed=folder.url))
    ws.write("small", "2")
    ws.push()
    client.gc_bucket(folder.url, grace=0)
    return ws


def garble(path):
    path.write_bytes(b"junk")


@pytest.mark.parametrize(
    ("below", "name", "damage"),
    [("indexes", "0", Path.unlink), ("indexes", "*", garble), ("generations", "*", garble)],
    ids=["shard", "index", "generation"],
)
def test_a_pull_needs_no_merged_index_and_a_collection_makes_it_again(collected, other, folder, below, name, damage):
    for path in stored(folder, below):
        if path.match(name):
            damage(path)
    assert other.pull("ws", folder.url, mount=False).read("big") == collected.read("big")
    other.gc_bucket(folder.url)
    assert {(path.parent.name[:16], path.name) for path in stored(folder, "indexes")} >= {(f"{2:016}", "0")}


@pytest.fixture(params=[Path.unlink, garble])
def without_pointer(request, collected, folder):
    request.param(stored(folder, "workspaces/ws")[-1])
    return collected


def test_a_lost_pointer_is_reported_and_stops_collections_until_it_is_repaired(without_pointer, other, folder):
    assert [problem.workspace for problem in other.check_bucket(folder.url).problems] == ["ws"]
    with pytest.raises(avfs.Damaged) as refusal:
        other.gc_bucket(folder.url, grace=0)
    assert "push ws --repair" in refusal.value.hint
    without_pointer.push(repair=True)
    other.gc_bucket(folder.url, grace=0)
    assert other.pull("ws", folder.url, mount=False).read("big") == without_pointer.read("big")


def test_the_repair_of_a_pointer_also_mends_the_packs(without_pointer, other, folder):
    flip_a_bit(max(stored(folder, "packs"), key=lambda pack: pack.stat().st_size))
    without_pointer.push(repair=True)
    assert "ws" not in [problem.workspace for problem in other.check_bucket(folder.url).problems]


def test_a_purge_fails_while_a_pack_that_it_cannot_search_is_left(client, folder):
    pushed(client, folder, "ws", env=SECRET)
    (pack,) = stored(folder, "packs")
    (cut := pack.with_name("0" * 32 + pack.name[32:])).write_bytes(pack.read_bytes()[:-100])
    with pytest.raises(avfs.FailedPrecondition, match=cut.name):
        client.purge("ws", "env", remote=True)


def test_a_workspace_with_a_lost_pointer_can_be_deleted_by_force(without_pointer, other, folder):
    other.delete_from_bucket(folder.url, "ws", force=True)
    assert other.gc_bucket(folder.url, grace=0).freed > 5000
    assert [each.name for each in other.list_bucket(folder.url)] == ["bystander"]


def test_a_repair_does_not_replace_the_damaged_pointer_of_a_later_owner(collected, other, folder):
    other.pull("ws", folder.url, take_over=True, mount=False)
    garble(stored(folder, "workspaces/ws")[-1])
    with pytest.raises(avfs.Damaged):
        collected.push(repair=True)


def test_a_damaged_host_record_stops_collections_only_while_its_pins_would_count(collected, other, folder):
    record = Path(folder.url[7:], "hosts", "0" * 32)
    record.parent.mkdir(exist_ok=True)
    garble(record)
    assert len(other.list_bucket(folder.url)) == 2
    with pytest.raises(avfs.Damaged, match="what a host needs"):
        other.gc_bucket(folder.url)
    os.utime(record, (0, 0))
    other.gc_bucket(folder.url)
    assert not record.exists()
