"""Compares an op's output with its reference, in numpy or in torch. Worker side."""

import math

from compare.ops.worker.arrays import Array, Arrays
from compare.worker.runner import Check

# One bad element among millions hardly moves the norm. No rounding is as large as this share of a value.
_STRAY_SHARE = 0.25


def unwritten(arrays: Arrays, output: Array) -> Check | None:
    """The fault of an output that still holds poison."""
    count, total = arrays.count_poisoned(output), math.prod(output.shape)
    if not count:
        return None
    return Check(fault=f"{count:,} of its {total:,} outputs were never written, or are not finite")


def against_reference(output: Array, reference: Array, least_rms: float = 0.0) -> Check:
    """Both are fp64. `least_rms` keeps a few values that cancel to near zero from inflating the error."""
    count = math.prod(reference.shape)
    difference = abs(output - reference)
    rms = max(math.sqrt(float((reference * reference).sum()) / count), least_rms) or 1.0
    error = math.sqrt(float((difference * difference).sum()) / count) / rms
    if not math.isfinite(error):
        return Check(fault="its output is not finite")
    strays = int((difference > _STRAY_SHARE * (abs(reference) + rms)).sum())
    fault = f"{strays:,} of {count:,} compared values are far from the reference" if strays else ""
    return Check(error, fault)
