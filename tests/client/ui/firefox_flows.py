"""The page's main flows in Firefox. test_firefox.py runs them in a network namespace, so they mount nothing."""

import pytest
from selenium.webdriver import Keys

from tests.support.firefox import Page, firefox
from tests.support.pages import edit
from tests.support.sources import GIT, git

SVG = '<svg xmlns="http://www.w3.org/2000/svg" width="{}" height="9"></svg>'


@pytest.fixture(scope="module")
def _driver():
    with firefox() as driver:
        yield driver


@pytest.fixture
def page(_driver, server):
    opened = Page(_driver, server)
    yield opened
    opened.check_for_faults()
    _driver.get("about:blank")


def test_a_call_is_followed_from_its_output_to_its_changes(ws, page):
    page.show("ws/timeline")
    with ws.turn("Install it"), ws.call("run", {"command": ["npm", "install"]}) as call:
        page.expect(".prompt", ["Install it"])
        page.click(".call")
        ws.report_output(call.id, b"\x1b[32mfetching\x1b[0m\n")
        page.expect(".output .ansi-green", ["fetching"])
        ws.write("node_modules/a/index.js", "1\n")
        ws.write("package.json", "{}\n")
    page.expect(".call .chip", ["package.json", "node_modules/"])
    page.expect(".change .path", ["node_modules/", "package.json"])
    page.click(".command button")
    page.expect(".command button", ["Copied"])


def test_a_typed_search_counts_with_a_chosen_tool(ws, page):
    for tool, name in (("Edit", "alpha"), ("Write", "alpha"), ("Write", "beta")):
        ws.end_call(ws.begin_call(tool, name))
    page.show("ws/timeline")
    page.press("/alpha")
    page.choose("[name=tool]", "Write")
    page.expect(".call .small > .muted:not(time)", ["#2"])
    page.driver.back()
    page.expect(".call code", ["beta", "alpha", "alpha"])
    page.press("j")
    page.expect(".detail .bar h2", ["Write #3"])


def test_new_calls_leave_the_list_where_it_is(ws, page):
    for number in range(50):
        ws.end_call(ws.begin_call("Bash", f"step {number}"))
    page.show("ws/timeline?call=5")
    place = "return document.querySelector('.call[aria-current]').getBoundingClientRect().top"
    before = page.driver.execute_script(place)
    edit(ws, {"a": "1\n"})
    page.expect(".newer button", ["↑ 1 newer call"])
    assert 0 < page.driver.execute_script(place) == before < 800


def test_blame_and_history_lead_to_a_commit_and_its_call(ws, page):
    edit(ws, {"a.py": "one = 1\n", "logo.svg": SVG.format(40)}, "Write")
    edit(ws, {"a.py": "one = 1\ntwo = 2\n", "logo.svg": SVG.format(50)})
    page.show("ws/files?path=a.py")
    page.press("b")
    page.click(".origin a", "Edit #2")
    widths = "return [...document.querySelectorAll('.images img')].map((image) => image.naturalWidth)"
    page.until(lambda: page.driver.execute_script(widths) == [40, 50])
    page.press("4")
    page.click(".history a", "call 1")
    page.expect(".detail .bar h2", ["Write #1"])


def test_two_typed_revisions_are_compared(ws, page):
    for number in "123":
        edit(ws, {"a": f"{number}\n"})
    page.show("ws/compare")
    page.type("[name=old]", "@call:1")
    page.type("[name=new]", "@call:3" + Keys.ENTER)
    page.expect(".code", ["1", "3"])


def test_a_snapshot_is_named_and_forked(ws, page, client):
    ws.write("a", "base\n")
    page.show("ws/files")
    page.press("s")
    page.expect("dialog .code", ["base"])
    page.type("dialog [name=name]", "start")
    page.confirm()
    edit(ws, {"a": "later\n"})
    page.show("ws/compare?new=@start")
    page.click("#view button", "Fork here")
    page.type("dialog [name=name]", "other")
    page.confirm()
    assert client.workspace("other").read("a") == b"base\n"


def test_a_merge_stops_at_a_conflict_until_a_side_is_chosen(ws, page):
    edit(ws, {"a": "base\n"})
    edit(ws.fork("other", mount=False), {"a": "theirs\n"})
    edit(ws, {"a": "ours\n"})
    page.show("ws/files")
    page.press("m")
    page.expect(".conflict pre", ["base", "ours", "theirs"])
    assert not page.find("dialog button.primary").is_enabled()
    page.choose("dialog [name=resolve]", "theirs")
    page.confirm()
    assert ws.read("a") == b"theirs\n"


def test_a_call_is_undone_and_brought_back(ws, page):
    edit(ws, {"a": "good\n"})
    edit(ws, {"a": "bad\n"})
    page.show("ws/timeline")
    page.press("u")
    page.expect("dialog .code", ["bad", "good"])
    page.confirm()
    assert ws.read("a") == b"good\n"
    page.click("#toast button", "Go back")
    page.confirm()
    assert ws.read("a") == b"bad\n"


def test_a_turn_is_undone(ws, page):
    with ws.turn("Add two files"):
        edit(ws, {"a": "1\n"})
        edit(ws, {"b": "2\n"})
    edit(ws, {"later": "3\n"})
    page.show("ws/timeline")
    page.click(".turn button", "Undo this turn")
    page.expect("dialog .change .path", ["a", "b"])
    page.confirm()
    assert [entry.path for entry in ws.ls()] == ["later"]


def test_ticked_files_are_applied_and_the_rest_go_to_a_branch(client, page, tmp_path, git_settings, monkeypatch):
    for name, value in GIT.items():
        monkeypatch.setenv(name, value)
    git("git init -qb main repo; cd repo; echo 1 > a; git add .; git commit -qm init", tmp_path)
    repo = tmp_path / "repo"
    edit(client.create("agent", repo, mount=False), {"a": "one\n", "b": "two\n"})
    page.show("agent/review")
    page.click("[aria-label='Tick b']")
    page.click("#view button", "Apply…")
    page.expect("dialog .change .path", ["a"])
    page.confirm()
    assert git("git status --short", repo) == " M a\n"
    page.expect(".change .path", ["b"])
    page.click("[aria-label='Tick b']")
    page.click("#view button", "Make a branch…")
    page.find("dialog [aria-label=Branch]").clear()
    page.type("dialog [aria-label=Branch]", "rest")
    page.until(lambda: "branch rest" in page.find("dialog").text)
    page.confirm()
    assert git("git show rest:b", repo) == "two\n"
