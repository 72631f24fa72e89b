"""What holds for a command whatever its caller does, in each kind of run."""

import signal
import subprocess

import pytest

from tests.support.daemons import AVFS, sh, wait_until
from tests.support.sandboxes import running, sleeper


@pytest.fixture(params=["own sandbox", "lasting sandbox", "no sandbox"])
def run(request, ws):
    """The start of a command line for each kind of run."""
    if request.param == "lasting sandbox":
        ws.start_sandbox()
    return [AVFS, "run", "ws", *["--no-sandbox"] * (request.param == "no sandbox")]


def test_a_caller_that_is_killed_ends_its_command(shared, ws, run):
    command = sleeper()
    with subprocess.Popen(
        [*run, "--", "sh", "-c", f"setsid {command} & echo; wait"], env=shared.env, stdout=-1
    ) as caller:
        caller.stdout.readline()
        wait_until(lambda: running(command))
        caller.send_signal(signal.SIGKILL)
    wait_until(lambda: not running(command) and ws.timeline()[-1].status == "interrupted")


def test_a_reader_that_stalls_holds_up_neither_the_deadline_nor_another_command(ws):
    ws.start_sandbox()
    command, others = sleeper(), []

    def stall(*_):
        if not others:
            others.append(ws.run("echo other").stdout)
            wait_until(lambda: not ws.sandbox().calls)

    assert ws.run(f"{command} & yes", timeout=0.5, on_output=stall).timed_out
    assert others == [b"other\n"] and not running(command)


def test_output_that_is_passed_through_is_also_kept_in_the_call(shared, ws):
    done = shared.run("run", "ws", "--", "sh", "-c", "seq 100000; echo why >&2; exit 1", status=1)
    kept = ws.timeline()[-1].output
    start_of_word = done.stdout.rindex("\n", 0, -16384) + 1
    assert (kept["stdout"], kept["stderr"]) == (done.stdout[start_of_word:], "why\n")
    assert done.stdout.split() == [str(number) for number in range(1, 100001)]


def test_a_command_whose_reader_has_left_gets_sigpipe(shared, ws):
    sh(f"{AVFS} run ws -- yes | head -1 || true", "/", env=shared.env)
    assert ws.timeline()[-1].output["exit_code"] == 128 + signal.SIGPIPE


def test_without_a_sandbox_a_background_process_keeps_the_callers_output(shared, ws, tmp_path):
    later = "mkfifo go; (read x < go; echo later) &"
    sh(f"{AVFS} run ws --no-sandbox -- sh -c 'cd {tmp_path}; {later}' > out; echo > go", tmp_path, env=shared.env)
    wait_until(lambda: (tmp_path / "out").read_text() == "later\n")
