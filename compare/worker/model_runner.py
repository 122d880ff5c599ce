"""What the runners of whole models share: their inputs, and the check of their outputs. Worker side."""

import time
import zipfile
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypedDict

import numpy as np

from compare.records import Json
from compare.worker.runner import Check, Runner

Arrays = dict[str, np.ndarray]


class ModelConfig(TypedDict):
    """What ModelProblem.runner_config() gives. Each back end's config extends it."""

    precision: str
    inputs: str  # an .npz
    checks: list[Json]


class ModelRunner(Runner):
    config: ModelConfig

    # Whether `infer` takes fewer rows than the timed batch. The extra checks then cost two rows, not a batch.
    takes_any_batch = False

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.inputs = load_arrays(config["inputs"])

    @abstractmethod
    def infer(self, inputs: Arrays) -> Sequence[np.ndarray]:
        """The outputs, in order, from the very kernels that `run` uses. `run` must stay on `self.inputs`."""

    def check(self) -> Check:
        result = Check(rel_error=0.0)
        # The timed inputs go last, so that their run leaves the runner warm for them.
        for check in sorted(self.config["checks"], key=lambda check: check["name"] == "timed"):
            is_timed, rows = check["name"] == "timed", check["rows"]
            inputs = self.inputs if is_timed else load_arrays(check["inputs"])
            batch = _batch_size(inputs)
            if rows is not None and self.takes_any_batch and not is_timed:
                inputs, rows = {name: array[rows] for name, array in inputs.items()}, None
            started = time.perf_counter()
            outputs = self.infer(inputs)
            result.call_s = time.perf_counter() - started
            error, fault = compare_outputs(
                outputs, list(load_arrays(check["reference"]).values()), rows, batch
            )
            if fault:
                return Check(fault=fault + ("" if is_timed else f" on the {check['name']} inputs"))
            result.rel_error = max(result.rel_error or 0.0, error)
        return result


def load_arrays(path: str | Path) -> Arrays:
    with np.load(path, allow_pickle=False) as stored:
        return {name: stored[name] for name in stored.files}


def save_arrays(path: str | Path, arrays: Mapping[str, np.ndarray]) -> None:
    """As np.savez, which cannot store an array called "file"."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(name + ".npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array, order="C"), allow_pickle=False)


def compare_outputs(
    outputs: Sequence[np.ndarray], references: Sequence[np.ndarray], rows: list[int] | None, batch: int
) -> tuple[float, str]:
    """The largest relative error of any output, so that a large one cannot hide a small one; or a fault."""
    if len(outputs) != len(references):
        return 0.0, f"it gave {len(outputs)} outputs, and the reference has {len(references)}"
    worst = 0.0
    for number, (output, reference) in enumerate(zip(outputs, references, strict=True), 1):
        expected_shape = reference.shape if rows is None else (batch, *reference.shape[1:])
        if output.shape != expected_shape:
            return 0.0, f"output {number} has the shape {output.shape}, not {expected_shape}"
        finite = np.isfinite(reference)
        compared = output if rows is None else output[rows]
        # A model may give infinities by design, but then it must give them in the same places.
        if not (np.isfinite(output).all() if finite.all() else np.array_equal(np.isfinite(compared), finite)):
            return 0.0, f"output {number} holds non-finite values"
        worst = max(worst, relative_error(compared[finite], reference[finite]))
    return worst, ""


def relative_error(output: np.ndarray, reference: np.ndarray) -> float:
    """The norm of the difference over the norm of the reference; the plain norm if the reference is zero."""
    expected = reference.astype(np.float64)
    difference = _norm(output.astype(np.float64) - expected)
    return difference / (_norm(expected) or 1.0)


def _norm(values: np.ndarray) -> float:
    """Not through BLAS, whose threads would go on spinning into the first timed rounds."""
    return float(np.sqrt(np.square(values).sum()))


def _batch_size(inputs: Arrays) -> int:
    return next((array.shape[0] for array in inputs.values() if array.ndim), 1)
