"""The page, in a real Chromium."""

import os
import re

import pytest
from playwright.sync_api import expect

from tests.support.pages import confirm, edit, show

pytestmark = pytest.mark.outside

MARKUP = "<img src=x onerror=alert(1)>"
SVG = '<svg xmlns="http://www.w3.org/2000/svg" width="{}" height="9" onload="alert(1)"><script>alert(2)</script></svg>'


def test_workspaces_forks_and_merges_appear_in_the_graph(page, client):
    expect(page.get_by_text("No workspaces yet")).to_be_visible()
    assert "token" not in page.url
    ws = client.create("ws", mount=False)
    first, second = ws.fork_many(["one", "two"], mount=False)
    edit(first, {"a": "1\n"})
    edit(second, {"a": "2\n", "b": "2\n"})
    ws.merge(first)
    expect(page.locator("path.fork")).to_have_count(2)
    expect(page.locator("path.merge")).to_have_count(1)
    show(page, "ws/forks")
    expect(page.locator(".forks tr:has(td)")).to_have_text(["aA+1A+1", re.compile("^b.A.1$")])
    page.get_by_label("Compare two with").select_option("one")
    expect(page.locator(".split tr").nth(1).locator(".code")).to_have_text(["1", "2"])
    page.keyboard.press("4")
    expect(page.locator(".history .row")).to_contain_text(["Edit a", "Create"])


def test_a_call_appears_live_and_spares_what_is_being_typed(ws, page):
    show(page, "ws/timeline")
    expect(page.get_by_text("No calls yet")).to_be_visible()
    with ws.call("Bash", {"command": "make test"}) as call:
        expect(page.locator(".call")).to_contain_text("running")
        page.keyboard.press("/")
        page.keyboard.type("zz")
        ws.write("out.py", "import os\n")
        call.output = "12 passed"
    expect(page.locator(".call:has(.success) .touched")).to_have_text("out.py")
    expect(page.get_by_label("Search calls")).to_be_focused()
    expect(page.get_by_label("Search calls")).to_have_value("zz")
    page.locator(".call").click()
    expect(page.locator(".detail")).to_contain_text("12 passed")
    expect(page.locator(".plus .keyword")).to_have_text("import")


def test_calls_are_paged_searched_and_walked_by_keyboard(ws, page):
    for number in range(1, 53):
        ws.end_call(ws.begin_call("Bash", f"step {number}."), error="broke" if number == 7 else None)
    show(page, "ws/timeline")
    page.keyboard.press("]")
    expect(page.locator(".call code")).to_have_text(["step 2.", "step 1."])
    page.keyboard.press("j")
    expect(page.locator(".detail .bar h2")).to_have_text("Bash #2")
    page.keyboard.press("j")
    expect(page.locator(".detail .bar h2")).to_have_text("Bash #1")
    page.get_by_label("Search calls").fill("STEP 40")
    page.keyboard.press("Enter")
    expect(page.locator(".call code")).to_have_text(["step 40."])
    show(page, "ws/timeline?status=error")
    expect(page.locator(".call code")).to_have_text(["step 7."])
    page.keyboard.press("t")
    expect(page.locator("html")).to_have_css("color-scheme", "dark")
    page.keyboard.press("?")
    expect(page.locator("dialog")).to_contain_text("Next and previous row")


def test_an_undo_is_previewed_and_refused_if_the_head_has_moved(ws, page):
    edit(ws, {"a": "good\n"})
    edit(ws, {"a": "bad\n"})
    show(page, "ws/timeline")
    page.keyboard.press("u")
    expect(page.locator("dialog .code")).to_have_text(["bad", "good"])
    edit(ws, {"b": "later\n"})
    page.locator("dialog button.primary").click()
    expect(page.locator("dialog .failure")).to_contain_text("Nothing was changed")
    assert ws.read("a") == b"bad\n"
    confirm(page)
    assert (ws.read("a"), ws.read("b")) == (b"good\n", b"later\n")
    page.get_by_text("Go back").click()
    expect(page.locator("dialog .code")).to_have_text(["good", "bad"])
    confirm(page)
    assert ws.read("a") == b"bad\n"


