"""The default comparison on an AMD GPU. CK serves few GPUs and some builds lack it, which only a trial tells."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from weakref import WeakKeyDictionary

from compare.backends.migraphx.driver import ROCM_6_0, ROCM_6_3, Driver, driver_path, find_driver
from compare.backends.migraphx.programs import Compiler
from compare.backends.migraphx.switches import preset_switches
from compare.backends.migraphx.worker.commands import Commands
from compare.devices import rocm
from compare.devices.machine import Machine
from compare.errors import StepFailed
from compare.files.scratch import ScratchFolder
from compare.logs.migraphx_names import classify
from compare.measure.spec import Spec

_SIZES = [256, 256]
# 5.7 gives CK a product only with pointwise work after it.
_TRIAL = f"""<ir_version: 7, opset_import: ["" : 13]>
gemm (float16{_SIZES} a, float16{_SIZES} b) => (float16{_SIZES} y) {{ t = MatMul(a, b) y = Relu(t) }}"""
_TRIAL_TIMEOUT_S = 600
# Why CK is not among a machine's default sides.
_left_out: WeakKeyDictionary[Machine, str] = WeakKeyDictionary()


def default_sides(machine: Machine, with_ck: Sequence[str]) -> list[str]:
    """`with_ck` are the presets where CK runs. Empty without an AMD GPU and a driver."""
    if not (machine.has_amd_gpu and driver_path()):
        return []
    driver, presets = find_driver(None, os.environ), with_ck
    if refusal := ck_refusal(driver, machine):
        _left_out[machine], presets = refusal, _without_ck(driver)
    return [f"migraphx:{preset}" for preset in presets]


def left_out_ck(spec: Spec, all_specs: Sequence[Spec], machine: Machine) -> list[str]:
    """The note for the baseline of a default comparison."""
    refusal = _left_out.get(machine)
    return [f"migraphx:ck is left out, as {refusal}"] if refusal and spec is all_specs[0] else []


def ck_refusal(
    driver: Driver,
    machine: Machine,
    target: str = "gpu",
    env: Mapping[str, str] = {},
    log: Path | None = None,
) -> str:
    """Why CK cannot run; empty if it can. A failure is not cached, since its cause may pass."""
    import onnx.parser  # slow to import

    gpu = rocm.current_gpu({**os.environ, **env}) if target == "gpu" else None
    with ScratchFolder() as folder:
        model = folder / "gemm.onnx"
        onnx.save(onnx.parser.parse_model(_TRIAL), model)
        commands = Commands(
            driver=driver.path,
            model=str(model),
            shapes={"a": _SIZES, "b": _SIZES},
            fills={},
            common_flags=["--batch", "1", f"--{target}"],
            precision_flags=[],
            perf_flags=[],
            tune=False,
            switches=preset_switches("ck", driver.version, gpu.arch if gpu else ""),
            environment={name: value for name, value in env.items() if not name.startswith("MIGRAPHX_")},
            log=str(log or folder / "trial.log"),
            timeout_s=_TRIAL_TIMEOUT_S,
        )
        try:
            trial = Compiler.on(driver, gpu, machine, lambda _: None).compiled(commands, _TRIAL, "", False)
        except StepFailed as error:
            cause = f"failed: {error if log else str(error).rpartition('see ')[0].rstrip('; ') or error}"
        else:
            if any(classify(name)[1] == "ck" for name in trial.kernel_calls):
                return ""
            cause = "ran no CK kernel"
    return (
        f"CK does not run with this driver on {gpu.arch if gpu else f'target={target}'}: a trial GEMM {cause}"
    )


def _without_ck(driver: Driver) -> list[str]:
    if driver.version < ROCM_6_0:  # which has no hipBLASLt, and MLIR only in special builds
        return ["rocblas"]
    return ["rocblas", *["hipblaslt"] * (driver.version >= ROCM_6_3), "mlir"]
