"""Ways to spoil an output, each a function of a copy of it and a random generator."""

import numpy as np


def _in_place(change):
    def plant(output, rng):
        spoiled = output.copy()
        change(spoiled, rng)
        return spoiled

    return plant


def _row(change):
    @_in_place
    def plant(output, rng):
        row = rng.integers(len(output))
        output[row] = change(output[row], rng)

    return plant


@_in_place
def _most_rows_negated(output, rng):
    output[1:-1] *= -1


def _one_value(value):
    @_in_place
    def plant(output, rng):
        output.flat[rng.integers(output.size)] = value

    return plant


def _unrelated(values, rng):
    return rng.permutation(values.ravel()).reshape(values.shape)


# Caught under the loosest limit, that of int8.
GROSS = {
    "unrelated": _unrelated,
    "scaled down": lambda output, rng: output * rng.uniform(0.3, 0.7),
    "scaled up": lambda output, rng: output * rng.uniform(1.3, 3),
    "shifted": lambda output, rng: output + 0.3 * np.sqrt(np.mean(output**2)),
    "reversed": lambda output, rng: output[..., ::-1],
    "most rows negated": _most_rows_negated,
    "a row of zeros": _row(lambda row, rng: 0),
    "a row negated": _row(lambda row, rng: -row),
    "a row scaled": _row(lambda row, rng: 0.6 * row),
    "a row unrelated": _row(_unrelated),
    "NaN": _one_value(np.nan),
    "infinity": _one_value(np.inf),
    "a spike": _one_value(1e4),
    "a row short": lambda output, rng: output[:-1],
    "integers": lambda output, rng: output.astype(np.int64),
}


@_in_place
def _largest_zeroed(output, rng):
    output.flat[abs(output).argmax()] = 0


@_in_place
def _columns_swapped(output, rng):
    first, second = rng.choice(output.shape[-1], 2, replace=False)
    output[..., [first, second]] = output[..., [second, first]]


# Caught in fp16 and fp32.
FINE = {
    "largest zeroed": _largest_zeroed,
    "columns swapped": _columns_swapped,
    "rows swapped": lambda output, rng: output[::-1],
    "a row a little off": _row(lambda row, rng: 1.1 * row),
}
