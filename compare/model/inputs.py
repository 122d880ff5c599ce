"""Seeded, valid inputs for models."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

from compare.errors import InputError
from compare.model.problem import Inputs
from compare.model.signature import Parameter, Shapes, shape_text
from compare.worker.model_runner import Arrays, load_arrays, save_arrays

MASK = "attention_mask"
TIMED = "timed.npz"
PADDED = "padded.npz"
SEED = 0
_MASK_NAME = re.compile(r"mask(?!ed)", re.I)


@dataclass(frozen=True)
class Use:
    """What the model does with an input, as far as that limits its values."""

    indices: tuple[int, int] | None = None  # it indexes a table: the lowest value, and one past the highest
    fraction: bool = False  # it goes into a logarithm, a root or the like


def generate(
    parameters: Sequence[Parameter], shapes: Shapes, uses: Mapping[str, Use], seed: int = SEED
) -> Arrays:
    rng = np.random.default_rng(seed)
    return {
        p.name: np.asarray(_values(p, shapes[p.name], uses.get(p.name, Use()), rng)).astype(p.dtype)
        for p in parameters
    }


def guessed(parameters: Sequence[Parameter], uses: Mapping[str, Use]) -> list[str]:
    """The flags and counts among the inputs. They are set to 1, which may decide how much work is done."""
    return [
        p.name
        for p in parameters
        if _is_count(np.dtype(p.dtype)) and not (_MASK_NAME.search(p.name) or uses.get(p.name, Use()).indices)
    ]


def refuse_oversized(parameters: Sequence[Parameter], shapes: Shapes) -> None:
    for parameter in parameters:
        shape = shapes[parameter.name]
        if (
            size := math.prod(shape) * np.dtype(parameter.dtype).itemsize
        ) > psutil.virtual_memory().total / 4:
            raise InputError(
                f"the input {parameter.name!r} would take {size / 2**30:,.0f} GiB at {shape_text(shape)}, "
                "too much for this machine. Lower the sizes."
            )


def write_inputs(folder: Path, timed: Arrays) -> None:
    """The timed inputs and, where they have a mask of ones, padded ones on which a dropped mask shows."""
    save_arrays(folder / TIMED, timed)
    if padded := with_padding(timed):
        save_arrays(folder / PADDED, padded)


def with_padding(arrays: Arrays, share: float = 1 / 8) -> Arrays | None:
    """`share` of the first row is tokens, and three quarters of the last. None without a mask of ones."""
    mask = arrays.get(MASK)
    if mask is None or mask.ndim != 2 or mask.shape[1] <= 1 or not mask.all():
        return None
    batch, seq = mask.shape
    lengths = np.linspace(max(int(seq * share), 1), max(seq * 3 // 4, 1), batch).astype(int)
    return arrays | {MASK: (np.arange(seq) < lengths[:, None]).astype(mask.dtype)}


def write_batches(folder: Path, batches: Iterable[Arrays]) -> None:
    """The first is the timed one."""
    for index, batch in enumerate(batches):
        save_arrays(folder / (f"data{index:05}.npz" if index else TIMED), batch)


def describe(path: Path) -> Inputs:
    arrays = load_arrays(path)
    shapes = {name: list(array.shape) for name, array in arrays.items()}
    return Inputs(path, shapes, {name: str(array.dtype) for name, array in arrays.items()})


def _values(parameter: Parameter, shape: list[int], use: Use, rng: np.random.Generator) -> np.ndarray:
    dtype = np.dtype(parameter.dtype)
    if _MASK_NAME.search(parameter.name):
        return np.ones(shape, dtype)
    if use.indices and dtype.kind != "b":
        return _indices(parameter, shape, *use.indices, rng)
    if _is_count(dtype):
        return np.ones(shape, dtype)
    if dtype.kind in "iu":  # pixels, or quantized values
        return rng.integers(
            int(use.fraction or np.iinfo(dtype).min), np.iinfo(dtype).max, shape, endpoint=True
        )
    if use.fraction or math.prod(shape) == 1:  # a lone number is a scale or a threshold
        return rng.uniform(0.1, 0.9, shape)
    return rng.standard_normal(shape, dtype=np.float32)


def _indices(
    parameter: Parameter, shape: list[int], low: int, end: int, rng: np.random.Generator
) -> np.ndarray:
    dtype = np.dtype(parameter.dtype)
    end = min(end, int(np.iinfo(dtype).max) + 1 if dtype.kind in "iu" else 2 ** (np.finfo(dtype).nmant + 1))
    if shape and "position" in parameter.name:
        return np.broadcast_to(low + np.arange(shape[-1]) % (end - low), shape)
    if shape and parameter.name == "token_type_ids":  # two sentences, where the model knows of them
        return np.broadcast_to(np.minimum(low + (np.arange(shape[-1]) >= shape[-1] // 2), end - 1), shape)
    return rng.integers(low, end, shape)


def _is_count(dtype: np.dtype) -> bool:
    return dtype.kind == "b" or (dtype.kind in "iu" and dtype.itemsize > 1)
