"""The batches on which static int8 finds the ranges of a model's activations."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from compare import cache
from compare.records import Json

_SAMPLES, _MOST_BATCHES = 256, 32  # ranges hardly grow after that


@dataclass(frozen=True)
class Calibration:
    batches: Sequence[Path]  # .npz files of arrays by input name, in the timed shapes
    samples: int
    # How many of the case's samples it left for the error. 0 if it had to take the only batch.
    unseen_samples: int
    is_generated: bool = False
    taken: Sequence[int] = ()  # the places, among the checks, of the batches that the error must leave out

    @property
    def hash(self) -> str:
        """For the key of what is built from it."""
        return cache.key_hash([cache.remembered_hash(batch) for batch in self.batches])

    def facts(self) -> Json:
        return {"calibration_samples": self.samples, "unseen_samples": self.unseen_samples}

    def held_out(self) -> str:
        """What the figures of a search's result come from."""
        if self.is_generated:
            return "held-out generated inputs (--inputs or --text gives real ones)"
        if not self.unseen_samples:
            return "the very samples that guided the search (give --inputs or --text two batches or more)"
        return f"{self.unseen_samples:,} held-out samples"

    def note(self) -> str:
        if self.is_generated:
            which = (
                f"{self.samples:,} other generated samples" if self.unseen_samples else "the generated inputs"
            )
            return f"calibrated on {which}, so its error says little (--inputs or --text gives real ones)"
        if not self.unseen_samples:
            return (
                "calibrated on the only batch, which flatters its error "
                "(give --inputs or --text two batches or more)"
            )
        return (
            f"calibrated on {self.samples:,} samples; its error and agreement are from "
            f"the other {self.unseen_samples:,}"
        )


def from_data(batches: Sequence[Path], size: int, samples: int) -> Calibration:
    """At most half, spread evenly, as data may be sorted.

    The last batch is filled up with the first one's samples, so the first is taken and the last never is.
    """
    if len(batches) == 1:
        return Calibration(batches, samples, 0)
    count = min(len(batches) // 2, math.ceil(_SAMPLES / size), _MOST_BATCHES)
    taken = [index * len(batches) // count for index in range(count)]
    return Calibration([batches[index] for index in taken], count * size, samples - count * size, taken=taken)
