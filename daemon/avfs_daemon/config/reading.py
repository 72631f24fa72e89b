"""Reading config.toml into dataclasses, one for each section, with errors that name the line and the key."""

import difflib
import re
from collections.abc import Iterable
from dataclasses import fields
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from avfs_common.errors import quoted
from avfs_common.toml_file import TomlFile, normalized
from avfs_daemon.config.values import Expected, convert

_SYNTAX_HINT = 'each setting is key = value, once, with text, sizes and durations in quotes: idle_timeout = "30m"'
_MAY_HOLD_SECRETS = re.compile(r"remote[s.]|secret|_key\b(?<!tls_key)", re.IGNORECASE)
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")

Settings = TypeVar("Settings")


class BadSetting(Exception):
    """Raised by a section to refuse a value. `problem` is the words after the key's name: "needs tls_key too"."""

    def __init__(self, key: str, problem: str, hint: str = "") -> None:
        super().__init__(key, problem)
        self.key, self.problem, self.hint = key, problem, hint


def read(path: str, kind: type[Settings]) -> Settings:
    """Read a file into `kind`, a dataclass whose fields are the sections. A missing file gives the defaults."""
    try:
        file = TomlFile(path, place=lambda line: f"{path}:{line}", syntax_hint=_SYNTAX_HINT, secret=_MAY_HOLD_SECRETS)
    except FileNotFoundError:
        return kind()
    sections = get_type_hints(kind)
    named = {name: get_args(section)[1] for name, section in sections.items() if get_origin(section) is dict}
    every_key = [
        f"{name}.NAME.{key}" if name in named else f"{name}.{key}"
        for name, section in (sections | named).items()
        for key in get_type_hints(section)
    ]
    found = {}
    for written, table in file.document.items():
        name = normalized(written)
        if name not in sections:
            what, known = ("section", sections) if isinstance(table, dict) else ("setting", every_key)
            raise file.error([written], f"unknown {what} {quoted(written)}", _suggestion(name, known))
        if not isinstance(table, dict):
            raise file.error([written], f"{name} is a section", f"write [{name}] on a line, and its keys below")
        if name in found:
            raise file.error([written], f"[{name}] is there twice", "join the two")
        if name in named:
            found[name] = _named_sections(file, written, table, named[name])
        else:
            found[name] = _section(file, [written], table, sections[name], every_key)
    return kind(**found)


def _named_sections(file: TomlFile, heading: str, tables: dict[str, Any], kind: Any) -> dict[str, Any]:
    found = {}
    for name, table in tables.items():
        where, title = [heading, name], normalized(heading)
        if not _NAME.fullmatch(name):
            raise file.error(where, f"{quoted(name)} cannot be a name", "use up to 64 letters, digits, '-' and '_'")
        if not isinstance(table, dict):
            raise file.error(
                where, f"{title}.{name} is not a section", f"write [{title}.NAME] on a line, and its keys below"
            )
        found[name] = _section(file, where, table, kind, [f"{title}.{name}.{key}" for key in get_type_hints(kind)])
    return found


def _section(file: TomlFile, heading: list[str], table: dict[str, Any], kind: Any, every_key: list[str]) -> Any:
    types = get_type_hints(kind, include_extras=True)
    secret = {field.name for field in fields(kind) if not field.repr}
    title = ".".join([normalized(heading[0]), *heading[1:]])
    values, spelling = {}, {}
    for written, value in table.items():
        key, where = normalized(written), [*heading, written]
        name = f"{title}.{key}"
        if key not in types:
            raise file.error(where, f"unknown setting {quoted(name)}", _suggestion(name, every_key))
        if key in values:
            raise file.error(where, f"{name} is set twice", "remove one")
        try:
            values[key], spelling[key] = convert(value, types[key]), where
        except Expected as expected:
            problem = "has the wrong form" if key in secret else f"cannot be {quoted(str(value))}"
            raise file.error(where, f"{name} {problem}", f"write {expected}") from None
    try:
        return kind(**values)
    except BadSetting as bad:
        where = spelling.get(bad.key, heading)
        raise file.error(where, f"{title}.{bad.key} {bad.problem}", bad.hint) from None


def _suggestion(name: str, known: Iterable[str]) -> str:
    section, _, key = name.rpartition(".")
    siblings = [other for other in known if other.startswith(section + ".")]
    # A key that is right but for its section, or else the nearest spelling.
    close = [other for other in known if other.endswith("." + key)]
    for group in (siblings, known):
        by_key = {other.rpartition(".")[2]: other for other in group}
        close += (by_key[match] for match in difflib.get_close_matches(key, by_key, 1))
    if not close:
        return "choose from " + ", ".join(siblings or known)
    section, _, key = close[0].rpartition(".")
    return f"did you mean '{key}'" + (f" in [{section}]?" if section else "?")
