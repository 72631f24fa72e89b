"""The commands that errors and notices tell the user to run, in a terminal or in the page."""

import ast
import re
from pathlib import Path

import pytest

from avfs.cli.commands import COMMANDS, load

ROOT = Path(__file__).parents[3]
FILLED_IN = "77"  # It passes for a name, a path or a number.


class Parsed(Exception):
    @classmethod
    def instead_of_running(cls, arguments):
        raise cls


def texts(source):
    tree = ast.parse(source.read_text())
    formatted = [node.values for node in ast.walk(tree) if isinstance(node, ast.JoinedStr)]
    for parts in formatted:
        yield "".join(part.value if isinstance(part, ast.Constant) else FILLED_IN for part in parts)
    inner = {part for parts in formatted for part in parts}
    constants = (node for node in ast.walk(tree) if isinstance(node, ast.Constant) and node not in inner)
    yield from (node.value for node in constants if isinstance(node.value, str))


def test_a_suggested_command_exists_and_parses_once_its_names_are_filled_in(monkeypatch):
    monkeypatch.setattr("avfs.cli.command.Invocation", Parsed.instead_of_running)
    packages = ("client/avfs", "common/avfs_common", "daemon/avfs_daemon", "store/avfs_store")
    sources = [path for package in packages for path in (ROOT / package).rglob("*.py")]
    quoting = [text for source in sources if "'avfs " in source.read_text() for text in texts(source)]
    lines = {line for text in quoting for line in re.findall(r"'avfs ([a-z][^']*)'", text)}
    assert len(lines) > 50
    for line in lines:
        words = line.split()
        name = next((name for length in (2, 1) if (name := " ".join(words[:length])) in COMMANDS), None)
        assert name, line
        command, rest = load(name), words[len(name.split()) :]
        options = {option for action in command.actions(name) for option in action.option_strings}
        assert {word for word in rest if re.match("--[a-z]", word)} <= options, line
        if FILLED_IN in line:
            with pytest.raises(Parsed):
                command.run(name, name, rest)
