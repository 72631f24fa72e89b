"""Secrets: who gets them, where they are masked, and what refuses to carry them."""

import base64
import json
import logging
import os
import random
from pathlib import Path

import pytest

import avfs
from avfs_common.masking import Masker
from avfs_daemon.system import logs

VALUE = 'sk-l1ve/"9f\\8é7d6c5b4a'
MASK = "[secret:API_KEY]"


@pytest.fixture(autouse=True)
def _secret(client):
    client.set_secret("API_KEY", VALUE)
    yield
    for secret in client.secrets():
        client.delete_secret(secret.name)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_piped_value_reaches_only_the_command_that_asks(shared, ws, encoding):
    shared.run("secret", "set", "TOKEN", input="piped-value-1\r\n".encode(encoding))
    assert [row["name"] for row in shared.json("secret list")] == ["API_KEY", "TOKEN"]
    script = 'printf %s "$TOKEN" | base64; echo "$TOKEN ${API_KEY:-unset}"'
    done = shared.run("run", "ws", "--secret", "TOKEN", "--", "sh", "-c", script)
    assert done.stdout == f"{base64.b64encode(b'piped-value-1').decode()}\n[secret:TOKEN] unset\n"
    assert [event.detail for event in ws.events() if event.kind == "secret-use"] == ["TOKEN"]


def test_a_deleted_secret_cannot_be_used(shared, ws):
    shared.run("secret", "delete", "API_KEY")
    with pytest.raises(avfs.NotFound, match="no secret API_KEY"):
        ws.run("true", secrets=["API_KEY"])


@pytest.mark.parametrize("words", [["TOKEN", "on-the-line"], ["TOKEN=on-the-line"]])
def test_a_value_on_the_command_line_is_refused_and_not_repeated(shared, words):
    assert "on-the-line" not in shared.run("secret", "set", *words, status=2).stderr


@pytest.mark.parametrize(("name", "value"), [("9X", VALUE), ("A B", VALUE), ("X", "short"), ("X", "with a\0nul")])
def test_what_cannot_be_a_variable_or_be_masked_is_refused(client, name, value):
    with pytest.raises(avfs.InvalidArgument):
        client.set_secret(name, value)


def test_no_record_and_no_byte_of_the_store_holds_the_value(shared, client, ws):
    client.set_secret("PIN", "4815162342108", request_id="pin")
    result = ws.run('printf %s "${API_KEY:0:9}"; sleep 0.05; echo "${API_KEY:9}"', secrets=["API_KEY"])
    assert result.stdout == f"{MASK}\n".encode()
    with ws.call("http", {"key": VALUE, "body": json.dumps({"key": VALUE})}, request_id="once") as call:
        call.output, call.error = {"pin": 4815162342108}, f"refused {VALUE}"
    assert call.record.input == {"key": MASK, "body": f'{{"key": "{MASK}"}}'}
    assert (call.record.output, call.record.error) == ('{"pin":[secret:PIN]}', f"refused {MASK}")
    ws.write("a", "1")
    ws.snapshot(f"with {VALUE}")
    assert ws.log()[0].message == f"with {MASK}"
    stored = Path(shared.home.store, "data.mdb").read_bytes()
    assert b"7d6c5b4a" not in stored
    assert b"4815162342108" not in stored


def test_the_cut_in_a_long_output_leaves_no_part_of_a_value(client, ws):
    client.set_secret("TOKEN", "token-0123456789")
    ws.run("printf '%30000s token-%s%16376s' start 0123456789 end")
    assert ws.timeline()[0].output["stdout"].split() == ["[secret:TOKEN]", "end"]


def test_only_the_daemons_user_can_read_the_key(shared):
    assert os.stat(shared.home.secrets_key).st_mode & 0o777 == 0o600


def test_a_value_in_a_files_name_is_masked_in_events(client, ws):
    client.set_secret("PIN", "4815162342108")
    (ws.path / "pin-4815162342108").touch()
    ws.snapshot()
    assert {event.path for event in ws.events() if "pin" in str(event.path)} == {"pin-[secret:PIN]"}


