"""The rows of a top-k as PyTorch's tensors. Worker side."""

from functools import cached_property
from typing import Any

import torch

from compare.ops.topk.worker.inputs import TIED_VALUES, Inputs
from compare.ops.worker.torch_device import TorchArrays

Tensor = torch.Tensor


class TorchInputs(Inputs):
    """On a CPU the draws are numpy's, so that back ends without torch get the same rows."""

    arrays: TorchArrays

    @cached_property
    def _on_device(self) -> dict[str, Any]:
        return {"device": self.arrays.device, "generator": torch.Generator(self.arrays.device).manual_seed(0)}

    def permutations(self, rows: int, cols: int) -> Tensor:
        if self.arrays.on_gpu:
            return torch.rand(rows, cols, **self._on_device).argsort(dim=1)
        return torch.from_numpy(super().permutations(rows, cols))

    def normal(self, rows: int, cols: int) -> Tensor:
        if self.arrays.on_gpu:
            return torch.randn(rows, cols, **self._on_device)
        return torch.from_numpy(super().normal(rows, cols))

    def integers(self, rows: int, cols: int) -> Tensor:
        if self.arrays.on_gpu:
            return torch.randint(TIED_VALUES, (rows, cols), **self._on_device)
        return torch.from_numpy(super().integers(rows, cols))

    def empty(self, rows: int, cols: int, dtype: Any) -> Tensor:
        return torch.empty(rows, cols, dtype=dtype, device=self.arrays.device)

    def flip(self, vector: Tensor) -> Tensor:
        return vector.flip(0)

    def sort(self, matrix: Tensor) -> Tensor:
        return matrix.sort(dim=1).values

    def at(self, indices: Tensor) -> Tensor:
        return self.copies[0].gather(1, indices.long())
