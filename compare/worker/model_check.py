"""Gathers a model's outputs, batch by batch, and sums up what the judge makes of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NotRequired, TypedDict

import numpy as np

from compare.worker.judge import Finding, worst_of
from compare.worker.model_outputs import Judged, judge_output, unlike_kind
from compare.worker.runner import Check

MASK_NAMES = ("attention_mask", "input_mask", "attn_mask")  # in all of which 1 is a token and 0 is padding
# Batches are judged together, since two logits alone may err by any share. This bounds the memory for it.
_POOLED_VALUES = 1 << 24


class _Seen(TypedDict, total=False):
    calibrated_on: bool


class OutputCheck(_Seen):
    """One batch of inputs, and what the fp32 model makes of it."""

    name: Literal["timed", "data", "padded"]  # "data" is a further batch of the user's
    inputs: str  # an .npz
    reference: str  # an .npz of the outputs, in order
    rows: list[int] | None  # those of the batch that the reference holds; None for all of it
    first_row: int  # in the data set
    samples: int  # fewer than its rows in a last batch, which is filled up with the first samples again


class OutputPair(TypedDict):
    name: str
    reference: int  # its position among the reference's outputs
    position: int | None  # and among this side's; None if the side lacks it
    is_random: bool
    are_labels: NotRequired[bool]  # as the model's graph shows


class WrongOutput(Exception):
    """Wrong under any limit."""


@dataclass
class _Block:
    output: np.ndarray
    reference: np.ndarray
    rows: list[int]
    real: np.ndarray | None


class Tally:
    """Of the batches of one kind."""

    def __init__(self, pairs: Sequence[OutputPair], where: str = "") -> None:
        self._pairs = pairs
        self._where = where
        self._waiting: dict[str, list[_Block]] = {pair["name"]: [] for pair in pairs}
        self._judged: dict[str, list[Judged]] = {pair["name"]: [] for pair in pairs}

    def add(
        self,
        check: OutputCheck,
        inputs: dict[str, np.ndarray],
        outputs: Sequence[np.ndarray],
        references: Sequence[np.ndarray],
        only_its_rows: bool = False,
    ) -> None:
        """With `only_its_rows`, the call was given just the rows that the reference holds."""
        batch = next((len(array) for array in inputs.values() if array.ndim), 1)
        mask = next((inputs[name] != 0 for name in MASK_NAMES if name in inputs), None)
        for pair in self._pairs:
            name, position = pair["name"], pair["position"]
            if position is None:
                raise WrongOutput(f"it lacks the output {name!r} (--outputs names those to compare)")
            block = _Block(np.asarray(outputs[position]), references[pair["reference"]], [], mask)
            try:
                if pair["is_random"]:
                    _require_finite(block.output, block.reference)
                else:
                    self._pool(name, _aligned(name, block, check, batch, only_its_rows))
            except WrongOutput as fault:
                raise WrongOutput(f"output {name!r} {fault}{self._where}") from None

    def result(self) -> Check:
        for name in self._waiting:
            self._judge(name)
        found = [(name, judged) for name, blocks in self._judged.items() for judged in blocks]
        if not found:
            are_random = all(pair["is_random"] for pair in self._pairs)
            why = (
                "its outputs are random"
                if are_random
                else "the reference has no finite value on these inputs"
            )
            return Check(checked="unchecked", note=f"{why}, so nothing can tell if it is right")
        name, worst = max(found, key=lambda pair: (pair[1].error, pair[1].worst_row))
        finding = worst_of(
            Finding(j.finding.needs, f"in output {n!r}, {j.finding.text}{self._where}") for n, j in found
        )
        agreement = _lowest_mean([[judged.agreeing for judged in blocks] for blocks in self._judged.values()])
        return Check(
            worst.error,
            needs=finding.needs,
            finding=finding.text,
            worst=f"output {name!r}, row {worst.worst_row[1]}{self._where}",
            agreement_pct=None if agreement is None else 100 * agreement,
            cosine=_lowest_mean([[judged.cosines for judged in blocks] for blocks in self._judged.values()]),
        )

    def _pool(self, name: str, block: _Block) -> None:
        waiting = self._waiting[name]
        if waiting and (
            waiting[0].output.shape[1:] != block.output.shape[1:]
            or (waiting[0].real is None) != (block.real is None)
            or sum(earlier.output.size for earlier in waiting) > _POOLED_VALUES
        ):
            self._judge(name)
        if block.output.size:
            self._waiting[name].append(block)

    def _judge(self, name: str) -> None:
        blocks, self._waiting[name] = self._waiting[name], []
        if blocks:
            masks = [block.real for block in blocks if block.real is not None]
            judged = judge_output(
                name,
                _joined([block.output for block in blocks]),
                _joined([block.reference for block in blocks]),
                [row for block in blocks for row in block.rows],
                _joined(masks) if masks else None,
                any(pair["name"] == name and pair.get("are_labels") for pair in self._pairs),
            )
            self._judged[name] += filter(None, [judged])


def _joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _aligned(name: str, block: _Block, check: OutputCheck, batch: int, only_its_rows: bool) -> _Block:
    """Cut down to the rows that count, and copied, as a runner may use its buffers again."""
    output, reference, mask, rows = block.output, block.reference, block.real, check["rows"]
    expected = reference.shape if rows is None else (batch, *reference.shape[1:])
    if output.shape != expected:
        raise WrongOutput(f"has the shape {output.shape}, not {expected}")
    output, reference = np.atleast_1d(output, reference)
    is_by_token = (
        reference.ndim > 2 or reference.dtype.kind != "f" or name.endswith(("start_logits", "end_logits"))
    )
    if mask is not None and not (mask.ndim == 2 and output.shape[:2] == mask.shape and is_by_token):
        mask = None
    if rows is not None and not only_its_rows:
        _require_finite(output, reference)
        alive = output.reshape(batch, -1).any(1)
        if reference.dtype.kind == "f" and reference.reshape(len(rows), -1).any(1).all() and not alive.all():
            raise WrongOutput(f"is all zeros in row {alive.argmin()}")
        output, mask = output[rows], None if mask is None else mask[rows]
    if fault := unlike_kind(output, reference):
        raise WrongOutput(fault)
    numbers = rows or list(range(len(output)))
    count = check["samples"] if rows is None and len(output) == batch else len(numbers)
    numbers = [check["first_row"] + row for row in numbers[:count]]
    return _Block(output[:count].copy(), reference[:count], numbers, None if mask is None else mask[:count])


def _require_finite(output: np.ndarray, reference: np.ndarray) -> None:
    if np.isfinite(reference).all() and not np.isfinite(output).all():
        raise WrongOutput("holds non-finite values")


def _lowest_mean(outputs: list[list[tuple[float, int]]]) -> float | None:
    """Each output has a total and a count for each of its blocks."""
    sums = [np.sum(blocks, axis=0) for blocks in outputs if blocks]
    return min((float(total / count) for total, count in sums if count), default=None)