def test_a_value_in_a_files_name_is_masked_in_the_exported_audit_log(client, ws, tmp_path):
    client.set_secret("PIN", "4815162342108")
    (ws.path / "pin-4815162342108").touch()
    ws.snapshot()
    exported = ws.export(tmp_path / "log.sqlite").path.read_bytes()
    assert b"addedpin-[secret:PIN]" in exported and b"4815162342108" not in exported


def test_the_audit_log_is_searched_whole_when_an_old_revision_is_exported(shared, client, ws, tmp_path):
    ws.snapshot(name="old")
    ws.write("file", b"")
    ws.snapshot("use 2718281828459")
    client.set_secret("PIN", "2718281828459")
    assert "holds the secret PIN" in shared.run("export", "ws@old", "--to", tmp_path / "log.sqlite", status=1).stderr


def test_the_log_is_masked(monkeypatch, capfd):
    monkeypatch.setattr(logs, "mask", Masker({"API_KEY": VALUE.encode()}).text)
    logs._Handler(logs.Settings()).emit(logging.makeLogRecord({"msg": f"failed: {VALUE}", "path": VALUE}))
    assert capfd.readouterr().err.endswith(f"failed: {MASK} path={MASK}\n")


def test_a_stream_is_masked_alike_however_it_is_split():
    chance, masker = random.Random(1), Masker({"A": b"abababab", "B": b"ababababcc", "C": b"ccabccabc"})
    for _ in range(500):
        whole = b"".join(chance.choices([b"ab", b"abababab", b"cc", b"c", b"ccabccabc", b" "], k=12))
        shown, held, rest = b"", b"", whole
        while rest:
            size = chance.randint(1, 9)
            held, rest = held + rest[:size], rest[size:]
            cut = masker.settled(held)
            shown, held = shown + masker.mask(held[:cut]), held[cut:]
        assert shown + masker.mask(held) == masker.mask(whole)
        assert masker.find(shown) is None


def test_a_snapshot_warns_once_with_the_path(shared, ws):
    (ws.path / "big").write_bytes(random.Random(2).randbytes(3 << 20) + VALUE.encode()[:9])
    ws.snapshot()
    assert ws.notices == ()
    with open(ws.path / "big", "ab") as file:
        file.write(VALUE.encode()[9:])
    assert "'big' holds the secret API_KEY" in shared.run("snapshot", "ws").stderr
    ws.run('echo "KEY=$API_KEY" > .env', secrets=["API_KEY"])
    assert [notice.split(",")[0] for notice in ws.notices] == ["'.env' holds the secret API_KEY"]
    assert [event.path for event in ws.events() if event.kind == "secret-found"] == ["big", ".env"]


def test_a_snapshot_warns_once_of_a_secret_in_a_key_or_its_name(ws):
    ws.kv_set("auth/token", {"value": VALUE})
    ws.kv_set(f"seen/{VALUE}", True)
    ws.snapshot()
    assert [notice.split(",")[0] for notice in ws.notices] == [
        "the key 'auth/token' holds the secret API_KEY",
        f"the key 'seen/{MASK}' holds the secret API_KEY",
    ]
    ws.kv_set("other", 1)
    ws.snapshot()
    assert ws.notices == ()


@pytest.mark.parametrize(("key", "value"), [("token", VALUE), (VALUE, 1)])
def test_a_secret_in_a_key_or_its_name_does_not_leave(ws, tmp_path, key, value):
    ws.kv_set("first", 1)
    ws.kv_set(key, value)
    for leave in (lambda: ws.export(tmp_path / "x.avfs"), lambda: ws.push(f"file://{tmp_path}/remote")):
        with pytest.raises(avfs.FailedPrecondition, match=r"the key .* holds the secret API_KEY"):
            leave()


@pytest.mark.parametrize("target", ["folder", "x.tar.gz", "x.zip", "x.bundle", "x.avfs"])
def test_every_export_refuses_a_secret_unless_told_otherwise(ws, tmp_path, target):
    ws.write("conf/app.json", json.dumps({"key": VALUE}))
    with pytest.raises(avfs.FailedPrecondition, match=r"'conf/app.json' .* holds the secret API_KEY"):
        ws.export(tmp_path / target)
    assert not os.listdir(tmp_path)
    assert ws.export(tmp_path / target, allow_secrets=True).path.exists()


