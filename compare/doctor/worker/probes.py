"""Asks an interpreter what it can run. Worker side: each runs in its own process, as an import may crash."""

import base64
import csv
import importlib.metadata
import importlib.util
import re
from pathlib import Path

from compare.cache import file_hash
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


def onnxruntime_packages() -> dict[str, str]:
    """Each installed build of ONNX Runtime, with a file of it that has changed, if any. They all own one folder."""
    build = re.compile(r"onnxruntime(-(gpu|rocm|migraphx|openvino|directml|training|qnn|cann|silicon))?")
    packages = {
        re.sub("[_.]", "-", each.name or "").lower(): each for each in importlib.metadata.distributions()
    }
    return {name: _changed_file(packages[name]) for name in sorted(packages) if build.fullmatch(name)}


def _changed_file(package: importlib.metadata.Distribution) -> str:
    if (package.read_text("INSTALLER") or "").strip() == "conda":
        return ""  # it patches libraries after their hashes are recorded
    # Not `package.files`, which in newer Pythons leaves out those that are gone.
    for name, recorded, _ in csv.reader((package.read_text("RECORD") or "").splitlines()):
        if name.startswith("onnxruntime/") and recorded.startswith("sha256="):
            path = Path(str(package.locate_file(name)))
            found = (
                base64.urlsafe_b64encode(bytes.fromhex(file_hash(path))).decode() if path.is_file() else ""
            )
            if f"sha256={found.rstrip('=')}" != recorded:
                return name
    return ""


def has_aiter() -> bool:
    """Without importing it: aiter raises where it finds no GPU."""
    return importlib.util.find_spec("aiter") is not None
