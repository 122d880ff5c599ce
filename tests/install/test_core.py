"""perf-compare-core: what it is built from, and what it does where some runtimes are missing."""

import email
import importlib.metadata
import os
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
from pathlib import Path
from shlex import split

import onnx
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
RUNTIMES = {"onnxruntime", "torch", "transformers"}
NET = """<ir_version: 10, opset_import: ["": 18]>
net (float[batch, 8] x) => (float[batch, 8] y) { y = Sigmoid(x) }"""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built by way of an sdist, which has to carry the main project with it."""
    dist = tmp_path_factory.mktemp("dist")
    build = [sys.executable, "-m", "hatchling", "build", "--target", "sdist", "--directory", dist]
    subprocess.run(build, cwd=ROOT / "packaging/core", check=True)
    flags = split("-m pip wheel --quiet --no-deps --no-index --no-build-isolation --no-cache-dir --wheel-dir")
    subprocess.run([sys.executable, *flags, dist, *dist.glob("*.tar.gz")], check=True)
    (path,) = dist.glob("perf_compare_core-*.whl")
    with zipfile.ZipFile(path) as archive:
        yield archive


def requirements_of(wheel):
    (name,) = [name for name in wheel.namelist() if name.endswith(".dist-info/METADATA")]
    return email.message_from_bytes(wheel.read(name)).get_all("Requires-Dist")


def without_extras(texts):
    parsed = map(Requirement, texts or [])
    return {each for each in parsed if not each.marker or each.marker.evaluate({"extra": ""})}


def all_that_pip_would_install(texts):
    found, waiting = set(), list(without_extras(texts))
    while waiting:
        if (name := canonicalize_name(waiting.pop().name)) not in found:
            found.add(name)
            waiting += without_extras(importlib.metadata.requires(name))
    return found


def environment(folder, requirements):
    """An interpreter that sees only these of our packages, and those that they require."""
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/*/site-packages")
    packages = map(importlib.metadata.distribution, all_that_pip_would_install(requirements))
    tops = {
        row.split(",")[0].split("/")[0] for each in packages for row in each.read_text("RECORD").splitlines()
    }
    for top in tops - {"..", "__pycache__"}:
        (site / top).symlink_to(Path(sysconfig.get_path("platlib"), top))
    return folder / "bin/python", site


@pytest.fixture
def core_with(wheel, tmp_path):
    def install(*runtimes):
        python, site = environment(tmp_path / "core", [*requirements_of(wheel), *runtimes])
        wheel.extractall(site)

        def run(command, status=0):
            env = os.environ | {"PYTHONPATH": "", "CUDA_VISIBLE_DEVICES": ""}
            words = [python, "-m", "compare", *split(command)]
            done = subprocess.run(words, cwd=tmp_path, env=env, capture_output=True, text=True)
            output = done.stdout + done.stderr
            assert (
                done.returncode == status and "Traceback" not in output and "ModuleNotFound" not in output
            ), output
            return output

        return run

    onnx.save(onnx.parser.parse_model(NET), tmp_path / "net.onnx")
    return install


@pytest.fixture
def sides(tmp_path, read_csv):
    return lambda run: [
        (r["backend"], r["status"], r["checked"]) for r in read_csv(tmp_path / run / "summary.csv")
    ]


def test_it_is_the_main_project_less_the_runtimes(wheel):
    main = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert {each.name for each in without_extras(main) - without_extras(requirements_of(wheel))} == RUNTIMES
    assert not RUNTIMES & all_that_pip_would_install(requirements_of(wheel))
    source = {str(path.relative_to(ROOT)) for path in (ROOT / "compare").rglob("*.py")}
    assert source | {"compare/models/bert.toml"} <= set(wheel.namelist())
    assert not any("__pycache__" in name for name in wheel.namelist())


def test_with_no_runtime_it_names_what_to_install_and_uses_another_interpreters(core_with, sides, tmp_path):
    compare = core_with()
    python, _ = environment(tmp_path / "theirs", ["onnxruntime"])
    for command, fix in [
        ("net.onnx", "pip install onnxruntime"),
        ("tune gemm --shapes bert-base", "pip install torch"),
        (f"bert-tiny -b ort,python={python}", "pip install torch transformers"),
        (f"gemm -b torch,python={python}", f"{python} lacks. Run `pip install torch` there"),
    ]:
        (line,) = compare(command, status=2).splitlines()
        assert fix in line
    assert not (tmp_path / "compare-runs").exists()
    compare(f"net.onnx -b ort,python={python},label=theirs --budget 0.05 --out run")
    assert sides("run") == [("theirs", "ok", "checked")]
    compare("diff run run --out diff")
    assert [status for _, status, _ in sides("diff")] == ["ok", "ok"]


def test_the_default_back_ends_are_those_installed(core_with, sides):
    core_with("openvino")("net.onnx --budget 0.05 --out run")
    assert sides("run") == [("openvino", "ok", "checked")]


def test_another_torch_exports_its_own_program_or_says_what_it_lacks(cli, tmp_path):
    python, site = environment(tmp_path / "theirs", ["numpy"])
    for name in ("torch", "torch-2.8.0.dist-info"):
        (site / name).mkdir()
    (site / "torch/__init__.py").touch()
    (site / "torch-2.8.0.dist-info/METADATA").write_text("Name: torch\nVersion: 2.8.0\n")
    assert "pip install transformers" in cli("bert-tiny", "-b", f"torch,python={python}", status=2).stderr
    (site / "transformers.py").touch()
    (site / "torch/__init__.py").write_text("raise RuntimeError('their torch was asked')")
    done = cli("bert-tiny", "-b", f"torch,python={python}", "--out", "run", status=3)
    assert "their torch was asked (in step 'export program'" in " ".join(done.stdout.split())
