"""Keeps credentials out of run folders, which get attached to pull requests."""

import os
import re
from collections.abc import Mapping

HIDDEN = "<hidden>"
_SECRET_NAME = re.compile(
    r"(^|[_.-])(TOKEN|SECRET|KEY|APIKEY|AUTH|CREDENTIALS?|PASS|PASSWD)([_.-]|$)|PASSWORD", re.I
)
_URL_LOGIN = re.compile(r"(?<=://)[^/@\s]+@")
_KEY = re.compile(r"(,\s*([A-Za-z_][\w.-]*)=)(.*?)(?=,\s*[A-Za-z_][\w.-]*=|$)", re.DOTALL)

# Only variables that can change a timing are recorded at all.
_RELEVANT_PREFIXES = (
    "CUDA_", "CUBLAS", "CUDNN_", "DISABLE_ADDMM", "DNNL_", "GOMP_", "HIP", "HSA_", "KMP_", "MIGRAPHX_",
    "MIOPEN_", "MKL_", "NVIDIA_TF32", "OMP_", "ONEDNN_", "OPENBLAS_", "ORT_", "OV_", "PYTORCH_", "ROCBLAS_",
    "ROCR_", "TORCH", "TRITON_", "AITER_",
)  # fmt: skip

# They change what fp32 means, and for some runtimes only. GPU images often set them.
_NEVER_INHERITED = (
    "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "NVIDIA_TF32_OVERRIDE", "ONEDNN_DEFAULT_FPMATH_MODE",
    "DNNL_DEFAULT_FPMATH_MODE",
)  # fmt: skip


def inherited_variables() -> dict[str, str]:
    """What a worker gets of our environment."""
    return {name: value for name, value in os.environ.items() if name not in _NEVER_INHERITED}


def safe_value(name: str, value: str) -> str:
    return HIDDEN if _SECRET_NAME.search(name) else _URL_LOGIN.sub(HIDDEN + "@", value)


def safe_argument(argument: str) -> str:
    """A command-line word, less the secrets in its keys, such as `env.NAME=`, and in its URLs."""
    without_keys = _KEY.sub(lambda key: key[1] + safe_value(key[2], key[3]), argument)
    return _URL_LOGIN.sub(HIDDEN + "@", without_keys)


def switches(extra: Mapping[str, str]) -> dict[str, str]:
    """The inherited variables that bear on speed, and the `extra` ones that the user set."""
    inherited = {
        name: value for name, value in inherited_variables().items() if name.startswith(_RELEVANT_PREFIXES)
    }
    return {name: safe_value(name, value) for name, value in sorted({**inherited, **extra}.items())}
