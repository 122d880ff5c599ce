import math
from functools import partial

import numpy as np

from compare.worker.runner import Check


class Rows:
    def __init__(self, arrays, problem, copies):
        self._arrays, self._problem = arrays, problem
        shape = problem.rows, problem.cols
        self._x, self._out = (arrays.rotated(role, problem.precision, shape, copies) for role in ("x", "out"))

    def inputs(self, copy):
        return {"x": self._x[copy]}

    def outputs(self, copy):
        return {"out": self._out[copy]}

    def judge(self, out):
        x, out = (np.array(self._arrays.wide(each).tolist()) for each in (self._x[0], out))
        logs = x - np.log(np.exp(x).sum(1, keepdims=True))
        reference = logs if self._problem.log else np.exp(logs)
        return Check(math.sqrt(((out - reference) ** 2).sum() / (reference**2).sum()))


def torch_softmax(problem, x):
    return partial(x.log_softmax if problem.log else x.softmax, 1)


def down_the_columns(problem, x):
    return partial(x.softmax, 0)
