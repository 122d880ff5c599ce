"""The back end's two halves against the stand-in driver, in one process."""

import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass

import driver_double
import numpy as np
import psutil
import pytest
from driver_double import calls
from onnx import TensorProto, helper, save

from compare.backends.migraphx.driver import driver_path
from compare.backends.migraphx.sides import default_sides
from compare.backends.migraphx.worker.runner import MigraphxRunner
from compare.devices import rocm
from compare.devices.machine import Machine
from compare.errors import InputError, StepFailed, StepTimeout, Unsupported
from compare.measure.context import Context
from compare.measure.registry import choose_backends
from compare.model.problem import Inputs, ModelFile, ModelProblem
from compare.records import Case

BACKENDS = {"migraphx": "compare.backends.migraphx.backend:MigraphxBackend"}
ARRAYS = {
    "input_ids": np.arange(16).reshape(2, 8),
    "mask": np.ones((2, 8), np.int64),
    "types": np.zeros((2, 8), np.int64),
    "pixels": np.full((2, 3), 0.5, np.float32),
}


@dataclass
class OneFile:
    file: ModelFile
    stored_precision: str

    def onnx(self, context):
        return self.file


@dataclass
class Outcome:
    time_ms: float
    providers: set
    notes: str
    facts: dict
    columns: dict
    check: object


@pytest.fixture
def measure(tmp_path, monkeypatch):
    """One launch for each spec. A side that is skipped gives its reason instead."""
    monkeypatch.setenv("COMPARE_CACHE", str(tmp_path / "cache"))
    np.savez(tmp_path / "inputs.npz", **ARRAYS)
    inputs = Inputs(tmp_path / "inputs.npz", {name: list(array.shape) for name, array in ARRAYS.items()}, {})

    def measure(*specs, precision="fp16", timeout_s=60, operator="Relu"):
        path = tmp_path / "my $(model); x.onnx"
        value = helper.make_tensor_value_info("x", TensorProto.FLOAT, [1])
        save(
            helper.make_model(
                helper.make_graph([helper.make_node(operator, ["x"], ["y"])], "g", [value], [])
            ),
            path,
        )
        model = OneFile(ModelFile(path, operator, 1), "int8" if "Quantize" in operator else "fp32")
        problem = ModelProblem(model, Case("net", "model", {"batch": 2}), precision, inputs, [])
        context, outcomes = Context(Machine(), tmp_path / "logs", timeout_s, print), []
        for side in choose_backends(specs, BACKENDS, context.machine):
            try:
                job = side.backend.job(side.spec, problem, context)
            except Unsupported as reason:
                outcomes.append(str(reason))
                continue
            runner = MigraphxRunner(job.config)
            check, (time_ms,), kernels = runner.check(), runner.launch(0.1), runner.profile(1)
            said = runner.describe()
            providers = {kernel.provider for kernel in kernels if kernel.category == "gemm"}
            notes = " | ".join(job.notes + said.notes)
            outcomes.append(Outcome(time_ms, providers, notes, job.facts | said.facts, said.columns, check))
        return outcomes if len(specs) > 1 else outcomes[0]

    return measure


@pytest.mark.parametrize("version", driver_double.MINOR)
def test_each_preset_gets_its_provider_on_each_version(install, measure, version):
    install(version, arch="gfx942")
    rocblas, ck, mlir = measure("migraphx:rocblas", "migraphx:ck", "migraphx:mlir")
    assert (rocblas.time_ms, rocblas.providers, rocblas.notes) == (4.375, {"rocblas"}, "")
    assert (ck.time_ms, ck.notes) == (3.375, "its GEMM time is rocBLAS 67%, CK 33%")
    assert ck.columns == {
        "ck_ms": 1,
        "rocblas_ms": 2,
        "hipblaslt_ms": 0,
        "mlir_ms": 0,
        "pack_ms": 0,
        "arch": "gfx942",
    }
    assert (mlir.providers, mlir.check.checked) == ({"mlir"}, "unchecked")
    assert ck.facts["versions"]["migraphx"] == f"2.{driver_double.MINOR[version]}.0.abc123"


