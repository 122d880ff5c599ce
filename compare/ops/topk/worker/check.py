"""The exact check of a top-k, which lets any of several equal values be chosen. Worker side."""

from compare.ops.topk.problem import TopkProblem
from compare.ops.topk.worker.inputs import Inputs
from compare.ops.worker.arrays import Array
from compare.ops.worker.check import against_reference
from compare.worker.runner import Check


def judge(inputs: Inputs, problem: TopkProblem, values: Array, indices: Array) -> Check:
    def fault(mistakes: Array, what: str) -> str:
        rows = int(mistakes.any(1).sum())
        return f"in {rows:,} of {problem.rows:,} rows, {what}" if rows else ""

    ordered, end = inputs.sort(indices), "largest" if problem.largest else "smallest"
    earlier, later = values[:, :-1], values[:, 1:]
    found = (
        fault((indices < 0) | (indices >= problem.cols), "an index is outside the row, or was never written")
        or fault(ordered[:, :-1] == ordered[:, 1:], "an index is repeated")
        or fault(inputs.at(indices) != values, "an index does not point at its value")
    )
    if problem.sorted and not found:
        found = fault(earlier < later if problem.largest else earlier > later, "the values are out of order")
    if found:
        return Check(fault=found)
    arrays, best = inputs.arrays, inputs.best(problem.k, problem.largest)
    check = against_reference(arrays, inputs.sort(values)[None], lambda _, rows: arrays.wide(best[rows]), 0.0)
    return Check(fault=f"the values are not the {end}: {check.finding}") if check.rel_error else check
