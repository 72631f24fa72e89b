"""The host's catalog of a remote, and the logs in a remote."""

import pytest

from avfs_daemon.remotes import logs, pack_writer
from avfs_daemon.remotes.bucket import Bucket, FrameLocation
from avfs_daemon.remotes.catalog import Catalog, Index
from avfs_daemon.remotes.credentials import Access
from avfs_daemon.remotes.finder import Finder
from avfs_daemon.remotes.generations import Generation, PackLists
from avfs_daemon.remotes.storage import Meter, Storage
from avfs_store.packs.frames import decoded
from tests.support.store import noise

PACK, OBJECT, FIRST = "ab" * 16 + "-100-10", bytes(32), Generation()
SECOND = Generation.after(FIRST, 0)


@pytest.fixture
def catalog(tmp_path):
    made = Catalog(tmp_path / "catalog")
    yield made
    made.close()


def test_an_index_is_read_back_from_disk(catalog):
    catalog.add_index(FIRST, PACK, Index([(50, 50, OBJECT)]))
    again = Catalog(catalog.path)
    assert OBJECT in again and again.locate(OBJECT) == (PACK, 50, 50)
    again.close()


def test_nothing_from_an_earlier_generation_is_relied_on(catalog):
    catalog.add_index(FIRST, PACK, Index([(50, 50, OBJECT)]))
    catalog.enter(SECOND)
    catalog.add_index(FIRST, PACK, Index([(50, 50, OBJECT)]))
    assert OBJECT not in catalog


def test_a_doomed_pack_and_a_hint_are_read_but_not_relied_on(catalog):
    hinted = b"\1" * 32
    catalog.enter(SECOND)
    catalog.add_lists(SECOND, PackLists(doomed=[PACK]))
    catalog.add_index(SECOND, PACK, Index([(50, 50, OBJECT)]))
    catalog.add_hints([(hinted[:8], FrameLocation("cd" * 16 + "-1-1", 0, 1))])
    assert [(key in catalog, bool(catalog.locate(key))) for key in (OBJECT, hinted)] == [(False, True)] * 2


def test_a_doomed_pack_stays_doomed_when_damage_empties_the_catalog(catalog):
    catalog.enter(SECOND)
    catalog.add_lists(SECOND, PackLists(doomed=[PACK]))
    catalog.note_loss()
    catalog.add_index(SECOND, PACK, Index([(50, 50, OBJECT)]))
    assert OBJECT not in catalog


@pytest.mark.parametrize("size", [50, 20_000], ids=["merged", "with parents"])
def test_a_log_stays_short_and_is_read_with_few_requests(catalog, folder, size):
    meter = Meter()
    finder = Finder(Bucket(Access(folder.url), Storage(folder.url, {}, meter, create=True), create=True), catalog)
    log, added = (), [noise(size, seed=number) for number in range(70)]
    for number, item in enumerate(added, 1):
        with pack_writer.writing(finder, FIRST) as writer:
            log = logs.Appender(writer, number, lambda item: []).append(log, [item])
    before = meter.requests
    assert [decoded(item, bytes, "") for item in logs.items(finder, log)] == added
    assert len(log) == 4 and meter.requests - before <= (4 if size == 50 else 24)
    assert [decoded(item, bytes, "") for item in logs.items(finder, log, after=68)] == added[68:]


@pytest.mark.parametrize("restarts", [False, True])
def test_segments_from_before_a_new_generation_are_read_back_only_after_a_restart(catalog, folder, restarts):
    meter = Meter()
    finder = Finder(Bucket(Access(folder.url), Storage(folder.url, {}, meter, create=True), create=True), catalog)
    log, added = (), [noise(2000, seed=number) for number in range(4)]
    for number, item in enumerate(added, 1):
        if number == 4:
            catalog.enter(SECOND)
            if restarts:
                catalog.segments.clear()
        before = meter.received
        with pack_writer.writing(finder, catalog.generation) as writer:
            log = logs.Appender(writer, number, lambda item: []).append(log, [item])
    assert (meter.received - before > 2000) == restarts
    assert len(log) == 1 and [decoded(item, bytes, "") for item in logs.items(finder, log)] == added
