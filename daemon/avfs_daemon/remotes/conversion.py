"""Bringing a workspace in an upgraded remote from format 1 to format 2: its pointers are summed up in two logs."""

import os
from collections.abc import Iterator

from msgspec.structs import replace

from avfs_common.errors import Damaged
from avfs_daemon.remotes import hints, pack_writer, past
from avfs_daemon.remotes.finder import Finder
from avfs_daemon.remotes.parallel import in_parallel
from avfs_daemon.remotes.past import Past, Rows
from avfs_daemon.remotes.pointers import LogLink, Published, every_number
from avfs_daemon.remotes.publishing import View, views
from avfs_store.db.ids import Kind, ObjectId
from avfs_store.history.commits import Commit
from avfs_store.packs import incoming


def converted_views(finder: Finder, name: str, known: int = 0) -> Iterator[View]:
    """Like `views`, but convert the workspace first if it needs that."""
    for view in views(finder, name, known):
        if view.needs_logs:
            view.push(_converted(view))
        else:
            yield view


def convert_all(finder: Finder) -> None:
    """Convert every workspace now. That also fences each against a push of the first release that has stalled."""
    list(in_parallel(lambda name: next(converted_views(finder, name)), every_number(finder.bucket), 4))


def _converted(view: View) -> Published:
    """Write the logs. Owner and number stay, so that hosts which were up to date still are."""
    finder, old = view.finder, view.required()
    before, lost = Past(finder, old), []
    pushes, history = before.old_pushes(), before.history()

    def rows_of(push: Published) -> list[Rows]:
        try:
            return before.old_rows(push)
        except Damaged:
            lost.append(push.number)
            return []

    found = _commits(finder, old.manifest.head, history.commits)
    with pack_writer.writing(finder, view.generation) as writer:
        commits = past.add_history(writer, (), old.number, (each.data for each in found), history.pruned)
        rows = (rows for some in in_parallel(rows_of, pushes) for rows in some)
        records = past.add_rows(writer, (), old.number, rows)
    if lost:
        # A link to nothing keeps the damage in sight until the owner repairs it.
        records += (LogLink(ObjectId(os.urandom(32)), 0, 0, max(lost)),)
    head = found[0].record if found else None
    wanted = [old.manifest.head, old.manifest.names, *(link.id for link in (*commits, *records))]
    return replace(
        old,
        manifest=replace(old.manifest, pruned=()),
        packs=tuple(writer.packs)[-1:],
        rows=(),
        born=1,
        pushed=max(push.number for push in pushes if not push.takeover),
        history=commits,
        records=records,
        hints=hints.gather(filter(None, wanted), finder.catalog.locate),
        generation=view.generation.number,
        files=head.state.root.files if isinstance(head, Commit) else 0,
        size=head.state.root.used if isinstance(head, Commit) else 0,
    )


def _commits(finder: Finder, head: ObjectId, known: dict[ObjectId, bytes]) -> list[incoming.VerifiedObject]:
    """Read a head and its ancestors, as far as the remote has them."""
    found: dict[ObjectId, incoming.VerifiedObject] = {}
    level = [head]
    while level:
        for frame in finder.frames(key for key in level if key not in known):
            known.update((key, value) for key, value in frame if value[:1] == b"%c" % Kind.COMMIT)
        read = [incoming.verified(Kind.COMMIT, key, known[key]) for key in level if key in known]
        found |= {each.id: each for each in read}
        level = list({parent for each in read for _, parent in each.references() if parent not in found})
    return list(found.values())
