"""A command as one call: its streams, signals, exit code and time limit."""

import asyncio
import fcntl
import os
import pty
import signal
import subprocess
import sys
import termios
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import avfs
from tests.support.daemons import AVFS, wait_until

both_ways = pytest.mark.parametrize("sandbox", [True, False], ids=["sandbox", "no sandbox"])
WAITING = "touch started; until [ -e go ]; do sleep 0.1; done"


def is_locked(path):
    with open(path) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


@both_ways
def test_a_command_is_one_call_with_its_output_and_changes(ws, sandbox):
    ws.write("sub/old", "")
    line = "cat > new; echo $WORD; echo oops >&2; exit 3"
    result = ws.run(line, cwd="sub", input="typed", env={"WORD": "unlogged"}, tool="shell", sandbox=sandbox)
    assert (result.call, result.exit_code, result.stdout, result.stderr) == (1, 3, b"unlogged\n", b"oops\n")
    [call] = ws.timeline()
    assert (call.tool, call.status, call.error) == ("shell", "error", "exit code 3")
    assert call.input == {"command": line, "cwd": "sub"} and call.output["stderr"] == "oops\n"
    assert [change.path for change in ws.diff("before:1", "call:1")] == ["sub/new"] and ws.read("sub/new") == b"typed"


@both_ways
def test_exit_codes_are_a_shells(ws, sandbox):
    commands = (["true"], ["false"], ["no-such-program"], "kill -TERM $$")
    assert [ws.run(command, sandbox=sandbox).exit_code for command in commands] == [0, 1, 127, 143]


@both_ways
def test_a_timeout_ends_the_whole_tree(ws, sandbox):
    line = "trap '' TERM; setsid flock lock sleep 600 & sleep 600" if sandbox else "setsid flock lock sleep 600 & wait"
    result = ws.run(line, timeout=1.5, sandbox=sandbox)
    assert (result.exit_code, result.timed_out) == (124, True) and "timed out" in ws.timeline()[0].error
    wait_until(lambda: not is_locked(ws.path / "lock"))


def test_nothing_outlives_a_sandboxed_call(ws):
    assert ws.run("flock lock sh -c 'touch held; sleep 600' & until [ -e held ]; do sleep 0.1; done").exit_code == 0
    assert not is_locked(ws.path / "lock")


def test_much_output_arrives_whole_and_as_it_comes(ws):
    pieces = []
    result = ws.run("seq 200000", on_output=lambda name, data: pieces.append(data))
    assert result.stdout == b"".join(pieces) == b"".join(b"%d\n" % n for n in range(1, 200001))
    assert len(pieces) > 1 and ws.timeline()[0].output["stdout"].endswith("200000\n")


def test_a_retry_does_not_run_the_command_again(ws):
    first, second = (ws.run("echo once | tee -a log; exit 7", request_id="run-twice") for _ in range(2))
    assert first == second and ws.read("log") == b"once\n"


def test_overlapping_retries_run_once_and_share_the_result(ws, monkeypatch):
    together, begin = threading.Barrier(2, timeout=60), avfs.Workspace._begin

    def begin_together(*arguments):
        together.wait()
        return begin(*arguments)

    monkeypatch.setattr(avfs.Workspace, "_begin", begin_together)
    with ThreadPoolExecutor() as threads:
        first, second = threads.map(lambda _: ws.run("echo once | tee -a log; sleep 0.2", request_id="both"), "ab")
    assert first == second and ws.read("log") == first.stdout == b"once\n"


def test_a_retried_command_says_that_it_did_not_run_again(shared, ws):
    first, second = (shared.run("run", "ws", "--request-id", "told", "--", "true").stderr for _ in range(2))
    assert first == "" and "already ran as call 1" in second


def test_a_retried_command_prints_the_first_result_as_json(shared, ws):
    first, second = (shared.json("run", "ws", "--request-id", "as-json", "--", "echo", "hi") for _ in range(2))
    assert first == second and first[0]["stdout"] == "hi\n"


def test_a_running_workspace_is_busy_and_its_neighbour_is_not(client, ws):
    other = client.create("other")
    with ThreadPoolExecutor() as threads:
        running = threads.submit(ws.run, WAITING, timeout=120)
        wait_until((ws.path / "started").exists)
        try:
            with pytest.raises(avfs.FailedPrecondition):
                ws.unmount()
            other.delete()
        finally:
            ws.write("go", "")
    assert running.result().exit_code == 0


def test_cancelling_ends_the_command_and_interrupts_the_call(shared, ws):
    async def main():
        async with avfs.aio.connect(home=shared.folder) as client:
            task = asyncio.create_task((await client.workspace("ws")).run(WAITING))
            await asyncio.to_thread(wait_until, (ws.path / "started").exists)
            task.cancel()
            await asyncio.to_thread(wait_until, lambda: ws.timeline(status="interrupted"))

    asyncio.run(main())


