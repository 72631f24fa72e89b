"""Steps that the browser tests of `avfs ui` share."""

from playwright.sync_api import expect

expect.set_options(timeout=30_000)


def show(page, view):
    page.goto(f"{page.url.partition('#')[0]}#/{view}")
    page.reload()
    page.wait_for_selector("#view[aria-busy=false]")


def edit(ws, files, tool="Edit"):
    with ws.call(tool, {"file": next(iter(files))}):
        for path, data in files.items():
            ws.write(path, data)


def confirm(page):
    page.locator("dialog button.primary").click()
    expect(page.locator("dialog")).to_have_count(0)
