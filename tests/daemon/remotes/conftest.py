"""Two hosts, and a remote of each kind."""

import os
from dataclasses import dataclass

import pytest

from tests.support.daemons import Daemon
from tests.support.s3 import Proxy, seaweedfs


@dataclass
class Place:
    url: str
    options: dict


@pytest.fixture(autouse=True)
def _no_credentials_of_the_user(monkeypatch):
    for variable in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(variable)
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture(scope="session")
def _s3_port(tmp_path_factory):
    with seaweedfs(tmp_path_factory.mktemp("s3")) as port:
        yield port


@pytest.fixture
def proxy(_s3_port):
    with Proxy(_s3_port) as running:
        yield running


@pytest.fixture
def s3(proxy):
    return Place(f"s3://bucket/{os.urandom(6).hex()}", proxy.options)


@pytest.fixture
def folder(tmp_path):
    return Place(f"file://{tmp_path}/remote", {})


@pytest.fixture(params=["folder", "s3"])
def place(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def _second_daemon():
    with Daemon() as running:
        yield running


@pytest.fixture
def other(_second_daemon):
    """A client of a second host."""
    yield _second_daemon.client
    _second_daemon.check_and_empty()
