"""An action's dialog tells the truth, and the action does what the dialog showed or nothing."""

import os

import pytest
from playwright.sync_api import expect

from tests.support.pages import confirm, edit, show

pytestmark = pytest.mark.outside


def press(page, view, key):
    show(page, view)
    page.keyboard.press(key)
    return page.locator("dialog")


def is_refused(page):
    page.locator("dialog button.primary").click()
    expect(page.locator("dialog .failure")).to_contain_text("Nothing was changed")


def test_a_snapshot_warns_that_a_used_name_moves(ws, page):
    old = ws.snapshot(name="green")
    ws.write("a", "1")
    dialog = press(page, "ws/files", "s")
    page.get_by_label("Name (optional)").fill("green")
    expect(dialog).to_contain_text(f"It moves here from commit {old[:12]}")
    confirm(page)
    assert ws.read("a", "green") == b"1"


def test_a_snapshot_of_nothing_warns_that_its_message_is_not_kept(ws, page):
    dialog = press(page, "ws/files", "s")
    page.get_by_label("Message").fill("important")
    expect(dialog).to_contain_text("the message is not kept")
    confirm(page)
    expect(page.locator("#toast")).to_contain_text("Nothing had changed")
    expect(page.locator("#toast")).not_to_contain_text("is saved")


def test_a_snapshot_of_new_times_alone_warns_of_the_name_and_keeps_its_message(ws, page):
    (folder := ws.mount() / "src").mkdir()
    (folder / "a").write_text("1")
    old = ws.snapshot(name="green")
    os.utime(folder / "a", (1, 1))
    dialog = press(page, "ws/files", "s")
    page.get_by_label("Message").fill("touched")
    page.get_by_label("Name (optional)").fill("green")
    expect(dialog).to_contain_text(f"It moves here from commit {old[:12]}")
    expect(dialog).not_to_contain_text("not kept")
    confirm(page)
    assert ws.log("green", limit=1)[0].message == "touched"


def test_a_merge_is_redone_after_going_back_and_then_has_nothing_to_do(ws, page):
    edit(ws.fork("fork", mount=False), {"a": "work\n"})
    dialog = press(page, "ws/files", "m")
    confirm(page)
    page.get_by_text("Go back").click()
    confirm(page)
    assert ws.ls() == []
    page.keyboard.press("m")
    expect(dialog).to_contain_text("fork was merged before")
    expect(dialog).not_to_contain_text("--base")
    confirm(page)
    assert ws.read("a") == b"work\n"
    page.keyboard.press("m")
    expect(dialog).to_contain_text("Nothing to do")
    expect(dialog.locator("button.primary")).to_be_disabled()


def test_a_preview_starts_again_if_its_pages_would_show_different_states(ws, page):
    edit(ws, {f"file{number:02}": f"{number}\n" for number in range(30)})
    dialog = press(page, "ws/timeline", "u")
    dialog.get_by_role("button", name="Next").click()
    expect(dialog.locator(".change")).to_have_count(5)
    dialog.get_by_role("button", name="Previous").click()
    expect(dialog.locator(".change")).to_have_count(25)
    ws.write("other", "1")
    dialog.get_by_role("button", name="Next").click()
    expect(dialog).to_contain_text("the preview starts again")
    expect(dialog.locator(".change")).to_have_count(25)


def test_undoing_a_call_that_changed_nothing_is_nothing_to_do(ws, page):
    ws.end_call(ws.begin_call("Bash", "ls"))
    dialog = press(page, "ws/timeline?call=1", "u")
    expect(dialog).to_contain_text("Nothing to do")
    expect(dialog.locator("button.primary")).to_be_disabled()


def test_a_file_deleted_in_the_sources_mount_makes_a_new_preview(ws, page):
    ws.write("precious", "keep\n")
    fork = ws.fork("fork")
    edit(fork, {"a": "1\n"})
    dialog = press(page, "ws/files", "m")
    expect(dialog.locator(".change .path")).to_have_text(["a"])
    (fork.path / "precious").unlink()
    is_refused(page)
    expect(dialog.locator(".change .path")).to_have_text(["a", "precious"])
    assert [entry.path for entry in ws.ls()] == ["precious"]


def test_a_workspace_remade_under_a_preview_makes_a_new_one(client, page):
    parent = client.create("parent", mount=False)
    old = parent.fork("ws", mount=False)
    old.write("scratch", "1\n")
    dialog = press(page, "ws/compare?new=@head", "r")
    expect(dialog.locator(".change .path")).to_have_text(["scratch"])
    old.delete(force=True)
    (new := parent.fork("ws", mount=False)).write("precious", "1\n")
    is_refused(page)
    expect(dialog).to_contain_text("a new workspace with that name")
    expect(dialog.locator(".change .path")).to_have_text(["precious"])
    assert new.read("precious") == b"1\n"


