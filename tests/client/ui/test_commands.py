"""Every command that the page shows runs as it is written."""

import re
import shlex
from importlib import resources

import pytest

from tests.support.pages import show

pytestmark = pytest.mark.outside

# These need a conflict or a stopped server, and are run in test_review.py and test_server.py.
RUN_ELSEWHERE = {"avfs refresh", "avfs ui"}


def test_each_command_in_an_empty_view_succeeds(page, shared, tmp_path):
    (tmp_path / "project").mkdir()
    own_settings = dict.fromkeys(["HOME", "CLAUDE_CONFIG_DIR", "CODEX_HOME", "XDG_CONFIG_HOME"], str(tmp_path))
    ran = set()

    def run_commands_of(view):
        show(page, view)
        for command in page.locator("#view code").all_inner_texts():
            if command.startswith("avfs "):
                shared.run(*shlex.split(command)[1:], cwd=tmp_path, env=own_settings)
                ran.add(" ".join(command.split()[:2]))

    run_commands_of("")
    for view in ("timeline", "keys", "sandbox", "sandbox"):  # The second visit shows how to stop the sandbox.
        run_commands_of(f"agent-1/{view}")
    shared.client.create("folderless", mount=False).write("a", "1")
    run_commands_of("folderless/review")

    scripts = [it.read_text() for it in (resources.files("avfs.ui") / "static").iterdir() if it.name.endswith(".js")]
    assert ran == set(re.findall(r"""["'`](avfs [a-z]+)""", "".join(scripts))) - RUN_ELSEWHERE
