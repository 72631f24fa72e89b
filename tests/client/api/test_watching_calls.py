"""What a viewer of calls needs: search by words, the tools' names, a running call's output, and a file's old names."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import avfs


@pytest.fixture
def quiet(client):
    return client.create("quiet", mount=False)


def test_a_search_finds_a_command_however_it_was_written_down(quiet):
    inputs = [
        {"command": ["npm", "install", "left-pad"]},
        {"command": "npm  \n install"},
        {"program": "NPM", "verb": "install"},
        {"command": "install npm"},
        {"command": ["sh", "-c", "echo a b"]},
    ]
    for given in inputs:
        quiet.end_call(quiet.begin_call("run", given))
    quiet.end_call(quiet.begin_call("Bash", command="npm install"))
    found = {
        text: [call.id for call in quiet.timeline(search=text)]
        for text in ("npm install", "run npm install left", "sh -c 'echo a b'", "'")
    }
    assert found == {"npm install": [1, 2, 3, 6], "run npm install left": [1], "sh -c 'echo a b'": [5], "'": []}


def test_a_search_reads_coloured_output_as_it_is_shown(quiet):
    coloured = "\x1b[01;31m\x1b[KFAILED\x1b[m\x1b[K test_cart.py"
    quiet.end_call(quiet.begin_call("run"), {"stdout": coloured})
    quiet.end_call(quiet.begin_call("run"), error=coloured)
    quiet.end_call(quiet.begin_call("run"), {"stdout": "FAILED, unlike test_cart.py"})
    assert [call.id for call in quiet.timeline(search="failed test_cart")] == [1, 2]
    assert quiet.timeline(search="31m") == []


def test_each_tool_is_named_once(quiet):
    for tool in ("Write", "Bash", "Edit", "Bash"):
        quiet.end_call(quiet.begin_call(tool))
    assert (quiet.tool_names(), quiet.tool_names(after=2)) == (["Bash", "Edit", "Write"], ["Bash", "Edit"])


def test_reported_output_lasts_until_the_call_ends(quiet):
    call = quiet.begin_call("build").id
    quiet.report_output(call, b"x" * 100_000 + b"end\n", b"warning\n")
    assert quiet.running_output(call) == avfs.RunningOutput(b"x" * 16380 + b"end\n", b"warning\n")
    quiet.end_call(call)
    assert quiet.running_output(call) == avfs.RunningOutput(b"", b"")
    with pytest.raises(avfs.Conflict, match="already ended"):
        quiet.report_output(call, b"late")


def test_reported_output_shows_no_secret_nor_its_beginning(quiet, client):
    client.set_secret("WATCHED", "correct-horse-battery")
    try:
        call = quiet.begin_call("build").id
        quiet.report_output(call, b"one correct-horse-battery two correct-hor")
        shown = quiet.running_output(call).stdout
    finally:
        client.delete_secret("WATCHED")
    assert shown.startswith(b"one ") and shown.endswith(b" two ") and b"correct" not in shown


def test_a_run_reports_its_output_while_it_runs(ws):
    with ThreadPoolExecutor() as pool:
        run = pool.submit(ws.run, "echo started; until [ -e go ]; do sleep 0.05; done", sandbox=False, timeout=60)
        while not (run.done() or (ws.info().calls and ws.running_output(1).stdout)):
            time.sleep(0.05)
        seen = ws.running_output(1)
        ws.write("go", "")
    assert (seen.stdout, run.result().exit_code) == (b"started\n", 0)


def test_a_files_log_gives_its_name_in_each_commit(quiet):
    quiet.write("old", "text\n")
    quiet.snapshot(name="first")
    quiet.mv("old", "new")
    second = quiet.snapshot(name="second")
    assert [commit.paths for commit in quiet.log(paths=["new"])] == [("new", "old"), ("old",)]
    assert quiet.snapshot_names() == {"first": quiet.log("head~1")[0].id, "second": second}


def test_a_log_of_first_parents_leaves_out_what_was_merged(quiet):
    fork = quiet.fork("quiet-fork", mount=False)
    for workspace in (fork, quiet):
        workspace.write(workspace.name, "")
        workspace.snapshot()
    quiet.merge(fork)
    assert [commit.cause for commit in quiet.log(first_parents=True)] == ["merge", "snapshot", "create"]
