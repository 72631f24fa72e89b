"""Runs the parts of the soak side by side, each in a process and with a daemon of its own."""

import argparse
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, fields
from pathlib import Path

from tests.soak import bucket_races, churn, crashes, fleet, fsx, git_days, model, outside_tools, power_cuts
from tests.soak.sizes import Sizes
from tests.support.daemons import Daemon

# The longest first, so that the others fill in beside them.
PARTS = {
    "crashes": crashes.run,
    "fleet": fleet.run,
    "bucket": bucket_races.run,
    "model": model.run,
    "git": git_days.run,
    "power-cuts": power_cuts.run,
    "churn": churn.run,
    "fsx": fsx.run,
    "fio": outside_tools.fio,
    "stress": outside_tools.stress,
    "cpython": outside_tools.cpython,
}
FUZZERS = sorted(path.stem for path in Path(__file__).parent.glob("fuzz_*.py"))


def main():
    known = [*PARTS, *FUZZERS]
    parser = argparse.ArgumentParser("python -m tests.soak", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(known)}; by default all")
    parser.add_argument("--jobs", type=int, default=3, metavar="N", help="parts at a time (3)")
    parser.add_argument("--here", action="store_true", help="run the parts in this process, one after another")
    for size in fields(Sizes):
        meaning = f"{size.metadata['help']} ({size.default})"
        parser.add_argument(_option(size.name), type=int, default=size.default, metavar="N", help=meaning)
    args = parser.parse_args()
    sizes = Sizes(**{size.name: getattr(args, size.name) for size in fields(Sizes)})
    parts = args.parts or known
    if unknown := set(parts) - set(PARTS if args.here else known):
        parser.error(f"no part {min(unknown)}; choose from {', '.join(PARTS if args.here else known)}")
    if args.jobs < 1 or any(value < 1 for name, value in asdict(sizes).items() if name != "seed"):
        parser.error("every size is 1 or more")
    if args.here:
        for part in parts:
            with Daemon() as daemon:
                summary = PARTS[part](daemon, sizes)
            print(summary)
        return 0
    logs = Path(tempfile.mkdtemp(prefix="avfs-soak-"))
    print(f"Running {', '.join(parts)} with seed {sizes.seed}. Logs are in {logs}.", flush=True)
    with ThreadPoolExecutor(args.jobs) as pool:
        passed = list(pool.map(lambda part: _run_apart(part, sizes, logs), parts))
    print(f"{sum(passed)} of {len(passed)} parts passed")
    return 0 if all(passed) else 1


def _option(name):
    return "--" + name.replace("_", "-")


def _run_apart(part, sizes, logs):
    if part in FUZZERS:
        # libFuzzer reads a seed of 0 as "choose one".
        arguments = [f"-max_total_time={sizes.seconds}", f"-seed={sizes.seed + 1}", f"-artifact_prefix={logs}/{part}-"]
        command = [f"tests.soak.{part}", *arguments]
    else:
        command = ["tests.soak", "--here", part, *(f"{_option(name)}={value}" for name, value in asdict(sizes).items())]
    began, log = time.monotonic(), logs / f"{part}.log"
    with open(log, "wb") as output:
        done = subprocess.run(
            [sys.executable, "-u", "-m", *command],
            cwd=Path(__file__).parents[2],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    last = log.read_text(errors="replace").strip().rpartition("\n")[2][:300]
    verdict = f"FAILED ({log})" if done.returncode else "passed"
    print(f"{part}: {verdict} in {time.monotonic() - began:.0f} s: {last}", flush=True)
    return done.returncode == 0


if __name__ == "__main__":
    sys.exit(main())
