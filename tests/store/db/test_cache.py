import pytest

from avfs_store.db import cache


@pytest.mark.parametrize(("ages", "kept"), [(True, None), (False, "value")])
def test_an_unused_value_outlasts_time_only_in_a_cache_that_does_not_age(monkeypatch, ages, kept):
    values = cache.Cache(100, ages=ages)
    values.put(b"first", "value", 1)
    start = cache.monotonic()
    for minute in (1, 2):
        monkeypatch.setattr(cache, "monotonic", lambda minute=minute: start + 60 * minute)
        values.put(b"later", "other", 1)
    assert values.get(b"first") == kept


def test_a_full_cache_drops_what_was_not_used():
    values = cache.Cache(4, ages=False)
    values.put(b"used", "value", 1)
    values.put(b"unused", "value", 1)
    for number in range(10):
        values.put(b"%d" % number, "other", 1)
        assert values.get(b"used") == "value"
    assert values.get(b"unused") is None
