"""Reviewing an agent's work in the page, and bringing it home."""

import pytest
from playwright.sync_api import expect

from tests.support.pages import confirm, edit, show
from tests.support.sandboxes import sleeper
from tests.support.sources import GIT, git

pytestmark = pytest.mark.outside


@pytest.fixture
def repo(tmp_path, git_settings, monkeypatch):
    for name, value in (GIT | {"XDG_CONFIG_HOME": str(tmp_path / "config")}).items():
        monkeypatch.setenv(name, value)
    git("git init -qb main repo; cd repo; seq 9 > a; seq 20 30 > old; git add .; git commit -qm init", tmp_path)
    return tmp_path / "repo"


@pytest.fixture
def agent(client, repo):
    """It has changed `a`, added `b` and `c d`, and renamed `old`."""
    ws = client.create("agent", repo, mount=False)
    edit(ws, {"a": (repo / "a").read_text().replace("1", "one"), "b": "b\n", "c d": "c\n"})
    with ws.edit() as change:
        change.move("old", "new")
    return ws


def status(repo):
    return sorted(git("git status --short", repo).splitlines())


def test_only_the_ticked_files_are_applied_and_the_rest_stay_listed(agent, repo, page):
    show(page, "agent/review")
    expect(page.locator(".change .path")).to_have_text(["a", "b", "c d", "old → new"])
    page.get_by_label("Tick c d").uncheck()
    agent.write("e", "arrives meanwhile\n")
    expect(page.locator(".ways-home")).to_contain_text("4 of 5 files ticked")
    page.get_by_text("Apply…").click()
    expect(page.locator("dialog .change .path")).to_have_text(["a", "b", "e", "old → new"])
    assert status(repo) == []
    confirm(page)
    assert status(repo) == [" D old", " M a", "?? b", "?? e", "?? new"]
    expect(page.locator(".change .path")).to_have_text(["c d"])
    expect(page.get_by_text("Apply…")).to_be_disabled()
    page.get_by_label("Tick all files").check()
    page.get_by_text("Apply…").click()
    confirm(page)
    expect(page.get_by_text("Nothing is unapplied")).to_be_visible()


@pytest.mark.parametrize("side", ["workspace", "folder"])
def test_a_change_under_an_applys_preview_makes_a_new_one(agent, repo, page, side):
    show(page, "agent/review")
    page.get_by_text("Apply…").click()
    expect(page.locator("dialog .change")).to_have_count(4)
    if side == "folder":
        git("echo mine >> a", repo)
    else:
        agent.write("b", "unseen\n")
    page.locator("dialog button.primary").click()
    expect(page.locator("dialog .failure")).to_contain_text("Nothing was changed")
    assert not (repo / "b").exists()
    confirm(page)
    assert (repo / "b").read_bytes() == agent.read("b")


def test_the_command_shown_after_an_apply_takes_it_back(agent, repo, page, shared):
    show(page, "agent/review")
    page.get_by_text("Apply…").click()
    confirm(page)
    assert status(repo)
    shared.run(*page.locator("#toast p").last.inner_text().split("'")[1].split()[1:])
    assert status(repo) == []
    expect(page.locator(".change")).to_have_count(4)


def test_an_ignored_file_is_named_as_left_behind_and_no_flag_is_offered(agent, page):
    edit(agent, {".gitignore": "*.log\n", "build.log": "1\n"})
    show(page, "agent/review")
    expect(page.locator("#view")).to_contain_text("1 ignored path changed too")
    page.get_by_text("Apply…").click()
    expect(page.locator("dialog .notice")).to_have_text("left out 'build.log': ignored")


def test_a_conflict_with_the_folder_names_both_sides_and_stops_the_apply(agent, repo, page, shared):
    git("sed -i s/1/mine/ a", repo)
    show(page, "agent/review")
    page.get_by_text("Apply…").click()
    expect(page.locator(".conflict")).to_contain_text("changed by both the folder and agent")
    expect(page.locator("dialog button.primary")).to_be_disabled()
    shared.run(*page.locator("dialog .failure code").inner_text().split()[1:])
    assert b"<<<<<<<" in agent.read("a")


def test_a_branch_gets_the_ticked_files_and_the_folder_stays(agent, repo, page):
    show(page, "agent/review")
    page.get_by_label("Tick all files").uncheck()
    page.get_by_label("Tick c d").check()
    page.get_by_text("Make a branch…").click()
    page.get_by_label("Branch", exact=True).fill("picked")
    expect(page.locator("dialog")).to_contain_text("The new branch picked gains 1 commit")
    expect(page.locator("dialog .listing").last).to_have_text("c d")
    page.get_by_label("Message for").fill("Only one file")
    confirm(page)
    assert git("git log --format=%s --name-only main..picked", repo) == "Only one file\n\nc d\n"
    assert status(repo) == []
    expect(page.locator(".change .path")).to_have_text(["a", "b", "old → new"])