def test_a_secret_in_old_history_stops_what_carries_history_until_it_is_purged(client, ws, tmp_path):
    ws.write(".env", f"KEY={VALUE}\n")
    ws.snapshot()
    (ws.path / ".env").unlink()
    ws.export(tmp_path / "x.tar")
    for leave in (lambda: ws.export(tmp_path / "x.bundle"), lambda: ws.push(f"file://{tmp_path}/remote")):
        with pytest.raises(avfs.FailedPrecondition, match=r"'\.env' in commit"):
            leave()
    client.purge("ws", ".env")
    assert ws.push(f"file://{tmp_path}/remote").head == ws.head


def test_a_push_that_was_allowed_does_not_let_the_next_secret_through(shared, ws, tmp_path):
    ws.write(".env", VALUE)
    shared.run("push", "ws", f"file://{tmp_path}/remote", "--allow-secrets")
    ws.write("notes", "harmless")
    ws.push()
    ws.kv_set("key", VALUE)
    with pytest.raises(avfs.FailedPrecondition, match="holds the secret API_KEY"):
        ws.push()


def test_a_call_from_before_the_secret_was_set_does_not_leave(client, ws, tmp_path):
    ws.end_call(ws.begin_call("curl", "Bearer later-a-secret"))
    client.set_secret("LATE", "later-a-secret")
    for target in ("x.sqlite", "x.avfs", "x.bundle"):
        with pytest.raises(avfs.FailedPrecondition, match="call 1 holds the secret LATE"):
            ws.export(tmp_path / target)
    with pytest.raises(avfs.FailedPrecondition, match="holds the secret LATE"):
        ws.push(f"file://{tmp_path}/remote")


def test_a_secret_in_an_external_id_or_an_attributes_name_does_not_leave(client, tmp_path):
    ws = client.create("ws", xattrs=True)
    ws.begin_call("tool", external_id=VALUE)
    with pytest.raises(avfs.FailedPrecondition, match="call 1 holds the secret"):
        ws.export(tmp_path / "log.sqlite")
    (ws.path / "file").touch()
    os.setxattr(ws.path / "file", f"user.{VALUE}", b"")
    with pytest.raises(avfs.FailedPrecondition, match="'file' in ws holds the secret"):
        ws.export(tmp_path / "files.tar")


def test_a_token_uses_only_what_was_granted_and_changes_nothing(shared, client, ws):
    client.set_secret("GRANTED", "granted-value", grants=["ws"])
    ws.fork("child")
    client.create("stranger")

    def connect(name, **options):
        return avfs.connect(home=shared.folder, token=client.create_token(name, **options).secret)

    with connect("child") as child, connect("ws", read_only=True) as reader, connect("stranger") as stranger:
        assert [secret.name for secret in child.secrets()] == ["GRANTED"]
        assert reader.secrets() == stranger.secrets() == []
        assert child.workspace("child").run("echo ${#GRANTED}", secrets=["GRANTED"]).stdout == b"13\n"
        for refusal, attempt in [
            (avfs.NotFound, lambda: child.workspace("child").run("true", secrets=["API_KEY"])),
            (avfs.NotFound, lambda: stranger.workspace("stranger").run("true", secrets=["GRANTED"])),
            (avfs.PermissionDenied, lambda: reader.workspace("ws").run("true", secrets=["GRANTED"])),
            (avfs.PermissionDenied, lambda: child.set_secret("GRANTED", "another-value")),
            (avfs.PermissionDenied, lambda: child.delete_secret("GRANTED")),
        ]:
            with pytest.raises(refusal):
                attempt()
    for token in client.tokens():
        client.revoke_token(token.id)


def test_without_its_key_work_is_saved_but_nothing_leaves_unchecked(daemon, tmp_path):
    daemon.client.set_secret("API_KEY", VALUE)
    ws = daemon.client.create("ws", mount=False)
    daemon.stop()
    os.rename(daemon.home.secrets_key, tmp_path / "key")
    ws.write("a", "1")
    ws.snapshot()
    with pytest.raises(avfs.FailedPrecondition, match=r"secrets\.key"):
        ws.export(tmp_path / "x.tar")
    os.rename(tmp_path / "key", daemon.home.secrets_key)
    assert ws.begin_call("tool", VALUE).input == MASK
