"""The page follows what it shows, and says so when it cannot."""

import json
import os
import signal
import subprocess

import pytest
from playwright.sync_api import expect

from tests.support.daemons import AVFS
from tests.support.pages import edit, show

pytestmark = pytest.mark.outside


@pytest.fixture
def own_page(_tab, daemon):
    """The page of the real command, on a daemon that the test may stop."""
    daemon.client.create("ws", mount=False).write("first", "1")
    command = [AVFS, "ui", "--json", "--no-open"]
    with subprocess.Popen(command, env=daemon.env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            _tab.goto(json.loads(process.stdout.readline())["url"])
            _tab.wait_for_selector(".overview")
            show(_tab, "ws/files")
            expect(_tab.locator("#connection")).to_have_text("Live")
            yield _tab
        finally:
            _tab.goto("about:blank")
            process.kill()


def test_a_stopped_daemon_stays_stopped_and_the_page_says_so(own_page, daemon):
    daemon.run("daemon", "stop")
    expect(own_page.locator("#connection")).to_have_text("Offline")
    expect(own_page.locator("#offline")).to_contain_text("the daemon is stopped; run 'avfs daemon start'")
    show(own_page, "ws/history")
    with own_page.expect_response("**/api/pulse*"):
        pass
    assert daemon.pid() is None
    daemon.run("daemon", "start")
    expect(own_page.locator(".history")).to_be_visible()
    expect(own_page.locator("#connection")).to_have_text("Live")
    expect(own_page.locator("#offline")).to_be_hidden()


def test_a_frozen_daemon_shows_as_offline_until_it_wakes(own_page, daemon):
    os.kill(pid := daemon.pid(), signal.SIGSTOP)
    try:
        expect(own_page.locator("#connection")).to_have_text("Offline")
        expect(own_page.locator("#view")).to_contain_text("first")
    finally:
        os.kill(pid, signal.SIGCONT)
    daemon.client.workspace("ws").write("second", "2")
    expect(own_page.locator("#view")).to_contain_text("second")
    expect(own_page.locator("#connection")).to_have_text("Live")


def test_updates_go_on_after_a_restart(own_page, daemon):
    daemon.run("daemon", "restart")
    daemon.client.workspace("ws").write("second", "2")
    expect(own_page.locator("#view")).to_contain_text("second")


def test_updates_go_on_under_a_selected_word_and_keep_it(ws, page):
    ws.write("b", "chosen word\n")
    show(page, "ws/compare")
    page.locator(".code").dblclick(position={"x": 30, "y": 8})
    assert page.evaluate("getSelection().toString()") == "chosen"
    ws.write("a", "chosen word\n")
    expect(page.locator(".change")).to_have_count(2)
    assert page.evaluate("getSelection().toString()") == "chosen"
    assert page.evaluate("getSelection().anchorNode.parentElement.closest('.change').dataset.name") == "b"


@pytest.mark.parametrize("audit", [True, False])
def test_sizes_and_diffs_follow_a_file_that_is_still_being_written(client, page, audit):
    ws = client.create("ws", audit=audit)
    with open(ws.path / "log", "wb", buffering=0) as log:
        log.write(b"one\n")
        show(page, "ws/compare")
        expect(page.locator(".code")).to_have_text(["one"])
        log.write(b"two\n")
        expect(page.locator(".code")).to_have_text(["one", "two"])
        expect(page.locator("#top")).to_contain_text("8 B")
        show(page, "")
        log.write(b"three\n")
        expect(page.locator(".overview")).to_contain_text("14 B")


def test_a_comparison_and_the_forks_follow_the_other_workspace(client, page):
    other = client.create("ws", mount=False, audit=False).fork("other")
    (other.path / "a").write_text("one\n")
    show(page, "ws/compare?old=ws&new=other")
    (other.path / "a").write_text("two\n")
    expect(page.locator(".code")).to_have_text(["two"])
    show(page, "ws/forks")
    (other.path / "a").write_text("1\n2\n")
    expect(page.locator(".forks .counts")).to_have_text("+2")


def test_another_workspace_in_to_is_compared_with_the_head_that_from_shows(ws, page, shared):
    edit(ws.fork("other", mount=False), dict.fromkeys("abcde", "1\n"))
    show(page, "ws/compare")
    expect(page.locator("[name=old]")).to_have_attribute("placeholder", "@head")
    page.locator("[name=new]").fill("other")
    page.keyboard.press("Enter")
    listed = [change["path"] for change in shared.json("diff", "ws@head", "other")]
    expect(page.locator(".change .path")).to_have_text(listed)
    assert len(listed) == 5


def test_a_prompt_appears_before_its_first_call_and_is_open_until_it_ends(ws, page):
    show(page, "ws/timeline")
    with ws.turn("Think first"):
        expect(page.locator(".turn")).to_contain_text("0 calls · open")
    expect(page.locator(".turn header .muted")).to_have_text("Turn 1 · 0 calls")
