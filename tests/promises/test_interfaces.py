"""The API only grows. After adding to it, run `make freeze`; see docs/compatibility.md."""

import argparse
import shutil
from dataclasses import make_dataclass

import pytest

from scripts.freeze import PROMISES, freeze
from scripts.promises import protos, surface

BASELINES = PROMISES / "baselines"


def test_a_client_generated_from_earlier_protos_still_works():
    assert protos.breaks(BASELINES / "protos.binpb") == []


def test_a_removed_field_is_caught_and_a_new_one_is_not(tmp_path):
    shutil.copytree(protos.SOURCES, tmp_path / "proto", ignore=shutil.ignore_patterns("*.py*"))
    common = tmp_path / "proto/avfs_proto/v1/common.proto"
    common.write_text(common.read_text().replace("string if_head = 2;", "string added = 999;"))
    (found,) = protos.breaks(BASELINES / "protos.binpb", tmp_path / "proto")
    assert '"if_head" on message "Guard" was deleted' in found


@pytest.mark.parametrize(("name", "facts"), [("python.txt", surface.python_api), ("cli.txt", surface.command_line)])
def test_programs_and_scripts_that_worked_still_do(name, facts):
    baseline = (BASELINES / name).read_text().splitlines()
    assert baseline
    assert surface.breaks(baseline, facts()) == []


@pytest.mark.parametrize(
    ("later", "breaks"),
    [
        (lambda a, b=1, *, c=2, d=3: 0, False),
        (lambda a=0, b=1, c=2: 0, False),
        (lambda a, b=1: 0, True),
        (lambda a, b=5, *, c=2: 0, True),
        (lambda a, *, b=1, c=2: 0, True),
        (lambda renamed, b=1, *, c=2: 0, True),
        (lambda a, b=1, *, c=2, d: 0, True),
    ],
)
def test_a_signature_may_grow_but_not_change(later, breaks):
    earlier = surface.facts_of("f", lambda a, b=1, *, c=2: 0)
    assert bool(surface.breaks(earlier, surface.facts_of("f", later))) == breaks


@pytest.mark.parametrize(("later", "breaks"), [({"a": int, "b": str}, False), ({"a": str}, True), ({"b": int}, True)])
def test_a_record_may_gain_fields_but_not_lose_or_retype_one(later, breaks):
    earlier, later = (surface.facts_of("R", make_dataclass("R", fields.items())) for fields in ({"a": int}, later))
    assert bool(surface.breaks(earlier, later)) == breaks


@pytest.mark.parametrize(
    ("later", "breaks"),
    [
        ({"--to": {"choices": "abc"}, "--new": {}, "operand": {"nargs": "?"}}, False),
        ({}, True),
        ({"--to": {"choices": "a"}}, True),
        ({"--to": {"choices": "ab", "required": True}}, True),
        ({"--to": {"choices": "ab"}, "operand": {}}, True),
    ],
)
def test_a_command_may_gain_flags_but_not_lose_or_demand_one(later, breaks):
    def facts(arguments):
        parser = argparse.ArgumentParser(prog="avfs x")
        for name, options in arguments.items():
            parser.add_argument(name, **options)
        return surface.parser_facts(parser)

    assert bool(surface.breaks(facts({"--to": {"choices": "ab"}}), facts(later))) == breaks


def test_freezing_loosens_a_baseline_only_by_force_and_keeps_the_fixtures(tmp_path):
    def contents(folder):
        return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    copy = shutil.copytree(PROMISES, tmp_path / "promises")
    cli = copy / "baselines/cli.txt"
    cli.write_text("avfs gone: is a command\n")
    everything, fixtures = contents(copy), contents(copy / "fixtures")

    assert freeze(copy) == ["no longer true: avfs gone: is a command"]
    assert contents(copy) == everything

    freeze(copy, force=True)
    assert set(cli.read_text().splitlines()) == surface.command_line()
    assert contents(copy / "fixtures") == fixtures
