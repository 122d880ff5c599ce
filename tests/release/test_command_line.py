"""A script written against a release finds its flags, case names, exit statuses and columns."""

import gzip
import json
import shlex
from pathlib import Path

import pytest
from release import observe
from release.holds import assert_columns_kept, assert_table_kept, each_stored, output_of


def test_every_flag_is_still_taken(stored):
    now = {
        f"{name}: {flag}": takes
        for name, flags in observe.command_line().items()
        for flag, takes in flags.items()
    }
    released = stored("flags.json")
    assert sorted(released.keys() - now.keys()) == []
    assert [
        (flag, released[flag], now[flag]) for flag in released if not _accepts(now[flag], released[flag])
    ] == []
    commands = {flag.partition(":")[0] for flag in released}
    demanded = [flag for flag in now if now[flag].get("required") and flag.partition(":")[0] in commands]
    assert [flag for flag in demanded if not released.get(flag, {}).get("required")] == []


def _accepts(now, released):
    """A default that the release did not declare shows in the plans below."""
    kept = [name for name in ("repeats", "default", "variable") if name in released]
    choices = set(released.get("choices", ()))
    narrowed = "choices" in now and not (
        choices
        and choices <= set(now["choices"])
        and now.get("any_case", False) >= released.get("any_case", False)
    )
    return not narrowed and all(now.get(name) == released.get(name) for name in ("value", *kept))


@pytest.mark.parametrize("group", ["model", "gemm", "moe", "topk", "tune"])
def test_cases_keep_their_names_order_and_columns(release, group):
    """The names are those of the series in users' histories."""
    for file in Path().glob("tuned_*.csv"):
        file.unlink()  # or `tune` would leave out what they hold
    plans = json.loads(gzip.decompress(Path("plans.json.gz").read_bytes()))
    commands = [command for command in plans if _group_of(command) == group]
    assert commands
    for command in commands:
        now = output_of(f"{command} --dry-run")
        assert_table_kept(observe.table(now), observe.table(plans[command]), f"compare {command} --dry-run")


def _group_of(command):
    return first if (first := command.split()[0]) in ("gemm", "moe", "topk", "tune") else "model"


def test_bad_input_keeps_its_exit_status(stored):
    released = stored("bad_input.json")
    assert {command: observe.run_here(command).returncode for command in released} == released


@each_stored("commands.json")
def test_a_command_keeps_its_exit_status_files_and_columns(release, key, expected, cli):
    Path("out").mkdir()
    if key.endswith("plug-in"):  # found as an installed package is, by a process of its own
        cli(*shlex.split(expected["command"]), status=expected["status"])
    else:
        output_of(expected["command"], expected["status"])
    now = observe.new_tables(Path("out"))
    assert expected["tables"].keys() <= now.keys()
    for name, table in expected["tables"].items():
        assert_columns_kept(now[name]["columns"], table["columns"], name)
        if "steady" in table:
            assert_table_kept(now[name]["steady"], table["steady"], name)