def test_markers_name_the_key_and_the_binary_file_that_are_kept(ws, page):
    edit(ws, {"text": "base\n", "image": b"\0base"})
    for side in (ws.fork("fork", mount=False), ws):
        edit(side, {"text": f"{side.name}\n", "image": b"\0" + side.name.encode()})
        side.kv_set("plan", side.name)
    dialog = press(page, "ws/files", "m")
    expect(dialog.locator(".conflict", has_text="text").locator(".field span")).to_have_text(
        ["Before both", "ws, line 1", "fork"]
    )
    page.get_by_label("Conflicts").select_option("markers")
    expect(dialog.get_by_text("No markers: kept as ws has it")).to_have_count(2)
    expect(dialog.get_by_text("Markers are written")).to_have_count(1)
    confirm(page)
    for kept in ("image is kept as ws has it", "the key plan is kept as ws has it"):
        expect(page.locator("#toast")).to_contain_text(kept)
    assert (ws.read("image"), ws.kv_get("plan")) == (b"\0ws", "ws")


def test_an_undos_conflict_leads_to_the_call_in_the_way(ws, page):
    for text in ("one\n", "two\n", "three\n"):
        edit(ws, {"a": text})
    dialog = press(page, "ws/timeline?call=2", "u")
    expect(dialog.locator(".conflict")).to_contain_text("call 3 in the way")
    dialog.get_by_role("link", name="#3").click()
    expect(dialog).to_have_count(0)
    expect(page.locator(".detail h2").first).to_contain_text("#3")


def test_an_error_names_the_dialogs_own_control_and_goes_when_that_is_used(client, page):
    ws = client.create("ws")
    calls = [ws.begin_call("Bash", name) for name in "ab"]
    (ws.path / "a").write_text("whose?\n")
    for call in calls:
        ws.end_call(call)
    dialog = press(page, "ws/timeline?call=1", "u")
    expect(dialog.locator(".failure")).to_contain_text('tick "Also take back')
    expect(dialog).not_to_contain_text("--")
    dialog.get_by_role("checkbox").check()
    expect(dialog.locator(".code")).to_have_text(["whose?"])
    expect(dialog.locator(".failure")).to_have_count(0)


def test_an_error_about_a_name_goes_when_another_is_typed(ws, page):
    dialog = press(page, "ws/files", "f")
    page.get_by_label("Name of the fork").fill("ws")
    dialog.locator("button.primary").click()
    expect(dialog.locator(".failure")).to_contain_text("already exists")
    page.get_by_label("Name of the fork").fill("other")
    expect(dialog.locator(".failure")).to_have_count(0)


def test_fork_here_forks_the_workspace_that_the_revision_names(ws, page, client):
    other = ws.fork("other", mount=False)
    edit(other, {"a": "first\n"})
    show(page, "ws/compare?new=other@call:1")
    expect(page.get_by_role("button", name="Restore")).to_have_count(0)
    page.get_by_text("Fork here").click()
    page.get_by_label("Name of the fork").fill("third")
    expect(page.locator("dialog button.primary")).to_be_enabled()
    edit(other, {"a": "the agent goes on\n"})
    confirm(page)
    third = client.workspace("third")
    assert (third.read("a"), third.info().forked_from) == (b"first\n", "other")


def test_the_restore_of_one_path_names_it(ws, page):
    edit(ws, {"a b": "1\n"})
    edit(ws, {"a b": "2\n"})
    show(page, "ws/files?rev=@call:1&path=a%2520b")
    page.get_by_text("Restore this path").click()
    expect(page.locator("dialog h2").first).to_have_text("Restore a b in ws to @call:1")
    confirm(page)
    expect(page.locator("#toast")).to_contain_text("Restored a b in ws")


def test_an_earlier_result_does_not_stay_under_the_next_dialog(ws, page):
    ws.write("a", "1\n")
    show(page, "ws/files")
    page.keyboard.press("s")
    confirm(page)
    expect(page.locator("#toast")).to_contain_text("is saved")
    page.keyboard.press("s")
    expect(page.locator("dialog")).to_be_visible()
    assert page.locator("#toast").inner_text() == ""


def test_the_list_of_keys_fits_a_small_screen(page):
    page.set_viewport_size({"width": 390, "height": 600})
    page.keyboard.press("?")
    expect(page.locator("dialog")).to_be_in_viewport(ratio=0.99)


def test_an_action_that_fails_after_its_dialog_was_closed_is_reported(ws, page):
    dialog = press(page, "ws/files", "s")
    held = []
    with page.route("**/api/act", lambda route: held.append(route)):
        with page.expect_request("**/api/act"):
            dialog.locator("button.primary").click()
        expect(dialog.get_by_text("Cancel")).to_be_disabled()
        page.keyboard.press("Escape")
        ws.write("a", "1")
        held[0].continue_()
        expect(page.locator("#toast")).to_contain_text("Snapshot ws failed")


def test_a_merge_into_a_fork_starts_with_its_parent_as_the_source(ws, page, client):
    client.create("an-unrelated-one", mount=False)
    ws.fork("fork", mount=False)
    edit(ws, {"newer": "1\n"})
    dialog = press(page, "fork/files", "m")
    assert dialog.get_by_label("Source").input_value() == "ws"
    expect(dialog.locator(".change .path")).to_have_text(["newer"])
