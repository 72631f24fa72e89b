"""The page's history, blame, diffs and state in a real Chromium."""

import pytest
from playwright.sync_api import expect

from tests.support.pages import edit, show

pytestmark = pytest.mark.outside

SVG = '<svg xmlns="http://www.w3.org/2000/svg" width="{}" height="9"></svg>'


@pytest.fixture
def phone(page):
    usual = page.viewport_size
    page.set_viewport_size({"width": 390, "height": 800})
    yield page
    page.set_viewport_size(usual)


def test_history_gives_commands_files_and_snapshot_names_and_links_to_calls(ws, page):
    with ws.call("run", {"command": ["make", "all"]}):
        ws.write("built", "1")
    ws.snapshot(name="green")
    edit(ws, {"built": "2"})
    edit(ws, {"built": "3"})
    ws.restore("green")
    ws.restore("call:2")
    show(page, "ws/history")
    titles = ["Restore the state after call 2 (Edit built)", "Restore @green", "Edit", "Edit", "run make all", "Create"]
    expect(page.locator(".history .title")).to_contain_text(titles)
    expect(page.locator(".history .row").nth(4).locator(".chip")).to_have_text(["green", "built"])
    page.get_by_role("link", name="call 1", exact=True).click()
    expect(page.locator(".command pre")).to_have_text("make all")


def test_new_commits_do_not_slide_the_history(ws, page):
    for number in range(30):
        edit(ws, {f"file{number}": "1"})
    show(page, "ws/history")
    read = page.locator(".history .title", has_text="file5")
    read.scroll_into_view_if_needed()
    place = read.bounding_box()["y"]
    edit(ws, {"newest": "1"})
    expect(page.locator(".history .title").first).to_contain_text("newest")
    assert read.bounding_box()["y"] == place


def test_each_commit_of_a_renamed_file_shows_its_change(ws, page):
    edit(ws, {"old.txt": "one\n", "other": "x\n"})
    edit(ws, {"old.txt": "one\ntwo\n"})
    with ws.call("Move"):
        ws.mv("old.txt", "new.txt")
    for index, title in enumerate(["old.txt → new.txt", "old.txt", "old.txt"]):
        show(page, "ws/files?path=new.txt")
        page.locator("#view").get_by_text("History").click()
        page.locator(".history .title").nth(index).click()
        expect(page.locator(".change .path")).to_have_text([title])


@pytest.mark.parametrize("revision", ["@head~1", "@call:3~1", "@call:2", "@turn:2", "ws@head~"])
def test_an_image_has_its_before_however_the_revision_is_written(ws, page, revision):
    for width in (40, 50, 60):
        with ws.turn():
            edit(ws, {"logo.svg": SVG.format(width)})
    show(page, f"ws/compare?new={revision}")
    for side, width in enumerate((40, 50)):
        expect(page.locator(".images img").nth(side)).to_have_js_property("naturalWidth", width)


def test_a_live_image_follows_its_file(ws, page):
    ws.write("logo.svg", SVG.format(40))
    show(page, "ws/files?path=logo.svg")
    expect(page.locator(".images img")).to_have_js_property("naturalWidth", 40)
    ws.write("logo.svg", SVG.format(50))
    expect(page.locator(".images img")).to_have_js_property("naturalWidth", 50)


def test_an_old_blame_link_leads_to_its_commit_after_the_name_is_used_again(ws, page, client):
    fork = ws.fork("helper", mount=False)
    edit(fork, {"a": "from the first helper\n"})
    ws.merge(fork)
    show(page, "ws/files?path=a&blame=1")
    address = page.locator(".origin a").get_attribute("href")
    client.delete("helper")
    edit(client.create("helper", mount=False), {"b": "unrelated\n"})
    show(page, address.removeprefix("#/"))
    expect(page.locator(".code")).to_have_text(["from the first helper"])
    expect(page.locator(".commit")).to_contain_text("helper (an earlier one)")
    expect(page.locator(".commit a")).to_have_count(0)


def test_text_typed_in_one_field_counts_when_another_is_used(ws, page):
    for number in "123":
        edit(ws, {"a": f"{number}\n", "b": f"b{number}\n"})
    show(page, "ws/compare?new=@head")
    page.get_by_label("Filter by path").fill("a")
    page.locator("[name=old]").fill("@call:1")
    page.locator("[name=new]").fill("@call:2")
    page.keyboard.press("Enter")
    expect(page.locator(".code")).to_have_text(["1", "2"])
    expect(page.locator("[name=old]")).to_have_value("@call:1")


