"""The environment switches and flags that select a GEMM provider and a precision, by driver version."""

from compare.backends.migraphx.driver import ROCM_6_0, ROCM_6_3, ROCM_6_4, Version
from compare.errors import Unsupported
from compare.records import Category
from compare.worker.program import ONLY_ROCBLAS

PRESETS = ("default", "rocblas", "hipblaslt", "ck", "mlir")
# Only an unreleased branch of MIGraphX reads these. Key -> the value that sets the switch, and the switch.
BRANCH_SWITCHES = {"large-k": (True, "MIGRAPHX_USE_LARGE_K"), "fuse": (False, "MIGRAPHX_DISABLE_CK_FUSION")}
_MLIR_OPS = {"gemm": "dot,fused", "attention": "attention,dot,fused", "convolution": "convolution,fused"}

_PRECISION_FLAGS: dict[str, tuple[list[str], Version]] = {
    "fp32": ([], (0, 0)),
    "fp16": (["--fp16"], (0, 0)),
    "bf16": (["--bf16"], ROCM_6_4),
    # With --fp16 as well, MIGraphX casts each int32 sum to fp16 before it scales it, and large sums overflow.
    "int8": (["--int8"], (0, 0)),
}


def preset_switches(preset: str, version: Version, arch: str, contested: Category = "gemm") -> dict[str, str]:
    # MLIR is on by default from ROCm 6.0, and takes GEMMs ahead of either BLAS library.
    no_mlir = {"MIGRAPHX_DISABLE_MLIR": "1"} if version >= ROCM_6_0 else {}
    rocblas = no_mlir | ({"MIGRAPHX_SET_GEMM_PROVIDER": "rocblas"} if version >= ROCM_6_4 else {})
    rocblas |= ONLY_ROCBLAS
    if preset == "rocblas":
        return rocblas
    if preset == "ck":
        return rocblas | {"MIGRAPHX_ENABLE_CK": "1"}
    if preset == "hipblaslt":
        return no_mlir | _hipblaslt(version, arch)
    if preset == "miopen":
        return no_mlir
    if preset == "mlir":
        return (
            {"MIGRAPHX_MLIR_USE_SPECIFIC_OPS": _MLIR_OPS[contested]}
            if version >= ROCM_6_0
            else {"MIGRAPHX_ENABLE_MLIR": "1"}
        )
    return {}


def _hipblaslt(version: Version, arch: str) -> dict[str, str]:
    if version < ROCM_6_3:
        raise Unsupported("MIGraphX has no hipBLASLt before ROCm 6.3")
    if version == ROCM_6_3:
        return {"MIGRAPHX_ENABLE_HIPBLASLT_GEMM": "1"}
    # On gfx90a, ROCm 6.4 reads this switch as a boolean, so the library's name would leave rocBLAS in place.
    return {"MIGRAPHX_SET_GEMM_PROVIDER": "1" if (version, arch) == (ROCM_6_4, "gfx90a") else "hipblaslt"}


def precision_flags(precision: str, version: Version) -> list[str]:
    flags, since = _PRECISION_FLAGS[precision]
    if version < since:
        raise Unsupported(f"this driver has no {flags[-1]}: that needs MIGraphX {since[0]}.{since[1]}")
    return flags


def tuning_switches() -> list[dict[str, str]]:
    """Those that MIGraphX's own search tries, alone and in the combinations that act on each other."""
    nhwc, ck, no_mlir, pooling, as_dot = (
        {f"MIGRAPHX_{name}": "1"}
        for name in (
            "ENABLE_NHWC",
            "ENABLE_CK",
            "DISABLE_MLIR",
            "ENABLE_MIOPEN_POOLING",
            "ENABLE_REWRITE_DOT",
        )
    )
    rocblas = {"MIGRAPHX_SET_GEMM_PROVIDER": "rocblas"} | ONLY_ROCBLAS
    all_mlir = {"MIGRAPHX_MLIR_USE_SPECIFIC_OPS": "convolution,dot,fused,attention"}
    alone = [nhwc, rocblas, ck, no_mlir, all_mlir, pooling, as_dot]
    return [*alone, ck | no_mlir, rocblas | no_mlir, ck | all_mlir, nhwc | pooling, nhwc | rocblas | as_dot]
