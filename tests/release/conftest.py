import json
import shutil

import pytest
from release import observe


@pytest.fixture
def beside(tmp_path, monkeypatch):
    """Puts a copy of a release's files in the current folder, and installs its plug-ins."""

    def copy(release):
        for part in ("inputs", "programs", "stored"):
            shutil.copytree(release / part, tmp_path, dirs_exist_ok=True)
        monkeypatch.chdir(tmp_path)
        monkeypatch.syspath_prepend(release / "site")
        for name, value in {**observe.ENVIRONMENT, "PYTHONPATH": observe.search_path(release)}.items():
            monkeypatch.setenv(name, value)

    return copy


@pytest.fixture(params=observe.RELEASES, ids=lambda path: path.name)
def release(request, beside):
    beside(request.param)
    return request.param


@pytest.fixture
def stored(release):
    return lambda name: json.loads((release / "stored" / name).read_text())