def test_an_apply_from_a_fork_takes_its_parents_work_only_when_asked(agent, repo, page):
    agent.fork("fork", mount=False).write("own", "1\n")
    show(page, "fork/review")
    page.get_by_text("Apply…").click()
    expect(page.locator("dialog .change .path")).to_have_text(["own"])
    page.get_by_label("Bring those too").check()
    expect(page.locator("dialog .change")).to_have_count(5)
    page.get_by_label("Bring those too").uncheck()
    confirm(page)
    assert status(repo) == ["?? own"]
    expect(page.get_by_text("Nothing is unapplied")).to_be_visible()


@pytest.mark.parametrize(("unlisted", "expected"), [(False, "b\nc d\n"), (True, "a\nb\nc d\nnew\n")])
def test_a_branch_takes_files_that_the_folder_has_only_when_asked(agent, repo, page, unlisted, expected):
    agent.apply(paths=["a", "old", "new"])
    show(page, "agent/review")
    page.get_by_text("Make a branch…").click()
    page.get_by_label("Bring those too").set_checked(unlisted)
    confirm(page)
    assert git("git diff --name-only main avfs/agent", repo) == expected
    expect(page.get_by_text("Nothing is unapplied")).to_be_visible()


def test_an_unticked_file_stays_so_after_a_reload(agent, page):
    show(page, "agent/review")
    page.get_by_label("Tick c d").uncheck()
    page.reload()
    expect(page.locator(".ways-home")).to_contain_text("3 of 4 files ticked")
    expect(page.get_by_label("Tick c d")).not_to_be_checked()


def test_all_that_a_filter_matches_is_unticked_at_once(agent, repo, page):
    edit(agent, {f"scratch/{number}": "1\n" for number in range(30)})
    show(page, "agent/review?find=scratch/")
    page.get_by_label("Tick the matching files").uncheck()
    page.set_viewport_size({"width": 390, "height": 800})
    ticks, button = (page.locator(f".ways-home {it}").last.bounding_box() for it in ("label", "button"))
    assert ticks["y"] + ticks["height"] <= button["y"]
    page.get_by_text("Apply…").click()
    confirm(page)
    assert status(repo) == [" D old", " M a", '?? "c d"', "?? b", "?? new"]


def test_the_keys_go_on_from_a_file_that_was_just_unticked(agent, page):
    show(page, "agent/review")
    page.get_by_label("Tick b").uncheck()
    page.keyboard.press("j")
    expect(page.locator("[data-row='c d']")).to_be_focused()


@pytest.mark.parametrize("went_home", ["never", "applied", "branched", "refreshed"])
def test_an_image_is_shown_as_it_last_went_home_and_as_it_is_now(client, repo, page, went_home):
    def image(width):
        return f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="9"/>'

    (repo / "logo.svg").write_text(image(10))
    ws = client.create("agent", repo, mount=False)
    if went_home == "refreshed":
        (repo / "logo.svg").write_text(image(20))
        ws.refresh()
    elif went_home != "never":
        edit(ws, {"logo.svg": image(20), "other": "1\n"})
        ws.apply(paths=["logo.svg"]) if went_home == "applied" else ws.apply_branch("work")
    ws.write("logo.svg", image(30))
    show(page, "agent/review")
    expect(page.locator(".images img").first).to_have_js_property("naturalWidth", 10 if went_home == "never" else 20)
    expect(page.locator(".images img").last).to_have_js_property("naturalWidth", 30)


def test_a_turn_is_undone_from_the_timeline_after_a_preview(ws, page):
    with ws.turn("Add two files"):
        edit(ws, {"a": "1\n"})
        edit(ws, {"b": "2\n"})
    edit(ws, {"later": "3\n"})
    show(page, "ws/timeline")
    page.get_by_role("button", name="Undo this turn").click()
    expect(page.locator("dialog")).to_contain_text("Add two files")
    expect(page.locator("dialog .change .path")).to_have_text(["a", "b"])
    confirm(page)
    assert [entry.path for entry in ws.ls()] == ["later"]


def test_the_sandbox_is_shown_with_its_processes_as_they_come_and_go(client, page):
    ws, sleep = client.create("ws"), sleeper()
    show(page, "ws/sandbox")
    expect(page.get_by_text("No lasting sandbox")).to_be_visible()
    ws.start_sandbox(network=False)
    try:
        expect(page.locator(".settings")).to_contain_text("Networknone")
        ws.run(["sh", "-c", f"(until test -e go; do sleep 0.1; done; echo listening; exec {sleep}) &"])
        ws.write("go", "")
        expect(page.locator(".process .path")).to_have_text([sleep])
        page.get_by_role("button", name="Output").click()
        expect(page.locator("dialog pre")).to_have_text("listening")
    finally:
        ws.stop_sandbox()
    expect(page.get_by_text("No lasting sandbox")).to_be_visible()


