"""How a MIGraphX run's GEMM time divides among its providers."""

from collections.abc import Iterable

from compare.records import Cell, Kernel

PROVIDER_NAMES = {"ck": "CK", "rocblas": "rocBLAS", "hipblaslt": "hipBLASLt", "mlir": "MLIR"}
LIBRARY_NAMES = PROVIDER_NAMES | {"miopen": "MIOpen"}  # which runs no GEMMs


def provider_times(kernels: Iterable[Kernel], categories: tuple[str, ...] = ("gemm",)) -> dict[str, float]:
    times: dict[str, float] = {}
    for kernel in kernels:
        if kernel.category in categories:
            times[kernel.provider] = times.get(kernel.provider, 0.0) + kernel.time_ms
    return times


def provider_columns(kernels: list[Kernel]) -> dict[str, Cell]:
    """The extra columns of summary.csv. A zero was measured: that provider ran no GEMM."""
    times = provider_times(kernels)
    pack_ms = sum(provider_times(kernels, ("pack",)).values(), 0.0)
    return {**{f"{provider}_ms": times.get(provider, 0.0) for provider in PROVIDER_NAMES}, "pack_ms": pack_ms}
