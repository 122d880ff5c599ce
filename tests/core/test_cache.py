import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from compare.cache import cached, lookup
from compare.errors import InputError


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("COMPARE_CACHE", str(tmp_path / "cache"))


def write(folder):
    (folder / "file").write_text("whole")


def test_callers_at_once_share_one_build():
    builds = []

    def slow(folder):
        builds.append(folder)
        time.sleep(0.2)
        write(folder)

    with ThreadPoolExecutor(4) as pool:
        contents = list(pool.map(lambda _: (cached("kind", {}, slow) / "file").read_text(), range(4)))
    assert (len(builds), contents) == (1, ["whole"] * 4)


def test_an_interrupted_build_leaves_no_entry():
    def interrupted(folder):
        (folder / "file").write_text("ha")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached("kind", {}, interrupted)
    assert lookup("kind", {}) is None


@pytest.mark.parametrize(
    ("name", "content"), [("file", "who"), ("file", "WHOLE"), ("manifest.json", "{"), ("manifest.json", "[]")]
)
def test_a_damaged_entry_is_built_again(name, content):
    damaged = cached("kind", {}, write) / name
    damaged.write_text(content)
    os.utime(damaged, (1, 1))
    assert lookup("kind", {}) is None
    assert (cached("kind", {}, write) / "file").read_text() == "whole"


def test_a_restored_cache_with_new_times_is_kept():
    os.utime(cached("kind", {}, write) / "file", (1, 1))
    assert lookup("kind", {}) is not None


def test_an_unwritable_cache_names_its_variable(tmp_path):
    (tmp_path / "cache").write_text("a file")
    with pytest.raises(InputError, match="COMPARE_CACHE"):
        cached("kind", {}, write)
