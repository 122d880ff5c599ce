"""`python=` may name an interpreter that has only numpy and ONNX Runtime."""

import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def bare_python(tmp_path_factory):
    home = tmp_path_factory.mktemp("bare")
    venv.create(home, symlinks=True)
    (packages,) = home.glob("lib/python*/site-packages")
    for name in ("numpy", "numpy.libs", "onnxruntime"):
        (packages / name).symlink_to(Path(sysconfig.get_path("platlib")) / name)
    python = home / "bin/python"
    lacking = "from importlib.util import find_spec; assert not any(map(find_spec, 'onnx scipy psutil torch'.split()))"
    subprocess.run([python, "-c", lacking], check=True)
    return python


@pytest.mark.parametrize(
    "command",
    [
        "gemm --sizes 128",
        "topk --rows 64 --cols 512 --k 4",
        "moe --tokens 2 --hidden-size 64 --inter-size 32 --experts 4 --topk 2",
    ],
)
def test_an_op_runs_and_is_checked(cli, read_csv, tmp_path, bare_python, command):
    cli(*command.split(), "-b", f"ort,python={bare_python}", "--budget", 0.01, "--out", "run")
    (row,) = read_csv(tmp_path / "run/summary.csv")
    assert (row["status"], row["checked"]) == ("ok", "checked")
