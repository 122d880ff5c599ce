"""The category and provider of each name in a MIGraphX report."""

import re
from functools import lru_cache

from compare.logs.kernel_names import NameRules, category_by
from compare.records import Category

CODE_OBJECT = "gpu::code_object::"
# Their time includes their body's, whose instructions the report lists again.
CONTAINERS = frozenset({"if", "loop", "gpu::loop", "select_module", "run_on_target"})
# What `perf --detailed` appends to a name.
DETAIL = re.compile(r"<\w+\(.*\)>$")

_LIBRARY_CALLS: dict[str, tuple[Category, str]] = {
    "gpu::gemm": ("gemm", "rocblas"),
    "gpu::quant_gemm": ("gemm", "rocblas"),
    "gpu::hip_gemm": ("gemm", "hipblaslt"),
    "gpu::hip_quant_gemm": ("gemm", "hipblaslt"),
    "gpu::int8_gemm_pack_a": ("pack", "migraphx"),
    "gpu::int8_gemm_pack_b": ("pack", "migraphx"),
    "gpu::int8_conv_pack": ("memory", "migraphx"),  # `pack` would count it as GEMM time
    "gpu::conv_bias": ("convolution", "miopen"),
    "gpu::conv_bias_relu": ("convolution", "miopen"),
    "gpu::miopen_fusion": ("convolution", "miopen"),
    "gpu::pooling": ("other", "miopen"),
    "gpu::lrn": ("norm", "miopen"),
    "hip::sync_stream": ("overhead", "hip"),
}
_HOST_WORK = re.compile(
    r"@\w+|check_context::.*|load|literal|hip_copy_literal|(hip_)?allocate(_memory)?|preallocate|identity"
    r"|reshape(_lazy)?|transpose|slice|(un)?squeeze|flatten|step|(multi)?broadcast|get_tuple_elem|scalar"
    r"|as_shape|record_event|wait_event|set_stream"
)
# The first match wins. A generated kernel is named after the operators fused into it.
_OPERATORS: NameRules = (
    ("attention", r"attention|gemm_softmax_gemm|dot_.*(softmax|reduce_max_.*exp_.*reduce_sum)(_.*)?_dot"),
    ("convolution", r"(de)?convolution|channelwise_conv\w*"),
    ("gemm", r"dot|gemm"),
    ("norm", r"(pre)?(add_)?layernorm|batch_norm|lrn|reduce_(mean|sum)_.*r?sqrt"),
    ("softmax", r"(log)?softmax|reduce_max_.*exp_.*reduce_sum"),
    ("other", r"reduce|pooling|topk|arg(max|min)|nonzero|roialign|multinomial|prefix_scan|^op$|^main$"),
    ("quantize", r"(de)?quantizelinear|unpack_int4|unpack_fp4|nearbyint_(.*_)?clip_convert"),
    ("memory", r"contiguous|concat|gather(nd)?|scatter(nd)?|pad|copy|fill|layout|reorder|resize|reverse"),
)
_WHOLE_WORDS: NameRules = tuple((category, rf"(^|_)({words})(_|$)") for category, words in _OPERATORS)
_NAMESPACE_PROVIDERS = {"ref": "ref", "cpu": "cpu", "dnnl": "onednn", "hip": "hip"}


def without_detail(name: str) -> str:
    return DETAIL.sub("", name)


@lru_cache(maxsize=4096)
def classify(name: str) -> tuple[Category, str]:
    name = without_detail(name)
    if name in _LIBRARY_CALLS:
        return _LIBRARY_CALLS[name]
    namespace, _, operator = name.rpartition("::")
    if _HOST_WORK.fullmatch(name) or (namespace in _NAMESPACE_PROVIDERS and _HOST_WORK.fullmatch(operator)):
        return "overhead", "host"
    default: Category = "pointwise" if namespace and name != "gpu::code_object" else "other"
    category = category_by(_WHOLE_WORDS, operator, default)
    if name.startswith(CODE_OBJECT + "ck_"):
        return category, "ck"
    if name.startswith(CODE_OBJECT + "mlir_") or name == CODE_OBJECT + "main":
        return category, "mlir"
    if namespace == "gpu" and category == "convolution":
        return category, "miopen"
    return category, _NAMESPACE_PROVIDERS.get(namespace, "migraphx")
