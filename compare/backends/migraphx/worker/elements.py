"""MIGraphX's element types, and arrays in them. numpy has no bf16, so such values are held in fp32."""

import numpy as np

# In the order of the C library's codes.
TYPES = (
    "bool", "half", "float", "double", "uint8", "int8", "uint16", "int16", "int32", "int64", "uint32", "uint64",
    "fp8e4m3fnuz", "fp8e4m3fn", "fp8e5m2", "bf16",
)  # fmt: skip
_FLOATS = {"float16": "half", "float32": "float", "float64": "double", "bfloat16": "bf16"}
_STORED = {element: dtype for dtype, element in _FLOATS.items()} | {"bf16": "uint16"}


def element_of(dtype: np.dtype) -> str:
    return _FLOATS.get(dtype.name, dtype.name)


def storage(element: str) -> np.dtype:
    return np.dtype(_STORED.get(element, element))


def stored(values: np.ndarray, element: str) -> np.ndarray:
    """As they lie in MIGraphX's memory."""
    if element == "bf16":
        bits = np.ascontiguousarray(values, np.float32).view(np.uint32)
        values = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16  # to the nearest, and ties to even
    return np.ascontiguousarray(values, storage(element))


def values_of(memory: np.ndarray, element: str) -> np.ndarray:
    return (memory.astype(np.uint32) << 16).view(np.float32) if element == "bf16" else memory
