import json
import shlex
import shutil
import subprocess
from urllib.parse import quote

import pytest

from avfs_common.masking import Masker, PhraseMasker

SECRET = 'a/b"c é<d>'
MASKER = Masker({"KEY": SECRET.encode()})


@pytest.mark.parametrize(
    "form", [SECRET, quote(SECRET, safe=""), json.dumps(SECRET)[1:-1], json.dumps(json.dumps(SECRET))[3:-3]]
)
def test_a_secret_is_replaced_in_each_of_its_usual_forms(form):
    assert MASKER.text(f"x {form} y") == "x [secret:KEY] y"


def test_the_placeholder_can_be_chosen():
    assert Masker({"KEY": b"hunter2"}, placeholder="[secret]").text("hunter2") == "[secret]"


def test_no_part_of_overlapping_secrets_remains():
    assert Masker({"A": b"abcd12", "B": b"12wxyz"}).mask(b"abcd12wxyz") == b"[secret:A][secret:B]"


def test_json_is_masked_however_its_strings_are_escaped():
    escaped = "".join(f"\\u{ord(char):04x}" for char in SECRET)
    assert json.loads(MASKER.json_text(f'["{escaped}"]')) == ["[secret:KEY]"]


def test_json_stays_json_when_the_secret_is_a_number():
    assert json.loads(Masker({"PIN": b"123456"}).json_text("[123456]")) == "[[secret:PIN]]"


def test_a_stream_holds_back_only_what_may_start_a_secret():
    assert [Masker({"KEY": b"hunter2"}).settled(data) for data in (b"say hunt", b"say hint")] == [4, 8]


@pytest.mark.parametrize("count", [3, 5000])
def test_each_of_few_or_many_phrases_is_found(count):
    phrases = [f"{number:04}-phrase" for number in range(count)]
    assert PhraseMasker(phrases, "X").text(" ".join(phrases) + " 0001-other") == "X " * count + "0001-other"


def test_a_phrase_is_masked_in_json_that_is_nested_in_a_string():
    text = json.dumps({"output": '["\\u0068unter2"]'})
    assert json.loads(PhraseMasker(["hunter2"], "X").json_text(text)) == {"output": '["X"]'}


def test_masking_a_phrase_leaves_the_numbers_of_json_as_written():
    numbers = "1e999,1.10," + "9" * 5000
    assert PhraseMasker(["hunter2"], "X").json_text(f'[{numbers},"hunter2"]') == f'[{numbers},"X"]'


def test_text_that_only_starts_like_json_is_masked_as_text():
    assert PhraseMasker(["hunter2"], "X").json_text("[note] hunter2") == "[note] X"


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (" token-0123 \r\n", "token-0123"),
        ("\ufefftoken-0123\u00a0", "token-0123"),
        ('"token-0123"\n', "token-0123"),
        ("one-line\r\ntwo-line\r\n", "one-line\ntwo-line"),
        ("one-line\n  two-line\n", "one-line two-line"),
        ("one-line\n  two-line\n", "one-line   two-line"),
        ("one-line \n  two-line\n", "one-line\ntwo-line"),
        ("one-line\\ntwo-line\\n", "one-line\ntwo-line"),
        ("one line\ntwo line\n", "one linetwo line"),
        ("pass/word 0123\n", "pass%2Fword+0123"),
        ('pass"word-0123\n', 'pass\\"word-0123'),
    ],
)
def test_a_secret_is_replaced_after_a_program_has_trimmed_it(value, shown):
    assert Masker({"KEY": value.encode()}).text(f"<{shown}>") == "<[secret:KEY]>"


@pytest.mark.parametrize(
    "value",
    [
        "first-half\r\nsecond-half\r\n",
        "first's \"$half` a\\b/c+d(!) é second",
        "first's\té\x1b\x7f\nsecond",
        "first=~#second",
    ],
)
@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
def test_a_secret_is_replaced_in_what_bash_and_coreutils_print(value, locale):
    script = r"""
        echo $KEY; echo "$KEY" | tr -d "\n"; export -p; echo "${KEY@Q}"
        printf "%q\n" "$KEY" "Bearer $KEY" $'\n'"$KEY"
        cat -- "$KEY"; mkdir -- "/dev/null/$KEY"
        set -x; : "$KEY"
    """
    environment = {"KEY": value, "LC_ALL": locale}
    printed = subprocess.check_output(["bash", "-c", script], env=environment, stderr=subprocess.STDOUT)
    masked = Masker({"KEY": value.encode()}).mask(printed)
    assert b"[secret:KEY]" in masked and b"first" not in masked and b"second" not in masked


@pytest.mark.parametrize(
    "shown",
    [
        quote,
        repr,
        shlex.quote,
        lambda value: repr(value.encode()),
        lambda value: repr(json.dumps(value)[1:-1]),
        lambda _: "first%27s+%22a%2Fb%2Bc%22%28%21%29%C3%A9second",  # from URLSearchParams
        lambda _: "first's%20%22a%2Fb%2Bc%22(!)%C3%A9second",  # from encodeURIComponent
        lambda _: "first's%20%22a/b+c%22(!)%C3%A9second",  # from encodeURI
    ],
)
def test_a_secret_is_replaced_in_what_python_and_javascript_print(shown):
    value = 'first\'s "a/b+c"(!)ésecond'
    assert Masker({"KEY": value.encode()}).text(shown(value)).strip("b'") == "[secret:KEY]"


def test_a_secret_is_replaced_in_a_repr_whose_other_text_has_double_quotes():
    assert Masker({"KEY": b"it's-secret"}).text(repr('{"key": "it\'s-secret"}')) == """'{"key": "[secret:KEY]"}'"""


def test_a_secret_of_several_lines_is_replaced_where_node_prints_its_environment():
    printed = "{\n  KEY: 'first-line\\n' +\n    'second-line\\n'\n}"
    assert Masker({"KEY": b"first-line\nsecond-line\n"}).text(printed) == "{\n  KEY: '[secret:KEY]\\n'\n}"


@pytest.mark.parametrize(
    "value", ['{\n  "key": "first\\nsecond"\n}', "first-half\r\nsecond-half", "first's #a b=~ c,d second!"]
)
def test_a_secret_is_replaced_where_a_trace_splits_it_into_words(value):
    printed = subprocess.check_output(["bash", "-xfc", ": $KEY"], env={"KEY": value}, stderr=subprocess.STDOUT)
    assert Masker({"KEY": value.encode()}).mask(printed).replace(b"'", b"") == b"+ : [secret:KEY]\n"


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
@pytest.mark.parametrize("middle", ["'\"\\", "'\"`\\", "'\"${\\", "\x1b\f\u00a0", "'" + "x" * 80 + '\n"\n'])
def test_a_secret_is_replaced_in_whichever_quotes_node_chooses(middle):
    value = f"first{middle}second"
    printed = subprocess.check_output([shutil.which("node"), "-e", "console.log(process.env)"], env={"KEY": value})
    masked = Masker({"KEY": value.encode()}).mask(printed)
    assert b"[secret:KEY]" in masked and b"first" not in masked and b"second" not in masked
