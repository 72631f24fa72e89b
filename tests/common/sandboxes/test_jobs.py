"""How a runner gets a living keeper for a caller. The test plays the init and the keepers, to choose when they die."""

import os
import selectors
import socket
from contextlib import ExitStack

import pytest

from avfs_common.masking import Masker
from avfs_common.sandboxes import messages
from avfs_common.sandboxes.jobs import Job


@pytest.mark.parametrize(
    ("second_lives", "answer"),
    [(True, {"keeper": os.getpid()}), (False, {"refused": "it cannot start another process"})],
)
def test_a_keeper_that_dies_as_it_is_handed_out_is_replaced_once(second_lives, answer):
    with ExitStack() as stack:
        to_init, init, to_caller, caller = map(stack.enter_context, (*messages.pair(), *messages.pair()))
        selector = stack.enter_context(selectors.DefaultSelector())
        init.setblocking(False)
        caller.setblocking(False)
        Job(to_init, selector, Masker({})).give_to(to_caller)
        for lives in (False, second_lives):
            with socket.socket(fileno=messages.receive(init)[1][0]) as keeper:
                if lives:
                    assert messages.receive(keeper)[0] == {"do": "greet"}
                    keeper.send(b"!")
            ((key, _),) = selector.select(0)
            key.data()
        stack.enter_context(key.fileobj)
        assert messages.receive(caller)[0] == answer
