"""The product as users get it: installed from a wheel or from git, with other packages and interpreters."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path
from shlex import split

import pytest

ROOT = Path(__file__).parents[2]


def pip(*arguments):
    command = [sys.executable, "-m", "pip", "--quiet", *map(str, arguments), "--no-deps", "--no-index"]
    subprocess.run([*command, "--no-build-isolation"], check=True, capture_output=True)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_from_another_folder(source, tmp_path, cli, read_csv):
    site = tmp_path / "site"
    if source == "wheel":
        pip("wheel", ROOT, "--wheel-dir", tmp_path / "dist")
        pip("install", *(tmp_path / "dist").glob("*.whl"), "--target", site)
    elif (ROOT / ".git").exists() and shutil.which("git"):
        pip("install", f"git+{ROOT.as_uri()}", "--target", site)
    else:
        pytest.skip("not a git checkout")
    assert {path.name for path in site.iterdir() if "dist-info" not in path.name} == {"bin", "compare"}
    assert {path.name for path in (site / "bin").iterdir()} == {"compare", "perf-compare"}
    env = {"PYTHONPATH": str(site)}
    where = [
        sys.executable,
        "-c",
        "from compare.files.shipped import *; print(data_folder('models'), data_folder('kernels'))",
    ]
    folders = subprocess.run(where, cwd=tmp_path, env=env, capture_output=True, text=True).stdout.split()
    assert folders == [str(site / "compare/models"), str(site / "compare/kernels")]

    cli("bert-tiny", "--budget", 0.1, "--out", "model", env=env)
    first_case = (
        cli("gemm", "--shapes", "bert-base", "--dry-run", env=env).stdout.splitlines()[1].split(",")[0]
    )
    cli(
        *split("gemm --shapes bert-base --case"),
        first_case,
        *split("-b ort --budget 0.05 --out gemm"),
        env=env,
    )
    cli("diff", "model", "model", "--out", "diff", env=env)
    for folder in ("model", "gemm", "diff"):
        assert {row["status"] for row in read_csv(tmp_path / folder / "summary.csv")} == {"ok"}
        assert (tmp_path / folder / "report.html").is_file()


def test_the_example_back_end_of_another_package(tmp_path, cli, read_csv):
    pip("install", ROOT / "examples/reference-backend", "--target", tmp_path / "site")
    env = {"PYTHONPATH": str(tmp_path / "site")}
    cli(*split("bert-tiny -b ort -b reference --fp32 --int8 --budget 0.1 --out run"), env=env)
    rows = [row for row in read_csv(tmp_path / "run/summary.csv") if row["backend"] == "reference"]
    assert [(row["status"], row["checked"]) for row in rows] == [("ok", "checked"), ("skipped", "unchecked")]


@pytest.fixture
def their_python(tmp_path):
    """An environment with nothing but numpy and ONNX Runtime, as a user's GPU build would be."""
    venv.create(tmp_path / "theirs", symlinks=True)
    (site,) = (tmp_path / "theirs").glob("lib/*/site-packages")
    for path in Path(sysconfig.get_path("platlib")).iterdir():
        if path.name.startswith(("numpy.", "numpy-", "onnxruntime")) or path.name == "numpy":
            (site / path.name).symlink_to(path)
    return tmp_path / "theirs/bin/python", site


def test_a_users_environment_is_used_and_left_untouched(their_python, tmp_path, cli, read_csv):
    python, site = their_python
    before = sorted(site.iterdir())
    cli(
        *split("bert-tiny --int8 -b"),
        f"ort,python={python}",
        *split("--budget 0.1 --out run"),
        env={"PYTHONPATH": ""},
    )
    (row,) = read_csv(tmp_path / "run/summary.csv")
    assert (row["status"], row["checked"]) == ("ok", "checked")
    assert sorted(site.iterdir()) == before


def test_doctor_names_the_fix_for_a_missing_runtime_and_for_clashing_builds(their_python, cli):
    python, site = their_python
    (site / "onnxruntime_gpu-1.30.0.dist-info").mkdir()
    (site / "onnxruntime_gpu-1.30.0.dist-info/METADATA").write_text(
        "Name: onnxruntime_gpu\nVersion: 1.30.0\n"
    )
    lines = {line.split()[0]: line for line in cli("doctor", "--python", python).stdout.splitlines() if line}
    assert "problem" in lines["ort"] and "pip uninstall onnxruntime onnxruntime-gpu" in lines["ort"]
    assert "missing" in lines["torch"] and "pip install torch" in lines["torch"]


@pytest.mark.parametrize("is_gone", [False, True])
def test_doctor_notices_a_build_that_another_has_overwritten(is_gone, their_python, cli):
    python, site = their_python
    (plain,) = site.glob("onnxruntime-*.dist-info")
    plain.unlink()
    (record := site / "onnxruntime_migraphx-1.23.0.dist-info").mkdir()
    (record / "METADATA").write_text("Name: onnxruntime_migraphx\nVersion: 1.23.0\n")
    file = "onnxruntime/capi/gone.so" if is_gone else "onnxruntime/__init__.py"
    (record / "RECORD").write_text(f"{file},sha256={'A' * 43},1\n")
    (line,) = [line for line in cli("doctor", "--python", python).stdout.splitlines() if line[:4] == "ort "]
    assert "problem" in line and file in line and "pip uninstall onnxruntime-migraphx" in line


def test_doctor_calibrates(cli):
    output = cli("doctor", "--calibrate", "-b", "ort", "--budget", 0.1, "--batch", 2).stdout
    assert any(line.split()[:2] == ["ort", "ready"] for line in output.splitlines())
    assert "With --budget 0.1, this machine finds a change of about" in output
    assert "bert-tiny batch=2" in output


@pytest.mark.parametrize(
    ("typed", "offered"), [("bert-", "bert-tiny"), ("do", "doctor"), ("bert --bud", "--budget")]
)
def test_shell_completion(cli, typed, offered):
    words = {"COMP_WORDS": f"compare {typed}", "COMP_CWORD": str(len(typed.split()))}
    assert cli(env={"_COMPARE_COMPLETE": "bash_complete", **words}).stdout.split() == [f"plain,{offered}"]