@pytest.mark.parametrize(
    ("version", "arch"), [("6.3", "gfx942"), ("6.4", "gfx90a"), ("6.4", "gfx942"), ("7.0", "gfx90a")]
)
def test_hipblaslt(install, measure, version, arch):
    install(version, arch=arch)
    assert measure("migraphx:hipblaslt").providers == {"hipblaslt"}


def test_the_command_lines_and_the_cache(install, measure, monkeypatch, tmp_path):
    driver = install("6.0")
    monkeypatch.setenv("MIGRAPHX_ENABLE_CK", "1")
    outcome = measure("migraphx:rocblas,args=-n 7", precision="int8")
    compiling, *_, timing = calls(driver)
    assert "ROCBLAS_USE_HIPBLASLT=0" in outcome.facts["command"]
    assert compiling["switches"] == timing["switches"] == {"MIGRAPHX_DISABLE_MLIR": "1"}
    assert compiling["arguments"][1].endswith("my $(model); x.onnx")
    assert " ".join(compiling["arguments"][2:-1]) == (
        "--input-dim @input_ids 2 8 @mask 2 8 @types 2 8 @pixels 2 3 --fill1 input_ids --fill1 mask --fill0 types "
        "--onnx --batch 2 --gpu --int8 --exhaustive-tune -o"
    )
    assert timing["arguments"][-2:] == ["-n", "7"]
    assert outcome.facts["substituted_inputs"] == {
        "input_ids": "all ones",
        "pixels": "the driver's own random values",
    }
    assert "MIGRAPHX_ENABLE_CK" not in outcome.facts["switches"]
    assert "inherited MIGRAPHX_ENABLE_CK removed" in outcome.notes
    assert outcome.columns["pack_ms"] == 0.5

    def compilations(*specs, **options):
        before = len(calls(driver))
        measure(*specs, **options)
        return sum(call["arguments"][0] == "compile" for call in calls(driver)[before:])

    assert compilations("migraphx:rocblas", "migraphx:rocblas,label=again", precision="int8") == 0
    assert compilations("migraphx:rocblas,tune=off", precision="int8") == 1
    (tmp_path / "rocm/lib").mkdir()
    (tmp_path / "rocm/lib/libmigraphx_gpu.so").write_text("rebuilt")
    assert compilations("migraphx:rocblas", precision="int8") == 1


def test_two_drivers(install, measure):
    old, new = install("6.1", "old"), install("7.2", "new")
    first, second = measure(f"migraphx,driver={old}", f"migraphx,driver={new}")
    assert (first.providers, second.providers) == ({"rocblas"}, {"rocblas", "mlir"})


def test_where_the_driver_is_looked_for(install, tmp_path):
    on_path, named, in_prefix = (install(folder=name) for name in ("path", "named", "prefix"))
    environment = {
        "MIGRAPHX_DRIVER": str(named),
        "PATH": str(on_path.parent),
        "ROCM_PATH": str(tmp_path / "prefix"),
    }
    assert driver_path(environment) == str(named)
    assert driver_path(environment | {"MIGRAPHX_DRIVER": ""}) == str(on_path)
    assert driver_path(environment | {"MIGRAPHX_DRIVER": "", "PATH": str(tmp_path)}) == str(in_prefix)


@pytest.mark.parametrize(
    ("specs", "cause"),
    [
        (["migraphx:hipblaslt"], "no hipBLASLt before ROCm 6.3"),
        (["migraphx:rocblas", "migraphx:ck,tune=off"], "on for every MIGraphX side or off"),
        (["migraphx,driver=true"], "gave no MIGraphX version"),
        (["migraphx,env.MIGRAPHX_DRIVER=./absent"], "not a program"),
    ],
)
def test_bad_specs(install, measure, specs, cause):
    install("6.2")
    with pytest.raises(InputError, match=cause):
        measure(*specs)


