"""Saving in the background: within a second of a change, and sooner when much has been written."""

import logging
import threading
import time

from avfs_daemon.workspace.owner import Owner

log = logging.getLogger(__name__)

_DELAY = 0.7
_RETRY_DELAY = 2.0
_HURRY_BYTES = 16 << 20
_CAP_BYTES = 64 << 20


class Saver:
    def __init__(self, owner: Owner) -> None:
        self._owner = owner
        self._tree = owner.tree
        self._hurry = threading.Event()
        self._saved = threading.Condition()
        self._failing = False
        threading.Thread(target=self._run, name="saver", daemon=True).start()

    def make_room(self) -> None:
        """Call before a write, without the tree's lock. It waits at the cap, and raises if saving is impossible."""
        if self._tree.unsaved_bytes < _HURRY_BYTES:
            return
        with self._saved:
            while not self._failing:
                self._hurry.set()
                self._tree.unsaved.set()
                if self._tree.unsaved_bytes < _CAP_BYTES:
                    return
                self._saved.wait()
        self._owner.save()

    def _run(self) -> None:
        while True:
            self._tree.unsaved.wait()
            self._hurry.wait(_DELAY)
            self._hurry.clear()
            try:
                self._owner.save()
                failing = False
            except Exception:
                if not self._failing:
                    log.exception("cannot save workspace %s; trying again", self._owner.workspace.name)
                failing = True
            with self._saved:
                self._failing = failing
                self._saved.notify_all()
            if failing:
                time.sleep(_RETRY_DELAY)
