"""Runs a program from torch.export under one of the `torch` presets. Worker side."""

import contextlib
import importlib.metadata
import os
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from compare.backends.torch.worker.attention import simplify_masks, use_our_kernel
from compare.backends.torch.worker.blas import select_blas
from compare.backends.torch.worker.config import TorchConfig
from compare.backends.torch.worker.gelu import join_gelus
from compare.backends.torch.worker.linears import Outcome, Policy, rewrite_linears
from compare.backends.torch.worker.profiling import CpuProfiler, GpuProfiler
from compare.backends.torch.worker.specialize import specialize
from compare.errors import Unsupported
from compare.records import Json, Kernel
from compare.triton_kernels.gemm_rule import decide, tree_from
from compare.worker.gpu_profile import profile_kernels
from compare.worker.model_runner import Arrays, ModelRunner
from compare.worker.runner import Description

QUANTIZATION = "dynamic: int8 weights by output channel, int8 activations by token"
_DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
# Fastest first, on the GPUs that have them; PyTorch passes over those that cannot take a call.
_ATTENTION = [
    SDPBackend.CUDNN_ATTENTION,
    SDPBackend.FLASH_ATTENTION,
    SDPBackend.EFFICIENT_ATTENTION,
    SDPBackend.MATH,
]


class TorchRunner(ModelRunner):
    config: TorchConfig

    def __init__(self, config: TorchConfig) -> None:
        super().__init__(config)
        self._preset = config["preset"]
        self._device = self._choose_device()
        self._on_gpu = self._device.type == "cuda"
        beside_int8 = "fp16" if self._on_gpu else "fp32"
        self._float_precision = config["precision"] if config["precision"] in _DTYPES else beside_int8
        self._dtype = _DTYPES[self._float_precision]
        if self._on_gpu:
            self.timer = "graph" if config["graph"] else "events"
        self._configure_libraries()
        with torch.no_grad():
            self._module, self._outcome = self._build()
        self._forward: Callable[..., Any] = self._module
        if self._preset == "compile":
            # The timer captures its own graph.
            mode = "max-autotune-no-cudagraphs" if config["autotune"] else None
            self._forward = torch.compile(self._module, dynamic=False, mode=mode)
        self._tensors = self._to_device(self.inputs)
        self._profiler: CpuProfiler | GpuProfiler | None = None
        self._gemm_ms: Counter[str] = Counter()

    def prepare(self) -> None:
        # Tuning and compiling cannot be done under capture, and must not pass for the time of a call.
        self.first_call_builds = bool(self.build_caches())
        if self.first_call_builds or self._on_gpu:
            self.time_first_call()

    def build_caches(self) -> list[Path]:
        if self._preset == "compile":
            from torch._inductor.runtime.cache_dir_utils import cache_dir

            return [Path(cache_dir()), *map(Path, filter(None, [os.environ.get("TRITON_CACHE_DIR")]))]
        if self._on_gpu and self._uses_triton:
            from compare.triton_kernels.tuner import cache_folders

            return cache_folders()
        return []

    def wait(self) -> None:
        if self._on_gpu:
            torch.cuda.synchronize()

    def run(self, copy: int) -> None:
        self._call(self._tensors)

    def infer(self, inputs: Arrays) -> Sequence[np.ndarray]:
        outputs = self._call(self._to_device(inputs))
        return [
            (output.float() if output.is_floating_point() else output).cpu().numpy() for output in outputs
        ]

    def start_profiling(self) -> None:
        with self._modes():
            if self._preset == "compile":
                return
            if self._on_gpu:
                self._profiler = GpuProfiler(self._module, self._tensors, replay=self.timer == "graph")
            else:
                self._profiler = CpuProfiler(self._module, self._tensors)

    def profile(self, calls: int) -> list[Kernel]:
        with self._modes():
            if self._profiler is not None:
                kernels = self._profiler.kernels(calls)
            else:
                kernels = profile_kernels(self.run, calls) if self._on_gpu else []
        for kernel in kernels:
            if kernel.category == "gemm":
                self._gemm_ms[kernel.provider or "unknown"] += kernel.time_ms  # type: ignore[assignment]
        return kernels

    def describe(self) -> Description:
        versions = {"torch": str(torch.__version__)}
        if self._uses_triton or (self._preset == "compile" and self._on_gpu):
            with contextlib.suppress(importlib.metadata.PackageNotFoundError):
                versions["triton"] = importlib.metadata.version("triton")
        facts: Json = {"versions": versions, "threads": torch.get_num_threads()}
        facts["fp32_math"] = "tf32" if _is_tf32_asked() else "ieee"
        if self.config["precision"] == "int8":
            facts |= {"quantization": QUANTIZATION, "int8_gemms": self._outcome.int8_layers}
        return Description([*self._build_notes(), *self._provider_notes()], facts)

    def device_name(self) -> str:
        return torch.cuda.get_device_name() if self._on_gpu else super().device_name()

    def device_memory(self) -> tuple[int, int] | None:
        return (torch.cuda.memory_reserved(), torch.cuda.mem_get_info()[0]) if self._on_gpu else None

    @property
    def _uses_triton(self) -> bool:
        return self._preset == "triton" or (self.config["fuse"] and self._on_gpu)

    def _choose_device(self) -> torch.device:
        wanted = self.config["device"] or ("gpu" if torch.cuda.is_available() else "cpu")
        if wanted == "gpu" and not torch.cuda.is_available():
            raise Unsupported("this PyTorch finds no GPU; install a CUDA or ROCm build of it")
        return torch.device("cuda" if wanted == "gpu" else "cpu")

    def _configure_libraries(self) -> None:
        if self.config["threads"]:
            torch.set_num_threads(self.config["threads"])
        torch.set_float32_matmul_precision("high" if _is_tf32_asked() else "highest")
        if self.config["blas"]:
            select_blas(self.config["blas"])
        if self._on_gpu:
            torch.backends.cudnn.allow_tf32 = _is_tf32_asked()
            torch.backends.cudnn.benchmark = self._preset != "eager"

    def _build(self) -> tuple[torch.fx.GraphModule, Outcome]:
        config = self.config
        shapes = [array.shape for array in self.inputs.values()]
        is_int8, kept = config["precision"] == "int8", frozenset(config["keep_float"])
        program = _load_program(Path(config["program"]))
        graph = specialize(program, shapes, self._device, self._dtype, () if is_int8 else kept)
        simplify_masks(graph)
        if config["fuse"]:
            join_gelus(graph)
        policy = Policy(
            int8=is_int8,
            float_precision=self._float_precision,
            kept=kept,
            merge=self._preset in ("vendor", "triton"),
            epilogues=config["fuse"],
            triton_fusion=config["fuse"] and self._uses_triton,
            exact_gelu=config["gelu"] == "exact",
            use_triton=self._dispatch(),
            winners=config["winners"] or {},
        )
        outcome = rewrite_linears(graph, policy)
        if policy.int8 and not (outcome.int8_layers or kept):
            raise Unsupported(
                "torch runs only linear layers in int8, and this model has none that it can take"
            )
        if self._preset == "triton" and not (outcome.layers or kept):
            raise Unsupported("this model has no linear layer to give to Triton")
        if config["winners"] is not None and not outcome.tuned_layers:
            raise Unsupported(
                "the tuned file has no row for any linear layer of this model at this size and precision; "
                "write them with compare tune gemm --from-model"
            )
        if policy.triton_fusion:
            from compare.backends.torch.worker.norms import fuse_layer_norms
            from compare.triton_kernels.tuner import device_traits

            fuse_layer_norms(graph)
            if self._dtype != torch.float32 and device_traits(self._device).has_copy_engine:
                use_our_kernel(graph)
        return graph.finish(), outcome

    def _dispatch(self) -> Callable[[int, int, int], bool]:
        """Whether a GEMM of m, n and k goes to Triton."""
        config = self.config
        if self._preset != "triton":
            return lambda m, n, k: False
        if config["rule"] is None:
            return lambda m, n, k: config["max_k"] is None or k <= config["max_k"]
        tree = tree_from(config["rule"])
        return lambda m, n, k: decide(tree, 1, m, n, k) == config["triton_is_candidate"]

    def _call(self, tensors: Sequence[torch.Tensor]) -> Any:
        with self._modes():
            return self._forward(*tensors)

    def _modes(self) -> contextlib.ExitStack:
        modes = contextlib.ExitStack()
        modes.enter_context(torch.no_grad())
        # Calls that name no type, such as an integer times a float, take the default one.
        modes.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(self._dtype)
        if self._on_gpu and self._preset in ("vendor", "triton"):
            modes.enter_context(sdpa_kernel(_ATTENTION, set_priority=True))
        return modes

    def _to_device(self, arrays: Arrays) -> list[torch.Tensor]:
        tensors = [torch.from_numpy(array).to(self._device) for array in arrays.values()]
        return [tensor.to(self._dtype) if tensor.dtype == torch.float32 else tensor for tensor in tensors]

    def _build_notes(self) -> list[str]:
        notes = []
        if self._outcome.approximated_gelus:
            notes.append("GELU is approximated by its tanh form (gelu=exact turns that off)")
        if tuned := self._outcome.tuned_layers:
            notes.append(f"{tuned} of {self._outcome.layers} linear layers follow the tuned file")
        if not _is_native(self.config["precision"], self._on_gpu):
            notes.append(
                f"PyTorch has no {self.config['precision']} GEMM instructions on this device, and emulates them"
            )
        if self._preset == "compile" and not self._on_gpu:
            notes.append("no kernel times: on a CPU, the compiled model is one piece of code")
        return notes

    def _provider_notes(self) -> list[str]:
        """From the profile, not from what was asked for."""
        outcome, total_ms = self._outcome, sum(self._gemm_ms.values())
        if not self._on_gpu or self._preset != "triton":
            return []
        if not total_ms:
            return ["the profiler saw no GEMM kernel, so it is unproven that Triton ran"]
        if outcome.triton_layers == outcome.layers and set(self._gemm_ms) == {"triton"}:
            return []
        shares = ", ".join(
            f"{name} {time_ms / total_ms:.0%}" for name, time_ms in self._gemm_ms.most_common()
        )
        return [f"{outcome.triton_layers} of {outcome.layers} linear layers use Triton; GEMM time: {shares}"]


def _is_tf32_asked() -> bool:
    """By the side's own `env.`, since a worker does not inherit this variable."""
    return os.environ.get("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE") == "1"


def _load_program(path: Path) -> torch.export.ExportedProgram:
    if path.suffix == ".pt2":
        return torch.export.load(str(path))
    with path.open("rb") as file:  # given a path, torch insists on a lower-case suffix
        return torch.export.load(file)


def _is_native(precision: str, on_gpu: bool) -> bool:
    if on_gpu:
        return precision != "bf16" or torch.cuda.is_bf16_supported(including_emulation=False)
    if precision == "fp16":
        return bool(torch.ops.mkldnn._is_mkldnn_fp16_supported())
    features = Path("/proc/cpuinfo").read_text().split()
    needed = {"bf16": ("avx512_bf16", "amx_bf16", "bf16"), "int8": ("avx512_vnni",)}.get(precision)
    return needed is None or any(name in features for name in needed)
