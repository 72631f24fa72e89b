import json

import pytest
from msgspec.structs import replace

from avfs_store.db.pacing import Pace
from avfs_store.history import calls
from avfs_store.history.calls import Call, Status
from avfs_store.maintenance.purge import Purge
from avfs_store.maintenance.redaction import Redactor


def masker_for(*versions):
    redactor = Redactor()
    for data in versions:
        redactor.learn(data)
    return redactor.masker()


@pytest.mark.parametrize("data", [b"KEY=hunter2-secret\n", b'\xef\xbb\xbf{\r\n "key": "hunter2-secret",\r\n}\r\n'])
def test_a_value_is_hidden_where_it_is_quoted_without_its_line(data):
    assert masker_for(data).text("using hunter2-secret now") == "using [purged] now"


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("KEY=hunter2-secret # staging", "hunter2-secret"),
        ("export KEY = 'hunter2 #secret' # it's old", "hunter2 #secret"),
        ('KEY="hunter2\\"secret\\tend"', 'hunter2"secret\tend'),
        ('KEY="first-line\\nsecond-line"', "second-line"),
        ('KEY="first-line\nsecond-line" # two', "second-line"),
        ("KEY=hunter2#secret;", "hunter2#secret;"),
        ("KEY=first-value # old\nKEY=second-value", "first-value"),
        ("key: hunter2-secret # yaml", "hunter2-secret"),
        ("KEY=`hunter2-secret` # for Node", "hunter2-secret"),
        ("KEY=hunter2-secret#for Node", "hunter2-secret"),
        ("KEY: hunter2-secret#for Node", "hunter2-secret"),
        ("KEY=`hunter2 #secret`# for Node", "hunter2 #secret"),
        ("KEY=`first-line\nsecond-line` # for Node", "second-line"),
        ('KEY="hunter2\\t\\"secret\\nfor Node"', 'hunter2\\t\\"secret'),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_value_is_hidden_as_dotenv_reads_it(line, value, encoding):
    data = f"# keys\n\nA=1\n{line}\n".replace("\n", "\r\n").encode(encoding)
    assert masker_for(data).text(f"using {value} now") == "using [purged] now"


def test_a_value_is_hidden_where_its_line_has_other_keys():
    masker = masker_for(b"LOGIN = {'user': 'bob', 'password': 'hunter2-secret', 'port': 1}")
    assert masker.text("password hunter2-secret") == "password [purged]"


@pytest.mark.parametrize("layout", [{}, {"separators": (",", ":")}, {"indent": 2}])
@pytest.mark.parametrize(
    ("value", "shown"),
    [
        ("hunter2-secret", "hunter2-secret"),
        ('hünter2"\\secret', 'hünter2"\\secret'),
        ("first-line\nsecond-line\n", "second-line"),
        ("\ud800\nsecond-line", "second-line"),
    ],
)
def test_a_value_in_json_is_hidden_as_a_program_reads_it(layout, value, shown):
    masker = masker_for(json.dumps({"user": "bob", "password": value, "port": 1}, **layout).encode())
    assert masker.text(f"password {shown} now") == "password [purged] now"


@pytest.mark.parametrize("password", ["hunter2%40secret", "hunter2@secret"])
@pytest.mark.parametrize("user", ["shop", ""])
def test_the_password_in_a_url_is_hidden_where_it_is_quoted_alone(user, password):
    masker = masker_for(f"DATABASE_URL=postgres://{user}:hunter2%40secret@db.example:5432/shop\n".encode())
    assert masker.text(f"password={password} host=db.example") == "password=[purged] host=db.example"


def test_short_or_repetitive_lines_are_not_hidden():
    assert masker_for(b"import\n----------\n").text("import ----------") == "import ----------"


def test_a_very_short_file_is_hidden_whole():
    assert masker_for(b"4711\n").text("pin 4711") == "pin [purged]"


def test_a_line_is_hidden_in_json_that_was_cut_short():
    assert masker_for("pass\twörd-1".encode()).text(json.dumps(["pass\twörd-1"])[:-1]) == '["[purged]"'


def test_a_purge_redacts_the_calls_that_quote_the_file(store):
    workspace = store.create("agent", store.build({b".env": b"KEY=hunter2-secret\n"}))
    head = store.pointer(workspace).head
    call = Call(1, "sh", Status.ERROR, 0, head, head, input='["hunter2-secret"]', error="bad hunter2-secret")
    with store.db.write() as txn:
        calls.put(txn, workspace.id, replace(call, output='{"text": "KEY=hunter2-secret"}'))
    Purge(store.db, [workspace], b".env", Pace()).execute()
    (call,) = calls.timeline(store.db, workspace.id)
    assert (call.input, call.output, call.error) == ('["[purged]"]', '{"text": "[purged]"}', "bad [purged]")
