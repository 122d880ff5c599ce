"""Shows the judge a model's output from each side on which a fault could hide. docs/checks.md gives the rules.

Such an output may hold labels, masked logits, fields in unlike units, or a small signal on a large offset.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from compare.worker.judge import LOST, Finding, dots, errors, worst_of

_MASKED_BELOW = -9000  # masks run from the original BERT's -10000 down to the type's minimum
_BEYOND_DATA = -1e8  # above it, a mask is a power of ten
_MASK_LEVELS = 8  # masks add up
_FP16_MAX = 65504
_VIEW_ALLOWANCE = 1.5  # the small values of a sound output err somewhat more than the large ones
_UNLIKE = 8  # times the usual size
_FIELDS = 16  # an axis this short may be a record, such as a box and its score
_SAMPLES = 4  # from which a field's size can be told
_VECTOR = 8
_SKEW = 0.15  # of a scale or shift, below which rounding could have caused it
_SCORES = re.compile(r"logit|prob|score|class|label|pred|softmax", re.I)
_BINARY_SCORES = re.compile(r"logit|prob|sigmoid", re.I)
_LABELS = re.compile(r"label|argmax|token|(?<![a-z])(ids?|indices|seg|segmentation)(?![a-z])", re.I)
_FEATURES = re.compile(r"embed|hidden|pool|feature|state|box|value|key", re.I)


@dataclass
class Judged:
    """One output, on some rows."""

    error: float = 0.0
    finding: Finding = field(default_factory=lambda: Finding(0.0, ""))
    worst_row: tuple[float, int] = (0.0, 0)  # its error, and its number
    # Totals and counts, so that those of several blocks add up.
    agreeing: tuple[float, int] = (0, 0)
    cosines: tuple[float, int] = (0, 0)


def unlike_kind(output: np.ndarray, reference: np.ndarray) -> str:
    """What makes it wrong under any limit, other than its shape."""
    if (output.dtype.kind == "f") != (reference.dtype.kind == "f"):
        return f"is {output.dtype}, not {reference.dtype}"
    if output.dtype.kind == "f" and not (np.isfinite(output).all() and np.isfinite(reference).all()):
        places = ~(np.isfinite(output) & np.isfinite(reference))
        given, wanted = output[places], reference[places]
        if (unlike := np.flatnonzero((given != wanted) & ~(np.isnan(given) & np.isnan(wanted)))).size:
            return f"holds {given[unlike[0]]:.3g} where {wanted[unlike[0]]:.3g} belongs: its non-finite values differ"
    return ""


def judge_output(
    name: str,
    output: np.ndarray,
    reference: np.ndarray,
    rows: Sequence[int],
    real: np.ndarray | None = None,
    are_labels: bool = False,
) -> Judged | None:
    """None if no value counts. `real` says which positions of the first two axes are tokens, and not padding."""
    counted = np.isfinite(reference)
    if real is not None:
        counted &= real.reshape(real.shape + (1,) * (reference.ndim - 2))
    if not counted.any():
        return None
    if are_labels or _are_labels(name, output, reference):
        return _judge_labels(output, reference, counted, rows)
    judged = Judged(agreeing=_agreement(name, output, reference, counted))
    counted &= ~_matching_masks(output, reference, counted)
    given, wanted = _unit_sized(output, reference, counted)
    is_distribution = _is_distribution(reference)
    found = errors(given, wanted, 0.0, rows, rows_may_flip=is_distribution)
    judged.error, judged.worst_row = found.whole, (found.worst_row_error, found.worst_row)
    judged.cosines = _cosines(given, wanted)
    findings = [*found.parts, *_off_offset(given, wanted, rows, is_distribution)]
    are_fractions = _are_fractions(reference, counted)
    # One confident score can move far in a sound model, but a distribution still adds up to 1.
    if not are_fractions or _is_spread(wanted) or (is_distribution and not _is_distribution(output, _SKEW)):
        findings += _skews(given, wanted, counted, rows, by_row=not are_fractions)
    if not are_fractions:
        for view, ours, theirs in _rescaled(output, reference, counted):
            seen = errors(ours, theirs, 0.0, rows)
            worst = worst_of(
                [Finding(seen.whole / _VIEW_ALLOWANCE, f"it errs by {seen.whole:.3g}"), *seen.parts]
            )
            findings.append(Finding(worst.needs, f"{view}, {worst.text}"))
    judged.finding = worst_of(findings)
    return judged


def _are_labels(name: str, output: np.ndarray, reference: np.ndarray) -> bool:
    """Ids, classes and masks, whatever their type. Pixels and quantized values are amounts."""
    if reference.dtype.kind == "b" or (
        reference.dtype.kind in "iu" and (reference.itemsize > 1 or _LABELS.search(name))
    ):
        return True
    if reference.dtype == np.float16 or (np.rint(reference.flat[:64]) != reference.flat[:64]).any():
        return False
    if reference.dtype.kind == "f" and not all((np.rint(a) == a).all() for a in (reference, output)):
        return False
    low, high = float(reference.min()), float(reference.max())
    return 0 <= low < high and (high < 64 or 255 < high < 2**22)  # larger floats are whole by chance


def _judge_labels(
    output: np.ndarray, reference: np.ndarray, counted: np.ndarray, rows: Sequence[int]
) -> Judged:
    """The error is the share that differs. A background of one value does not count, as anything gets it right."""
    differs = ((output != reference) & counted).reshape(len(reference), -1).sum(1)
    sizes = counted.reshape(len(reference), -1).sum(1)
    total, background = int(sizes.sum()), int(np.unique(reference[counted], return_counts=True)[1].max())
    error = min(int(differs.sum()) / max(total - background, min(total, 2 * _VECTOR)), 1.0)
    shares = differs / sizes.clip(1)
    worst = int(np.where(sizes >= _VECTOR, shares, shares / 2).argmax())
    judged = Judged(error, worst_row=(float(shares[worst]), rows[worst]))
    judged.agreeing = total - int(differs.sum()), total
    if sizes[worst] >= _VECTOR and shares[worst] > LOST:
        text = f"{differs[worst]:,} of the {sizes[worst]:,} labels of row {rows[worst]} differ"
        judged.finding = Finding(float(shares[worst]) / _VIEW_ALLOWANCE, text)
    return judged


def _matching_masks(output: np.ndarray, reference: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """Masked logits that the output has too. They would hide the rest, so they are left out of the error."""
    masked = counted & (reference <= _MASKED_BELOW)
    if not masked.any():
        return masked
    given, wanted = output[masked].astype(np.float64), reference[masked].astype(np.float64)
    if not _are_masks(wanted, reference[counted & ~masked]):
        return np.zeros_like(masked)
    exponents = np.log10(-wanted)
    is_nominal = (wanted < _BEYOND_DATA) | (abs(exponents - exponents.round()) < 1e-3)
    is_clamped = is_nominal & (wanted < -_FP16_MAX) & (given <= _MASKED_BELOW)
    masked[masked] = is_clamped | (abs(given - wanted) <= -0.01 * wanted)
    return masked


def _are_masks(low: np.ndarray, others: np.ndarray) -> bool:
    """Masks are a few constants, far below the logits that they were added to. Data that is merely large is not."""
    if not others.size:
        return False
    reach = _UNLIKE * float(abs(others).max())
    levels = np.unique((low[:: low.size >> 16 | 1] / max(reach, 1.0)).round())
    return 4 * reach <= -low.max() and levels.size <= _MASK_LEVELS


def _unit_sized(
    output: np.ndarray, reference: np.ndarray, counted: np.ndarray, scale: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Zero where not counted, and small enough to be squared. fp32 halves the time that a large output takes."""
    given, wanted = (_counted_values(array, counted, reference) for array in (output, reference))
    if scale is None:
        scale = max(wanted.max(), -wanted.min()) or np.ones((), wanted.dtype)
    with np.errstate(over="ignore"):  # in place, since fresh memory costs more than the arithmetic
        given /= scale
        wanted /= scale
    return given.clip(-1e12, 1e12, out=given), wanted


