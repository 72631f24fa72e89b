"""[remotes.NAME] in the config."""

from pathlib import Path

import msgspec
import pytest

from avfs_common.errors import FailedPrecondition, InvalidArgument
from avfs_daemon import config
from avfs_daemon.remotes.named_remotes import Resolved, name_of, resolve

FLEET = '[remotes.fleet]\nurl = "s3://bucket/top/"\n'


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "config.toml").write_text(text)
        return config.load(str(tmp_path / "config.toml"))

    return load


def test_a_name_gives_the_url_the_options_and_the_key(load, tmp_path):
    (tmp_path / "key").write_text("hush-hush-hush-hush\r\n")
    settings = load(
        f'{FLEET}Key-File = "{tmp_path}/key"\n[remotes.fleet.options]\n'
        'AWS_ACCESS_KEY_ID = "id"\nsecret-access-key = "hush"\nallow_http = true\ntimeout = 20\n'
    )
    options = {"access_key_id": "id", "secret_access_key": "hush", "allow_http": "true", "timeout": "20"}
    found = resolve(settings, "fleet")
    assert found == Resolved("s3://bucket/top", options, b"hush-hush-hush-hush", "fleet")
    assert name_of(settings, found.url) == "fleet"
    assert "hush" not in repr(settings) + repr(found)
    # A restart that fails goes back to the earlier settings in this form.
    assert msgspec.json.decode(msgspec.json.encode(settings), type=config.Config) == settings


def test_a_url_gets_nothing_from_the_config(load):
    assert resolve(load(FLEET + 'options.token = "hush"'), "s3://bucket/top") == Resolved("s3://bucket/top")


def test_a_remote_without_credentials_has_the_daemons_role_but_not_its_keys(load, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "stale")
    monkeypatch.setenv("AWS_ROLE_ARN", "machine")
    assert resolve(load(FLEET), "fleet").options["role_arn"] == "machine"
    for text in (FLEET, FLEET + 'profile = "work"'):
        assert "stale" not in str(resolve(load(text), "fleet").options)


def test_an_unknown_name_gets_a_suggestion(load):
    with pytest.raises(InvalidArgument, match="did you mean 'fleet'"):
        resolve(load(FLEET), "Flet")


def test_a_missing_key_file_stops_only_its_remote(load):
    settings = load(FLEET + 'key_file = "/no/such/key"')
    with pytest.raises(FailedPrecondition, match="fleet has no key: cannot read '/no/such/key'"):
        resolve(settings, "fleet")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (FLEET + "options = { secret_access_key = hush }", ":3: Invalid value"),
        (FLEET + 'options = "token=hush"', ":3: remotes.fleet.options has the wrong form"),
        (FLEET + 'options.token = ["hush"]', ":3: remotes.fleet.options has the wrong form"),
        (FLEET + 'key_file = "hush"', ":3: remotes.fleet.key_file is not an absolute path"),
        (FLEET + 'keyfile = "hush"', ":3: unknown setting 'remotes.fleet.keyfile'\nhint: did you mean 'key_file'"),
        (FLEET + 'profile = "p"\noptions.token = "hush"', ":3: remotes.fleet.profile is set beside"),
        (FLEET + '[remotes.b]\nurl = "s3://id:hush@bucket"', ":4: remotes.b.url is not the URL"),
        (FLEET + 'options.access_key_id = ""', ":3: remotes.fleet.options has only empty credentials"),
        (FLEET + "[remotes.b]", ":3: remotes.b.url is missing"),
        ('[remotes]\nurl = "s3://hush"', ":2: remotes.url is not a section"),
        ('[remotes."a/b"]', ":1: 'a/b' cannot be a name"),
        ('[remote.fleet]\nurl = "s3://hush"', ":1: unknown section 'remote'\nhint: did you mean 'remotes'"),
    ],
)
def test_a_mistake_names_its_line_and_repeats_no_secret(load, text, message):
    with pytest.raises(InvalidArgument, match=message) as raised:
        load(text)
    assert "hush" not in str(raised.value)


@pytest.mark.outside
def test_a_secret_in_the_config_shows_in_no_status_log_or_backup(daemon, tmp_path):
    path = Path(daemon.home.config)
    path.write_text(FLEET + 'options.secret_access_key = "hush"')
    daemon.client.create("ws", mount=False)
    daemon.run("daemon", "restart")
    path.write_text(FLEET + "options.secret_access_key = hush")
    refused = daemon.run("daemon", "restart", status=1).stderr
    daemon.run("backup", tmp_path / "backup")
    assert "config.toml:3" in refused
    assert "hush" not in refused + str(daemon.json("daemon status")) + daemon.log()
    saved = [file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()]
    assert saved and not any(b"hush" in data for data in saved)
