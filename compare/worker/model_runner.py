"""What the runners of whole models share: their inputs, and the check of their outputs. Worker side."""

import time
import zipfile
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypedDict

import numpy as np

from compare.worker.model_check import OutputCheck, OutputPair, Tally, WrongOutput
from compare.worker.runner import Check, Runner

Arrays = dict[str, np.ndarray]


class ModelConfig(TypedDict):
    """What ModelProblem.runner_config() gives. Each back end's config extends it."""

    precision: str
    inputs: str  # an .npz
    checks: list[OutputCheck]
    outputs: list[OutputPair]
    output_count: int


class ModelRunner(Runner):
    config: ModelConfig

    # Whether `infer` takes fewer rows than the timed batch. The extra checks then cost only the rows that they compare.
    takes_any_batch = False

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.inputs = load_arrays(config["inputs"])

    @abstractmethod
    def infer(self, inputs: Arrays) -> Sequence[np.ndarray]:
        """The outputs, in order, from the very kernels that `run` uses. `run` must stay on `self.inputs`."""

    def check(self) -> Check:
        checks, pairs = self.config["checks"], self.config["outputs"]
        given, padded = Tally(pairs), Tally(pairs, " on the padded inputs")
        seen = Tally(pairs, " on the calibration samples")
        try:
            # The timed inputs go last, so that their run leaves the runner warm for them.
            for check in sorted(checks, key=lambda check: check["name"] == "timed"):
                tally = padded if check["name"] == "padded" else seen if check.get("calibrated_on") else given
                call_s = self._run_check(check, tally)
        except WrongOutput as fault:
            return Check(fault=str(fault))
        result, also, flattered = given.result(), padded.result(), seen.result()
        # Samples that calibration saw give no figure, but can still show a fault.
        if (error := flattered.rel_error or 0) > flattered.needs:
            flattered.needs, flattered.finding = error, f"on the calibration samples it errs by {error:.3g}"
        worst = max(result, also, flattered, key=lambda check: check.needs)
        result.needs, result.finding = worst.needs, worst.finding
        if (also.rel_error or 0) > (result.rel_error or 0):
            result.rel_error, result.worst = also.rel_error, also.worst
        own = [check for check in checks if check["name"] != "padded"]
        result.rows = sum(len(c["rows"] or []) or c["samples"] for c in own), sum(c["samples"] for c in own)
        result.call_s = call_s if checks else None
        return result

    def _run_check(self, check: OutputCheck, tally: Tally) -> float:
        is_timed, rows = check["name"] == "timed", check["rows"]
        inputs = self.inputs if is_timed else load_arrays(check["inputs"])
        if only_its_rows := rows is not None and self.takes_any_batch and not is_timed:
            inputs = {name: array[rows] for name, array in inputs.items()}
        started = time.perf_counter()
        outputs = self.infer(inputs)
        call_s = time.perf_counter() - started
        if len(outputs) != (count := self.config["output_count"]):
            raise WrongOutput(f"it gave {len(outputs)} outputs, not {count}")
        tally.add(check, inputs, outputs, list(load_arrays(check["reference"]).values()), only_its_rows)
        return call_s


def load_arrays(path: str | Path) -> Arrays:
    with np.load(path, allow_pickle=False) as stored:
        return {name: stored[name] for name in stored.files}


def save_arrays(path: str | Path, arrays: Mapping[str, np.ndarray]) -> None:
    """As np.savez, which cannot store an array called "file"."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(name + ".npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array, order="C"), allow_pickle=False)
