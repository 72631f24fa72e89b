"""A branch of some paths, and one that must be as its dry run showed."""

import pytest

import avfs
from tests.support.sources import git


def test_a_branch_takes_only_the_chosen_paths_and_keeps_those_of_an_earlier_run(client, repo):
    ws = client.create("ws", repo, mount=False)
    for path in ("a", "b", "src/new"):
        ws.write(path, "changed\n")
    assert ws.apply_branch("work", paths=["src/"]).changed == ("src/new",)
    assert ws.apply_branch("work", paths=["a"]).changed == ("a",)
    assert git("git diff --name-only main work", repo).split() == ["a", "src/new"]


def test_the_chosen_paths_are_not_unapplied_until_they_change_again(client, repo):
    ws = client.create("ws", repo, mount=False)
    for path in ("a", "b", "src/new"):
        ws.write(path, "changed\n")
    ws.apply_branch("work", paths=["src"])
    ws.apply_branch("work", paths=["a"])
    assert [change.path for change in ws.diff_unapplied()] == ["b"]
    ws.write("a", "again\n")
    assert [change.path for change in ws.diff_unapplied()] == ["a", "b"]


def test_the_agents_commits_are_not_unapplied_after_a_branch_of_some_paths(client, repo):
    ws = client.create("ws", repo)
    git("git commit -q --allow-empty -m own; echo 1 > one; echo 2 > two", ws.path)
    assert ws.unapplied().git_commits == 1
    ws.apply_branch("work", paths=["one"])
    assert (ws.unapplied().git_commits, ws.unapplied().files) == (0, 1)


def test_a_branch_is_refused_if_either_side_has_changed_since_its_dry_run(client, repo):
    ws = client.create("ws", repo, mount=False)
    ws.write("a", "seen\n")
    version, folder = ws.version(), ws.apply_branch("work", dry_run=True).folder_version
    ws.write("b", "unseen\n")
    with pytest.raises(avfs.Conflict, match="ws has changed"):
        ws.apply_branch("work", if_version=version, if_folder_version=folder)
    folder = ws.apply_branch("work", dry_run=True).folder_version
    git("git branch work", repo)
    with pytest.raises(avfs.Conflict, match="the repository"):
        ws.apply_branch("work", if_version=ws.version(), if_folder_version=folder)
    assert git("git diff main work", repo) == ""
