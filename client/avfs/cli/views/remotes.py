"""Describing a workspace's remote in one line."""

from __future__ import annotations

import avfs
from avfs.cli.output import counted, size_text


def summary(remote: avfs.Remote) -> str:
    if remote.up_to_date:
        parts = [f"{remote.url} has every commit"]
    elif remote.behind:
        parts = [f"{remote.url} is {counted(remote.behind, 'commit')} behind"]
    else:
        parts = [f"{remote.url} lacks the newest calls or snapshot names"]
    if not remote.owned:
        parts.append(f"host '{remote.owner}' owns it" if remote.owner else "no host owns it")
        parts += ["this host stands by"] if remote.standby else []
    elif remote.auto:
        parts.append("snapshots and calls wait for their push" if remote.sync else "pushes are automatic")
    if remote.lease:
        parts.append(f"the lease is {remote.lease:g} s")
    if remote.fetching:
        parts.append("files are still being fetched")
    if remote.remote_only:
        parts.append(f"{size_text(remote.remote_only)} of its files are only in the remote")
    if remote.error:
        parts.append(f"FAILING: {remote.error}")
    return "; ".join(parts)
