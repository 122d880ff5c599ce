"""A GPU program's inputs and outputs, against small libraries with the signatures of HIP and of MIGraphX."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from compare.backends.migraphx.worker import c_api, loading
from compare.errors import StepFailed

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
X = np.arange(6, dtype=np.float32).reshape(2, 3)


def compiled(source, target, *flags):
    subprocess.run(
        ["cc", "-shared", "-fPIC", Path(__file__).with_name(source), *flags, "-o", target], check=True
    )
    return ctypes.CDLL(str(target))


@pytest.fixture(scope="module")
def hip(tmp_path_factory):
    return compiled("hip_double.c", tmp_path_factory.mktemp("hip") / "libamdhip64.so")


@pytest.fixture(params=[1, 2], ids=["type codes up to ROCm 7.0", "from 7.1"])
def library(request, hip, tmp_path, monkeypatch):
    made = compiled("library_double.c", tmp_path / "libmigraphx_c.so", f"-DFIRST={request.param}", hip._name)
    monkeypatch.setattr(loading, "_loaded", [made])
    c_api._first_code.cache_clear()
    return made


def run(x):
    file = c_api.ProgramFile(path="p.mxr", is_onnx=False, is_compiled=True, shapes={}, target="gpu", flags=[])
    with c_api.ready_to_run(file) as program:
        return program.run({"x": x})


def test_outputs_come_back_from_the_device_and_every_buffer_is_freed(hip, library):
    (output,) = run(X)
    np.testing.assert_array_equal(output, 2 * X.T)
    assert ctypes.c_int.in_dll(hip, "live_buffers").value == 0


def test_a_value_that_the_program_never_wrote_is_nan(library):
    ctypes.c_int.in_dll(library, "values_written").value = 5
    assert np.isnan(run(X)[0]).tolist() == [[False, False], [False, False], [False, True]]


def test_failures_name_their_cause(hip, library, monkeypatch):
    with pytest.raises(StepFailed, match=r"takes 'x' as \[2, 3\], not \[1, 3\]"):
        run(X[:1])
    monkeypatch.setattr(ctypes.c_int.in_dll(hip, "out_of_memory"), "value", 1)
    with pytest.raises(StepFailed, match="hipMalloc failed: out of memory"):
        run(X)
