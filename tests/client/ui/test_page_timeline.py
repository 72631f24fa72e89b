"""The page's timeline in a real Chromium: finding calls, keeping the place, turns, and reading one call."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from tests.support.pages import confirm, edit, show

pytestmark = pytest.mark.outside


def steps(ws, numbers, tool="Bash"):
    for number in numbers:
        ws.end_call(ws.begin_call(tool, f"step {number}."))


def row(page, number):
    return page.locator(f"[data-row='call {number}']")


def top_of(page, number):
    return page.evaluate(f"document.querySelector('[data-row=\"call {number}\"]').getBoundingClientRect().top")


def install(ws, packages):
    with ws.call("run", {"command": ["npm", "install"]}), ws.edit() as changes:
        for number in range(packages):
            changes.write(f"node_modules/p{number}/index.js", f"{number}\n")
        changes.write("package.json", "{}\n")


def test_a_search_finds_a_call_by_what_its_row_shows(ws, page):
    install(ws, 1)
    with ws.turn("Tidy the changelog"):
        steps(ws, [2])
    show(page, "ws/timeline")
    expect(row(page, 1).locator("code")).to_have_text("npm install")
    for text in ("npm install", "run npm install", "#1", "package.json", "node_modules/"):
        show(page, "ws/timeline")
        page.get_by_label("Search calls").fill(text)
        page.keyboard.press("Enter")
        expect(page.locator(".call code")).to_have_text(["npm install"])
    show(page, "ws/timeline?q=changelog")
    expect(page.locator(".prompt")).to_have_text(["Tidy the changelog"])


def test_the_tool_filter_offers_every_tool_of_the_workspace(ws, page):
    steps(ws, [1], "Rare")
    steps(ws, range(2, 54))
    show(page, "ws/timeline")
    page.get_by_label("Tool").select_option("Rare")
    expect(page.locator(".call code")).to_have_text(["step 1."])
    steps(ws, [54], "New")
    expect(page.get_by_label("Tool").locator("option")).to_have_text(["Any tool", "Bash", "New", "Rare"])


def test_an_install_is_folded_in_its_chips_and_its_diff(ws, page):
    install(ws, 1057)
    show(page, "ws/timeline?call=1")
    expect(page.locator(".call .chip")).to_have_text(["package.json", "node_modules/"])
    expect(page.locator(".change .path")).to_have_text(["node_modules/", "package.json"])
    expect(page.locator(".folded")).to_contain_text("1,057 added")
    page.get_by_text("Show its files").click()
    expect(page.locator(".detail .pager")).to_contain_text("1 to 25 of 1,057")
    show(page, "ws/compare?new=@head&find=p1056/")
    expect(page.locator(".change .path")).to_have_text(["node_modules/p1056/index.js"])


def test_reads_are_folded_and_none_is_left_out(client, page):
    ws = client.create("ws")
    with ws.edit() as changes:
        for number in range(210):
            changes.write(f"node_modules/m{number:03}.js", "1")
            changes.write(f"src/s{number:03}.js", "1")
    ws.run("cat node_modules/* src/*", sandbox=False, capture=True)
    show(page, "ws/timeline?call=1")
    expect(page.locator(".read h3")).to_have_text("Read 420 files")
    for first in ("src/s099.js", "src/s199.js"):
        page.locator(".read").get_by_text("Next").click()
        expect(page.locator(".read .chip").first).to_have_text(first)
    expect(page.locator(".read .chip").last).to_have_text("src/s209.js")
    show(page, "ws/timeline?call=1")
    page.get_by_text("node_modules/ (210 files)").click()
    expect(page.locator(".read .chip").first).to_have_text("node_modules/m000.js")


@pytest.mark.parametrize("reading", ["scrolled", "opened", "pointed at"])
def test_new_calls_do_not_slide_the_list_under_the_reader(ws, page, reading):
    steps(ws, range(1, 56))
    show(page, "ws/timeline")
    if reading == "pointed at":
        row(page, 54).hover()
    elif reading == "opened":
        row(page, 54).click()
        expect(page.locator(".detail .bar h2")).to_have_text("Bash #54")
        page.mouse.move(0, 0)
    else:
        page.mouse.move(0, 0)
        row(page, 6).scroll_into_view_if_needed()
    places = [top_of(page, 54), top_of(page, 6)]
    ws.write("note", "by hand")
    with ws.turn("Go on"):
        steps(ws, range(56, 59))
    expect(page.get_by_text("3 newer calls")).to_be_visible()
    assert [top_of(page, 54), top_of(page, 6)] == places
    page.keyboard.press("n")
    expect(row(page, 58)).to_be_in_viewport()
    page.mouse.move(0, 0)


def test_back_returns_to_the_same_place_in_the_list(ws, page):
    steps(ws, range(1, 51))
    show(page, "ws/timeline")
    row(page, 10).click()
    expect(page.locator(".detail .bar h2")).to_have_text("Bash #10")
    place = top_of(page, 10)
    page.locator(".detail").get_by_text("Files", exact=True).click()
    expect(page.get_by_text("This folder is empty")).to_be_visible()
    steps(ws, range(51, 71))
    page.go_back()
    expect(page.get_by_text("20 newer calls")).to_be_visible()
    assert top_of(page, 10) == place


def test_a_link_to_an_old_call_shows_it_among_its_neighbours(ws, page):
    steps(ws, range(1, 91))
    for number in (20, 45):
        show(page, f"ws/timeline?call={number}")
        expect(row(page, number)).to_be_in_viewport()
        page.keyboard.press("j")
        expect(page.locator(".detail .bar h2")).to_have_text(f"Bash #{number - 1}")
        expect(row(page, number)).to_be_in_viewport()


def test_a_typed_search_counts_when_a_filter_is_chosen(ws, page):
    steps(ws, [1, 2])
    steps(ws, [1], "Read")
    show(page, "ws/timeline")
    page.get_by_label("Search calls").fill("step 1")
    page.get_by_label("Tool").select_option("Bash")
    expect(page.locator(".call code")).to_have_text(["step 1."])
    expect(page.get_by_label("Search calls")).to_have_value("step 1")
    page.go_back()
    expect(page.locator(".call")).to_have_count(3)
    expect(page.get_by_label("Search calls")).to_have_value("")


def test_calls_stand_under_their_prompt_with_subagents_nested_and_outside_edits_marked(ws, page):
    first, second = (ws.begin_turn(prompt, agent="claude", conversation=prompt) for prompt in ("Fix it", "Test it"))
    ws.end_call(ws.begin_call("Read", "a", turn=first.id))
    ws.write("by-hand.txt", "mine\n")
    ws.end_call(ws.begin_call("Grep", "b", turn=first.id, subagent="explorer"))
    ws.end_call(ws.begin_call("Bash", "c", turn=second.id))
    ws.end_call(ws.begin_call("Glob", "d", turn=first.id, subagent="explorer"))
    ws.begin_turn("Thanks")
    show(page, "ws/timeline")
    expect(page.locator(".prompt")).to_have_text(["Thanks", "Fix it", "Test it"])
    expect(page.get_by_label("Turn 1").locator(".call strong")).to_have_text(["Glob", "Grep", "Read"])
    expect(page.locator(".subagent strong")).to_have_text(["explorer", "Glob", "Grep"])
    expect(page.locator(".outside .chip")).to_have_text(["by-hand.txt"])
    page.locator(".outside").click()
    expect(page.locator(".detail .code")).to_have_text(["mine"])
    ws.write("later.txt", "")
    expect(page.locator(".calls footer .chip")).to_have_text(["later.txt"])


def test_a_turn_is_reviewed_and_undone_from_the_timeline(ws, page):
    with ws.turn("Add two files"):
        edit(ws, {"a": "1\n"})
        ws.write("mine", "kept\n")
        edit(ws, {"b": "2\n"})
    show(page, "ws/timeline")
    page.get_by_text("Add two files").click()
    expect(page.locator(".detail .change .path")).to_have_text(["a", "b"])
    page.get_by_label("Turn 1").get_by_text("Undo this turn").click()
    expect(page.locator("dialog .change .path")).to_have_text(["a", "b"])
    confirm(page)
    assert [entry.path for entry in ws.ls()] == ["mine"]


def test_a_running_calls_output_comes_as_it_is_printed(client, page):
    ws = client.create("ws")
    script = "seq 100; until [ -e one ]; do sleep .1; done; echo second; until [ -e two ]; do sleep .1; done"
    show(page, "ws/timeline")
    with ThreadPoolExecutor() as pool:
        pool.submit(ws.run, script, sandbox=False, capture=True, timeout=90)
        page.locator(".call").click()
        expect(page.locator(".output")).to_contain_text("Output so far")
        ws.write("one", "")
        expect(page.locator(".output pre")).to_contain_text("100\nsecond")
        assert page.evaluate("document.querySelector('.output').scrollTop") > 0
        ws.write("two", "")
    expect(page.locator(".output")).to_contain_text("exit_code")


def test_a_shown_command_can_be_copied_and_run(ws, page, tmp_path):
    words = ["printf", "%s|", "two  spaces", "it's", "$HOME", "", "line\nbreak", "\x1b[0m\\\u202e"]
    (tmp_path / "a folder").mkdir()
    ws.end_call(ws.begin_call("run", {"command": words, "cwd": "a folder"}))
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    show(page, "ws/timeline?call=1")
    page.get_by_text("Copy", exact=True).click()
    expect(page.get_by_text("Copied")).to_be_visible()
    copied = page.evaluate("navigator.clipboard.readText()")
    assert copied == page.locator(".command pre").text_content()
    assert subprocess.check_output(["bash", "-c", copied], cwd=tmp_path) == subprocess.check_output(words)


def test_colour_codes_are_shown_as_colours(ws, page):
    printed = "10%\r100%\r\n\x1b[1;32mpassed\x1b[0m \x1b[38;5;196mfailed\x1b[m\x1b[K \x1b[38;2;0;80;255mblue\x1b[39m."
    ws.end_call(ws.begin_call("Bash"), {"stdout": printed}, error="\x1b[33mwarned\x1b[0m")
    show(page, "ws/timeline?call=1")
    assert page.locator(".output pre").text_content() == "100%\npassed failed blue."
    styles = {"green.ansi-bold": "passed", "red": "failed", "blue": "blue", "yellow": "warned"}
    for style, text in styles.items():
        expect(page.locator(f".ansi-{style}")).to_have_text(text)
    pieces = page.locator(".output pre, .output pre span")
    colours = pieces.evaluate_all("all => all.map(it => getComputedStyle(it).color)")
    assert len(set(colours)) == 4


def test_an_undo_is_listed_and_found_by_what_it_took_back(ws, page):
    edit(ws, {"a": "1\n"})
    ws.undo()
    show(page, "ws/timeline?q=undo+call+1")
    expect(page.locator(".call code")).to_have_text(["call 1"])
    show(page, "ws/history")
    expect(page.locator(".history .title").first).to_have_text("Undo call 1 (Edit)")


def test_a_files_name_finds_its_call_below_a_hundred_newer_ones(ws, page):
    with ws.call("generate"):
        ws.write("src/schema.sql", "1\n")
    steps(ws, range(101))
    show(page, "ws/timeline?q=schema.sql")
    page.get_by_text("Search further back").click()
    expect(page.locator(".call")).to_have_count(1)
    expect(row(page, 1)).to_be_visible()


def test_a_call_is_marked_as_undone_until_its_undo_is_taken_back(ws, page):
    edit(ws, {"a": "1\n"})
    edit(ws, {"b": "1\n"})
    show(page, "ws/timeline?call=1")
    ws.undo(1)
    expect(row(page, 1)).to_contain_text("undone")
    expect(page.locator(".detail .notice")).to_contain_text("taken back by call #3")
    expect(row(page, 2)).not_to_contain_text("undone")
    ws.undo(3)
    expect(row(page, 1)).not_to_contain_text("undone")
    expect(page.locator(".detail .notice")).to_have_count(0)


def test_output_that_was_followed_shows_its_last_line_when_the_call_ends(client, page):
    ws = client.create("ws")
    with ThreadPoolExecutor() as pool:
        pool.submit(ws.run, "seq 100; until test -e go; do sleep 0.1; done; seq 101 200", timeout=60)
        show(page, "ws/timeline?call=1")
        expect(page.locator(".part.output")).to_contain_text("100")
        ws.write("go", "")
    expect(page.locator(".part.output h3")).to_have_text("Output")
    assert page.locator(".part.output").evaluate("it => it.scrollHeight - it.scrollTop - it.clientHeight") < 4
