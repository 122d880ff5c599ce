"""Our fused expert layer. It launches three to eight kernels and never waits for the device. Worker side."""

from dataclasses import dataclass
from typing import Any

import torch
import triton
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

from compare.ops.moe.problem import MoeProblem
from compare.ops.moe.worker import triton_products, triton_routes
from compare.ops.moe.worker.triton_solutions import Solution, Tile, packed_step, planes_of
from compare.ops.moe.worker.triton_unpack import pack_planes
from compare.ops.moe.worker.weights import INT4_OFFSET, PerExpert
from compare.triton_kernels import chaining
from compare.triton_kernels.tuner import device_traits

_PAIRS_OF_ONE_PROGRAM = 2048


@dataclass(frozen=True)
class Experts:
    """One projection of all experts, as the kernels read it."""

    values: Tensor  # [experts, outputs, inputs], or each expert as `pack_planes` leaves it
    scales: Tensor | None  # fp32 [experts, groups of inputs, groups of outputs]


def load_experts(problem: MoeProblem, values: Tensor, scales: Tensor | None) -> Experts:
    """Once for a model, from the usual layouts: values [E, N, K] and scales [E, N / q_size_n, K / q_size_k]."""
    if planes_of(problem) > 1:
        stored, bits = values, 4 if problem.quant.weights == "int4" else 8
        word = torch.int8 if problem.quant.activations else torch.int16

        def packed(expert: int) -> Tensor:
            signed = _signed_nibbles(stored[expert]) if bits == 4 else stored[expert]
            return pack_planes(signed, bits, word, packed_step(problem))

        values = PerExpert(len(stored), packed).holding(range(len(stored)))
    return Experts(values.contiguous(), None if scales is None else scales.float().mT.contiguous())


def _signed_nibbles(stored: Tensor) -> Tensor:
    return torch.stack([stored & 15, stored >> 4], dim=-1).flatten(1).view(torch.int8) - INT4_OFFSET


