"""The cache's size cap, and what killed runs leave. An entry is in use while the process that asked for it lives."""

import subprocess
import sys
from contextlib import contextmanager

import pytest

from compare import cache
from compare.errors import InputError
from compare.files.scratch import ScratchFolder, clear_abandoned

PREAMBLE = """
import os, sys
from compare import cache
from compare.files.scratch import ScratchFolder
def use(name, kind="kind"):
    cache.cached(kind, {"name": name}, lambda folder: (folder / name).write_bytes(bytes(2_000_000)))
"""


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setenv("COMPARE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("COMPARE_CACHE_GB", "0.007")  # three entries
    return tmp_path / "cache"


@contextmanager
def live_run(code):
    """It has done `code`, and is killed at the end."""
    command = [sys.executable, "-c", f"{PREAMBLE}{code}\nprint(flush=True); input()"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline()
            yield
        finally:
            process.kill()


def finished_run(code):
    with live_run(code):
        pass


def names(root):
    return "".join(sorted(file.name for file in root.glob("*/*/?")))


def test_the_least_recently_used_goes_first(root):
    for name in "abcad":
        finished_run(f"use('{name}')")
    assert names(root) == "acd"


def test_what_a_live_run_uses_stays_even_over_the_cap(root):
    with live_run("for name in 'abcd': use(name)"):
        assert cache.shrink(0) == []
        finished_run("use('e')")
        assert names(root) == "abcde"
    assert len(cache.shrink(0)) == 5 and list((root / "kind").iterdir()) == []


def test_a_build_stays_while_it_lives_and_goes_once_killed(root):
    with live_run("cache.cached('kind', {}, lambda folder: (print(flush=True), input()))"):
        assert cache.shrink(0) == []
    assert [entry.folder.suffix for entry in cache.shrink(1e12)] == [".partial"]


def test_prune_keeps_pins_and_other_files(root, cli, tmp_path):
    finished_run("use('a'); use('b'); use('p', cache.PINS); scratch = ScratchFolder()")
    (root / "photos" / ("a" * 20)).mkdir(parents=True)
    (root / "photos" / ("a" * 20) / "x").touch()
    assert "holds 4.0 MB in 2 entries" in cli("cache", "info").stdout
    assert "Removed 0.0 MB in 0 entries, and 1 temporary folder." in cli("cache", "prune").stdout
    assert "Removed 4.0 MB in 2 entries" in cli("cache", "prune", "--keep", 0).stdout
    assert names(root) == "px" and not any((tmp_path / "tmp").iterdir())


@pytest.mark.parametrize("text", ["lots", "-1", "nan"])
def test_a_cap_that_is_no_size(text, monkeypatch):
    monkeypatch.setenv("COMPARE_CACHE_GB", text)
    with pytest.raises(InputError, match="number of gigabytes"):
        cache.cached("kind", {}, print)


def test_only_our_scratch_folders_of_dead_owners_are_cleared(tmp_path):
    parent = tmp_path / "tmp"
    (parent / "compare-runs").mkdir()
    with live_run("scratch = ScratchFolder(); (scratch.path / 'file').touch()"):
        assert clear_abandoned(parent) == 0
    (abandoned,) = parent.glob("*/files/file")
    with ScratchFolder(parent) as own:
        assert not abandoned.parents[1].exists()
        assert clear_abandoned(parent) == 0 and own.is_dir()
    assert list(parent.iterdir()) == [parent / "compare-runs"]
