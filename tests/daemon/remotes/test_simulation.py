"""Pushes, takeovers and collections, raced against each other with faults between any two requests."""

from collections import Counter

import pytest

from avfs_daemon.remotes.publishing import View
from tests.support.fleet_simulation import Simulation, Violation


def simulate(folder, seed):
    (place := folder / str(seed)).mkdir()
    return Simulation(place, seed).run()


def test_every_acknowledged_commit_can_be_pulled_and_no_workspace_has_two_owners(tmp_path):
    seen = sum((simulate(tmp_path, seed) for seed in range(5)), Counter())
    for event in ("pauses", "stalls", "lost replies", "crashes", "takeovers", "deleted packs", "commits pulled"):
        assert seen[event], event


@pytest.mark.parametrize(
    ("safeguard", "harm", "likely_seed"),
    [("no_pack_was_doomed", "lost objects", 0), ("no_pointer_was_deleted", "two owners", 20)],
)
def test_the_simulation_fails_without_either_safeguard(tmp_path, monkeypatch, safeguard, harm, likely_seed):
    monkeypatch.setattr(View, safeguard, lambda view: True)
    with pytest.raises(Violation, match=harm):
        for seed in range(likely_seed, likely_seed + 100):
            simulate(tmp_path, seed)
