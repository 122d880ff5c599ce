"""Which back ends work here, and the fix for each that does not."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.metadata import entry_points
from typing import Literal, Protocol, TypeVar

from compare.backends.migraphx.driver import find_driver
from compare.devices.machine import Machine, library_version
from compare.devices.rocm import find_tool
from compare.doctor.worker import probes
from compare.errors import InputError, StepFailed, Unsupported
from compare.measure.interpreters import install_command
from compare.ops.registry import OPS

Answer = TypeVar("Answer")


class Probe(Protocol):
    def __call__(self, question: Callable[[], Answer]) -> Answer:
        """Runs it in the interpreter that is being examined."""


_NO_ANSWER = (InputError, StepFailed, Unsupported)
_ROCM_PROGRAMS = {
    "ckprofiler": ("ckProfiler", "Composable Kernel's profiler"),
    "rocblas-bench": ("rocblas-bench", "rocBLAS's clients"),
    "hipblaslt-bench": ("hipblaslt-bench", "hipBLASLt's clients"),
    "ck (moe)": ("tile_example_fused_moe", "Composable Kernel's ck_tile examples"),
}


@dataclass(frozen=True)
class Finding:
    name: str
    state: Literal["ready", "missing", "problem"]
    detail: str  # what was found, or the cause and the fix


def examine(machine: Machine, probe: Probe) -> Iterator[Finding]:
    yield from _onnxruntime(machine, probe)
    yield from _torch(machine, probe)
    yield _openvino(probe)
    yield _migraphx(machine)
    yield from _rocm_providers(machine, probe)
    yield _ray()
    for kind in ("model", *OPS):
        for point in entry_points(group=f"compare.backends.{kind}"):
            yield Finding(
                f"{point.name} ({kind})", "ready", f"from the package {point.dist and point.dist.name}"
            )


def _onnxruntime(machine: Machine, probe: Probe) -> Iterator[Finding]:
    packages = probe(probes.onnxruntime_packages)
    if len(packages) > 1:
        yield Finding(
            "ort",
            "problem",
            f"{' and '.join(packages)} are both installed, and overwrite each other's files. "
            f"Run `pip uninstall {' '.join(packages)}`, then install only the one that you want.",
        )
        return
    for name, changed in packages.items():
        if changed:
            yield Finding(
                "ort",
                "problem",
                f"Run `pip uninstall {name}`, then install it again from where you got it. Its {changed} "
                "has changed or gone, as happens when another build is installed over it.",
            )
            return
    try:
        build = probe(probes.onnxruntime_build)
    except _NO_ANSWER as error:
        yield Finding("ort", "missing", _how_to_get("onnxruntime", error))
        return
    yield Finding("ort", "ready", f"{build['version']}, with the providers {', '.join(build['providers'])}")
    if machine.has_gpu and not {"CUDA", "Tensorrt", "ROCM", "MIGraphX"} & set(build["providers"]):
        yield Finding(
            "ort on the GPU",
            "missing",
            "This build has no GPU provider. Install one that has in another environment, and name that with "
            "-b ort,provider=NAME,python=PATH.",
        )


def _torch(machine: Machine, probe: Probe) -> Iterator[Finding]:
    try:
        build = probe(probes.torch_build)
    except _NO_ANSWER as error:
        yield Finding("torch", "missing", _how_to_get("torch", error))
        return
    devices = ", ".join(["the CPU", *dict.fromkeys(build["gpus"])])
    yield Finding("torch", "ready", f"{build['version']}, a {build['platform']} build, on {devices}")
    if not build["gpus"]:
        wanted = "ROCm" if machine.has_amd_gpu else "CUDA"
        if not machine.has_gpu:
            yield Finding("triton", "missing", "Our kernels need an NVIDIA or AMD GPU.")
        elif build["platform"] != wanted:
            yield Finding(
                "triton", "problem", f"This PyTorch cannot use the GPU. Install a {wanted} build of it."
            )
        else:
            yield Finding(
                "triton", "problem", f"PyTorch finds no GPU. Check that the driver suits its {wanted}."
            )
        return
    try:
        yield Finding("triton", "ready", probe(probes.triton_build)["version"])
    except _NO_ANSWER as error:
        yield Finding("triton", "missing", f"{_cause(error)}. Reinstall torch, whose GPU builds bring it.")


def _openvino(probe: Probe) -> Finding:
    try:
        build = probe(probes.openvino_build)
    except _NO_ANSWER as error:
        return Finding("openvino", "missing", _how_to_get("openvino", error))
    return Finding("openvino", "ready", f"{build['version']}, on {', '.join(build['devices'])}")


def _migraphx(machine: Machine) -> Finding:
    try:
        driver = find_driver(None, os.environ)
    except InputError as error:
        return Finding("migraphx", "missing", str(error))
    limit = "" if machine.has_amd_gpu else "; there is no AMD GPU, so use target=ref"
    return Finding("migraphx", "ready", f"{driver.version_text} at {driver.path}{limit}")


def _ray() -> Finding:
    if version := library_version("ray"):
        return Finding("--ray", "ready", f"Ray {version}")
    return Finding("--ray", "missing", "Run `pip install ray==VERSION`, with your cluster's version.")


def _rocm_providers(machine: Machine, probe: Probe) -> Iterator[Finding]:
    needs_gpu = "" if machine.has_amd_gpu else "Needs an AMD GPU. "
    for name, (program, package) in _ROCM_PROGRAMS.items():
        if path := find_tool(program):
            yield Finding(name, "missing" if needs_gpu else "ready", needs_gpu + path)
        else:
            yield Finding(name, "missing", f"{needs_gpu}Install {package}, and put {program} on PATH.")
    if probe(probes.has_aiter):
        yield Finding("aiter", "missing" if needs_gpu else "ready", needs_gpu + "It is installed.")
    else:
        yield Finding("aiter", "missing", needs_gpu + "Install ROCm's aiter beside a ROCm build of torch.")


def _how_to_get(module: str, error: Exception) -> str:
    """With the cause, if it is installed but does not load."""
    cause = "" if f"No module named '{module}'" in str(error) else f"{_cause(error)}. "
    return f"{cause}Run {install_command([module])}."


def _cause(error: Exception) -> str:
    return str(error).partition(" (in step")[0].partition("; see")[0].rstrip(".")
