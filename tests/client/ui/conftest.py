import threading

import pytest

from avfs.ui.server import Server


@pytest.fixture
def server(client):
    with Server(client) as serving:
        thread = threading.Thread(target=serving.serve_forever, args=[0.02])
        thread.start()
        yield serving
        serving.shutdown()
        thread.join()


@pytest.fixture
def ws(client):
    """Not mounted, which is quicker: the page reads through the API."""
    return client.create("ws", mount=False)


@pytest.fixture(scope="module")
def _tab():
    from bench.browser import chromium  # Only the browser tests pay for loading Playwright.

    with chromium() as browser:
        yield browser.new_page()


@pytest.fixture
def page(_tab, server):
    """Signed in. Any script error, alert, breach of the policy or request to another address fails the test."""
    faults = []
    watchers = {
        "pageerror": lambda error: faults.append(error),
        "dialog": lambda dialog: (faults.append(dialog.message), dialog.dismiss()),
        "console": lambda message: "Content Security" in message.text and faults.append(message.text),
        "request": lambda request: request.url.startswith(server.origin) or faults.append(request.url),
    }
    for event, watcher in watchers.items():
        _tab.on(event, watcher)
    _tab.set_viewport_size({"width": 1280, "height": 720})
    _tab.goto(server.url)
    _tab.wait_for_selector("#view[aria-busy=false]")
    yield _tab
    for event, watcher in watchers.items():
        _tab.remove_listener(event, watcher)
    _tab.goto("about:blank")
    assert not faults
