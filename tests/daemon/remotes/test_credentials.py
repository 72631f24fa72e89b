"""Whose settings and credentials reach a remote."""

import hashlib
import json
import time
from datetime import UTC, datetime, timedelta

import pytest

import avfs
from avfs._api.remote_access import access
from avfs_daemon.remotes.storage import Meter, Storage
from tests.support.daemons import wait_until
from tests.support.scripted_bucket import ScriptedBucket, error

URL = "s3://bucket/top"


@pytest.fixture
def bucket():
    with ScriptedBucket() as running:
        yield running


@pytest.fixture
def aws_config(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    return tmp_path / "config"


def reached(**options):
    """The storage that the daemon opens for this process's request."""
    return Storage(URL, access(URL, None, options, None).options, Meter())


def keys(name):
    return f"aws_access_key_id = {name}\naws_secret_access_key = dummy\n"


def test_the_shell_that_started_the_daemon_lends_nothing(daemon, bucket):
    with ScriptedBucket() as stale:
        variables = ("AWS_ENDPOINT_URL_S3", "AWS_PROXY_URL", "HTTP_PROXY", "all_proxy")
        lent = {"AWS_SESSION_TOKEN": "stale", "AWS_REQUEST_PAYER": "true"}
        daemon.run("daemon", "start", env=dict.fromkeys(variables, stale.endpoint) | lent | {"no_proxy": "x.invalid"})
        ws = daemon.client.create("ws", mount=False)
        ws.push(URL, options=bucket.options())
        assert not stale.seen
    assert not any(headers["x-amz-security-token"] or headers["x-amz-request-payer"] for _, _, headers in bucket.seen)


@pytest.mark.parametrize(
    ("scheme", "variable", "value"),
    [("gs", "GOOGLE_SERVICE_ACCOUNT", "/no/such/file"), ("az", "AZURE_STORAGE_TOKEN", "stale")],
)
def test_the_variables_of_other_providers_are_ignored_too(bucket, monkeypatch, scheme, variable, value):
    monkeypatch.setenv(variable, value)
    Storage(f"{scheme}://bucket/top", bucket.options(scheme), Meter()).put("a", b"1")
    assert "stale" not in str(bucket.seen[0][2])


@pytest.mark.parametrize("excluded", ["", "127.0.0.1"])
def test_the_callers_proxy_is_used(bucket, monkeypatch, excluded):
    with ScriptedBucket() as proxy:
        monkeypatch.setenv("http_proxy", proxy.endpoint)
        monkeypatch.setenv("no_proxy", excluded or "x.invalid")
        reached(**bucket.options()).put("a", b"1")
        assert (len(proxy.seen), len(bucket.seen)) == ((0, 1) if excluded else (1, 0))


def test_an_option_wins_over_a_variable_under_any_of_its_names(monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", "http://127.0.0.1:1")
    options = access(URL, None, {"AWS_ENDPOINT_URL": "http://127.0.0.1:2"}, None).options
    assert [value for value in options.values() if "127" in value] == ["http://127.0.0.1:2"]


def test_a_name_carries_nothing_of_the_callers(monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "mine")
    assert not access("s3", None, None, None).options


def test_the_callers_container_role_is_used(bucket, monkeypatch, tmp_path):
    (tmp_path / "token").write_text("dummy")
    role = {"AccessKeyId": "role", "SecretAccessKey": "dummy", "Token": "t", "Expiration": "2100-01-01T00:00:00Z"}
    with ScriptedBucket() as agent:
        agent.answer_next((200, json.dumps(role).encode()))
        monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", agent.endpoint)
        monkeypatch.setenv("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", str(tmp_path / "token"))
        reached(endpoint=bucket.endpoint, metadata_endpoint=agent.endpoint).put("a", b"1")
    assert bucket.signers() == {"role"}


def test_no_credentials_are_a_quick_error(bucket):
    with pytest.raises(avfs.FailedPrecondition, match="no credentials"):
        reached(endpoint=bucket.endpoint, metadata_endpoint=bucket.endpoint)


def test_a_profile_gives_keys_region_and_endpoint(bucket, aws_config, monkeypatch):
    aws_config.write_text(f"[profile work]\n{keys('work')}region = eu-north-1\nendpoint_url = {bucket.endpoint}\n")
    monkeypatch.setenv("AWS_PROFILE", "work")
    options = access(URL, None, None, None).options
    # A proxy keeps the request on loopback even if the profile's endpoint were missed.
    Storage(URL, {**options, "proxy_url": bucket.endpoint}, Meter()).put("a", b"1")
    [(_, path, headers)] = bucket.seen
    assert path.startswith(bucket.endpoint) and "=work/" in headers["Authorization"]
    assert "/eu-north-1/" in headers["Authorization"]


@pytest.mark.outside
def test_the_default_profile_does_not_displace_remembered_keys(client, bucket, aws_config):
    aws_config.write_text(f"[default]\n{keys('default')}")
    ws = client.create("ws", mount=False)
    for options, signer in [({"endpoint": bucket.endpoint}, "default"), (bucket.options(), "tester"), ({}, "tester")]:
        bucket.seen.clear()
        ws.push(URL, options=options)
        assert bucket.signers() == {signer}


@pytest.mark.outside
def test_a_refusal_has_the_profile_read_again(bucket, aws_config):
    bucket.script = lambda request: None if "=new/" in request.headers["Authorization"] else error(403)
    aws_config.write_text(f"[profile work]\n{keys('old')}")
    with pytest.raises(avfs.FailedPrecondition, match="refuses access"):
        reached(endpoint=bucket.endpoint, profile="work").put("a", b"1")
    aws_config.write_text(f"[profile work]\n{keys('new')}")
    reached(endpoint=bucket.endpoint, profile="work").put("a", b"1")
    assert bucket.objects


@pytest.mark.outside
@pytest.mark.parametrize(
    ("text", "message"), [("", "could not be found"), ("[profile work]\ncredential_process = false", "custom-process")]
)
def test_a_profile_that_does_not_work_is_named(bucket, aws_config, text, message):
    aws_config.write_text(text)
    with pytest.raises(avfs.FailedPrecondition, match=f"profile 'work'.*{message}"):
        reached(endpoint=bucket.endpoint, profile="work")


@pytest.mark.outside
def test_automatic_pushes_renew_the_credentials_of_an_sso_session(client, bucket, aws_config, monkeypatch, tmp_path):
    def issue(request):
        role = {"accessKeyId": f"sso{len(portal.seen)}", "secretAccessKey": "dummy", "sessionToken": "t"}
        return 200, json.dumps({"roleCredentials": role | {"expiration": int(time.time() + 4) * 1000}}).encode()

    aws_config.write_text(
        "[profile work]\nsso_session = firm\nsso_account_id = 1\nsso_role_name = dev\n"
        "[sso-session firm]\nsso_region = us-east-1\nsso_start_url = https://sso.invalid\n"
    )
    ws = client.create("ws", mount=False)
    options = {"endpoint": bucket.endpoint, "profile": "work"}
    with ScriptedBucket() as portal:
        portal.script = issue
        monkeypatch.setenv("AWS_ENDPOINT_URL_SSO", portal.endpoint)
        monkeypatch.setenv("AWS_ENDPOINT_URL_SSO_OIDC", portal.endpoint)
        with pytest.raises(avfs.FailedPrecondition, match="aws sso login"):
            ws.push(URL, options=options)
        (cache := tmp_path / ".aws/sso/cache").mkdir(parents=True)
        login = {"accessToken": "dummy", "expiresAt": (datetime.now(UTC) + timedelta(hours=8)).isoformat()}
        (cache / f"{hashlib.sha1(b'firm').hexdigest()}.json").write_text(json.dumps(login))
        ws.push(URL, options=options, auto=True)
        first = bucket.signers()

        def pushes_with_another_key():
            ws.write("f", str(time.time()))
            ws.snapshot()
            wait_until(lambda: ws.remote().up_to_date)
            return bucket.signers() - first

        assert wait_until(pushes_with_another_key)
        ws.forget_remote()
