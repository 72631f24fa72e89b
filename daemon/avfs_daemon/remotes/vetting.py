"""The one place where files can be refused before they leave in a push or a bundle."""

from collections.abc import Callable

from avfs_store.objects import Reader
from avfs_store.packs.outgoing import OutgoingFile, Vet
from avfs_store.workspaces import Workspace

VETTERS: list[Callable[[Reader, Workspace], Vet]] = []
"""Each is called once for a push or a bundle, and what it gives is shown every outgoing file."""


def vet_for(reader: Reader, workspace: Workspace) -> Vet:
    vets = [vetter(reader, workspace) for vetter in VETTERS]

    def vet(file: OutgoingFile) -> None:
        for each in vets:
            each(file)

    return vet