def test_background_output_is_shown_as_a_terminal_would(client, page):
    ws, sleep = client.create("ws"), sleeper()
    ws.start_sandbox(network=False)
    try:
        ws.run(["sh", "-c", f"(until test -e go; do sleep 0.1; done; cat printed; exec {sleep}) &"])
        ws.write("printed", "10%\r\x1b[32mready\x1b[0m on 3000\r\n")
        ws.write("go", "")
        show(page, "ws/sandbox")
        expect(page.locator(".process .path")).to_have_text([sleep])
        page.get_by_role("button", name="Output").click()
        expect(page.locator("dialog pre")).to_have_text("ready on 3000")
        expect(page.locator("dialog .ansi-green")).to_have_text("ready")
    finally:
        ws.stop_sandbox()


def test_a_ticked_path_does_not_take_along_an_unticked_file_below_it(agent, repo, page):
    with agent.edit() as change:
        change.delete("a")
        change.write("a/wanted", "1\n")
        change.write("a/rejected", "2\n")
    show(page, "agent/review")
    for unticked, button in (("a/rejected", "Apply…"), ("a", "Make a branch…")):
        page.get_by_label("Tick all files").check()
        page.get_by_label(f"Tick {unticked}", exact=True).uncheck()
        page.get_by_text(button).click()
        expect(page.locator("dialog .failure")).to_contain_text("a and a/rejected can only go together")
        expect(page.locator("dialog button.primary")).to_be_disabled()
        page.keyboard.press("Escape")


def test_a_list_that_shrinks_under_its_second_page_shows_what_is_left(agent, page):
    edit(agent, {f"scratch/{number}": f"{number}\n" for number in range(25)})
    show(page, "agent/review?offset=25")
    expect(page.locator(".change")).to_have_count(4)
    agent.apply(paths=["scratch"])
    expect(page.locator(".change .path")).to_have_text(["a", "b", "c d", "old → new"])
    assert "offset" not in page.url


def test_work_that_the_parent_has_too_is_taken_off_the_list_by_a_merge(ws, page):
    for workspace in (ws.fork("fork", mount=False), ws):
        edit(workspace, {"same": "1\n"})
    show(page, "fork/review")
    page.get_by_text("Merge all into ws").click()
    confirm(page)
    expect(page.locator("#toast")).to_contain_text("ws had these changes already")
    expect(page.get_by_text("Nothing is unapplied")).to_be_visible()


def test_an_apply_whose_workspace_is_deleted_keeps_its_title_and_says_so_once(agent, client, repo, page):
    show(page, "agent/review")
    page.get_by_text("Apply…").click()
    expect(page.locator("dialog .change")).to_have_count(4)
    client.delete("agent", force=True)
    expect(page.locator("#view")).to_contain_text("agent has been deleted")
    page.locator("dialog button.primary").click()
    expect(page.locator("dialog .page .failure")).to_contain_text("no workspace 'agent'")
    expect(page.locator("dialog .failure")).to_have_count(1)
    expect(page.locator("dialog h2")).to_have_text(f"Apply to {repo}")


def test_the_list_follows_an_apply_by_a_sibling_that_has_merged_the_work(agent, page):
    fork, sibling = agent.fork("fork", mount=False), agent.fork("sibling", mount=False)
    edit(fork, {"own": "1\n"})
    sibling.merge(fork)
    show(page, "fork/review")
    expect(page.locator(".change .path")).to_have_text(["own"])
    sibling.apply()
    expect(page.get_by_text("Nothing is unapplied")).to_be_visible()


def test_a_merge_that_was_taken_back_is_redone_from_the_forks_empty_list(ws, page):
    fork = ws.fork("fork", mount=False)
    edit(fork, {"own": "1\n"})
    ws.restore(ws.merge(fork).before)
    show(page, "fork/review")
    assert "even if a restore or an undo in ws takes it back" in page.locator(".empty").inner_text()
    page.get_by_role("button", name="Merge all into ws").click()
    confirm(page)
    assert ws.read("own") == b"1\n"


def test_a_stash_is_not_offered_as_commits_for_a_branch(client, repo, page, shared):
    ws = client.create("agent", repo)
    git("echo aside >> a; git stash -q", ws.path)
    show(page, "agent/review")
    assert "stashed work" in page.locator(".notice").inner_text()
    expect(page.get_by_text("Make a branch…")).to_be_disabled()
    assert "stash@{0}" in shared.run(*page.locator(".notice code").inner_text().split()[1:]).stdout