def test_a_snapshot_a_fork_and_a_merge_with_a_conflict(ws, page, client):
    ws.write("a", "base\n")
    show(page, "ws/files")
    page.keyboard.press("s")
    expect(page.locator("dialog .code")).to_have_text(["base"])
    page.get_by_label("Name (optional)").fill("start")
    confirm(page)
    edit(ws, {"a": "ours\n"})
    show(page, "ws/compare?new=@start")
    page.get_by_text("Fork here").click()
    page.get_by_label("Name of the fork").fill("other")
    confirm(page)
    assert client.workspace("other").read("a") == b"base\n"
    edit(client.workspace("other"), {"a": "theirs\n"})
    show(page, "ws/files")
    page.keyboard.press("m")
    expect(page.locator(".conflict pre")).to_have_text(["base", "ours", "theirs"])
    expect(page.locator("dialog button.primary")).to_be_disabled()
    page.get_by_label("Conflicts").select_option("theirs")
    confirm(page)
    assert ws.read("a") == b"theirs\n"


def test_old_files_are_shown_with_blame_images_and_long_patches(ws, page):
    edit(ws, {"a.txt": "one\n", "b.svg": SVG.format(40)}, "Write")
    edit(ws, {"a.txt": "one\ntwo\n", "b.svg": SVG.format(50), "long": "line\n" * 320})
    ws.write("a.txt", "gone\n")
    show(page, "ws/files?rev=@call:2&path=a.txt")
    page.keyboard.press("b")
    expect(page.locator(".origin a")).to_have_text(["Write #1", "Edit #2"])
    page.get_by_text("Edit #2").click()
    page.get_by_role("link", name="call 2").click()
    expect(page.locator(".detail .bar h2")).to_have_text("Edit #2")
    for side, width in enumerate((40, 50)):
        expect(page.locator(".images img").nth(side)).to_have_js_property("naturalWidth", width)
    page.get_by_text("Show 21 more lines").click()
    expect(page.locator(".code")).to_have_count(320)
    show(page, "ws/files?rev=@nothing")
    expect(page.get_by_role("alert")).to_contain_text("no snapshot 'nothing'")


def test_hostile_names_and_contents_stay_text(ws, page):
    name = os.fsdecode(MARKUP.encode() + b'\xff\n\xe2\x80\xae %41#?&+".html')
    with ws.call(MARKUP, {MARKUP: MARKUP}) as call:
        ws.write(f"{name}/{name}", MARKUP)
        ws.kv_set(MARKUP, MARKUP)
        call.output = call.error = MARKUP
    for view in ("timeline?call=1", "compare?new=@head", "history", "keys", "files"):
        show(page, f"ws/{view}")
        expect(page.locator("#view")).to_contain_text(MARKUP)
        expect(page.locator("#view img")).to_have_count(0)
    expect(page.locator("#view .row")).to_contain_text(r"\xff\n\u202e %41#?&+")
    page.locator("#view .row").click()
    expect(page.locator(".path a")).to_have_count(2)
    page.locator("#view .row").click()
    expect(page.locator(".code")).to_have_text(MARKUP)
    with page.expect_download() as download:
        page.get_by_text("Download").click()
    assert download.value.path().read_text() == MARKUP


def test_a_browser_without_the_token_is_told_where_to_get_it(ws, page, server):
    page.goto(f"{server.origin}/?token=stale")
    expect(page.get_by_role("alert")).to_contain_text("open the address that 'avfs ui' printed")
    page.goto(server.single_use_url())
    expect(page.locator(".overview")).to_contain_text("ws")


def test_the_theme_follows_the_system_until_one_is_chosen(page):
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        expect(page.locator("html")).to_have_attribute("data-theme", scheme)
