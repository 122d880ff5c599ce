"""Our GEMM: launches the template with the tiles that were tuned for the problem. Worker side."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from compare.errors import Unsupported
from compare.triton_kernels import chaining
from compare.triton_kernels import gemm_template as triton_kernel
from compare.triton_kernels import gemm_tiles as triton_tiles
from compare.triton_kernels import tuner as triton_tuning
from compare.triton_kernels.gemm_tiles import Tiles
from compare.triton_kernels.launch import Launch
from compare.triton_kernels.row_kernels import Quantized, quantize
from compare.triton_kernels.tuner import device_traits

_ALIGNMENT = 16  # bytes, which the copy engine needs of every address and stride
_TRIED = 6  # tiles on a first call; those ranked lower seldom win
_TEAM_INPUTS = (torch.float16, torch.bfloat16, torch.int8, torch.float8_e4m3fn)
_TEAM_OUTPUTS = (torch.float16, torch.bfloat16, torch.float32, torch.int32)


@dataclass(frozen=True)
class GemmCall:
    """The arguments of `gemm`."""

    a: torch.Tensor
    b: torch.Tensor
    out: torch.Tensor
    bias: torch.Tensor | None = None
    activation: str | None = None
    a_scale: torch.Tensor | None = None
    b_scale: torch.Tensor | None = None
    out_scale: torch.Tensor | None = None  # is written, for each row of an `out` in int8

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        """Batch, m, n and k."""
        return self.out.shape[0] if self.out.ndim == 3 else 1, *self.out.shape[-2:], self.a.shape[-1]  # type: ignore[return-value]

    @property
    def quantizes(self) -> bool:
        return self.out_scale is not None

    @property
    def can_use_descriptors(self) -> bool:
        return (
            device_traits(self.a.device).has_copy_engine
            and self.sizes[0] == 1
            and all(map(_is_aligned, (self.a, self.b)))
            and _can_store(self.out)
        )

    @property
    def can_use_teams(self) -> bool:
        a, b = self.a, self.b
        is_linear = self.sizes[0] == 1 and not _is_column_major(a) and _is_column_major(b)
        has_types = a.dtype in _TEAM_INPUTS and (self.out.dtype in _TEAM_OUTPUTS or self.quantizes)
        return (
            device_traits(a.device).has_teams
            and is_linear
            and has_types
            and _is_aligned(a)
            and _is_aligned(b)
        )

    def refusal(self, tiles: Tiles) -> str:
        """Why these tiles cannot run the call, or nothing."""
        if tiles.teams and not self.can_use_teams:
            return f"{tiles} needs Hopper, Triton 3.6 or 3.7, no batch, and aligned 8- or 16-bit operands in layout nt"
        if tiles.descriptors and not (tiles.teams or self.can_use_descriptors):
            return f"{tiles} needs a GPU with TMA, aligned operands and no batch"
        return ""

    def tiles_named(self, name: str | None) -> Tiles:
        """Without a name, the fastest."""
        if name is None:
            return _TUNER.best(self)
        if name not in triton_tiles.BY_NAME:
            raise Unsupported(f"{name!r} is no id of ours. They look like {next(iter(triton_tiles.BY_NAME))}")
        if refusal := self.refusal(triton_tiles.BY_NAME[name]):
            raise Unsupported(refusal)
        return triton_tiles.BY_NAME[name]

    def key(self) -> str:
        layout = "".join("c" if _is_column_major(matrix) else "r" for matrix in (self.a, self.b))
        epilogue = ["scale"] * (self.a_scale is not None or self.b_scale is not None) + ["bias"] * (
            self.bias is not None
        )
        path = "aligned" if self.can_use_descriptors else "teams" if self.can_use_teams else "any"
        words = [
            "x".join(map(str, self.sizes)),
            self.a.dtype,
            self.out.dtype,
            layout,
            path,
            *epilogue,
            self.activation,
        ]
        return " ".join(str(word).removeprefix("torch.") for word in words if word)

    def candidates(self, thorough: bool = False) -> list[Tiles]:
        if self.can_use_teams and not thorough:
            return self.ranked_tiles()[:_TRIED]
        batch, m, n, _ = self.sizes
        # fp32 does not use the matrix units, and the large tiles would spill it out of the registers.
        descriptors = self.can_use_descriptors and self.a.dtype != torch.float32
        multiprocessors = device_traits(self.a.device).multiprocessors
        likely = self.ranked_tiles()[: 2 * _TRIED] if self.can_use_teams else []
        return list(
            dict.fromkeys([*likely, *triton_tiles.candidates(batch, m, n, multiprocessors, descriptors)])
        )

    def ranked_tiles(self) -> list[Tiles]:
        """For a call that can use teams."""
        _, m, n, k = self.sizes
        multiprocessors = device_traits(self.a.device).multiprocessors
        return triton_tiles.ranked(m, n, k * self.a.element_size(), multiprocessors, self.can_use_descriptors)

    def on_copies(self) -> "GemmCall":
        return replace(self, a=self.a.clone(), b=self.b.clone(), out=torch.empty_like(self.out))

    def bytes_moved(self) -> int:
        return self.a.nbytes + self.b.nbytes + self.out.nbytes

    def launch(self, tiles: Tiles) -> None:
        self.bound(tiles)()

    def bound(self, tiles: Tiles) -> Launch:
        a, b, out = self.a, self.b, self.out
        if tiles.teams:
            from compare.triton_kernels import gemm_teams_launch

            return gemm_teams_launch.bind(self, tiles, pointer_stores=self.quantizes or not _can_store(out))
        batch, m, n, k = self.sizes
        device = device_traits(a.device)
        block_k = tiles.k_bytes // a.element_size()
        tma_stores = tiles.descriptors and not tiles.pointer_stores
        programs = tiles.count(m, n)
        if tiles.resident:
            programs = min(programs, tiles.resident * device.multiprocessors)
        return Launch(
            triton_kernel.triton_gemm, (programs, batch, 1),
            _descriptor(a, tiles.m, block_k) if tiles.descriptors else a,
            _descriptor(b, block_k, tiles.n) if tiles.descriptors else b,
            _descriptor(out, tiles.m, tiles.n // (1 + tiles.halves)) if tma_stores else out,
            self.bias, self.a_scale, self.b_scale, m, n, k,
            *_strides(a), *_strides(b), *_strides(out)[:2],
            tiles.m, tiles.n, block_k, tl.int32 if a.dtype == torch.int8 else tl.float32,
            self.activation, device.has_hardware_tanh and out.element_size() < 4,
            tiles.descriptors, tma_stores, _is_column_major(a), _is_column_major(b),
            tiles.resident > 0, tiles.halves, batch > 1, max(map(_span, (a, b, out))) >= 2**30, device.chains,
            num_warps=tiles.warps, num_stages=tiles.stages, **chaining.options(device.chains),
        )  # fmt: skip


def gemm(
    a: torch.Tensor,
    b: torch.Tensor,
    out: torch.Tensor,
    bias: torch.Tensor | None = None,
    activation: str | None = None,
    a_scale: torch.Tensor | None = None,
    b_scale: torch.Tensor | None = None,
    tiles: str | None = None,
) -> torch.Tensor:
    """out = activation((a @ b) * a_scale * b_scale + bias), summed in fp32, or int32 for int8.

    `a` is [M, K] or [B, M, K] and `b` is [K, N] or [B, K, N], with any strides; column-major `b` is fastest.
    `out` is row-major. The scales are fp32, one for each row of `a` and each column of `b`. `activation` is
    "relu", "gelu" or "gelu_tanh". The first call on a problem tunes it; later ones can be captured in a graph.
    `tiles` names the tiles to use in place of tuning.
    """
    call = _checked(GemmCall(a, b, out, bias, activation, a_scale, b_scale))
    if out.numel():
        call.launch(call.tiles_named(tiles))
    return out


def quantized_gemm(
    a: torch.Tensor,
    b: torch.Tensor,
    bias: torch.Tensor | None,
    activation: str | None,
    dtype: torch.dtype,
    a_scale: torch.Tensor,
    b_scale: torch.Tensor,
) -> Quantized:
    """`gemm` into `dtype`, and then `quantize`: in one kernel, where that is the faster way."""
    out = a.new_empty((len(a), b.shape[1]), dtype=torch.int8)
    scales = a.new_empty((len(a), 1), dtype=torch.float32)
    call = _checked(GemmCall(a, b, out, bias, activation, a_scale, b_scale, scales))
    multiprocessors = device_traits(a.device).multiprocessors
    is_large = triton_tiles.quantizes_in_epilogue(len(a), b.shape[1], multiprocessors)
    if is_large and dtype == torch.float16 and call.can_use_teams:
        call.launch(triton_tiles.QUANTIZING)
        return out, scales
    return quantize(gemm(a, b, torch.empty_like(out, dtype=dtype), bias, activation, a_scale, b_scale))


def chosen_config(*args: Any, **kwargs: Any) -> str:
    """The name of the tiles that `gemm` uses for these arguments."""
    return str(_TUNER.best(_checked(GemmCall(*args, **kwargs))))


_TUNER = triton_tuning.Tuner[Tiles](
    "gemm", sorted(Path(__file__).parent.glob("gemm_t*.py")), list(triton_tiles.BY_NAME.values())
)


def _checked(call: GemmCall) -> GemmCall:
    a, b, out = call.a, call.b, call.out
    batch, m, n, k = call.sizes
    shapes_agree = a.shape[-2:] == (m, k) and b.shape[-2:] == (k, n)
    batches_agree = all(matrix.ndim == 2 or matrix.shape[0] == batch for matrix in (a, b))
    if not (shapes_agree and batches_agree and a.dtype == b.dtype and (n == 1 or out.stride(-1) == 1)):
        raise ValueError(
            f"cannot multiply {a.dtype} {tuple(a.shape)} by {b.dtype} {tuple(b.shape)} "
            f"into row-major {tuple(out.shape)}"
        )
    for vector, length in ((call.bias, n), (call.a_scale, m), (call.b_scale, n)):
        if vector is not None and (vector.numel() != length or not vector.is_contiguous()):
            raise ValueError(f"expected {length} contiguous values, not the shape {tuple(vector.shape)}")
    if call.activation not in (None, "relu", "gelu", "gelu_tanh"):
        raise ValueError(f"unknown activation {call.activation!r}")
    return call


def _strides(matrix: torch.Tensor) -> tuple[int, int, int]:
    return matrix.stride(0) if matrix.ndim == 3 else 0, matrix.stride(-2), matrix.stride(-1)


def _span(matrix: torch.Tensor) -> int:
    return matrix.shape[-2] * matrix.stride(-2) + matrix.shape[-1] * matrix.stride(-1)


def _is_column_major(matrix: torch.Tensor) -> bool:
    return matrix.stride(-1) != 1


def _is_aligned(matrix: torch.Tensor) -> bool:
    outer, inner = matrix.stride()[-2:][:: -1 if _is_column_major(matrix) else 1]
    row_bytes = outer * matrix.element_size()
    return inner == 1 and row_bytes > 0 and row_bytes % _ALIGNMENT == matrix.data_ptr() % _ALIGNMENT == 0


def _can_store(out: torch.Tensor) -> bool:
    """Through the copy engine. A single column may have any stride."""
    return _is_aligned(out) and not _is_column_major(out)


def _descriptor(matrix: torch.Tensor, rows: int, columns: int) -> TensorDescriptor:
    order = -1 if _is_column_major(matrix) else 1
    shape, strides = list(matrix.shape[-2:]), list(matrix.stride()[-2:])
    return TensorDescriptor(matrix, shape[::order], strides[::order], [rows, columns][::order])