class FusedMoe:
    """A token's experts must all differ. An id outside the layer adds nothing, as expert parallelism needs."""

    def __init__(self, problem: MoeProblem, w1: Experts, w2: Experts, solution: Solution) -> None:
        self.problem, self.w1, self.w2, self.solution = problem, w1, w2, solution
        self._device = w1.values.device
        self.compile_only = False
        self.poisons = False  # for a check: fresh memory may still hold what another solution computed

    def __call__(self, x: Tensor, ids: Tensor, route_weights: Tensor, out: Tensor) -> None:
        """All are contiguous: x and out [tokens, hidden], int32 ids and fp32 route_weights [tokens, topk]."""
        problem, solution = self.problem, self.solution
        routes = self._sort(ids) if solution.sorts else (ids, None)
        hidden = x.new_empty(problem.pairs, problem.inter_size)
        by_pair = x.new_empty(problem.pairs, problem.hidden_size)
        if self.poisons:
            hidden.fill_(torch.nan)
            by_pair.fill_(torch.nan)
        self._multiply(True, x, route_weights, hidden, routes)
        self._multiply(False, hidden, route_weights, by_pair, routes)
        self._launch(
            triton_routes.triton_moe_sum, problem.tokens * triton.cdiv(problem.hidden_size, 1024),
            by_pair, ids, out, problem.hidden_size, problem.experts, problem.topk, 1024,
        )  # fmt: skip

    def _launch(self, kernel: Any, programs: int, *arguments: Any, **options: int) -> None:
        chained = device_traits(self._device).chains
        kernel.run(
            *arguments,
            chained,
            grid=(programs,),
            warmup=self.compile_only,
            **options,
            **chaining.options(chained),
        )

    def _sort(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        problem, rows = self.problem, self.solution.rows
        order, slots = ids.new_empty(problem.pairs), ids.new_empty(problem.pairs // rows + problem.experts, 4)
        lanes, is_few = triton.next_power_of_2(problem.experts), problem.pairs <= _PAIRS_OF_ONE_PROGRAM
        counts, ranks = ids.new_empty(lanes * triton_routes.COUNT_STRIDE.value), torch.empty_like(order)
        block = max(triton.next_power_of_2(problem.pairs), 512) if is_few else 512
        for first, last in [(0, 2)] if is_few else [(0, 0), (1, 1), (2, 2)]:
            self._launch(
                triton_routes.triton_moe_sort, triton.cdiv(problem.pairs, block) if last else 1,
                ids, counts, ranks, order, slots, problem.pairs, problem.experts, lanes, rows, block, first, last,
                num_warps=8,
            )  # fmt: skip
        return order, slots

    def _round(self, source: Tensor) -> tuple[Tensor, Tensor | None]:
        quant, (rows, width) = self.problem.quant, source.shape
        if not quant.activations:
            return source, None
        dtype = self.w1.values.dtype
        group = self.problem.q_size_k if quant.scaling == "block" else width
        rounded = torch.empty_like(source, dtype=dtype)
        scales = source.new_empty(rows, triton.cdiv(width, group), dtype=torch.float32)
        block = triton.next_power_of_2(group)
        runs, largest = max(1, 2048 // block), 127.0 if dtype == torch.int8 else torch.finfo(dtype).max
        self._launch(
            triton_routes.triton_moe_quantize, triton.cdiv(scales.numel(), runs),
            source, rounded, scales, rows, width, group, largest, runs, block, num_warps=4 if block <= 2048 else 8,
        )  # fmt: skip
        return rounded, scales

    def _multiply(
        self,
        first: bool,
        source: Tensor,
        route_weights: Tensor,
        out: Tensor,
        routes: tuple[Tensor, Tensor | None],
    ) -> None:
        problem, slots = self.problem, routes[1]
        experts, tile = (self.w1, self.solution.up) if first else (self.w2, self.solution.down)
        form = self._form(first, tile, outputs=out.shape[1], inputs=source.shape[1])
        parts, weights = 1 + form.gated, experts.values
        if form.descriptor:
            by_part = weights.view(-1, form.outputs, form.inputs)
            weights = TensorDescriptor.from_tensor(by_part, [parts, tile.n // parts, form.step])
        slot_count = min(problem.pairs, problem.experts) if slots is None else len(slots)
        self._launch(
            triton_products.triton_moe_gate_up if first else triton_products.triton_moe_down,
            slot_count * triton.cdiv(form.outputs, tile.n // parts),
            *self._round(source), weights, experts.scales, route_weights, out, *routes, problem.tokens, form,
            num_warps=tile.warps, num_stages=tile.stages,
        )  # fmt: skip

    def _form(self, first: bool, tile: Tile, outputs: int, inputs: int) -> triton_products.Form:
        problem, solution = self.problem, self.solution
        gated, planes = first and not problem.gate_only, planes_of(problem)
        step = min(tile.k, problem.q_size_k or max(64, triton.next_power_of_2(inputs)))
        if planes > 1:
            step = packed_step(problem)
        is_aligned = inputs * self.w1.values.element_size() % 16 == 0 and step <= 256
        has_engine = device_traits(self._device).has_copy_engine
        is_nvidia = self._device.type == "cuda" and not torch.version.hip
        # RDNA's compiler gives the routes the layout of a 16 x 16 product.
        least_search = 1 if is_nvidia else 16
        return triton_products.Form(
            first=first, outputs=outputs, inputs=inputs, experts=problem.experts, topk=problem.topk, gated=gated,
            activation=problem.activation, weighted=first == problem.weight_first, planes=planes,
            scale_n=problem.q_size_n or 1, scale_k=problem.q_size_k, block_scaled=problem.quant.scaling == "block",
            search=0 if solution.sorts else max(triton.next_power_of_2(problem.topk), least_search),
            rows=solution.rows, columns=tile.n, step=step, unroll=max(1, min(tile.k, inputs) // step),
            stages=tile.stages, swap=tile.swap, halves=tile.halves, ptx=is_nvidia and problem.precision != "fp32",
            descriptor=tile.descriptor and has_engine and is_aligned and planes == 1,
        )  # fmt: skip