def _counted_values(array: np.ndarray, counted: np.ndarray, reference: np.ndarray) -> np.ndarray:
    exact = np.result_type(reference.dtype, np.float32 if reference.size > 1 << 16 else np.float64)
    values = np.zeros(array.shape, exact)
    np.copyto(values, array, "unsafe", counted)
    return values


def _are_fractions(values: np.ndarray, counted: np.ndarray) -> bool:
    """Probabilities and scores, whose smallest a sound model may well round to zero."""
    return bool(values.min(initial=0, where=counted) >= 0 and values.max(initial=0, where=counted) <= 1)


def _is_distribution(values: np.ndarray, within: float = 0.01) -> bool:
    if values.ndim < 2 or values.shape[-1] < 2 or not values.min() >= 0:
        return False
    return bool((abs(values.sum(-1, dtype=np.float64) - 1) < within).all())


def _is_spread(values: np.ndarray) -> bool:
    squares = values * values
    return float(squares.sum()) ** 2 > _VECTOR * float((squares * squares).sum())


def _rescaled(
    output: np.ndarray, reference: np.ndarray, counted: np.ndarray
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Views in which large values cannot hide small ones: the view's name, the output and the reference."""
    sizes = _counted_values(reference, counted, reference)
    np.abs(sizes, out=sizes)
    sample = sizes.ravel()[:: sizes.size // (1 << 16) | 1]
    if not sizes.any():
        return
    usual = float(np.median(sample[sample > 0])) if sample.any() else float(sizes.max())
    large = sizes > max(_UNLIKE * usual, min(1.0, float(sizes.max()) / _UNLIKE**2))
    largest = sizes.max()
    sizes /= largest
    squares = np.square(sizes, out=sizes)
    if squares[large].sum() > squares.sum() / 2:
        yield "without its largest values", *_unit_sized(output, reference, counted & ~large)
        own_sizes = abs(_counted_values(reference, large, reference)).clip(usual)
        yield "in its largest values", *_unit_sized(output, reference, large, own_sizes)
    for axis, length in enumerate(reference.shape):
        others = tuple(other for other in range(reference.ndim) if other != axis)
        if length == 1 or reference.size // length < _SAMPLES:
            continue
        rms = np.sqrt(squares.mean(others, keepdims=True)) * largest
        if rms.max() > _UNLIKE / 2 * rms.min():
            scales = _field_scales(rms, np.where(counted, reference, 0), counted, others)
            if scales.max() > _UNLIKE / 2 * scales.min():
                yield (
                    f"with each index of axis {axis} on its own scale",
                    *_unit_sized(output, reference, counted, scales),
                )


def _field_scales(
    rms: np.ndarray, values: np.ndarray, counted: np.ndarray, others: tuple[int, ...]
) -> np.ndarray:
    """By which to divide each field. Small ones that may be mere noise, as after a ReLU, are not blown up."""
    usual = np.median(rms[rms > 0])
    scales = rms.clip(rms.max() * 1e-4 if rms.size <= _FIELDS else usual)
    filled = np.count_nonzero(values, others, keepdims=True)
    is_sparse = 2 * filled <= np.count_nonzero(counted, others, keepdims=True)
    scales[is_sparse] = scales[is_sparse].clip(np.sqrt(np.mean(np.square(rms / rms.max()))) * rms.max())
    is_score = (
        ~is_sparse & (values.min(others, keepdims=True) >= 0) & (values.max(others, keepdims=True) <= 1)
    )
    if is_score.any():
        scales[is_score] = max(np.sqrt(np.mean(np.square(rms[is_score]))), rms.max() * 1e-6)
    return scales


def _off_offset(
    given: np.ndarray, wanted: np.ndarray, rows: Sequence[int], is_distribution: bool
) -> list[Finding]:
    """Where each vector is mostly its mean, as a flat softmax is, the answer lies in the rest."""
    if is_lone := _are_lone_values(wanted):
        if wanted.size < _VECTOR:
            return []
        given, wanted = given.reshape(1, -1), wanted.reshape(1, -1)
    signal = wanted - wanted.mean(-1, keepdims=True)
    share = np.sqrt(dots(signal, signal).sum() / (dots(wanted, wanted).sum() or 1.0))
    if not 1e-5 < share < 0.7:
        return []
    ours = given - given.mean(-1, keepdims=True)
    if is_lone and (ours * signal).sum() > np.square(signal).sum() / 2:
        return []  # samples of noise may differ by less than int8's rounding, but the output still follows them
    seen = errors(ours, signal, 0.0, rows, is_distribution and share > 0.5)
    whole = Finding(seen.whole / _VIEW_ALLOWANCE, f"it errs by {seen.whole:.3g}")
    worst = whole if is_lone else worst_of([whole, *seen.parts])
    if worst.needs <= LOST / _VIEW_ALLOWANCE:
        return []
    # A signal that is as small as a precision's rounding may be lost to it.
    mean = "its mean" if is_lone else "each vector's mean"
    return [Finding(worst.needs * min(1.0, 30 * share), f"about {mean}, {worst.text}")]


def _are_lone_values(values: np.ndarray) -> bool:
    """One for each sample or position, as from a regression or a binary classifier."""
    return values.ndim < 2 or values.shape[-1] < 2


def _skews(
    given: np.ndarray, wanted: np.ndarray, counted: np.ndarray, rows: Sequence[int], by_row: bool
) -> list[Finding]:
    """Rounding is noise. An error that one factor and one offset explain is a fault, however lossy the precision."""
    flat = [array.reshape(len(wanted), -1) for array in (given - wanted, wanted, counted)]
    d, r = flat[:2]
    by_rows = [flat[2].sum(1), d.sum(1), r.sum(1), dots(d, d), dots(d, r), dots(r, r)]
    moments = np.array(
        [[*sums, sums.sum()] for sums in by_rows], dtype=np.float64
    )  # each row, then the whole
    count, sum_d, sum_r, dd, dr, rr = moments
    n = count.clip(1)
    spread = rr - sum_r**2 / n
    explained = sum_d**2 / n + (dr - sum_d * sum_r / n) ** 2 / np.maximum(spread, 1e-6 * rr + 1e-300)
    sizes = np.maximum(rr, rr[-1] * count / n[-1] / 2).clip(1e-300)
    skews = np.sqrt(explained.clip(max=dd) / sizes)
    enough = np.append(by_row & (count[:-1] >= 4 * _VECTOR), count[-1] >= _VECTOR)
    skews[~enough | (skews <= _SKEW) | (explained < 0.8 * dd)] = 0
    worst = len(rows) if skews[-1] else int(skews.argmax())
    what = "its values are" if worst == len(rows) else f"row {rows[worst]} is"
    return [Finding(3 * float(skews[worst]), f"{what} scaled or shifted by {skews[worst]:.0%}")]


def _agreement(name: str, output: np.ndarray, reference: np.ndarray, counted: np.ndarray) -> tuple[int, int]:
    """How many top labels or tokens are the reference's, of how many. A tie may go either way."""
    if _are_lone_values(reference):
        if reference.dtype.kind != "f" or not _BINARY_SCORES.search(name):
            return 0, 0
        threshold = 0.5 if _are_fractions(reference, counted) else 0
        return int((counted & ((output > threshold) == (reference > threshold))).sum()), int(counted.sum())
    are_scores = _SCORES.search(name) or reference.ndim == 2 or _is_distribution(reference)
    if not are_scores or _FEATURES.search(name):
        return 0, 0
    given, wanted = (a if counted.all() else np.where(counted, a, -np.inf) for a in (output, reference))
    at_top = np.take_along_axis(wanted, given.argmax(-1)[..., None], -1)[..., 0]
    real = counted.any(-1)
    return int((real & (at_top == wanted.max(-1))).sum()), int(real.sum())


def _cosines(given: np.ndarray, wanted: np.ndarray) -> tuple[float, int]:
    if wanted.ndim < 2 or wanted.shape[-1] < _VECTOR:
        return 0, 0
    products, ours, theirs = dots(given, wanted), dots(given, given), dots(wanted, wanted)
    real = theirs > 0
    cosines = products[real] / (np.sqrt(ours[real]) * np.sqrt(theirs[real])).clip(1e-300)
    return float(cosines.clip(-1, 1).sum(dtype=np.float64)), int(real.sum())
