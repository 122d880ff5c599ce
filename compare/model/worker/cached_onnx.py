"""Feeds an ONNX file that takes `past_key_values`. Runs in a helper process."""

from functools import lru_cache
from typing import Any, Literal, TypedDict

import numpy as np

from compare.errors import StepFailed
from compare.logs.ort_errors import cause_of
from compare.model.phases import DECODE
from compare.model.worker.onnx_tasks import plain_session
from compare.model.worker.references import Jobs, write_each
from compare.worker.model_runner import Arrays, load_arrays, save_arrays

Role = Literal["tokens", "mask", "positions", "zeros", "has past", "past"]


class Past(TypedDict):
    shape: list[int]  # when it is empty; -1 stands for the batch
    axis: int  # along which it grows
    present: int  # the output that holds it after a call


class CachedFile(TypedDict):
    path: str
    inputs: list[tuple[str, str, Role]]  # name, type and role, in the file's order
    past: dict[str, Past]
    takes_one_token: bool  # so that a prompt must be read token by token


def write_step_inputs(file: CachedFile, phase: str, tokens: str, target: str) -> None:
    save_arrays(target, _step_inputs(file, phase, load_arrays(tokens)["input_ids"]))


def write_references(file: CachedFile, phase: str, jobs: Jobs) -> None:
    """From one call on the whole sequence, with an empty cache."""

    def infer(inputs: Arrays) -> list[np.ndarray]:
        whole = _read(file, inputs["input_ids"])
        if phase != DECODE:
            return whole
        # A step's outputs are the ends of those: the last token's logits, and all or the last of the cache.
        step = _run(file, _step_inputs(file, phase, inputs["input_ids"]))
        return [
            ours[tuple(slice(-n, None) for n in cut.shape)] for ours, cut in zip(whole, step, strict=True)
        ]

    write_each(jobs, infer)


def _step_inputs(file: CachedFile, phase: str, ids: np.ndarray) -> Arrays:
    if phase != DECODE:
        return _inputs(file, ids, 0, [])
    return _inputs(file, ids, ids.shape[1] - 1, _read(file, ids[:, :-1]))


def _read(file: CachedFile, ids: np.ndarray) -> list[np.ndarray]:
    outputs: list[np.ndarray] = []
    size = 1 if file["takes_one_token"] else ids.shape[1]
    for seen in range(0, ids.shape[1], size):
        outputs = _run(file, _inputs(file, ids[:, : seen + size], seen, outputs))
    return outputs


def _inputs(file: CachedFile, ids: np.ndarray, seen: int, earlier: list[np.ndarray]) -> Arrays:
    """For the tokens after the first `seen`, which gave the outputs `earlier`."""
    new = ids[:, seen:]
    values = {
        "tokens": new,
        "mask": np.ones_like(ids),
        "positions": 0 * new + np.arange(seen, ids.shape[1]),
        "zeros": 0 * new,
        "has past": np.array([seen > 0]),
    }

    def past(name: str) -> np.ndarray:
        layout = file["past"][name]
        if not seen:
            return np.zeros([len(ids) if size < 0 else size for size in layout["shape"]])
        if (kept := earlier[layout["present"]]).shape[layout["axis"]] != seen:
            raise StepFailed(
                f"after {seen} tokens the model returns {kept.shape[layout['axis']]} for {name!r} "
                "(leave out --phase, and give the cache with --inputs)"
            )
        return kept

    return {
        name: (past(name) if role == "past" else values[role]).astype(dtype)
        for name, dtype, role in file["inputs"]
    }


def _run(file: CachedFile, inputs: Arrays) -> list[np.ndarray]:
    try:
        return _session(file["path"]).run(None, inputs)
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise StepFailed(f"ONNX Runtime cannot fill the model's cache: {cause_of(error)}") from error


@lru_cache(maxsize=1)
def _session(path: str) -> Any:
    return plain_session(path)
