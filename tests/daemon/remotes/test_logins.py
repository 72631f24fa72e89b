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


def tag_of(ws):
    return next(event.detail for event in ws.events() if event.kind == "push").partition("#")[2]


def test_a_tag_never_leads_to_another_remote(client, servers, url):
    for name, server in zip(("one", "two"), servers, strict=True):
        (ws := client.create(name, mount=False)).push(url, options=server.options(), remote_name="ws")
    tag, before = tag_of(ws), dict(servers[0].objects)
    for wrong, options in ((f"{url}#{tag}", servers[0].options()), (f"{url}#00000000", {})):
        with pytest.raises(avfs.InvalidArgument, match="tag"):
            client.delete_from_bucket(wrong, "ws", options=options)
    assert client.list_bucket(f"{url}/#{tag}")[0].head == ws.head and servers[0].objects == before


def test_a_push_with_a_tag_starts_a_wiped_remote_afresh(client, servers, url):
    for name, server in zip(("one", "two"), servers, strict=True):
        (ws := client.create(name, mount=False)).push(url, options=server.options())
    servers[1].objects.clear()
    ws.push(f"{url}#{tag_of(ws)}")
    assert [each.name for each in client.list_bucket(url, options=servers[1].options())] == ["two"]


def test_a_url_that_only_looks_tagged_makes_no_remote(client, folder, tmp_path):
    with pytest.raises(avfs.InvalidArgument, match="tag"):
        client.create("ws", mount=False).push(f"{folder.url}#20240101")
    assert not (tmp_path / "remote").exists()


def test_a_merge_that_names_no_endpoint_goes_to_the_workspaces_own(client, other, servers, url):
    for name, server in zip(("one", "two"), servers, strict=True):
        (ws := client.create(name, mount=False)).push(url, options=server.options())
    files = fill(fork := other.fork_remote("two", "fork", url, options=servers[1].options(), mount=False))
    fork.push()
    ws.merge_remote("fork", url)
    assert contents(ws) == files
