"""Runs in a workspace that waits for its pushes, while its remote is out of reach."""

import json

import pytest

import avfs
from tests.support.remote_host import remote_host, remote_workspace


@pytest.fixture
def cut_off(ws, folder, tmp_path):
    """Gives the function that brings the remote back."""
    ws.push(folder.url, sync=True)
    (tmp_path / "remote").rename(tmp_path / "away")
    return lambda: (tmp_path / "away").rename(tmp_path / "remote")


def test_a_run_whose_push_fails_still_prints_its_result(shared, ws, cut_off):
    done = shared.run("run", ws.name, "--json", "--", "sh", "-c", "echo out; exit 7", status=125)
    result = json.loads(done.stdout)
    assert (result["call"], result["exit_code"], result["stdout"]) == (1, 7, "out\n")
    assert "has not been pushed" in done.stderr


def test_a_retried_run_succeeds_only_once_it_is_pushed(ws, other, folder, cut_off):
    for _ in range(2):
        with pytest.raises(avfs.FailedPrecondition, match="has not been pushed"):
            ws.run("echo once >> log", request_id=folder.url)
    cut_off()
    assert ws.run("echo once >> log", request_id=folder.url).call == 1
    assert other.pull(ws.name, folder.url, mount=False).read("log") == b"once\n"


def test_a_call_that_has_ended_already_is_not_reported_done_before_its_push(ws, cut_off):
    call = ws.begin_call("tool")
    for _ in range(2):
        with pytest.raises(avfs.FailedPrecondition, match="has not been pushed"):
            ws.end_call(call)
    cut_off()
    with pytest.raises(avfs.Conflict):
        ws.end_call(call)
    assert ws.remote().up_to_date


@pytest.mark.outside
def test_a_run_on_the_daemons_host_keeps_its_result_too(folder, tmp_path):
    with remote_host() as host, remote_workspace(host) as ws:
        host.client.workspace(ws.name).push(folder.url, sync=True)
        (tmp_path / "remote").rename(tmp_path / "away")
        with pytest.raises(avfs.FailedPrecondition, match="has not been pushed") as failure:
            ws.run("echo out; exit 7")
    assert (failure.value.result.exit_code, failure.value.result.stdout) == (7, b"out\n")
