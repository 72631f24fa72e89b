"""The overview and the forks: who is related to whom, and what each fork has done."""

import pytest
from playwright.sync_api import expect

from avfs.ui.request import ServerState
from tests.support.pages import edit, show

pytestmark = pytest.mark.outside


def test_a_rename_and_a_key_each_have_their_row(ws, page):
    ws.write("old", "1\n2\n3\n")
    one, two = ws.fork_many(["one", "two"], mount=False)
    with one.edit() as change:
        change.move("old", "new")
    two.write("old", "1\n2\n3\n4\n")
    two.kv_set("plan", 1)
    show(page, "ws/forks")
    rows = page.locator(".forks tr:has(td)")
    expect(rows).to_have_text(["newRfrom old\u2013", "oldRto newM+1", "keyplan\u2013A"])
    page.get_by_text("to new").click()
    expect(page.locator(".change .path")).to_have_text(["old → new"])


def test_a_workspace_with_a_reused_name_has_none_of_the_old_ones_relatives(ws, page, client):
    edit(ws, {"a": "by the old one\n"})
    fork = ws.fork("fork", mount=False)
    edit(fork, {"b": "1\n"})
    ws.merge(fork)
    ws.delete(force=True)
    edit(client.create("ws", mount=False), {"unrelated": "1\n"})
    show(page, "ws/forks")
    expect(page.get_by_text("No forks yet")).to_be_visible()
    show(page, "fork/forks")
    expect(page.locator(".forks")).to_contain_text("ws, which is deleted")
    expect(page.get_by_text("Merge into ws")).to_have_count(0)
    with page.expect_response("**/api/merges*"):
        show(page, "")
    expect(page.locator("path.fork, path.merge")).to_have_count(0)
    show(page, "fork/files?path=a&blame=1")
    page.locator(".origin a").click()
    expect(page.locator(".change .code")).to_have_text(["by the old one"])


def test_an_old_address_does_not_open_a_new_workspace_of_that_name(ws, page, client):
    edit(ws, {"a": "1\n"})
    show(page, "ws/timeline?call=1")
    ws.delete(force=True)
    edit(client.create("ws", mount=False), {"unrelated": "1\n"})
    page.reload()
    expect(page.locator("#view")).to_contain_text("ws has been deleted")
    page.get_by_text("Open the new ws").click()
    expect(page.locator(".call")).to_contain_text("unrelated")


def test_six_forks_leave_room_for_the_paths_at_1280_px(ws, page):
    for fork in ws.fork_many([f"attempt-number-{number}" for number in range(6)], mount=False):
        fork.write("src/components/Checkout.tsx", "1\n")
    page.set_viewport_size({"width": 1280, "height": 720})
    show(page, "ws/forks")
    assert page.locator(".forks td .path").bounding_box()["height"] < 24, "the path takes more than one line"
    assert page.locator(".card").evaluate("card => card.scrollWidth <= card.clientWidth")


def test_the_overview_shows_names_and_figures_at_390_px(ws, page):
    ws.fork("a-fork-with-a-long-name", mount=False)
    page.set_viewport_size({"width": 390, "height": 720})
    show(page, "")
    for shown in page.locator(".overview :is(strong, .figure)").all():
        expect(shown).to_be_in_viewport(ratio=0.99)
    assert page.locator(".overview strong").count() == 2


def test_an_open_view_follows_a_deleted_parent_and_an_undelete_under_another_name(ws, page, client):
    ws.fork("fork", mount=False)
    show(page, "fork/files")
    client.delete("ws", force=True)
    expect(page.locator("#top")).to_contain_text("fork of ws, which is deleted")
    client.delete("fork", force=True)
    expect(page.locator("#view")).to_contain_text("fork has been deleted")
    client.undelete("fork", new_name="back")
    expect(page.get_by_role("link", name="Open back")).to_be_visible()


def test_a_parent_that_the_token_hides_is_not_called_deleted(ws, page, server, client, shared):
    ws.fork("fork", mount=False).write("a", "1")
    token = client.create_token("fork", read_only=True)
    with shared.connect_over_tls(token.secret) as limited:
        server.state = ServerState(limited)
        show(page, "fork/review")
        expect(page.locator("#top")).to_contain_text("fork of ws, which is out of this token's reach")
        expect(page.locator(".change")).to_have_count(1)
        expect(page.get_by_text("Merge all into ws")).to_have_count(0)
        server.state = ServerState(client)
    client.revoke_token(token)
