import subprocess
import sys

import pytest

from tests.support.conda import ROOT


@pytest.mark.timeout(600)
def test_the_adapters_and_examples_pass_strict_mypy():
    """`make lint` leaves them out, because it has none of the frameworks."""
    files = [*ROOT.glob("client/avfs/integrations/**/*.py"), *ROOT.glob("examples/*.py")]
    files.remove(ROOT / "examples/ray_rollouts.py")  # scripts/test-ray checks it.
    command = [sys.executable, "-m", "mypy", "--cache-dir", f"{sys.prefix}/mypy-cache", "--follow-imports=silent"]
    done = subprocess.run([*command, *files], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
