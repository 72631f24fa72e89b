"""Fixtures for tests that need a daemon. It is the real one, with real mounts."""

import os
import signal

import pytest

from tests.daemons import Daemon


@pytest.fixture(autouse=True, scope="session")
def _no_other_daemon():
    for variable in ("AVFS_HOME", "AVFS_ADDRESS", "AVFS_TOKEN"):
        os.environ.pop(variable, None)


@pytest.fixture(autouse=True, scope="session")
def _signals_as_in_a_terminal():
    """`nohup` and a script's `&` ignore these. A child inherits that, but does not inherit a handler."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture
def daemon():
    """A home of this test's own, for tests that stop, kill or measure the daemon. The first command starts it."""
    with Daemon() as running:
        yield running


@pytest.fixture(scope="session")
def _session_daemon():
    with Daemon() as running:
        yield running


@pytest.fixture
def shared(_session_daemon):
    """A daemon that tests share, which saves a second each. Afterwards its store is checked and emptied."""
    yield _session_daemon
    _session_daemon.check_and_empty()


@pytest.fixture
def client(shared):
    return shared.client


@pytest.fixture
def ws(client):
    """An empty workspace named `ws`, mounted."""
    return client.create("ws")
