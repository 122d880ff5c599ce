"""The expert layer in stock PyTorch. Worker side."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from compare.ops.moe.problem import MoeProblem

# Rows in the order of their experts, and the row at which each expert's end -> their products.
Product = Callable[[Tensor, Tensor], Tensor]
Stage = Callable[[str], AbstractContextManager[object]]


def grouped(weights: Tensor, on_ck: bool = False) -> Product:
    def product(rows: Tensor, ends: Tensor) -> Tensor:
        if torch.version.hip:  # PyTorch reads it in every call, and solutions share a process
            os.environ["ROCM_ALLOW_GROUP_GEMM_CK"] = str(int(on_ck))
        return torch._grouped_mm(rows, weights.mT, offs=ends)

    return product


def grouped_fp8(weights: Tensor, scales: Tensor) -> Product:
    largest = torch.finfo(weights.dtype).max

    def product(rows: Tensor, ends: Tensor) -> Tensor:
        peak = torch.linalg.vector_norm(rows, torch.inf, dim=1, dtype=torch.float32)
        scale = peak.clamp_(min=1e-12).div_(largest)
        rounded = torch.div(rows, scale[:, None], out=torch.empty_like(rows, dtype=weights.dtype))
        return torch._scaled_grouped_mm(
            rounded, weights.mT, scale, scales[..., 0], ends, out_dtype=rows.dtype
        )

    return product


def per_expert(weights: Tensor, weights_left: bool) -> Product:
    """BLAS libraries treat the two operands differently, and either order may win with few rows."""

    def product(rows: Tensor, ends: Tensor) -> Tensor:
        out, start = rows.new_empty(len(rows), weights.shape[1]), 0
        for expert, end in enumerate(ends.tolist()):
            if end > start and weights_left:
                out[start:end] = torch.mm(weights[expert], rows[start:end].T).T
            elif end > start:
                torch.mm(rows[start:end], weights[expert].T, out=out[start:end])
            start = end
        return out

    return product


@dataclass
class SortedLayer:
    problem: MoeProblem
    first: Product
    second: Product
    bag: bool  # sum a token's rows with embedding_bag, which gathers as it goes, or else with a batched product
    device: torch.device
    stage: Stage = nullcontext

    def __post_init__(self) -> None:
        self._experts = torch.arange(self.problem.experts, dtype=torch.int32, device=self.device)
        self._positions = torch.arange(self.problem.pairs, device=self.device)

    def __call__(self, x: Tensor, ids: Tensor, route_weights: Tensor, out: Tensor) -> Tensor:
        problem = self.problem
        with self.stage("sort"):
            experts, order = ids.flatten().sort()
            ends = torch.searchsorted(experts, self._experts, right=True, out_int32=True)
            rows = x.index_select(0, order // problem.topk)
        with self.stage("gate_up"):
            first = self.first(rows, ends)
        with self.stage("activation"):
            if problem.weight_first:
                first *= route_weights.flatten()[order, None]
            gate, up = first[:, : problem.inter_size], first[:, problem.inter_size :]
            hidden = functional.gelu(gate) if problem.activation == "gelu" else functional.silu(gate)
            if not problem.gate_only:
                hidden *= up
        with self.stage("down"):
            second = self.second(hidden, ends)
        with self.stage("sum"):
            places = torch.empty_like(order).scatter_(0, order, self._positions)
            weights = (
                torch.ones_like(ids, dtype=x.dtype) if problem.weight_first else route_weights.to(x.dtype)
            )
            if self.bag:
                return functional.embedding_bag(
                    places.view_as(ids), second, mode="sum", per_sample_weights=weights
                )
            by_token = second.index_select(0, places).view(*ids.shape, -1)
            torch.bmm(weights[:, None], by_token, out=out[:, None])
            return out
