"""The top-k providers that run on PyTorch's tensors. Worker side."""

import sys
from functools import partial
from typing import ClassVar

import torch

from compare.errors import Unsupported
from compare.ops.topk.worker.runner import Call, TopkRunner
from compare.ops.topk.worker.torch_inputs import TorchInputs
from compare.ops.worker.runner import from_aiter
from compare.ops.worker.torch_device import TorchRunner
from compare.plugins import resolve
from compare.records import Json

Tensor = torch.Tensor


class TorchTopkRunner(TorchRunner, TopkRunner):
    inputs_kind = TorchInputs
    index_type: ClassVar[torch.dtype] = torch.int64
    topk = staticmethod(torch.topk)

    def prepare(self) -> None:
        try:
            super().prepare()
            if self.arrays.on_gpu:
                self.run(0)  # compiles and loads kernels, which a capture forbids
        except torch.OutOfMemoryError as error:
            gigabytes = (self.problem.input_bytes + self.problem.result_bytes) / 1e9
            raise Unsupported(
                f"the GPU has no room for its {gigabytes:,.1f} GB and its work space"
            ) from error

    def call(self, x: Tensor, values: Tensor, indices: Tensor) -> Call:
        problem = self.problem
        return partial(
            self.topk, x, problem.k, largest=problem.largest, sorted=problem.sorted, out=(values, indices)
        )


class TritonTopkRunner(TorchTopkRunner):
    def __init__(self, config: Json) -> None:
        super().__init__(config)
        self.topk = resolve("compare.ops.topk.worker.triton_topk:topk")
        self.description.facts["versions"]["triton"] = resolve("triton:__version__")

    def prepare(self) -> None:
        super().prepare()
        plan = resolve("compare.ops.topk.worker.triton_topk:chosen_plan")(
            self.inputs.copies[0], self.problem.k
        )
        self.description.columns["kernel"] = str(plan)


class AiterTopkRunner(TorchTopkRunner):
    index_type = torch.int32

    def __init__(self, config: Json) -> None:
        super().__init__(config)
        self._topk_plain = from_aiter("aiter.ops.topk_plain:topk_plain")
        # Releases without a work space allocate device memory inside a call, which a capture forbids.
        if not hasattr(sys.modules["aiter.ops.topk_plain"], "topk_plain_workspace_size"):
            self.timer = "events"

    def call(self, x: Tensor, values: Tensor, indices: Tensor) -> Call:
        return partial(self._topk_plain, x, indices, values, self.problem.k, self.problem.largest)