def test_bad_requests_run_nothing(ws):
    for options in ({"cwd": ".."}, {"timeout": 0}, {"sandbox": False, "network": False}, {"env": {"A=B": ""}}):
        with pytest.raises(avfs.InvalidArgument):
            ws.run("true", **options)
    for options in ({"cwd": "missing"}, {"ro_bind": ["/missing"]}):
        with pytest.raises(avfs.NotFound, match="missing"):
            ws.run("true", **options)
    assert ws.timeline() == []


def test_the_cli_passes_streams_and_exit_codes_through(shared, ws):
    ws.write("sub/a", "")
    line = "cat; ls; echo $MY_TOKEN >&2; exit 2"
    options = {"input": "in\n", "cwd": ws.path / "sub", "env": {"MY_TOKEN": "given"}}
    done = shared.run("run", ".", "--env", "MY_TOKEN", "--", "sh", "-c", line, status=2, **options)
    assert (done.stdout, done.stderr) == ("in\na\n", "given\n")


def test_the_cli_exits_124_on_a_timeout(shared, ws):
    [result] = shared.json("run", "ws", "--timeout", "0.2", "--", "sleep", "600", status=124)
    assert (result["call"], result["timed_out"]) == (1, True)


def test_failures_of_its_own_exit_125_and_run_nothing(shared, ws, tmp_path):
    def refusal(*words, **env):
        return shared.run("run", *words, "--", "/bin/touch", "ran", status=125, env=env).stderr

    assert "nope" in refusal("nope")
    assert "--help" in refusal("ws", "--timeout", "soon")
    assert "already inside" in refusal("ws", AVFS_SANDBOX="1")
    assert "install bubblewrap" in refusal("ws", PATH=str(tmp_path))
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: no namespaces here' >&2; exit 1\n")
    (tmp_path / "bwrap").chmod(0o755)
    assert "no sandbox can be made: bwrap: no namespaces here" in refusal("ws", PATH=str(tmp_path))
    assert ws.ls() == []


def test_a_signal_reaches_the_command_and_a_killed_run_leaves_nothing(shared, ws):
    line = "trap 'touch heard' TERM; exec 9>lock; flock 9; touch started; while :; do sleep 0.1; done"
    with subprocess.Popen([AVFS, "run", "ws", "--", "sh", "-c", line], env=shared.env) as process:
        try:
            wait_until((ws.path / "started").exists)
            process.send_signal(signal.SIGTERM)
            wait_until((ws.path / "heard").exists)
        finally:
            process.kill()
    wait_until(lambda: ws.timeline(status="interrupted") and not is_locked(ws.path / "lock"))


@pytest.mark.parametrize("flags", [[], ["--no-sandbox"]], ids=str)
def test_a_terminal_passes_through_with_its_size_and_ctrl_c(shared, ws, flags):
    # Python notices a signal that comes just before a sleep only when that sleep has ended.
    program = (
        "import os, time\n"
        "try:\n"
        "    print(input('name? ').upper(), os.get_terminal_size(os.open('/dev/tty', 0)).columns)\n"
        "    for _ in range(6000): time.sleep(0.1)\n"
        "except KeyboardInterrupt: exit(9)"
    )
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(ours, (30, 111))
    modes = termios.tcgetattr(theirs)
    command = ["setsid", "--ctty", AVFS, "run", "ws", *flags, "--", sys.executable, "-c", program]
    with subprocess.Popen(command, env=shared.env, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        for expected, keys in ((b"name? ", b"ada\r"), (b"ADA 111", b"\x03")):
            seen = b""
            while expected not in seen:
                seen += os.read(ours, 4096)
            os.write(ours, keys)
    assert process.returncode == 9 and termios.tcgetattr(theirs) == modes
    os.close(ours)
    os.close(theirs)


def test_added_variables_reach_the_command_and_not_the_sandbox_itself(ws):
    done = ws.run(["sh", "-c", "echo $LD_DEBUG >&2"], env={"LD_DEBUG": "files"})
    assert b"files\n" in done.stderr and b"needed by /bin/sh" in done.stderr
    assert b"bwrap" not in done.stderr


@pytest.mark.parametrize(("command", "env"), [("echo \ud83d", {}), (["echo", "\ud83d"], {}), ("true", {"A": "\ud83d"})])
def test_half_a_surrogate_pair_is_refused_by_name_before_any_call(ws, command, env):
    with pytest.raises(avfs.InvalidArgument, match=r"holds '\\ud83d'"):
        ws.run(command, env=env)
    assert not list(ws.timeline())
