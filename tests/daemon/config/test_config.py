"""config.toml, as people write it and get it wrong."""

import re
from dataclasses import fields

import pytest

from avfs_common.errors import InvalidArgument
from avfs_daemon import config
from tests.support.conda import ROOT


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "config.toml").write_bytes(text.encode(encoding))
        return config.load(str(tmp_path / "config.toml"))

    return load


@pytest.mark.parametrize(
    ("written", "size"),
    [("4096", 4096), ('"500MB"', 500_000_000), ('"1.5 GiB"', 3 << 29), ('"10g"', 10 << 30), ('"off"', 0)],
)
def test_sizes_are_read_as_people_write_them(load, written, size):
    assert load(f"[log]\nmax_size = {written}").log.max_size == size


@pytest.mark.parametrize(
    ("written", "seconds"), [("60", 60), ('"1h30m"', 5400), ('"1h 30m"', 5400), ('"7 Days"', 604_800), ('"never"', 0)]
)
def test_durations_are_read_as_people_write_them(load, written, seconds):
    assert load(f"[mounts]\nidle_timeout = {written}").mounts.idle_timeout == seconds


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_from_any_editor_is_read(load, encoding):
    settings = load('\r\n[Log]  \r\nFormat = "JSON"\r\nmax-size = "1M"', encoding)
    assert (settings.log.format, settings.log.max_size) == ("json", 1 << 20)


@pytest.mark.parametrize(
    ("text", "message", "hint"),
    [
        ('# idle_timout\n[mounts]\n\nidle_timout = "1h"', ":4: unknown setting 'mounts.idle_timout'", "'idle_timeout'"),
        ('[log]\nlevel = "info"\n[metrcs]', ":3: unknown section 'metrcs'", "'metrics'"),
        ('idle_timeout = "1h"', ":1: unknown setting 'idle_timeout'", "in [mounts]"),
        ('[log]\nidle_timeout = "1h"', ":2: unknown setting 'log.idle_timeout'", "in [mounts]"),
        ('\nlog.level = "loud"', ":2: log.level cannot be 'loud'", '"debug"'),
        ('[log]\nformat = "text"\nmax_size = [\n1,\n]', ":3: log.max_size cannot be", "a size"),
        ("[log]\nmax_size = 10", ":2: log.max_size is less than", "unit"),
        ("[mounts]\nidle_timeout = -1", ":2: mounts.idle_timeout cannot be", "a duration"),
        ("[mounts]\nidle_timeout = true", ":2: mounts.idle_timeout cannot be", "a duration"),
        ("[mounts]\nidle_timeout = 30m", ":2: .*idle_timeout = 30m", "in quotes"),
        ('[log]\nlevel = "info"\nlevel = "debug"', ":3: .*level", "once"),
        ('[metrics]\nlisten = "localhost"', ":2: metrics.listen is not HOST:PORT", "127.0.0.1"),
        ('\n\nlog = "debug"', ":3: log is a section", "[log]"),
    ],
)
def test_a_mistake_is_reported_with_its_line_its_key_and_the_way_out(load, text, message, hint):
    with pytest.raises(InvalidArgument, match="config.toml" + message) as raised:
        load(text)
    assert hint in raised.value.hint


def test_the_manual_lists_every_setting_with_its_default(load):
    rows = dict(re.findall(r"(?m)^\| `(\w+\.\w+)` \| `(.*?)` \|", (ROOT / "docs/config.md").read_text()))
    defaults = config.Config()
    assert rows.keys() == {
        f"{section.name}.{key.name}"
        for section in fields(defaults)
        if section.name != "remotes"
        for key in fields(getattr(defaults, section.name))
    }
    assert load("\n".join(f"{key} = {value}" for key, value in rows.items())) == defaults
