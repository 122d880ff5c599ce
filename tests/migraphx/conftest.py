import os

import driver_double
import pytest


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a stand-in driver and rocminfo first on PATH, and returns the driver."""
    for name in os.environ:
        if name.startswith(("MIGRAPHX_", "ROCM_")) or name.endswith("_VISIBLE_DEVICES"):
            monkeypatch.delenv(name)

    def install(rocm="7.2", folder="rocm", **settings):
        driver = driver_double.install(tmp_path / folder / "bin", rocm, **settings)
        monkeypatch.setenv("PATH", f"{driver.parent}{os.pathsep}{os.environ['PATH']}")
        return driver

    return install