def test_typed_text_survives_a_click_on_a_link(ws, page):
    edit(ws, {"a": "1\n"})
    show(page, "ws/compare?new=@head")
    page.locator("[name=old]").fill("@gre")
    page.get_by_text("Side by side").click()
    expect(page.locator(".split")).to_be_visible()
    expect(page.locator("[name=old]")).to_have_value("@gre")


def test_revision_fields_suggest_snapshot_names(ws, page):
    ws.snapshot(name="green")
    for view, field in (("compare", "old"), ("compare", "new"), ("files", "rev"), ("keys", "rev")):
        show(page, f"ws/{view}")
        choices = page.locator(f"[name={field}]").get_attribute("list")
        expect(page.locator(f"#{choices} option[value='@green']")).to_have_count(1)


def test_a_change_of_line_endings_is_named_and_marked(ws, page):
    edit(ws, {"all": "a\nb\n", "one": "a\nb\n", "same": "a\r\nb"})
    edit(ws, {"all": "a\r\nb\r\n", "one": "a\nb\r\n", "same": "a\r\nc"})
    show(page, "ws/compare?new=@head")
    expect(page.locator(".change .chip")).to_have_text(["line endings LF → CRLF", "line endings LF → mixed"])
    expect(page.locator(".plus .ending")).to_have_count(3)
    expect(page.locator(".minus .ending")).to_have_count(0)


def test_each_value_has_its_json_type(ws, page):
    for key, value in {"a": "1", "b": 1, "c": True, "d": None, "e": [], "f": {}}.items():
        ws.kv_set(key, value)
    ws.end_call(ws.begin_call("Tool", {"text": "hello", "digits": "7", "number": 7}))
    show(page, "ws/keys")
    expect(page.locator(".type")).to_have_text(["string", "number", "boolean", "null", "array", "object"])
    show(page, "ws/timeline?call=1")
    expect(page.locator(".input .type")).to_have_text(["string", "number"])


def test_history_and_blame_can_be_read_on_a_phone(ws, phone):
    edit(ws, {"src/parser.py": "def parse(text):\n    return text.split()\n"})
    for view, content in (("history", ".history .title"), ("files?path=src/parser.py&blame=1", ".code")):
        show(phone, f"ws/{view}")
        box = phone.locator(content).first.bounding_box()
        assert box["width"] > 260 and box["x"] + box["width"] <= 390 and box["height"] < 30
    expect(phone.locator(".origin a")).to_be_in_viewport(ratio=1)


def test_files_of_another_workspace_stand_under_its_name(client, ws, page):
    client.create("other", mount=False).write("theirs", "1\n")
    show(page, "ws/files?rev=other&path=theirs")
    expect(page.locator(".crumbs")).to_have_text("other / theirs")


@pytest.mark.parametrize(("view", "origin"), [("history?path=old", ".history"), ("files?path=old&blame=1", ".blamed")])
def test_a_file_is_followed_only_so_far_until_the_reader_asks(ws, page, monkeypatch, view, origin):
    monkeypatch.setattr("avfs.ui.request.COMMITS_FOLLOWED", 2)
    with ws.call("Ancient"):
        ws.write("old", "line\n")
    for number in range(4):
        edit(ws, {"new": str(number)})
    show(page, f"ws/{view}")
    further = page.get_by_role("link", name="Look further back")
    expect(further).to_be_visible()
    expect(page.locator("#view")).not_to_contain_text("Ancient")
    further.click()
    expect(page.locator(origin)).to_contain_text("Ancient")
    expect(further).to_have_count(0)


def test_a_link_to_a_folder_is_shown_as_a_link(ws, page):
    with ws.edit() as change:
        change.write("two  spaces/inside", "1")
        change.symlink("link", "two  spaces")
    show(page, "ws/files")
    assert page.locator(".row bdi").all_inner_texts() == ["two  spaces", "link"]
    page.locator("[data-row=link]").click()
    expect(page.locator("#view")).to_contain_text("This is a symlink")


def test_a_filter_that_is_being_typed_stays_when_the_changes_go(ws, page):
    ws.write("a", "1")
    show(page, "ws/compare")
    page.get_by_label("Filter by path").fill("half")
    ws.snapshot()
    expect(page.locator(".change")).to_have_count(0)
    page.keyboard.type(" sum")
    expect(page.get_by_label("Filter by path")).to_have_value("half sum")


def test_history_notices_that_a_merged_fork_is_gone(ws, page, client):
    edit(fork := ws.fork("fork", mount=False), {"a": "1\n"})
    ws.merge(fork)
    show(page, "ws/history")
    client.delete("fork")
    expect(page.locator(".history")).to_contain_text("fork (gone)")
