"""A shipped PyTorch side is its program and the source that rewrites it, since no file holds our rewrites."""

import re
import shutil
from pathlib import Path

import numpy as np

from compare.files.shipped import PACKAGE
from compare.measure.backend import Job, Shipment
from compare.model.problem import Inputs
from compare.worker.model_runner import save_arrays

_COPY = "model_runtime"
_IMPORT = re.compile(r"^( *from )compare((?:\.\w+)*) import (\([^)]*|.*)", re.MULTILINE)
_LOADER = """
def load():
    import sys

    sys.path.insert(0, str(HERE))
    from {module} import {runner}

    settings = {settings!r}
    runner = {runner}(settings | {{"program": str(HERE / "model.pt2"), "inputs": str(HERE / "shapes.npz")}})
    return lambda inputs: runner.infer({{name: inputs[name] for name in runner.inputs}})
"""
_SOURCE = f"`{_COPY}/` is the source that turns `model.pt2` into what was measured, for these shapes."
_ON_GPU = (
    "It was timed on tensors on the GPU, from a CUDA graph. `load.py` also copies them, and has no graph."
)


def write(job: Job, inputs: Inputs, on_gpu: bool, folder: Path) -> Shipment:
    module, _, runner = job.runner.partition(":")
    shutil.copyfile(job.config["program"], folder / "model.pt2")
    save_arrays(
        folder / "shapes.npz",
        {name: np.zeros(shape, inputs.dtypes[name]) for name, shape in inputs.shapes.items()},
    )
    _copy_module(module.split(".")[1:], folder / _COPY)
    left_out = ("program", "inputs", "checks", "outputs", "output_count")
    settings = {key: value for key, value in job.config.items() if key not in left_out}
    loader = _LOADER.format(module=module.replace("compare", _COPY, 1), runner=runner, settings=settings)
    return Shipment(loader, "PyTorch" + " and Triton" * on_gpu, notes=[_SOURCE, *[_ON_GPU] * on_gpu])


def _copy_module(names: list[str], target: Path) -> None:
    """With all of ours that it imports. `names` may also be those of a folder, or of something in a module."""
    source, copy = (root.joinpath(*names).with_suffix(".py") for root in (PACKAGE, target))
    if not names or not source.is_file() or copy.exists():
        return
    text = source.read_text(encoding="utf-8")
    copy.parent.mkdir(parents=True, exist_ok=True)
    copy.write_text(_IMPORT.sub(rf"\1{_COPY}\2 import \3", text), encoding="utf-8")
    for _, module, imported in _IMPORT.findall(text):
        for last in ([], *([name] for name in re.findall(r"\w+", imported))):
            _copy_module([*module.split(".")[1:], *last], target)
