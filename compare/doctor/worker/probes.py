"""Asks an interpreter what it can run. Worker side: each runs in its own process, as an import may crash."""

import importlib.metadata
import importlib.util
import re

from compare.records import Json


def torch_build() -> Json:
    import torch

    platform = "ROCm" if torch.version.hip else "CUDA" if torch.version.cuda else "CPU"
    gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    return {"version": str(torch.__version__), "platform": platform, "gpus": gpus}


def triton_build() -> Json:
    import triton

    return {"version": triton.__version__}


def onnxruntime_build() -> Json:
    from compare.backends.ort.worker.session import runtime

    providers = [name.removesuffix("ExecutionProvider") for name in runtime().get_available_providers()]
    return {"version": runtime().__version__, "providers": providers}


def openvino_build() -> Json:
    from compare.backends.openvino.worker.library import import_openvino

    openvino = import_openvino()
    return {"version": openvino.__version__.partition("-")[0], "devices": openvino.Core().available_devices}


def onnxruntime_packages() -> list[str]:
    """The builds of ONNX Runtime that pip has installed. They all own one folder, so two cannot both be whole."""
    build = re.compile(r"onnxruntime(-(gpu|rocm|migraphx|openvino|directml|training|qnn|cann|silicon))?")
    names = {
        re.sub("[_.]", "-", package.name or "").lower() for package in importlib.metadata.distributions()
    }
    return sorted(name for name in names if build.fullmatch(name))


def is_installed(module: str) -> bool:
    """Without importing it: aiter raises where it finds no GPU."""
    return importlib.util.find_spec(module) is not None
