"""One URL that names two remotes, and one remote that has two URLs."""

import pytest

import avfs
from tests.support.evicting import contents, fill, pushed
from tests.support.scripted_bucket import ScriptedBucket

KEY = "a key for these tests only"


@pytest.fixture
def url(tmp_path):
    return f"s3://bucket/{tmp_path.name}"


@pytest.fixture
def servers():
    with ScriptedBucket() as first, ScriptedBucket() as second:
        yield first, second


def signed(server, name):
    return server.options() | {"access_key_id": name}


def test_remotes_with_one_url_each_keep_their_own_login(client, other, servers, url):
    both = [client.create(name, mount=False) for name in ("one", "two")]
    for ws, server, key in zip(both, servers, (KEY, None), strict=True):
        ws.push(url, options=signed(server, ws.name), key=key)
    for ws, server, key in zip(both, servers, (KEY, None), strict=True):
        files = fill(ws)
        ws.push()
        ws.push(url)
        assert server.signers() == {ws.name} and (ws.remote().url, ws.remote().encrypted) == (url, bool(key))
        assert contents(other.pull(ws.name, url, options=server.options(), key=key, mount=False)) == files


def test_a_new_endpoint_is_lent_no_credentials(client, servers, url):
    client.create("ws", mount=False).push(url, options=servers[0].options())
    with pytest.raises(avfs.FailedPrecondition, match="no credentials"):
        client.list_bucket(url, options=dict.fromkeys(("endpoint", "metadata_endpoint"), servers[1].endpoint))
    assert not servers[1].seen


def test_a_remote_that_has_moved_to_another_endpoint_is_the_same_remote(client, servers, url):
    first, second = (client.create(name, mount=False) for name in ("one", "two"))
    for ws in (first, second):
        ws.push(url, options=servers[0].options(), key=KEY)
    servers[1].objects, servers[0].objects = servers[0].objects, {}
    first.push(url, options=servers[1].options())
    fill(second)
    assert second.push().head == client.list_bucket(url)[1].head and not servers[0].objects


@pytest.mark.outside
def test_a_profiles_endpoint_wins_over_the_remembered_one(client, servers, url, monkeypatch, tmp_path):
    keys = "aws_access_key_id = work\naws_secret_access_key = dummy"
    (tmp_path / "config").write_text(f"[profile work]\n{keys}\nendpoint_url = {servers[1].endpoint}\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("https_proxy", servers[0].endpoint)  # Even with no endpoint, a request stays on loopback.
    client.create("one", mount=False).push(url, options=servers[0].options())
    client.create("two", mount=False).push(url, options={"profile": "work"})
    assert [server.signers() for server in servers] == [{"tester"}, {"work"}]


def test_a_second_url_of_a_remote_does_not_cost_a_host_its_pins(client, other, folder, tmp_path):
    ws, files = pushed(client, folder)
    client.evict()
    (tmp_path / "link").symlink_to(tmp_path / "remote")
    other.create("template", mount=False).push(folder.url)
    client.pull("template", f"file://{tmp_path}/link", lazy=True, mount=False)
    other.delete_from_bucket(folder.url, "ws")
    other.gc_bucket(folder.url, grace=0)
    assert contents(ws) == files


def test_each_remote_of_one_url_keeps_what_the_host_has_evicted(client, other, servers, url):
    held = []
    for name, server in zip(("one", "two"), servers, strict=True):
        ws = client.create(name, mount=False)
        held.append((ws, fill(ws)))
        ws.push(url, options=server.options())
    assert not client.evict().skipped
    for (ws, files), server in zip(held, servers, strict=True):
        other.delete_from_bucket(url, ws.name, options=server.options())
        other.gc_bucket(url, grace=0, options=server.options())
        assert contents(ws) == files
