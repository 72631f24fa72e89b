"""What counts as unapplied, after each way of delivering work."""

import os

import pytest

import avfs
from tests.support.daemons import sh


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "a").write_text("a\n")
    (tmp_path / "b").write_text("b\n")
    (tmp_path / ".gitignore").write_text("*.log\n")
    return tmp_path


@pytest.fixture
def ws(client, folder):
    return client.create("ws", folder, mount=False)


def paths(workspace):
    found = [change.path for change in workspace.diff_unapplied()]
    assert workspace.unapplied().files == len(found)
    return found


def test_a_page_of_unapplied_changes_runs_from_files_into_keys_and_names_every_path(client):
    ws = client.create("paged", mount=False)
    for name in ("a", "b", "B2"):
        ws.write(name, name)
    ws.kv_set("budget", 1)
    page = ws.unapplied_page(search="b", offset=1, limit=2)
    assert [change.key or change.path for change in page.changes] == ["b", "budget"]
    assert (page.total, page.all_paths, page.work) == (3, ("B2", "a", "b"), ws.unapplied())


def test_snapshotted_work_is_unapplied(ws, folder):
    assert not ws.unapplied()
    ws.write("a", "new\n")
    ws.snapshot()
    assert ws.unapplied().summary == f"1 changed file is not in '{folder}'"
    assert b"-a\n+new\n" in ws.diff_unapplied()[0].patch


def test_an_apply_leaves_only_what_came_later(ws):
    ws.write("a", "1\n")
    ws.apply()
    assert paths(ws) == []
    ws.write("a", "2\n")
    assert b"-1\n+2\n" in ws.diff_unapplied()[0].patch


def test_a_partial_apply_leaves_the_rest(ws):
    ws.write("a", "1\n")
    ws.write("b", "1\n")
    ws.apply(paths=["a"])
    assert paths(ws) == ["b"]


def test_what_a_refresh_brought_is_not_unapplied(ws, folder):
    ws.write("a", "1\n")
    (folder / "b").write_text("the user's\n")
    ws.refresh()
    assert paths(ws) == ["a"]


def test_ignored_paths_are_named_and_not_counted(ws):
    ws.write("run.log", "x")
    assert not ws.unapplied()
    assert ws.unapplied().ignored == ("run.log",)


def test_a_fork_has_only_its_own_work_until_that_is_merged(ws):
    ws.write("a", "1\n")
    fork = ws.fork("fork", mount=False)
    fork.write("b", "1\n")
    assert paths(fork) == ["b"]
    ws.merge(fork)
    assert (paths(fork), paths(ws)) == ([], ["a", "b"])


def test_a_forks_partial_apply_leaves_the_rest_of_its_own_work(ws):
    ws.write("a", "1\n")
    fork = ws.fork("fork", mount=False)
    fork.write("b", "1\n")
    fork.write("c", "1\n")
    fork.apply(paths=["b"])
    assert paths(fork) == ["c"]


def test_taking_back_an_applied_change_is_unapplied(ws):
    fork = ws.fork("fork", mount=False)
    fork.write("c", "1\n")
    fork.apply()
    fork.rm("c")
    assert paths(fork) == ["c"]


def test_a_fork_answers_for_the_work_of_a_deleted_parent(ws):
    ws.write("a", "1\n")
    fork = ws.fork("fork", mount=False)
    ws.delete()
    assert paths(fork) == ["a"]


def test_keys_count_against_a_parent(ws):
    fork = ws.fork("fork", mount=False)
    fork.kv_set("plan", 1)
    assert [(change.key, change.new_value) for change in fork.diff_unapplied()] == [("plan", 1)]


def test_paths_and_excludes_narrow_the_diff(ws):
    for path in ("src/x", "src/gen/y", "c"):
        ws.write(path, path)
    assert [change.path for change in ws.diff_unapplied(paths=["src"], exclude=["gen/"])] == ["src/x"]


@pytest.mark.usefixtures("git_settings")
def test_git_commits_count_until_they_are_on_a_branch(shared, client, folder):
    sh("git init -q && git add . && git commit -qm first", folder)
    ws = client.create("ws", folder)
    sh("echo 1 >a && git commit -qam one && git commit -q --allow-empty -m two", ws.path)
    assert (ws.unapplied().files, ws.unapplied().git_commits) == (1, 2)
    ws.apply()
    assert ws.unapplied().summary == f"2 git commits are not in '{folder}'"
    shared.run(
        "apply",
        "ws",
        "--branch",
        "work",
        env={name: os.environ[name] for name in os.environ if name.startswith("GIT_")},
    )
    assert not ws.unapplied()


@pytest.mark.usefixtures("git_settings")
def test_each_new_stash_counts_once_and_as_no_commit(shared, client, folder):
    sh("git init -q && git add . && git commit -qm first && echo mine >a && git stash -q", folder)
    ws = client.create("ws", folder)
    assert not ws.unapplied()
    sh("echo 1 >a && git stash -q && echo 2 >new && git stash -qu", ws.path)
    assert (ws.unapplied().git_commits, ws.unapplied().git_stashes) == (0, 2)
    assert ws.unapplied().summary == f"2 git stashes are not in '{folder}'"
    assert "git stash list" in shared.run("diff", "ws", "--unapplied").stderr
    assert not ws.fork("fork", mount=False).unapplied()


def test_status_and_diff_tell_of_work_that_calls_have_snapshotted(shared, ws):
    with ws.call("edit"):
        ws.write("a", "1\n")
    status = shared.run("status", "ws")
    assert not status.stdout
    assert "1 changed file is not in" in status.stderr
    assert shared.run("diff", "ws", "--unapplied", "--name-status").stdout == "M\ta\n"


def test_what_the_users_own_git_settings_ignore_is_not_counted(client, folder, tmp_path_factory, monkeypatch):
    settings = tmp_path_factory.mktemp("settings")
    (settings / "ignore").write_text("*.local.json\n")
    (settings / "config").write_text(f"[core]\nexcludesFile = {settings}/ignore\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(settings / "config"))
    sh("git init -q", folder)
    ws = client.create("ws", folder, mount=False)
    ws.write("settings.local.json", "{}")
    assert (paths(ws), ws.unapplied().ignored) == ([], ("settings.local.json",))


def test_an_apply_that_was_undone_is_unapplied_again(shared, ws):
    ws.write("a", "1\n")
    ws.apply()
    shared.run("apply", "ws", "--undo")
    assert paths(ws) == ["a"]


def test_a_file_in_a_folder_that_replaced_a_file_is_not_applied_alone(ws, folder):
    ws.rm("a")
    ws.write("a/inner", "1")
    with pytest.raises(avfs.InvalidArgument, match="has replaced the file 'a'"):
        ws.apply(paths=["a/inner"])
    assert (folder / "a").read_text() == "a\n"
    ws.apply(paths=["a"])
    assert (folder / "a/inner").read_text() == "1"
