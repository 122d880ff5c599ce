"""Seeded, valid inputs for models."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from compare.backends.model_runner import load_arrays
from compare.store.records import Json
from compare.workloads.model import Inputs

MASK = "attention_mask"
SEED = 0


def write_text_inputs(folder: Path, names: Sequence[str], shape: tuple[int, int], config: Json) -> None:
    """timed.npz, with a mask of ones, and padded.npz, on which a back end that drops the mask goes wrong."""
    batch, seq = shape
    rng = np.random.default_rng(SEED)
    positions = np.broadcast_to(np.arange(seq), shape)
    arrays = {
        "input_ids": rng.integers(0, config["vocab_size"], shape),
        MASK: np.ones(shape),
        # Two sentences, where the model knows of them.
        "token_type_ids": (positions >= seq // 2) * min(config.get("type_vocab_size", 1) - 1, 1),
    }
    timed = {name: arrays[name].astype(np.int64) for name in names}
    np.savez(folder / "timed.npz", allow_pickle=False, **timed)
    if MASK in names and seq > 1:
        lengths = np.linspace(max(seq // 8, 1), max(seq * 3 // 4, 1), batch).astype(int)
        padded = timed | {MASK: (positions < lengths[:, None]).astype(np.int64)}
        np.savez(folder / "padded.npz", allow_pickle=False, **padded)


def describe(path: Path) -> Inputs:
    arrays = load_arrays(path)
    shapes = {name: list(array.shape) for name, array in arrays.items()}
    return Inputs(path, shapes, {name: str(array.dtype) for name, array in arrays.items()})


def checked_rows(batch: int) -> list[int]:
    """The first and the last, since faults in tiled kernels gather at the edges."""
    return sorted({0, batch - 1})
