import csv
import os
from contextlib import closing
from pathlib import Path

import pytest
from warm_start import WarmStart

from compare.devices.machine import Machine
from compare.measure.worker_process import NO_CALLS_HOME

TESTS = Path(__file__).parent
HAS_GPU = Machine().torch_has_gpu

os.environ.update(NO_CALLS_HOME)  # tests load the runtimes in their own process too
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its threads spin for each other when a core is taken
if not HAS_GPU:
    os.environ["TRITON_INTERPRET"] = "1"  # read when a kernel is defined, so before any is imported


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu") and not HAS_GPU:
            item.add_marker(pytest.mark.skip(reason="needs a GPU"))


@pytest.fixture(scope="session", autouse=True)
def _isolated_environment(tmp_path_factory):
    """A cache of the tests' own (COMPARE_TEST_CACHE keeps one between runs), and test doubles for workers."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(
            "COMPARE_CACHE", os.environ.get("COMPARE_TEST_CACHE") or str(tmp_path_factory.mktemp("cache"))
        )
        patch.setattr("compare.measure.run.PATIENCE_S", 0.0)  # in this process, noise must not add rounds
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # or each process would compile compare again
        patch.setenv("COMPARE_LOCKS", str(tmp_path_factory.mktemp("locks")))  # no waiting for real runs
        given = filter(None, [os.environ.get("PYTHONPATH")])
        patch.setenv("PYTHONPATH", os.pathsep.join([str(TESTS), str(TESTS.parent), *given]))
        yield


@pytest.fixture(scope="session")
def _warm_start(_isolated_environment):
    with closing(WarmStart()) as server:
        yield server


@pytest.fixture
def cli(tmp_path, _warm_start):
    """Runs `compare` as a user would, in an empty folder, and checks that no traceback reached them."""

    def run(*arguments, status=0, env=None):
        done = _warm_start.run(list(map(str, arguments)), tmp_path, {**os.environ, **(env or {})})
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run


@pytest.fixture
def read_csv():
    def read(path):
        with Path(path).open(newline="", encoding="utf-8") as file:
            return list(csv.DictReader(file))

    return read
