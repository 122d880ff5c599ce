"""What a GPU kernel does and whose it is, as far as its name tells."""

import re
from functools import lru_cache

from compare.store.records import Category

# The first match wins: a fused kernel is filed under its most expensive part.
_CATEGORIES: tuple[tuple[Category, str], ...] = (
    ("attention", r"attention|attn|fmha|flash_fwd|flash::|sdpa|gemm_softmax_gemm"),
    ("convolution", r"conv(?!ert)|fprop|winograd|implicit_gemm|igemm_fwd|im2col|miopensp3"),
    ("gemm", r"gemm|gemv|matmul|nvjet|^cijk_|splitkreduce|^triton_tem_.*mm|(^|_)(add|b)?mm(_|$)"),
    ("norm", r"norm|rowwisemoments|bn_fw"),
    ("softmax", r"softmax"),
    ("quantize", r"quant"),
    (
        "memory",
        r"memcpy|memset|copy|catarray|gather|scatter|index|embedding|transpose|nchwtonhwc|nhwctonchw|fill",
    ),
    ("pointwise", r"elementwise|pointwise|^triton_poi_|gelu|relu|silu"),
)
_PROVIDERS = (
    ("triton", r"^triton_"),
    ("cudnn", r"cudnn"),
    ("ck", r"(^|\W|\d)ck(::|_tile|_gemm|\d)|kernel_gemm_xdl"),
    ("hipblaslt", r"^cijk_.*_userargs_"),
    ("tensile", r"^cijk_"),  # the generator behind both rocBLAS and hipBLASLt; the name does not say which
    ("rocblas", r"rocblas"),
    ("miopen", r"miopen|igemm_fwd"),
    ("torch", r"at::|pytorch_|fmha_cutlass"),
    ("cublas", r"cublas|nvjet|xmma_gemm|^(volta|turing|ampere|sm\d+)_.*gemm|cutlass.*gemm|gemv|splitkreduce"),
)


@lru_cache(maxsize=4096)
def classify(name: str) -> tuple[Category, str]:
    """The category and provider. A provider that the name does not give away is empty."""
    lower = name.lower()
    category = next((category for category, pattern in _CATEGORIES if re.search(pattern, lower)), None)
    provider = next((provider for provider, pattern in _PROVIDERS if re.search(pattern, lower)), "")
    return category or "other", provider
