"""Waiting for mapped pages that the kernel has begun to write back, as after `munmap`.

Before Linux 6.16 the kernel queues a copy of such a page and calls it clean, so an invalidation does not wait for it.
Closing a descriptor of the file would, but a worker may not open the files of a mount that is another user's. So this
watches the requests. The kernel hands them over in order, except that it holds back *background* requests (write-back,
read-ahead, release) while 12 of them are unanswered, and adds the next as each is answered.
"""

import mmap
import re
import time
from collections import Counter
from collections.abc import Callable

from avfs_daemon.fuse.pyfuse3_patches import FuseDevice
from avfs_daemon.fuse.request_loop import between_requests

_BACKGROUND_SLOTS = 12
# A busy mount's queue is never empty. It has one request for each waiting thread, so this many go through all of it.
_QUIET_REQUESTS = 512
# A mount gets a hundredth of the kernel's allowance of dirty pages, which comes to this at 128 GiB of memory.
_MAX_FILE_BYTES = 256 << 20
_POLL_SECONDS = 0.0005


def kernel_copies_pages(release: str) -> bool:
    return [int(part) for part in re.findall(r"\d+", release)[:2]] < [6, 16]


class WriteBacklog:
    """The adapter reports to this, with `between_requests` held, and one other thread at a time waits on it."""

    def __init__(self, device: FuseDevice, mappable_sizes: Callable[[], dict[int, int]]) -> None:
        self._device = device
        self._mappable_sizes = mappable_sizes
        self._sizes: dict[int, int] = {}
        self._counted = self._quiet = 0
        self.expected: dict[int, int] = {}
        """During a wait, the most bytes that can still be under way, by handle."""
        self.releases = 0
        self.suspended: Counter[str] = Counter()
        """How many requests of each kind have been read, and wait for room or for a remote."""
        self.loop_has_ended = False

    def wait(self) -> None:
        """Return once the write-back that began before this call has arrived. Hold no lock that a request needs."""
        sizes = self._mappable_sizes()
        with between_requests:
            # A page can be under way twice.
            self.expected = {handle: min(2 * size, _MAX_FILE_BYTES) for handle, size in sizes.items()}
            self._sizes = sizes
            self._restart_count()
        while not self._has_arrived():
            time.sleep(_POLL_SECONDS)
        self.expected = {}

    def note_write(self, handle: int, offset: int, length: int) -> None:
        """Call during a wait. pyfuse3 does not say whether a write is write-back, so any that might be one counts."""
        expected = self.expected
        if expected.get(handle, 0) > 0 and offset % mmap.PAGESIZE == 0 and offset + length <= self._sizes[handle]:
            expected[handle] -= max(length, mmap.PAGESIZE)
            self._restart_count()

    def _has_arrived(self) -> bool:
        with between_requests:
            if self.loop_has_ended or not any(self._sizes.values()):
                return True
            earlier, self._counted = self._counted, self._foreground_requests()
            if self.suspended["write"] or self.suspended["read"] >= _BACKGROUND_SLOTS:
                return False
            self._quiet += self._counted - earlier
            return self._quiet >= _QUIET_REQUESTS or not self._device.has_requests()

    def _restart_count(self) -> None:
        self._counted, self._quiet = self._foreground_requests(), 0

    def _foreground_requests(self) -> int:
        """A program that exits can leave any number of releases ahead of a write, so they show no progress."""
        return self._device.requests_read - self.releases
