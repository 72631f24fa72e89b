"""Who steps aside for a search."""

import threading

from avfs_store.db import pacing


def pause_in_a_thread(pace):
    pace._check_at = 0  # A pause is due.
    thread = threading.Thread(target=pace)
    thread.start()
    return thread


def test_upkeep_waits_for_a_search_and_another_request_does_not(monkeypatch):
    monkeypatch.setattr(pacing, "_AHEAD_SECONDS", 600)
    with pacing.ahead_of_upkeep():
        upkeep = pause_in_a_thread(pacing.Pace())
        with pacing.request(lambda: True) as of_a_request:
            pass
        pause_in_a_thread(of_a_request).join()
        assert upkeep.is_alive()
    upkeep.join()
