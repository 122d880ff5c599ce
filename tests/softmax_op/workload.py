from functools import partial
from typing import ClassVar

from compare.ops.backends import OrtGraph, TorchFunction
from compare.ops.onnx_graph import Graph
from compare.ops.workload import OpWorkload
from softmax_op.operands import Rows, down_the_columns, torch_softmax
from softmax_op.problem import SoftmaxProblem


def ort_graph(problem):
    graph = Graph("softmax")
    x = graph.input("x", problem.precision, ["rows", "cols"])
    graph.output(graph.add("LogSoftmax" if problem.log else "Softmax", x), "out", problem.precision)
    return graph


class SoftmaxWorkload(OpWorkload[SoftmaxProblem]):
    """Sweep row-wise softmax."""

    problem_type = SoftmaxProblem
    operands = Rows
    backends: ClassVar = {
        "torch": partial(TorchFunction, Rows, torch_softmax, allocates=True),
        "ort": partial(OrtGraph, Rows, ort_graph),
        "mistaken": partial(TorchFunction, Rows, down_the_columns, allocates=True),
    }
