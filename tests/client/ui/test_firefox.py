"""Runs firefox_flows.py with only loopback and a clean environment, because Firefox calls home."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.conda import ROOT, conda_program

pytestmark = pytest.mark.outside


@pytest.mark.timeout(600)
def test_the_main_flows_work_in_firefox(tmp_path):
    conda_program("geckodriver")
    is_root = os.geteuid() == 0
    network = ["unshare", "--net", *([] if is_root else ["--map-current-user", "--keep-caps"])]
    network += ["sh", "-c", 'ip link set lo up && exec "$@"', "-"]
    network += [] if is_root else ["setpriv", "--inh-caps=-all", "--ambient-caps=-all"]
    flows = Path(__file__).with_name("firefox_flows.py")
    env = {
        "PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin",
        "HOME": str(tmp_path),
        "LANG": "C.UTF-8",
        "MOZ_CRASHREPORTER_DISABLE": "1",
        "SE_AVOID_STATS": "true",
        "SE_OFFLINE": "true",
    }
    command = [*network, sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", flows]
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout + done.stderr
