"""The runner's side of one command: its keeper, its deadline, and the output of what it leaves in the background."""

import os
import selectors
import socket
import struct
import time
from collections.abc import Callable
from contextlib import suppress

from avfs_common.masking import Masker
from avfs_common.sandboxes import messages
from avfs_common.sandboxes.messages import Message

GRACE_SECONDS = 2.0
"""How long processes have between SIGTERM and SIGKILL."""
KEPT_BYTES = 256 << 10
KILLED = 137

_CREDENTIALS = struct.Struct("iII")


class Job:
    """One keeper, from before it is given a command until the last process of that command has ended."""

    def __init__(self, init: socket.socket, selector: selectors.BaseSelector, masker: Masker) -> None:
        self._selector = selector
        self._masker = masker
        self._init = init
        self._keeper = self._fork_keeper()
        self._may_fork_again = True
        self.pid = 0
        self.alive = True
        self.call = 0
        self.started = 0.0
        self.running = False
        """Whether the command itself has started and not yet ended."""
        self.due: float | None = None
        """When `act_on_time` must be called, by the monotonic clock."""
        self.output = bytearray()
        self.has_outputs = False
        self.when_gone: list[Callable[[], object]] = []
        self._caller: socket.socket | None = None
        self._terminated = self._timed_out = False
        self._unsettled: dict[int, bytes] = {}

    def give_to(self, caller: socket.socket) -> None:
        """Ask for the keeper's greeting only now: one that was forked ahead may have been killed, and not yet ended."""
        self._caller = caller
        messages.send(self._keeper, {"do": "greet"})

    def start(self, request: Message, environment: dict[str, str], streams: list[int]) -> None:
        self.call, self.started = request["call"], time.time()
        order = {name: request[name] for name in ("command", "cwd", "terminal")}
        self.running = messages.send(self._keeper, order | {"env": environment}, streams)
        if not self.running:
            self._tell({"exit_code": KILLED, "timed_out": False, "cause": "its keeper was killed"})
        elif request["timeout"] is not None:
            self.due = time.monotonic() + request["timeout"]

    def send(self, number: int) -> None:
        if self.running:
            messages.send(self._keeper, {"do": "signal", "number": number})

    def terminate(self) -> None:
        """Send SIGTERM to the whole tree, and kill it if it is still there after the grace period."""
        if self.alive and not self._terminated:
            self._terminated, self.due = True, time.monotonic() + GRACE_SECONDS
            messages.send(self._keeper, {"do": "terminate"})

    def kill(self) -> None:
        self.due = None
        with suppress(OSError):  # Unlike a message, this gets through when the socket is full.
            self._keeper.shutdown(socket.SHUT_WR)

    def act_on_time(self) -> None:
        if self._terminated:
            self.kill()
        else:
            self._timed_out = True
            self.terminate()

    def lose_caller(self) -> None:
        self._caller = None
        if self.running or not self.started:
            self.kill()

    def adopt_outputs(self, outputs: list[int]) -> None:
        """Go on reading the command's output, so that its background processes neither block nor get SIGPIPE."""
        self.has_outputs = True
        for output in outputs:
            os.set_blocking(output, False)
            self._unsettled[output] = b""
            self._selector.register(output, selectors.EVENT_READ, lambda output=output: self._read(output))

    def forget(self) -> None:
        for output in list(self._unsettled):
            self._close(output)

    def _fork_keeper(self) -> socket.socket:
        ours, theirs = messages.pair()
        with theirs:
            ours.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
            ours.setblocking(False)
            messages.send(self._init, {"do": "keeper"}, [theirs.fileno()])
        self._selector.register(ours, selectors.EVENT_READ, self._hear)
        return ours

    def _read(self, output: int) -> None:
        try:
            data = os.read(output, 1 << 16)
        except BlockingIOError:
            return
        except OSError:  # A terminal that nobody has open any more.
            data = b""
        waiting = self._unsettled[output] + data
        cut = self._masker.settled(waiting) if data else len(waiting)
        self.output += self._masker.mask(waiting[:cut])
        del self.output[:-KEPT_BYTES]
        self._unsettled[output] = waiting[cut:]
        if not data:
            self._close(output)

    def _close(self, output: int) -> None:
        del self._unsettled[output]
        self._selector.unregister(output)
        os.close(output)

    def _hear(self) -> None:
        if not self.pid:
            with suppress(OSError, IndexError):
                greeting, extras, _, _ = self._keeper.recvmsg(1, socket.CMSG_SPACE(_CREDENTIALS.size))
                self.pid = _CREDENTIALS.unpack(extras[0][2])[0] if greeting else 0
            if self.pid:
                self._tell({"keeper": self.pid})
            elif self._caller and self._may_fork_again and not self._terminated:
                self._selector.unregister(self._keeper)
                self._keeper.close()
                self._keeper, self._may_fork_again = self._fork_keeper(), False
                self.give_to(self._caller)
            else:
                self._tell({"refused": "it cannot start another process"})
                self._end()
            return
        report, files = messages.receive(self._keeper)
        messages.close_all(files)
        if self.running:
            self.running = False
            self.due = self.due if self._terminated else None
            cause = None if report else "its keeper was killed"
            self._tell(
                {
                    "exit_code": report.get("exit_code", KILLED),
                    "timed_out": self._timed_out,
                    "cause": cause,
                    "alone": bool(report.get("alone")),
                }
            )
        if not report or report.get("alone"):
            self._end()

    def _end(self) -> None:
        self.alive, self.due = False, None
        self._selector.unregister(self._keeper)
        self._keeper.close()
        while self.when_gone:
            self.when_gone.pop()()

    def _tell(self, message: Message) -> None:
        if self._caller:
            messages.send(self._caller, message)
