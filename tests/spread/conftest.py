import pytest
from gpu_doubles import list_gpus

from compare.devices.visibility import VISIBILITY_VARIABLES


@pytest.fixture
def gpus(tmp_path, monkeypatch):
    """Call it with the names of the GPUs that this machine should seem to have."""

    def install(*names):
        for name in VISIBILITY_VARIABLES:
            monkeypatch.delenv(name, raising=False)
        for name, value in list_gpus(tmp_path / "bin", *names).items():
            monkeypatch.setenv(name, value)

    return install
