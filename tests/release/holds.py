"""What it means for today's output to hold a release's: it may add columns, keys and files, and change none."""

import json

import pytest
from release import observe


def each_stored(name):
    """Runs a test for each entry of that file in each release, as `release, key, expected`."""
    entries = [
        pytest.param(release, key, expected, id=f"{release.name}-{key}")
        for release in observe.RELEASES
        for key, expected in json.loads((release / "stored" / name).read_text()).items()
    ]
    return pytest.mark.parametrize(("release", "key", "expected"), entries, indirect=["release"])


def output_of(command, status=0):
    done = observe.run_here(command)
    assert done.returncode == status, f"compare {command}\n{done.stdout}{done.stderr}"
    return done.stdout


def assert_columns_kept(now, released, where):
    assert [name for name in now if name in released] == released, f"{where}: a column is gone or has moved"


def assert_table_kept(now, released, where):
    """Both are rows of text under a header."""
    assert_columns_kept(now[0], released[0], where)
    assert len(now) == len(released), f"{where}: another number of rows"
    for line, (row, released_row) in enumerate(zip(now[1:], released[1:], strict=True), 2):
        cells = dict(zip(now[0], row, strict=True))
        for name, cell in zip(released[0], released_row, strict=True):
            assert_kept(_figure(cells[name]), _figure(cell), f"{where}, line {line}, {name}")


def assert_kept(now, released, where):
    """Both are JSON."""
    if isinstance(released, dict):
        for key, value in released.items():
            assert key in now, f"{where}: {key} is gone"
            assert_kept(now[key], value, f"{where}, {key}")
    elif isinstance(released, list):
        assert len(now) == len(released), f"{where}: another number of items"
        for index, (item, released_item) in enumerate(zip(now, released, strict=True)):
            assert_kept(item, released_item, f"{where}, {index}")
    elif isinstance(released, float):  # the last printed digit may turn on the platform's arithmetic
        assert now == pytest.approx(released, rel=2e-5, abs=1e-12), where
    else:
        assert now == released, where


def _figure(cell):
    try:
        return cell if cell.isdigit() else float(cell)
    except ValueError:
        return cell
