"""Saves a model's reference outputs, whatever runs it."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypedDict

import numpy as np

from compare.errors import InputError
from compare.files.limits import GB, size_text
from compare.worker.model_runner import Arrays, load_arrays

MAX_DATA_SET_BYTES = 8 * GB

Jobs = list[tuple[str, str]]  # an .npz of inputs, and the one to write for it


class About(TypedDict):
    names: list[str]  # of the outputs
    random: list[int]  # the outputs that differ from one call to the next
    rows: dict[str, list[int]]  # by file, for those that hold only some rows of their batch


def write_each(
    jobs: Jobs,
    infer: Callable[[Arrays], Sequence[np.ndarray]],
    draws_numbers: Callable[[], bool] = lambda: False,
) -> list[int]:
    """Returns the random outputs. Only a second call tells them, as noise may be scaled to zero."""
    random: set[int] = set()
    for inputs, target in jobs:
        outputs = infer(load_arrays(inputs))
        np.savez(target, *outputs)
        if len(jobs) > 2 and (size := len(jobs) * Path(target).stat().st_size) > MAX_DATA_SET_BYTES:
            raise InputError(
                f"the outputs for this data set would take {size_text(size)}, over the limit of "
                f"{size_text(MAX_DATA_SET_BYTES)}. Give fewer or shorter samples."
            )
        if draws_numbers():
            pairs = enumerate(zip(outputs, infer(load_arrays(inputs)), strict=True))
            random |= {index for index, (a, b) in pairs if not np.array_equal(a, b, equal_nan=True)}
    return sorted(random)