@pytest.mark.parametrize("version", ["6.2", "7.2", "dev"])
def test_the_unreleased_switches_are_refused_where_they_do_nothing(install, measure, version):
    install(version)
    _, large_k, unfused = measure("migraphx:ck", "migraphx:ck,large-k=on", "migraphx:ck,fuse=off")
    assert "ignored MIGRAPHX_USE_LARGE_K" in large_k
    assert "ignored MIGRAPHX_DISABLE_CK_FUSION" in unfused


def test_the_unreleased_switches_on_a_build_that_has_them(install, measure):
    install("5.7", branch=True)
    large_k, unfused = measure("migraphx:ck,large-k=on", "migraphx:ck,fuse=off")
    assert (large_k.providers, unfused.providers) == ({"ck"}, {"ck", "rocblas"})


def test_one_configuration_never_has_two_names(install, measure):
    install("5.7")
    assert "same configuration as migraphx:rocblas" in measure("migraphx:rocblas", "migraphx:default")[1]
    install("7.2", "other", fault="built-without-ck")
    rocblas, ck = measure("migraphx:rocblas", "migraphx:rocblas,env.MIGRAPHX_ENABLE_CK=1")
    assert (rocblas.notes, ck.partition(": ")[2]) == ("", "the driver ignored MIGRAPHX_ENABLE_CK=1")


def test_a_switch_that_only_running_reads_is_not_called_ignored(install, measure):
    install("7.2")
    assert measure("migraphx:rocblas", "migraphx:rocblas,env.MIGRAPHX_TRACE_EVAL=1")[1].notes == ""


def test_a_program_that_cannot_be_loaded_is_compiled_at_each_launch(install, measure):
    install("7.2", fault="cannot-load")
    assert measure("migraphx:ck").providers == {"ck", "rocblas"}


def test_another_provider_than_the_one_asked_for_is_pointed_out(install, measure):
    install("6.2")
    assert measure("migraphx:ck", precision="fp32").notes == "no CK kernel ran: its GEMM time is rocBLAS 100%"
    mixed = measure("migraphx:rocblas,env.MIGRAPHX_DISABLE_MLIR=0")
    assert mixed.notes == "not only rocBLAS ran: its GEMM time is rocBLAS 62%, MLIR 38%"
    assert "no --bf16" in measure("migraphx", precision="bf16")


@pytest.mark.parametrize("version", ["5.7", "dev"])
@pytest.mark.parametrize(
    ("fault", "spec", "reason"),
    [
        ("ck-aborts", "migraphx:ck", "SIGABRT: .*No valid tuned compilation"),
        ("segfault", "migraphx", "SIGSEGV"),
        ("", "migraphx,args=--no-such-flag", "Path does not exist: --no-such-flag"),
        ("no-summary", "migraphx", "printed no Summary"),
        ("no-total", "migraphx", "printed no usable total"),
        ("default-shapes", "migraphx", "ran with input_ids as 1x1, where 2x8 was asked for"),
    ],
)
def test_failures_quote_the_driver_name_the_log_and_cache_nothing(
    install, measure, tmp_path, version, fault, spec, reason
):
    install(version, fault=fault)
    with pytest.raises(StepFailed, match=reason) as caught:
        measure(spec)
    assert "migraphx-driver compile" in (tmp_path / str(caught.value).rpartition("see ")[2]).read_text()
    assert len(list(tmp_path.glob("cache/**/*.mxr"))) == (fault == "ck-aborts")  # CK's trial


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_ended(pid_file):
    try:
        return psutil.Process(int(pid_file.read_text())).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_time_out_ends_the_drivers_children(install, measure):
    driver = install(fault="hangs")
    with pytest.raises(StepTimeout, match="raise --timeout"):
        measure("migraphx", timeout_s=2)
    wait_until(lambda: has_ended(driver.parent / "child.pid"))


def test_so_does_the_death_of_the_caller(install, tmp_path):
    driver = install(fault="hangs")
    code = (
        "import sys, pathlib; from compare.worker.program import run_program\n"
        "run_program([sys.argv[1], 'compile', sys.argv[1]], pathlib.Path(sys.argv[2]), None)"
    )
    child = driver.parent / "child.pid"
    with subprocess.Popen([sys.executable, "-c", code, driver, tmp_path / "log"]) as caller:
        wait_until(lambda: child.exists() and child.read_text())
        os.kill(caller.pid, signal.SIGKILL)
    wait_until(lambda: has_ended(child))


