"""The top-k back ends that run on PyTorch's tensors. Worker side."""

from functools import partial
from typing import ClassVar

import torch
from torch import Tensor

from compare.ops.topk.problem import TopkProblem
from compare.ops.topk.worker.operands import Selection
from compare.ops.topk.worker.torch_inputs import TorchInputs
from compare.ops.worker.runner import Call, OpConfig, from_aiter
from compare.ops.worker.torch_device import TorchRunner, runtime_calls


class TorchSelection(Selection):
    inputs_kind = TorchInputs
    index_type: ClassVar[torch.dtype] = torch.int64


class _NarrowSelection(TorchSelection):
    index_type = torch.int32


def torch_topk(problem: TopkProblem, x: Tensor, k: object, values: Tensor, indices: Tensor) -> Call:
    return partial(
        torch.topk, x, problem.k, largest=problem.largest, sorted=problem.sorted, out=(values, indices)
    )


class TritonTopkRunner(TorchRunner[TopkProblem]):
    def make_operands(self) -> Selection:
        return TorchSelection(self.arrays, self.problem, self.copies)

    def call(self, copy: int) -> Call:
        import triton  # here, as the other back ends run without it

        from compare.ops.topk.worker.triton_topk import chosen_plan, topk

        problem, x, out = self.problem, self.operands.rows.copies[copy], self.operands.outputs(copy)
        if copy == 0:
            self.description.facts["versions"]["triton"] = triton.__version__
            self.description.columns["kernel"] = str(chosen_plan(x, problem.k))
        results = out["values"], out["indices"]
        return partial(topk, x, problem.k, largest=problem.largest, sorted=problem.sorted, out=results)


class AiterTopkRunner(TorchRunner[TopkProblem]):
    def __init__(self, config: OpConfig) -> None:
        super().__init__(config)
        self._topk_plain = from_aiter("aiter.ops.topk_plain:topk_plain")

    def first_call(self) -> None:
        """With few, long rows it allocates inside a call, which a capture forbids. Only a call tells when."""
        super().first_call()
        if self.timer != "graph":
            return
        calls = runtime_calls(self.calls[0])
        if any("Malloc" in name for name in calls):
            self.timer = "events"
            self.description.notes = [
                "it allocates and frees device memory in every call, which its time holds"
            ]
        elif not any("Launch" in name for name in calls):  # the profiler does not see this runtime's calls
            self.timer = "events"

    def make_operands(self) -> Selection:
        return _NarrowSelection(self.arrays, self.problem, self.copies)

    def call(self, copy: int) -> Call:
        problem, x, out = self.problem, self.operands.rows.copies[copy], self.operands.outputs(copy)
        return partial(self._topk_plain, x, out["indices"], out["values"], problem.k, problem.largest)
