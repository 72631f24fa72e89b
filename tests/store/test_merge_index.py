"""Merges are found without reading the rest of the event log."""

from contextlib import closing

import pytest

from avfs_store import events, rewriting
from avfs_store.event_pruning import prune_events
from avfs_store.events import Event
from avfs_store.pacing import Pace
from avfs_store.tables import MERGES_INDEXED, Table, number_key
from tests.store.sample import Store


def log(store):
    workspace = store.create("agent")
    with store.db.write() as txn:
        for kinds in (["merge"], ["snapshot"], ["read", "merge", "read", "merge", "merge", "read"], ["merge"]):
            events.append(txn, workspace, [Event(1, kind) for kind in kinds])


def merges(db, after=0, last=None):
    return [logged.number for logged in events.read(db, None, after, last, ["merge"])]


@pytest.mark.parametrize("pruned", [False, True])
def test_every_stretch_of_the_log_gives_its_merges(store, pruned):
    log(store)
    if pruned:
        assert prune_events(store.db, 2, 0, None, Pace(), dry_run=False) == {"agent": 3}
    for after in range(10):
        for last in range(after, 10):
            assert merges(store.db, after, last) == [number for number in (1, 4, 6, 7, 9) if after < number <= last]


def test_a_record_with_no_merge_is_not_read(store):
    log(store)
    store.damaged = True
    with store.db.write() as txn:
        txn.put(Table.EVENTS, number_key(2), b"unreadable")
    assert merges(store.db) == [1, 4, 6, 7, 9]


def test_the_checker_reports_a_merge_that_the_index_lacks(store):
    log(store)
    store.damaged = True
    with store.db.write() as txn:
        txn.delete(Table.MERGE_EVENTS, number_key(6))
    assert [problem.message for problem in store.problems()] == ["event 6 is missing from the index of merges"]


@pytest.mark.parametrize("indexed", [False, True])
def test_a_compacted_store_finds_its_merges_with_or_without_the_index(tmp_path, indexed):
    store = Store(path := tmp_path / "store")
    with closing(store.db):
        log(store)
        if not indexed:
            with store.db.write() as txn:
                txn.delete(Table.META, MERGES_INDEXED)
                txn.clear(Table.MERGE_EVENTS, b"")
    rewriting.compact(path)
    store = Store(path)
    with closing(store.db):
        assert merges(store.db) == [1, 4, 6, 7, 9]
        assert events.merges_are_indexed(store.db) == indexed and store.problems() == []
