"""The inputs of a race and its outputs, whatever they are nested in. Worker side."""

import re
from collections.abc import Mapping
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import keystr, tree_flatten_with_path

from compare.race.config import Freshness
from compare.worker.buffers import Array, Buffers, Snapshot

Arguments = tuple[tuple[Any, ...], dict[str, Any]]

_PRECISIONS = {"bfloat16": "bf16", "float16": "fp16", "float32": "fp32", "float64": "fp64"}  # coarsest first


def as_arguments(inputs: object) -> Arguments:
    if isinstance(inputs, Mapping):
        return (), dict(inputs)
    return tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,), {}


def buffers_of(arguments: Arguments) -> Buffers:
    positional, named = arguments
    found: list[tuple[str, Array]] = []
    for name, value in [*enumerate(positional), *named.items()]:
        for path, leaf in _leaves(value):
            if isinstance(leaf, torch.Tensor) and leaf.layout == torch.strided:
                # What `expand` repeats is stored, and can be written, only once.
                once = tuple(slice(None if stride else 1) for stride in leaf.stride())
                found.append((f"{name}{path}", leaf.detach()[once]))
            elif isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biuf":
                found.append((f"{name}{path}", leaf))
    return found


class FreshValues:
    """Other values for the same buffers, which every process comes to alike."""

    def __init__(self, buffers: Buffers, freshness: Freshness, given: Buffers = ()) -> None:
        self._buffers, self._freshness, self._given = buffers, freshness, given
        self._movable = [(name, array) for name, array in buffers if not _is_ordered(array)]

    def write(self, seed: int) -> None:
        """Over the original values. Seed 0 gives those that have a reference."""
        if self._freshness == "given":
            for (_, array), (_, values) in zip(self._buffers, self._given, strict=True):
                array[...] = values
        else:
            Snapshot(self._movable).write_fresh(seed)
        if self._freshness == "scaled" or (self._freshness == "given" and seed):
            for _, array in self._buffers:
                if precision_of([array]):
                    array *= 0.5 + seed / 32


def outputs_in(returned: object) -> tuple[dict[str, np.ndarray], list[str]]:
    """Its numbers by name, and the types of whatever else it holds."""
    arrays, others = {}, []
    for path, leaf in _leaves(returned):
        if isinstance(leaf, torch.Tensor):
            leaf = leaf.detach().cpu().to_dense().resolve_conj()
            leaf = (leaf.float() if leaf.is_floating_point() and leaf.itemsize < 4 else leaf).numpy()
        if isinstance(leaf, np.ndarray | np.generic | Number) and np.asarray(leaf).dtype.kind in "biufc":
            array = np.array(leaf)
            is_complex = array.dtype.kind == "c"
            arrays[re.sub(r"\['?|'?\]", ".", path).replace("..", ".").strip(".") or "0"] = (
                np.stack([array.real, array.imag], -1) if is_complex else array
            )
        elif leaf is not None:
            others.append(type(leaf).__name__)
    return arrays, list(dict.fromkeys(others))


def precision_of(value: object) -> str:
    """The coarsest among its floats; empty if it has none."""
    types = {str(getattr(leaf, "dtype", "")).removeprefix("torch.") for _, leaf in _leaves(value)}
    return next((precision for name, precision in _PRECISIONS.items() if name in types), "")


def _leaves(value: object) -> list[tuple[str, Any]]:
    return [(keystr(path), leaf) for path, leaf in tree_flatten_with_path(value)[0]]


def _is_ordered(array: Array) -> bool:
    """As masks, offsets and positions are, which would mean nothing in another order."""
    rows = array.squeeze()
    if not rows.ndim or any(kind in str(rows.dtype) for kind in ("float8", "complex")):
        return False
    left, right = rows[..., :-1], rows[..., 1:]
    return bool((left <= right).all() or (left >= right).all())
