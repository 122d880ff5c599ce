import math
from functools import partial

import numpy as np

from compare.ops.worker.check import against_reference
from compare.ops.worker.operands import Operands


class Rows(Operands):
    def __init__(self, arrays, problem, copies):
        self._arrays, self._problem = arrays, problem
        shape = problem.rows, problem.cols
        self._x, self._out = (arrays.rotated(role, problem.precision, shape, copies) for role in ("x", "out"))

    def inputs(self, copy):
        return {"x": self._x[copy]}

    def outputs(self, copy):
        return {"out": self._out[copy]}

    def judge(self, out):
        def reference(_, rows):
            powers = math.e ** self._arrays.wide(self._x[0][rows])
            shares = powers / powers.sum(1)[:, None]
            log = np.log if isinstance(shares, np.ndarray) else type(shares).log
            return log(shares) if self._problem.log else shares

        return against_reference(self._arrays, out[None], reference, self._problem.error_floor)


def torch_softmax(problem, x):
    return partial(x.log_softmax if problem.log else x.softmax, 1)


def down_the_columns(problem, x):
    return partial(x.softmax, 0)
