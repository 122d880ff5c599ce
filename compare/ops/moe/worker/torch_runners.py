"""The `torch` back end, and what all back ends on PyTorch's tensors share. Worker side."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial

import torch
from torch import Tensor

from compare.errors import Unsupported
from compare.logs.kernel_names import classify
from compare.ops.moe.problem import MoeProblem
from compare.ops.moe.worker import torch_layers
from compare.ops.moe.worker.runner import MoeRunner
from compare.ops.moe.worker.weights import PerExpert, Projection
from compare.ops.worker.runner import Call
from compare.ops.worker.torch_device import TorchRunner, gpu_arch
from compare.records import Category, Kernel
from compare.worker.gpu_profile import device_events, scope

STAGES: dict[str, Category] = {
    "sort": "memory", "quantize": "quantize", "gate_up": "gemm", "activation": "pointwise", "down": "gemm",
    "sum": "pointwise",
}  # fmt: skip
_CK_GROUPED_ARCHS = ("gfx90a", "gfx942", "gfx950")


class TensorMoeRunner(MoeRunner, TorchRunner[MoeProblem]):
    def make_room(self) -> None:
        if self.arrays.on_gpu:
            torch.cuda.empty_cache()
            needed, free = self.problem.memory_bytes(on_gpu=True), torch.cuda.mem_get_info()[0]
            if needed > free:
                raise Unsupported(
                    f"it needs about {needed / 1e9:,.1f} GB of GPU memory, and {free / 1e9:,.1f} GB are free"
                )

    def stored(self, projection: Projection) -> Tensor:
        return projection.values.holding(self.held_experts())

    def held_experts(self) -> list[int]:
        return list(range(self.problem.experts)) if self.arrays.on_gpu else self.operands.experts


class TorchMoeRunner(TensorMoeRunner):
    """A solution is `PRODUCT+SUM`."""

    allocates = True

    def solutions(self) -> list[str]:
        if not self.arrays.on_gpu:
            return ["per-expert+bag", "per-expert-wx+bag"]
        problem = self.problem
        # Grouped GEMMs want rows of whole 16-byte units.
        is_aligned = not (problem.hidden_size % 8 or problem.inter_size % 8)
        products = ["grouped", *["grouped-ck"] * self._may_have_ck_kernel()] * is_aligned
        products += ["per-expert"] * (not (is_aligned and self._has_grouped_kernel()))
        is_fp8 = problem.quant_type == "f8_w8a8_channel" and not (
            problem.hidden_size % 16 or problem.inter_size % 16
        )
        if is_fp8 and self._has_grouped_kernel():
            products.insert(0, "grouped-fp8")
        totals = ("bag", "bmm") if problem.tokens <= 256 else ("bmm", "bag")
        return [f"{product}+{total}" for product in products for total in totals]

    def _has_grouped_kernel(self) -> bool:
        """Elsewhere PyTorch reads the experts' sizes back, even for CK's kernel, which no graph can hold."""
        is_recent = not torch.version.hip and torch.cuda.get_device_capability()[0] in (9, 10)
        return is_recent and self.problem.precision == "bf16"

    def _may_have_ck_kernel(self) -> bool:
        return bool(torch.version.hip) and torch.__version__ >= "2.10" and gpu_arch() in _CK_GROUPED_ARCHS

    def _require_ck_kernel(self) -> None:
        """A build without it loops over the experts, and does not say so."""
        names = [event.name for event in device_events(self.calls[0])]
        if not any("grouped_gemm" in name and classify(name)[1] == "ck" for name in names):
            raise Unsupported("this build of PyTorch does not use CK's grouped GEMM on this GPU")

    def select(self, solution: str) -> None:
        self.require_known(solution)
        product, total = solution.split("+")
        layer, self.description.notes = self.operands.layer, []
        if product == "grouped-fp8":
            first, second = (torch_layers.grouped_fp8(self.stored(w), w.scales) for w in (layer.w1, layer.w2))
        else:
            grouped = partial(torch_layers.grouped, on_ck=product == "grouped-ck")
            looped = partial(torch_layers.per_expert, weights_left=product == "per-expert-wx")
            first, second = map(grouped if product.startswith("grouped") else looped, self._dense_weights())
        self._layer = torch_layers.SortedLayer(
            self.problem, first, second, total == "bag", self.arrays.device
        )
        if self.arrays.on_gpu:
            self.timer = "graph" if product != "per-expert" and self._has_grouped_kernel() else "events"
        super().select(solution)
        if product == "grouped-ck":
            self._require_ck_kernel()

    def _dense_weights(self) -> list[Tensor]:
        problem, layer = self.problem, self.operands.layer
        if not problem.quant.weights:
            return [self.stored(layer.w1), self.stored(layer.w2)]
        self.description.notes = [
            f"it runs on {problem.quant_type} weights expanded to {problem.precision} beforehand"
        ]
        dtype = self.operands.x.dtype

        def expanded(projection: Projection) -> PerExpert:
            return PerExpert(problem.experts, lambda expert: projection.dense(expert).to(dtype))

        both = layer.form("torch", lambda: [expanded(layer.w1), expanded(layer.w2)])
        return [each.holding(self.held_experts()) for each in both]

    def layer_call(self, solution: str, ids: Tensor) -> Call:
        operands = self.operands
        return partial(self._layer, operands.x, ids, operands.route_weights, operands.out)

    def profile(self, calls: int) -> list[Kernel]:
        try:
            return self._device_stages(calls) if self.arrays.on_gpu else self._host_stages(calls)
        finally:
            self._layer.stage = nullcontext

    def _run_all(self, calls: int) -> None:
        for call in range(calls):
            self.run(call % self.copies)

    def _device_stages(self, calls: int) -> list[Kernel]:
        self._layer.stage = scope
        times: dict[tuple[str, str], list[float]] = defaultdict(list)
        for event in device_events(partial(self._run_all, calls), scopes=True):
            times[event.scope, event.name].append(event.time_ms)
        return [
            Kernel(
                f"{stage}: {name}",
                STAGES.get(stage, "other"),
                classify(name)[1],
                len(ms) / calls,
                sum(ms) / calls,
            )
            for (stage, name), ms in times.items()
        ]

    def _host_stages(self, calls: int) -> list[Kernel]:
        seconds: dict[str, float] = defaultdict(float)

        @contextmanager
        def timed(stage: str) -> Iterator[None]:
            started = time.perf_counter()
            yield
            seconds[stage] += time.perf_counter() - started

        self._layer.stage = timed
        self._run_all(calls)
        return [
            Kernel(stage, STAGES[stage], "torch", 1, 1e3 * total / calls) for stage, total in seconds.items()
        ]

    def close(self) -> None:
        vars(self).pop("_layer", None)
        super().close()
