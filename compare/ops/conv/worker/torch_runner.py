"""The `torch` back end of convolutions. Worker side."""

from functools import partial

import torch

from compare.ops.conv.problem import ConvProblem
from compare.ops.conv.worker.operands import Images
from compare.ops.worker.aten_runner import AtenRunner
from compare.ops.worker.runner import Call


class Conv2dRunner(AtenRunner[ConvProblem]):
    """Unless its solution is `heuristic`, cuDNN or MIOpen tries its kernels in the first call."""

    operators = r"aten::\w*conv(?!er)\w*"

    def make_operands(self) -> Images:
        torch.backends.cudnn.benchmark = self.config["sol"] != "heuristic"
        return Images(self.arrays, self.problem, self.copies)

    def call(self, copy: int) -> Call:
        problem, tensors = self.problem, self.operands.arguments(copy).values()
        return partial(
            torch.conv2d, *tensors, problem.strides, problem.paddings, problem.dilation, problem.groups
        )