@pytest.mark.parametrize("version", ["5.7", "6.4", "dev"])
def test_verify(install, measure, version):
    driver = install(version)
    check = measure("migraphx,verify=on").check
    assert (check.checked, check.fault) == ("self-checked", "")
    int8 = measure("migraphx,verify=on", precision="int8")
    verified = [call["arguments"] for call in calls(driver) if call["arguments"][0] == "verify"]
    if version == "dev":
        assert (int8.check.checked, verified[-1][-2]) == ("self-checked", "--compiled-model")
    else:
        assert (int8.check.checked, len(verified)) == ("unchecked", 1)
    install(version, "other", fault="miscomputes")
    assert "verify failed: RMS Error: 0.9" in measure("migraphx,verify=on").check.fault


def test_a_dynamically_quantized_model_draws_a_warning_and_is_not_quantized_again(install, measure):
    driver = install()
    assert "miscompute" in measure("migraphx", precision="int8", operator="DynamicQuantizeLinear").notes
    assert not {"--fp16", "--int8"} & set(calls(driver)[0]["arguments"])


GPUS = [("gfx1036", "Radeon Graphics", "APU"), ("gfx1100", "Radeon RX", "")]


@pytest.mark.parametrize(
    ("environment", "arch"),
    [
        ({}, "gfx1036"),
        ({"HIP_VISIBLE_DEVICES": "1,0"}, "gfx1100"),
        ({"CUDA_VISIBLE_DEVICES": "1"}, "gfx1100"),
        ({"HIP_VISIBLE_DEVICES": "GPU-1abc"}, "gfx1100"),
        ({"HIP_VISIBLE_DEVICES": "2"}, None),
        ({"HIP_VISIBLE_DEVICES": "-1"}, None),
    ],
)
def test_the_gpu_that_hip_would_use(environment, arch):
    gpus = rocm.visible(rocm.gpus_in(driver_double.rocminfo_text(GPUS)), environment)
    assert (gpus[0].arch if gpus else None) == arch


def test_each_side_records_its_own_gpu(install, measure):
    driver = install()
    (driver.parent / "rocminfo").write_text(f"#!/bin/sh\ncat <<END\n{driver_double.rocminfo_text(GPUS)}END\n")
    integrated, discrete = measure("migraphx:rocblas", "migraphx:rocblas,env.HIP_VISIBLE_DEVICES=1")
    assert (integrated.facts["arch"], discrete.facts["arch"], discrete.notes) == ("gfx1036", "gfx1100", "")
    assert "HIP_VISIBLE_DEVICES=1 selects gfx1100" in integrated.notes


def test_a_compile_that_is_killed_keeps_what_it_has_tuned(install, measure):
    install(fault="tunes-slowly")
    with pytest.raises(StepTimeout, match="The next run goes on from the 1 tuned so far"):
        measure("migraphx", timeout_s=1.5)
    assert measure("migraphx", timeout_s=10).time_ms > 0


@pytest.mark.parametrize(
    ("rocm", "settings", "presets"),
    [
        ("6.3", {"arch": "gfx942"}, ["rocblas", "ck"]),
        ("7.2", {"arch": "gfx1100"}, ["rocblas", "hipblaslt", "mlir"]),
        ("7.2", {"fault": "built-without-ck"}, ["rocblas", "hipblaslt", "mlir"]),
    ],
)
def test_ck_is_a_default_side_only_where_a_trial_runs(install, measure, monkeypatch, rocm, settings, presets):
    install(rocm, **settings)
    monkeypatch.setattr(Machine, "has_amd_gpu", True)
    assert default_sides(Machine(), with_ck=["rocblas", "ck"]) == [f"migraphx:{name}" for name in presets]
    if "ck" not in presets:
        assert measure("migraphx:ck").startswith("CK does not run with this driver on gfx")
