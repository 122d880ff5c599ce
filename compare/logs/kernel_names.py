"""What a GPU kernel does and whose it is, as far as its name tells."""

import re
from functools import lru_cache

from compare.records import Category

NameRules = tuple[tuple[Category, str], ...]  # a category, and the pattern of its names

# The first match wins: a fused kernel is filed under its most expensive part.
_PRODUCTS: NameRules = (
    ("attention", r"attention|attn|fmha|flash_fwd|flash::|sdpa|gemm_softmax_gemm|aiter::(pa|mla)_"),
    (
        "convolution",
        r"conv(?!er)|fprop|winograd|implicit_gemm|igemm_(fwd|bwd|wrw)|dgrad|wgrad|im2col|miopensp3"
        # cuDNN's own, which say `relu` whether they apply one or not; then their helpers, and those of its FFT form.
        r"|(^|_)[sdhi]\d*cudnn_|cudnn.*::(kern_precompute_indices|compute\w*offsetskernel)"
        r"|pointwise_mult_and_sum_complex|flip_filter|fft[12]d_(r2c|c2r)",
    ),
    (
        "gemm",
        r"gemm|gemv|matmul|flatmm|nvjet|(^|_)cijk_|splitkreduce|wv_?splitk|(^|_|::)fmoe_|fused_moe_kernel"
        r"|^triton_tem_.*mm|(^|_)((add|b)?mm(_|$)|quant_dot)|^mlir_(.*_)?dot",
    ),
)
_LIGHT_WORK: NameRules = (
    ("norm", r"norm|rowwisemoments|bn_[fb]w"),
    ("softmax", r"softmax"),
    ("quantize", r"quant|nearbyint_(.*_)?clip_convert"),
    (
        "memory",
        r"memcpy|memset|copy|catarray|gather|scatter|index|embedding|transpose|nchwtonhwc|nhwctonchw|fill",
    ),
    ("pointwise", r"elementwise|pointwise|^triton_poi_|gelu|relu|silu"),
)
# Inductor names a kernel after every op that gave it work, such as padding a product's operand or adding its bias.
# Besides its templates, only a reduction can be a product: that of a vector.
_INDUCTOR_RULES: dict[str, NameRules] = {
    "triton_poi": _LIGHT_WORK,
    **dict.fromkeys(
        ("triton_per", "triton_red"),
        (("norm", "norm"), ("softmax", "softmax"), ("gemm", r"_(add|b)?mm(_|$)"), *_LIGHT_WORK),
    ),
}
_PROVIDERS = (
    ("triton", r"^triton_"),
    ("mlir", r"^mlir_"),
    ("hip", r"^__amd_rocclr_"),
    ("cudnn", r"cudnn"),
    ("ck", r"(^|\W|\d)ck(::|_tile|_gemm|\d)|kernel_gemm_xdl"),
    ("aiter", r"^(void )?aiter::|^_zn5aiter"),
    ("hipblaslt", r"^cijk_.*_userargs_|^custom\w*_cijk_"),
    ("tensile", r"^cijk_"),  # the generator behind both rocBLAS and hipBLASLt; the name does not say which
    ("rocblas", r"rocblas"),
    ("miopen", r"miopen|igemm_(fwd|bwd|wrw)|^subtensorop|^naive_conv"),
    ("torch", r"at::|pytorch_|fmha_cutlass"),
    ("cublas", r"cublas|nvjet|xmma_gemm|^(volta|turing|ampere|sm\d+)_.*gemm|cutlass.*gemm|gemv|splitkreduce"),
)
# These only launch the code that their template arguments name.
_LAUNCHER = re.compile(r"(^|\W)(kernel\d*|device_kernel|cutlass_kernel|kentry)\s*$")
_LIBRARY_NAMES = re.compile(r"fbgemm")  # which say nothing of one kernel's work
_BRACKETS = re.compile(r"([<>()])")
_MANGLED_START = re.compile(r"_z(n?)l?")
_MANGLED_LENGTH = re.compile(r"l?(\d{1,4})")


@lru_cache(maxsize=4096)
def classify(name: str) -> tuple[Category, str]:
    """The category and provider. A provider that the name does not give away is empty."""
    lower = name.lower()
    provider = next((provider for provider, pattern in _PROVIDERS if re.search(pattern, lower)), "")
    if rules := _INDUCTOR_RULES.get("_".join(lower.split("_")[:2])):
        return category_by(rules, lower), provider
    own, templates = (_LIBRARY_NAMES.sub("", part) for part in _own_name_and_templates(lower))
    if _LAUNCHER.search(own):
        own += " " + templates
    elif (
        "elementwise" in own and templates
    ):  # its functor tells a copy from arithmetic, and is never a product
        return category_by(_PRODUCTS, own, category_by(_LIGHT_WORK, f"{own} {templates}")), provider
    return category_by((*_PRODUCTS, *_LIGHT_WORK), own), provider


def category_by(rules: NameRules, name: str, default: Category = "other") -> Category:
    return next((category for category, pattern in rules if re.search(pattern, name)), default)


def _own_name_and_templates(name: str) -> tuple[str, str]:
    """Of a C++ function. The types of its parameters say nothing of its work, and are left out."""
    if start := _MANGLED_START.match(name):
        scopes, position = list[str](), start.end()
        while (start[1] or not scopes) and (length := _MANGLED_LENGTH.match(name, position)):
            position = length.end() + int(length[1])
            scopes.append(name[length.end() : position])
        if scopes:
            return "::".join(scopes), name[position:] if name.startswith("i", position) else ""
    own, templates, opened = list[str](), list[str](), list[str]()
    for piece in _BRACKETS.split(name):
        if piece in ("<", "("):
            opened.append(piece)
        elif piece in (">", ")"):
            del opened[-1:]
        elif not opened:
            own.append(piece)
        elif opened[0] == "<":
            templates.append(piece)
    return "".join(own), " ".join(templates)
