"""The page's view of a workspace's forks side by side. Who is whose fork goes by id, since a name can be used again."""

from collections.abc import Iterator
from dataclasses import dataclass

import avfs
from avfs._escaping import escaped
from avfs.ui.request import PagePath, Request

PAGE = 6
_LISTED = 100


@dataclass(frozen=True, slots=True)
class Touch:
    """What one fork did to one path or key."""

    file: PagePath
    is_key: bool
    kind: str
    added: int
    removed: int
    renamed_from: PagePath | None = None
    renamed_to: PagePath | None = None


def family(own: avfs.WorkspaceInfo, everyone: list[avfs.WorkspaceInfo]) -> list[avfs.WorkspaceInfo]:
    """List a workspace's forks. One that has none is listed among its siblings."""
    forks = [info for info in everyone if info.parent_id == own.id]
    return forks or [info for info in everyone if own.parent_id and info.parent_id == own.parent_id]


def side_by_side(request: Request) -> object:
    """List what each fork has changed since it was made."""
    client, offset = request.state.client, request.number("offset")
    forks, columns = family(request.workspace().info(), client.list()), []
    for info in forks[offset : offset + PAGE]:
        page = client.workspace(info.name).diff_page(info.fork_point, limit=_LISTED, detail="counts", fold=True)
        touches = [touch for change in page.changes for touch in _touches(change)]
        columns.append({"workspace": info, "total": page.total, "touches": touches})
    return {"forks": columns, "total": len(forks), "size": PAGE, "listed": _LISTED}


def _touches(change: avfs.Change) -> Iterator[Touch]:
    """A rename touches both its names, because another fork may have changed either."""
    if change.key:
        yield Touch(PagePath(escaped(change.key), change.key), True, change.kind, 0, 0)
        return
    new, old = PagePath.of(change.path), PagePath.of(change.old_path) if change.old_path else None
    yield Touch(new, False, change.kind, change.added, change.removed, renamed_from=old)
    if old:
        yield Touch(old, False, change.kind, 0, 0, renamed_to=new)
