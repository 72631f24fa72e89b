"""Who the page's server answers, and the command that starts it."""

import json
import signal
import subprocess
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit

from tests.support.daemons import AVFS


def ask(url, target, form=None, **headers):
    """As the page would, but for `headers`. A header that is None is left out."""
    parts = urlsplit(url)
    usual = {"Authorization": f"Bearer {parts.query.removeprefix('token=')}", "Origin": f"http://{parts.netloc}"}
    with closing(HTTPConnection(parts.netloc, timeout=60)) as connection:
        sent = {name: value for name, value in (usual | headers).items() if value is not None}
        connection.request("POST" if form else "GET", target, form and urlencode(form), sent)
        response = connection.getresponse()
        response.body = response.read()
    return response


def test_only_the_page_itself_with_its_token_may_act(server, ws):
    ws.write("a", "1")
    form = {"ws": "ws", "action": "snapshot", "version": ws.version()}
    head = ws.head
    refusals = [
        ({"Authorization": None}, 401),
        ({"Authorization": "Bearer é"}, 401),
        ({"Host": f"other.example:{server.server_port}"}, 403),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "null"}, 403),
    ]
    for headers, status in refusals:
        assert ask(server.url, "/api/workspaces", **headers).status == status
        assert ask(server.url, "/api/act", form, **headers).status == status
    assert ask(server.url, "/api/act", form, Origin=None).status == 403
    assert ask(server.url, f"/api/act?{urlencode(form)}").status == 404
    assert ask(server.url, "/api/act", form | {"version": ""}).status == 400
    assert ws.head == head
    assert ask(server.url, "/api/act", form).status == 200
    assert ws.head != head


def test_the_address_given_to_a_browser_works_once(server):
    form = {"ticket": server.single_use_url().partition("=")[2]}
    assert [ask(server.url, "/api/session", form, Authorization=None).status for _ in range(2)] == [200, 401]


def test_a_raw_file_is_inert(server, ws):
    ws.write("a.html", "<script>alert(1)</script>")
    link = json.loads(ask(server.url, "/api/files?ws=ws&path=a.html").body)["download"]
    raw = ask(server.url, link, Authorization=None)
    assert raw.body == ws.read("a.html") and raw.headers["Content-Type"] == "application/octet-stream"
    assert raw.headers["Content-Disposition"].startswith("attachment")
    assert raw.headers["Content-Security-Policy"].startswith("sandbox;")


def test_a_files_link_opens_no_other(server, ws):
    ws.write("a.html", "public"), ws.write("b.html", "private")
    link = json.loads(ask(server.url, "/api/files?ws=ws&path=a.html").body)["download"]
    assert server.token not in link and ask(server.url, link.replace("a.html", "b.html")).status == 401


def test_the_page_runs_only_its_own_scripts(server):
    assert ask(server.url, "/").headers["Content-Security-Policy"].startswith("default-src 'none'; script-src 'self';")


def test_a_merge_is_refused_if_its_source_has_moved_since_the_preview(server, ws):
    fork = ws.fork("fork", mount=False)
    form = {"ws": "ws", "action": "merge", "rev": "fork"}
    seen = json.loads(ask(server.url, "/api/preview", form).body)["seen"]
    fork.write("unseen", "1")
    fork.snapshot()
    assert ask(server.url, "/api/act", form | seen).status == 409
    assert ws.ls() == []


def test_bad_parameters_are_named(server, ws):
    for target, words in {
        "diff?ws=ws&offset=-1": "offset must be",
        "files?ws=ws&path=../x": "outside the workspace",
        "timeline?ws=ws&status=x": "not a call's status",
        "call?ws=ws&call=9": "no call 9",
    }.items():
        assert words in json.loads(ask(server.url, f"/api/{target}").body)["message"]
    assert b"no such action" in ask(server.url, "/api/preview", {"ws": "ws", "action": "x"}).body


def test_the_command_serves_until_it_is_interrupted(shared, ws):
    command = [AVFS, "ui", "ws", "--json", "--no-open"]
    with subprocess.Popen(command, env=shared.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            url = json.loads(process.stdout.readline())["url"]
            assert url.startswith("http://127.0.0.1:") and url.endswith("#/ws/timeline")
            assert json.loads(ask(url, "/api/workspaces").body)["workspaces"][0]["name"] == "ws"
            assert "choose another --port" in shared.run("ui", "--port", str(urlsplit(url).port), status=1).stderr
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 0
        finally:
            process.kill()
