"""Try a command in N forks of a folder, on whichever nodes of a Ray cluster have room, and keep the best result.

Each node, and this machine, has avfs with a remote named `fleet` in its config. The command finds its number in
$ROLLOUT, and last prints a score, of which more is better. If a node dies, Ray runs its rollouts again elsewhere.

python examples/ray_rollouts.py fix-42 ~/project './agent.sh --seed $ROLLOUT && ./score.sh' 50
"""

import math
import sys
from contextlib import suppress

import ray

import avfs

REMOTE = "fleet"


def fresh_fork(client: avfs.Client, job: str, name: str) -> avfs.Workspace:
    try:
        return client.fork_remote(job, name, REMOTE, labels={"rollout-of": job})
    except avfs.AlreadyExists:
        # Ray is retrying. To go on from the lost attempt's last push instead: client.pull(name, REMOTE, take_over=True)
        print(f"{name} starts over")
        with suppress(avfs.NotFound):
            client.delete_from_bucket(REMOTE, name, force=True)
        with suppress(avfs.NotFound):
            client.delete(name, force=True, permanent=True)
        return client.fork_remote(job, name, REMOTE, labels={"rollout-of": job})


@ray.remote(max_retries=3)
def rollout(job: str, number: int, command: str) -> tuple[float, str]:
    with avfs.connect() as client:  # the daemon of the node that Ray has chosen
        ws = fresh_fork(client, job, f"{job}-{number}")
        result = ws.run(command, env={"ROLLOUT": str(number)}, timeout=3600)
        ws.push()  # From here on, the work outlives this node.
        ws.stop_sandbox()
        ws.delete(force=True, permanent=True)
    return -math.inf if result.exit_code else float(result.stdout.split()[-1]), ws.name


job, folder, command, count = sys.argv[1:]
home = avfs.connect()
template = home.create(job, folder)
template.push(REMOTE)

ray.init(address="auto")
score, winner = max(ray.get([rollout.remote(job, number, command) for number in range(int(count))]))
if score == -math.inf:
    sys.exit(f"Every rollout failed. To see why: avfs pull {winner} {REMOTE} && avfs timeline {winner}")
template.merge_remote(winner)
template.push()
print(f"{winner} won with {score:g}, and is merged. To bring it home: avfs apply {job}")

deleted = home.delete_from_bucket(REMOTE, labels={"rollout-of": job})
# With no grace the space comes back at once, but a push that is under way may have to send its packs again.
collected = home.gc_bucket(REMOTE, grace=0)
print(f"Deleted {len(deleted)} rollouts, and freed {collected.freed:,} bytes.")
