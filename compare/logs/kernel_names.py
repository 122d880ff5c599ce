"""What a GPU kernel does and whose it is, as far as its name tells."""

import re
from functools import lru_cache

from compare.records import Category

NameRules = tuple[tuple[Category, str], ...]  # a category, and the pattern of its names

# The first match wins: a fused kernel is filed under its most expensive part.
_CATEGORIES: NameRules = (
    ("attention", r"attention|attn|fmha|flash_fwd|flash::|sdpa|gemm_softmax_gemm"),
    (
        "convolution",
        r"conv(?!ert)|fprop|winograd|implicit_gemm|igemm_(fwd|bwd|wrw)|dgrad|wgrad|im2col|miopensp3",
    ),
    (
        "gemm",
        r"gemm|gemv|matmul|nvjet|^cijk_|splitkreduce|^triton_tem_.*mm|(^|_)((add|b)?mm(_|$)|quant_dot)|^mlir_(.*_)?dot",
    ),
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
    ("mlir", r"^mlir_"),
    ("hip", r"^__amd_rocclr_"),
    ("cudnn", r"cudnn"),
    ("ck", r"(^|\W|\d)ck(::|_tile|_gemm|\d)|kernel_gemm_xdl"),
    ("hipblaslt", r"^cijk_.*_userargs_"),
    ("tensile", r"^cijk_"),  # the generator behind both rocBLAS and hipBLASLt; the name does not say which
    ("rocblas", r"rocblas"),
    ("miopen", r"miopen|igemm_(fwd|bwd|wrw)|^subtensorop|^naive_conv"),
    ("torch", r"at::|pytorch_|fmha_cutlass"),
    ("cublas", r"cublas|nvjet|xmma_gemm|^(volta|turing|ampere|sm\d+)_.*gemm|cutlass.*gemm|gemv|splitkreduce"),
)


@lru_cache(maxsize=4096)
def classify(name: str) -> tuple[Category, str]:
    """The category and provider. A provider that the name does not give away is empty."""
    lower = name.lower()
    provider = next((provider for provider, pattern in _PROVIDERS if re.search(pattern, lower)), "")
    return category_by(_CATEGORIES, lower), provider


def category_by(rules: NameRules, name: str, default: Category = "other") -> Category:
    return next((category for category, pattern in rules if re.search(pattern, name)), default)
