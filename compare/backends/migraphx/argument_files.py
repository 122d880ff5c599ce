"""Our inputs, in the two forms that the driver takes: a file for `--load-arg`, or a constant to fill with."""

import math
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from compare.backends.migraphx.worker import elements

_CHUNK_BYTES = 1 << 30  # MessagePack holds under 4 GiB in one piece


def argument_paths(names: Mapping[str, object], folder: Path) -> dict[str, str]:
    """An input's own name may hold any character."""
    return {name: str(folder / f"{index}.msgpack") for index, name in enumerate(names)}


def write_arguments(arrays: Mapping[str, np.ndarray], folder: Path, types: Mapping[str, str] = {}) -> None:
    """`types` has MIGraphX's type for an input, where that is not the array's own."""
    for name, path in argument_paths(arrays, folder).items():
        sizes = list(arrays[name].shape)
        element = types.get(name) or elements.element_of(arrays[name].dtype)
        data = elements.stored(arrays[name], element).reshape(-1).view(np.uint8).data
        shape = {
            "type": f"{element}_type",
            "lens": sizes or [1],
            "strides": [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))] or [0],
            "sub_shapes": [],
            "dynamic_dimensions": [],
        }
        chunks = [data[start : start + _CHUNK_BYTES] for start in range(0, len(data) or 1, _CHUNK_BYTES)]
        with Path(path).open("wb") as file:
            file.writelines(_packed({"shape": shape, "data": chunks}))


def choose_fills(arrays: Mapping[str, np.ndarray]) -> tuple[dict[str, int], dict[str, str]]:
    """The constant for each input that gets one, and what the driver has instead of each input's own values.

    The driver's own integers are huge and signed, so they are valid neither as indices nor as masks.
    """
    fills, differing = {}, {}
    for name, values in arrays.items():
        constant = next((value for value in (1, 0) if (values == value).all()), None)
        if constant is not None:
            fills[name] = constant
        elif values.dtype.kind in "iub":
            fills[name] = int(values.max() >= 1)
            differing[name] = "all ones" if fills[name] else "all zeros"
        else:
            differing[name] = "the driver's own random values"
    return fills, differing


def _packed(value: object) -> Iterator[bytes | memoryview]:
    """As MessagePack, with each type in its widest form."""
    match value:
        case int():
            yield struct.pack(">BQ", 0xCF, value)
        case str():
            yield struct.pack(">BI", 0xDB, len(value)) + value.encode("ascii")
        case memoryview():
            yield from (struct.pack(">BI", 0xC6, len(value)), value)
        case list():
            yield struct.pack(">BI", 0xDD, len(value))
            yield from (piece for item in value for piece in _packed(item))
        case dict():
            yield struct.pack(">BI", 0xDF, len(value))
            yield from (piece for pair in value.items() for item in pair for piece in _packed(item))
