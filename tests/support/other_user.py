"""Running avfs as a user who is not root, with real mounts."""

import os
import shlex
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.daemons import AVFS, sh

NOBODY = 65534


@contextmanager
def other_user():
    """Gives a function that runs a shell script as that user, with `avfs` on PATH, and gives its output.

    The script's daemon is stopped when it ends. Started by root, it runs in a mount namespace of its own, where a
    /dev/fuse is open to all and this Python can be read; the host's stay as they are. Root runs `first` there.
    """
    with tempfile.TemporaryDirectory(prefix="avfs-") as name:
        folder = Path(name)
        folder.chmod(0o755)
        home = folder / "home"
        home.mkdir()
        env = {"HOME": str(home), "AVFS_HOME": str(home / "avfs"), "PATH": f"{Path(AVFS).parent}:/usr/bin:/bin"}

        def run(script, first=""):
            script = f"trap 'cd /; avfs daemon stop >/dev/null' EXIT\n{script}"
            if os.geteuid() != 0:
                return sh(script, home, env=env)
            os.chown(home, NOBODY, NOBODY)
            drop = f"exec setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups bash -euc {shlex.quote(script)}"
            inside = "\n".join([*_preparations(folder / "stage"), first, drop])
            return sh(f"unshare --mount --propagation private bash -euc {shlex.quote(inside)}", home, env=env)

        yield run


def _preparations(stage):
    yield f"mkdir -p {stage}; mount -t tmpfs -o mode=755 none {stage}"
    yield f"mknod -m 666 {stage}/fuse c 10 229; mount --bind {stage}/fuse /dev/fuse"
    # A closed folder such as /root is covered by an empty one, which shows only what Python needs of it.
    needed = sorted({Path(path).resolve() for path in (sys.base_prefix, sys.prefix, *sys.path) if os.path.isdir(path)})
    covers = {}
    for path in needed:
        if closed := [folder for folder in path.parents if not folder.stat().st_mode & 0o001]:
            cover = covers.setdefault(closed[-1], stage / str(len(covers)))
            place = shlex.quote(str(cover / path.relative_to(closed[-1])))
            yield f"(umask 022; mkdir -p {place}); mount --bind {shlex.quote(str(path))} {place}"
    for folder, cover in covers.items():
        yield f"mount --rbind {cover} {shlex.quote(str(folder))}"
