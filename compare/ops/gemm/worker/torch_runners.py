"""The GEMM back ends that run on PyTorch's tensors. Worker side."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import torch

from compare.backends.torch.worker.blas import select_blas
from compare.errors import Unsupported
from compare.ops.gemm.problem import ROCM_LIBRARIES, GemmProblem
from compare.ops.gemm.worker.runner import GemmRunner
from compare.ops.worker.runner import Call, OpConfig
from compare.ops.worker.torch_device import TorchRunner
from compare.records import Json, Kernel
from compare.triton_kernels.gemm_tiles import BY_NAME

Tensor = torch.Tensor

# How PyTorch and the libraries under it say that they have no kernel for a problem.
_REFUSALS = (
    "not_supported",
    "not supported",
    "not implemented",
    "only supported",
    "could not create a primitive",
)


class TensorGemmRunner(GemmRunner, TorchRunner[GemmProblem]):
    skips_without_room = False

    @abstractmethod
    def multiply(self, a: Tensor, b: Tensor, out: Tensor) -> Call: ...

    def call(self, copy: int) -> Call:
        return self.multiply(self.operands.a[copy], self.operands.b[copy], self.operands.out[copy])

    def profile(self, calls: int) -> list[Kernel]:
        return super().profile(calls) if self.problem.profile else []


class TorchGemmRunner(TensorGemmRunner):
    """A solution is one of ROCm's libraries."""

    def __init__(self, config: OpConfig) -> None:
        super().__init__(config)
        if config["sol"]:
            select_blas(config["sol"])
        self._unit = torch.ones((), device=self.arrays.device)
        self._accumulator: Tensor | None = None

    def solutions(self) -> list[str]:
        if self.config["sol"]:
            return [self.config["sol"]]
        return ["default", *(ROCM_LIBRARIES if self.arrays.on_gpu and torch.version.hip else ())]

    def best_layout(self) -> str:
        return "nt" if self.arrays.on_gpu or self.problem.precision in ("int8", "fp8") else "nn"

    def refusal(self, layout: str) -> str:
        problem, on_gpu = self.problem, self.arrays.on_gpu
        if problem.precision in ("int8", "fp8") and problem.b > 1:
            return f"PyTorch has no batched {problem.precision} product"
        if on_gpu and problem.precision == "int8" and (problem.m <= 16 or problem.n % 8 or problem.k % 8):
            return "torch._int_mm needs m above 16, and n and k that are multiples of 8"
        if on_gpu and problem.precision == "fp8" and (problem.n % 16 or problem.k % 16 or layout != "nt"):
            return "torch._scaled_mm needs the layout nt, and n and k that are multiples of 16"
        return ""

    def first_call(self) -> None:
        """It also shows whether PyTorch has a kernel for the type."""
        if self.arrays.on_gpu or self.problem.precision != "fp32":
            try:
                self.run(0)
            except RuntimeError as error:
                if any(sign in str(error).lower() for sign in _REFUSALS):
                    raise Unsupported(f"PyTorch refused it: {str(error).splitlines()[0][:200]}") from error
                raise

    def multiply(self, a: Tensor, b: Tensor, out: Tensor) -> Call:
        problem, bias = self.problem, self.operands.bias
        vendor_fuses = self.arrays.on_gpu and problem.b == 1 and problem.precision not in ("int8", "fp8")
        if problem.approximates_gelu and vendor_fuses and bias is not None:
            return partial(torch._addmm_activation, bias, a, b, use_gelu=True, out=out)
        product = self._product(a, b, out)
        if not problem.has_gelu:
            return product
        gelu = partial(
            torch.ops.aten.gelu_.default, out, approximate="tanh" if problem.approximates_gelu else "none"
        )
        return lambda: (product(), gelu())

    def _product(self, a: Tensor, b: Tensor, out: Tensor) -> Call:
        bias, scale, batched = self.operands.bias, self.operands.scale, self.problem.b > 1
        if self.problem.precision == "fp8":
            # Fast accumulation is also what Triton's fp8 product does.
            options: Json = {"bias": bias, "out_dtype": out.dtype, "use_fast_accum": self.arrays.on_gpu}
            return partial(torch._scaled_mm, a, b, self._unit, self._unit, out=out, **options)
        if self.problem.precision != "int8":
            if bias is None:
                return partial(torch.bmm if batched else torch.mm, a, b, out=out)
            return partial(torch.baddbmm if batched else torch.addmm, bias, a, b, out=out)
        if bias is None or scale is None:
            return partial(torch._int_mm, a, b, out=out)
        if self._accumulator is None:
            self._accumulator = torch.empty_like(out, dtype=torch.int32)
        sums = self._accumulator
        return lambda: torch.addcmul(bias, torch._int_mm(a, b, out=sums), scale, out=out)


class TritonGemmRunner(TensorGemmRunner):
    """A solution is the name of its tiles. Without one, the kernel tunes itself."""

    _compiled_for: ClassVar[set[tuple[str, str, str]]] = set()

    def __init__(self, config: OpConfig) -> None:
        super().__init__(config)
        import triton  # here, as the `torch` back end runs without it

        from compare.triton_kernels import gemm, tuner

        self._kernels, self._tuner = gemm, tuner
        self.description.facts["versions"]["triton"] = triton.__version__
        self._row_scale = None
        if self.problem.is_scaled:
            self._row_scale = torch.ones(self.problem.m, device=self.arrays.device)

    def solutions(self) -> list[str]:
        self.operands = (
            self.make_operands()
        )  # which tiles can be used depends on how the operands are aligned
        return [str(tiles) for tiles in self._first_copy().candidates(thorough=True)]

    def precompile(self, solutions: Sequence[str]) -> None:
        tiles = [BY_NAME[solution] for solution in solutions]
        self._tuner.compile_each(self._first_copy(), tiles)

    def first_call(self) -> None:
        super().first_call()
        tiles = str(self._first_copy().tiles_named(self.config["sol"] or None))
        self.description.columns |= {"kernel": tiles} | ({"sol_id": tiles} if self.config["sol"] else {})

    def multiply(self, a: Tensor, b: Tensor, out: Tensor) -> Call:
        call = self._gemm_call(a, b, out)
        if self.problem.is_one_of_many and not self.config["sol"]:
            self._compile_for_the_sweep(call)
        return call.bound(call.tiles_named(self.config["sol"] or None))

    def _compile_for_the_sweep(self, call: Any) -> None:
        """On all cores at once. As its shapes come, a sweep would ask for one or two kernels at a time."""
        form = self.problem.precision, self.problem.layout, self.problem.epilogue
        if form not in self._compiled_for and call.can_use_teams:
            self._compiled_for.add(form)
            self._tuner.compile_each(call, call.ranked_tiles())

    def _gemm_call(self, a: Tensor, b: Tensor, out: Tensor) -> Any:
        return self._kernels.GemmCall(a, b, out, **self._epilogue())

    def _first_copy(self) -> Any:
        return self._gemm_call(self.operands.a[0], self.operands.b[0], self.operands.out[0])

    def _epilogue(self) -> Json:
        return {
            "bias": self.operands.bias,
            "activation": self.problem.epilogue.replace("-", "_") if self.problem.has_gelu else None,
            "a_scale": self._row_scale,
            "b_scale": self.operands.scale,
        }
