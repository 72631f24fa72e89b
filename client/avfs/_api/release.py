"""Making an adopted folder a plain folder again."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from avfs._api.exports import ExportMethods
from avfs._api.mounts import MountMethods
from avfs._progress import OnProgress
from avfs._transport.connection import Connection
from avfs_common import extras, mountinfo, placeholder
from avfs_common.errors import Error, FailedPrecondition, Reason, quoted
from avfs_proto.v1 import adoption_pb2 as pb

if TYPE_CHECKING:
    from avfs._adoption.place import Place

SHELL_NOTICE = 'a shell that stood in the folder must enter it anew: cd "$PWD"'
_SANDBOX_START_SECONDS = 2.0
_WRITTEN = "released"
"""The name of the snapshot that a release writes out."""


class ReleaseMethods(ExportMethods, MountMethods):
    def release(
        self, *, progress: OnProgress | None = None, request_id: str | None = None, if_head: str | None = None
    ) -> Path:
        """Put a verified, plain copy in the place of an adopted folder, and return its path.

        The workspace stays, unmounted, with its history. No other program may be inside. Calling it again finishes
        what was interrupted, so a retry is safe with or without `request_id`.
        """
        from avfs._adoption.place import Place  # Slow to load, and few commands need it.

        check_local(self._connection)
        info = self.info()
        if not info.adopted and not (info.source and self._was_released()):
            raise FailedPrecondition(f"{self.name} is not an adopted folder", "'avfs export' writes any workspace out")
        self._require_head(if_head)
        place = Place(str(info.adopted or info.source))
        with place.locked("release"):
            notices = self._give_back(place, progress) if self.info().adopted else []
            place.discard_placeholder(place.releasing)
            if placeholder.workspace_id(place.releasing) == info.id:
                aside = place.set_aside(place.releasing, "strays")
                notices.append(f"what was written to the folder while it was not mounted is in {quoted(aside)}")
        self._notices = tuple(notices)
        return Path(place.path)

    def _was_released(self) -> bool:
        with suppress(Error):
            return bool(self.log(_WRITTEN, limit=1))
        return False

    def _give_back(self, place: "Place", progress: OnProgress | None) -> list[str]:
        if self._known.mounting:
            self._mount_point(self._known)  # Until its mount is back, the folder would pass for someone else's.
        info, revision, notices = self._known, f"{self.name}@{_WRITTEN}", []
        swapped = placeholder.workspace_id(place.releasing) == info.id
        if not (swapped or info.path or (os.path.lexists(place.path) and os.listdir(place.path))):
            self.mount()  # The placeholder has been removed, and this makes it again.
        if self._known.path or placeholder.workspace_id(place.path) == info.id:
            notices = self._write_and_swap(place, progress)
        elif not swapped:
            revision = self.name
            notices.append(f"{quoted(place.path)} holds other files now, and was left alone; {self.name} has its own")
        answer = self._connection.unary("Adoption/Release", pb.ReleaseRequest(revision=revision), pb.ReleaseResponse)
        self._remember(answer.workspace)
        return notices

    def _write_and_swap(self, place: "Place", progress: OnProgress | None) -> list[str]:
        """Unmount first, so that no write can come after the snapshot that is written out."""
        from avfs._adoption import copies, programs
        from avfs._adoption.place import flush
        from avfs._export.job import Export

        was_mounted, here = self._known.path is not None, _working_directory()
        if was_mounted:
            programs.check_none_inside(place.path, place.path)
            self._check_not_bound(place.path)
        standing = programs.callers_in(place.path)
        # With `force`, since the caller's own shell may keep the mount busy. A write that comes too late fails.
        self.unmount(force=True)
        try:
            commit = self.snapshot("Before the release", name=_WRITTEN)
            place.discard(place.releasing)
            os.mkdir(place.releasing, 0o700)
            export = Export(self._connection, self.name, commit, "release", progress)
            copies.write(export, place.releasing)
            flush(place.parent)
            copies.verify(export, place.releasing)
            place.set_original_aside([])
            place.swap(place.releasing)
        except BaseException:
            with suppress(Error, OSError):
                if placeholder.workspace_id(place.path) == self._known.id:
                    place.discard(place.releasing)
                    if was_mounted:
                        self.mount()
            raise
        finally:
            if mountinfo.below(place.path, here) is not None:
                with suppress(OSError):
                    os.chdir(here)
        return [*dict.fromkeys(export.notices), *[SHELL_NOTICE] * bool(standing)]

    def _check_not_bound(self, path: str) -> None:
        """Refuse while the mount is bound at another path, by which its programs would go unnoticed.

        A copy at the same path is no obstacle: every mount namespace that was made meanwhile has one. Nor is one
        that soon goes: any sandbox that is starting has all the host's mounts below another root for a moment.
        """
        ours, deadline = mountinfo.mount_holding(path), time.monotonic() + _SANDBOX_START_SECONDS
        while ours and any(
            other.device == ours.device and other.point != ours.point
            for other in mountinfo.avfs_mounts_in_all_namespaces()
        ):
            if time.monotonic() > deadline:
                message = f"a sandbox, a container or a bind mount is using {quoted(path)}"
                raise FailedPrecondition(message, "end it, and try again", Reason.MOUNT_BUSY)
            time.sleep(0.05)


def check_local(connection: Connection) -> None:
    extras.require_linux("adopting a folder", "copy it into a workspace: avfs create NAME --from FOLDER")
    if not os.path.isabs(connection.address):
        raise FailedPrecondition(
            f"a folder on this host cannot be served by the daemon at {connection.address}", "unset AVFS_ADDRESS"
        )
    if os.path.basename(os.path.dirname(os.path.dirname(connection.address))).startswith("avfs-temporary-"):
        raise FailedPrecondition("a temporary daemon would take the folder's files with it", "use avfs.connect()")


def follow_folder(old: str, new: str) -> None:
    """If this process stands in the folder `old`, move it to the same place in `new`."""
    if (inside := mountinfo.below(old, _working_directory())) is not None:
        os.chdir(os.path.join(new, inside))


def _working_directory() -> str:
    with suppress(OSError):
        return os.getcwd()
    return "/"
