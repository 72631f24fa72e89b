"""Every later version opens what an earlier one wrote. Never mend a failure here by replacing a fixture."""

import json
import os
from pathlib import Path

import pytest

from scripts.freeze import PROMISES
from scripts.promises import fixtures

every_format = pytest.mark.parametrize("folder", sorted(PROMISES.glob("fixtures/*")), ids=lambda path: path.name)


def assert_whole(ws, folder, name):
    expected = json.loads((folder / fixtures.EXPECTED).read_text())[name]
    found = fixtures.describe(ws)
    # Opening it may log events of its own.
    found["events"] = found["events"][: len(expected["events"])]
    for part in expected:
        assert found[part] == expected[part], part


def assert_usable(ws):
    root = ws.mount()
    assert (root / "symlink").read_text() == "ONE\ntwo\nthree\nfour\nFIVE\n"
    assert (root / "linked").samefile(root / "linked-too")
    assert (root / "sparse").read_bytes() == b"start".ljust(4 << 20, b"\0") + b"end"
    assert len(os.listdir(root / "many")) == 199
    assert any(len(commit.parents) == 2 for commit in ws.log())
    with ws.call("later") as call:
        (root / "many/new").write_text("new")
    assert call.id == 5
    ws.restore("green")
    assert ws.kv_get("plan") == {"step": 1, "tags": ["a", None]}
    assert os.getxattr(root / "run.sh", "user.origin") == b"\0fixture"


def test_the_current_format_has_its_fixtures(client):
    assert (PROMISES / f"fixtures/format-{client.status().format}").is_dir(), "run: make freeze"


@every_format
def test_an_old_store_opens_whole_and_work_goes_on(daemon, folder):
    fixtures.unpack_store(folder, Path(daemon.home.store))
    assert [info.name for info in daemon.client.list(labels={"purpose": "fixture"})][-1] == "main"
    daemon.client.gc()
    for name in ("main", "fork"):
        assert_whole(daemon.client.workspace(name), folder, name)
    assert_usable(daemon.client.workspace("main"))


@every_format
def test_an_old_bundle_opens_whole_and_work_goes_on(client, folder):
    ws = client.create("main", folder / fixtures.BUNDLE, mount=False)
    assert_whole(ws, folder, "main")
    assert_usable(ws)
