"""Ops that run on PyTorch's tensors, on a GPU or on the CPU. Worker side."""

from functools import cache

import numpy as np
import torch
from torch.autograd import DeviceType, profiler

from compare.errors import InputError, Unsupported
from compare.ops.worker.arrays import HALVES, INT8_LIMIT, POISON_INT, Array, Arrays
from compare.ops.worker.operands import Operands
from compare.ops.worker.runner import Call, FunctionConfig, OpConfig, OpRunner, Problem
from compare.plugins import resolve
from compare.records import Kernel
from compare.worker.gpu_profile import profile_kernels
from compare.worker.runner import cpu_name


class TorchArrays(Arrays):
    def __init__(self, on_gpu: bool) -> None:
        super().__init__()
        self.on_gpu = on_gpu
        self.device = torch.device("cuda" if on_gpu else "cpu")
        self.device_name = cpu_name()
        self.types = {
            "fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16, "int8": torch.int8,
            "int32": torch.int32, "fp8": torch.float8_e4m3fn,
        }  # fmt: skip
        if on_gpu:
            self._describe_gpu()

    def _describe_gpu(self) -> None:
        properties = torch.cuda.get_device_properties(self.device)
        arch = properties.gcnArchName if torch.version.hip else ""
        self.device_name = properties.name
        self.memory_bytes = properties.total_memory
        self.max_copies = 64  # each one is a launch to capture
        self.block_values = 1 << 26
        # AMD's data-centre GPUs have 256 MB of last-level cache behind the L2 that they report.
        self.cache_bytes = 256 << 20 if arch.startswith(("gfx94", "gfx95")) else properties.L2_cache_size
        if arch.startswith("gfx94"):
            self.types["fp8"] = torch.float8_e4m3fnuz

    def random(self, count: int, dtype: str, seed: int) -> Array:
        if not self.on_gpu:  # numpy's, so that back ends without torch get the same values
            values = super().random(count, dtype if "int" in dtype else "fp32", seed)
            return torch.from_numpy(values).to(self.types[dtype])
        generator = torch.Generator(self.device).manual_seed(seed)
        uniform = torch.empty(count, device=self.device).uniform_(-1, 1, generator=generator)
        return (uniform.mul_(INT8_LIMIT).round_() if "int" in dtype else uniform).to(self.types[dtype])

    def from_numpy(self, values: np.ndarray, dtype: str | None = None) -> Array:
        return torch.from_numpy(values).to(self.types[dtype] if dtype else torch.float64).to(self.device)

    def wide(self, array: Array, precision: str = "fp32") -> Array:
        return array.to(torch.float32 if precision in HALVES else torch.float64)

    def like(self, array: Array, other: Array) -> Array:
        return array.to(other.dtype)

    def is_float(self, array: Array) -> bool:
        return array.is_floating_point()

    def gelu(self, array: Array, tanh_form: bool = False) -> Array:
        return torch.nn.functional.gelu(array, approximate="tanh" if tanh_form else "none")

    def poison(self, output: Array) -> None:
        output.fill_(torch.nan if output.is_floating_point() else POISON_INT)

    def count_poisoned(self, output: Array) -> int:
        return int((~output.isfinite() if output.is_floating_point() else output == POISON_INT).sum())


@cache
def torch_arrays(on_gpu: bool) -> TorchArrays:
    if on_gpu and not torch.cuda.is_available():
        raise InputError(
            f"PyTorch {torch.__version__} finds no GPU. Install a build for yours, or use device=cpu."
        )
    torch.set_grad_enabled(False)
    torch.set_float32_matmul_precision("highest")  # fp32 means fp32, not TF32
    torch.backends.cudnn.allow_tf32 = False
    return TorchArrays(on_gpu)


def gpu_arch() -> str:
    gpu = torch.cuda.get_device_properties(0)
    return gpu.gcnArchName.partition(":")[0] if torch.version.hip else gpu.name


def runtime_calls(call: Call) -> set[str]:
    """The functions of HIP or CUDA that `call` uses, such as hipMalloc."""
    with profiler.profile(use_device="cuda", use_cpu=False, use_kineto=True) as recording:
        call()
    assert recording.kineto_results is not None
    return {
        event.name() for event in recording.kineto_results.events() if event.device_type() == DeviceType.CPU
    }


class TorchRunner(OpRunner[Problem]):
    """On a GPU its calls are captured, so they must not synchronise."""

    arrays: TorchArrays
    skips_without_room = True  # or else running out of GPU memory is a failure

    def __init__(self, config: OpConfig) -> None:
        super().__init__(config)
        self.arrays = torch_arrays(config["on_gpu"])
        self.description.facts["versions"] = {"torch": str(torch.__version__)}
        if self.arrays.on_gpu:
            self.timer = "graph"
        elif torch.get_num_threads() != config["threads"]:
            torch.set_num_threads(config["threads"])

    def prepare(self) -> None:
        try:
            super().prepare()
            self.first_call()
        except torch.OutOfMemoryError as error:
            if not self.skips_without_room:
                raise
            gigabytes = self.problem.operand_bytes / 1e9
            raise Unsupported(
                f"the GPU has no room for its {gigabytes:,.1f} GB and its work space"
            ) from error

    def first_call(self) -> None:
        """On a GPU it compiles and loads kernels, which a capture forbids. On a CPU it would cost a whole pass."""
        if self.arrays.on_gpu:
            self.run(0)

    def poison(self, output: Array) -> None:
        super().poison(output)
        if self.allocates:  # the allocator hands this block out again, as the call's output
            super().poison(torch.empty_like(output))

    def profile(self, calls: int) -> list[Kernel]:
        return profile_kernels(self.run, calls, self.copies) if self.arrays.on_gpu else []

    def device_name(self) -> str:
        return self.arrays.device_name

    def close(self) -> None:
        super().close()
        # What a captured call allocates stays reserved after its graph is gone.
        if self.arrays.on_gpu and torch.cuda.memory_reserved() > self.arrays.memory_bytes / 2:
            torch.cuda.empty_cache()


class FunctionRunner(TorchRunner[Problem]):
    config: FunctionConfig

    def __init__(self, config: FunctionConfig) -> None:
        super().__init__(config)
        self.allocates = config["allocates"]

    def make_operands(self) -> Operands:
        return resolve(self.config["operands"])(self.arrays, self.problem, self.copies)

    def call(self, copy: int) -> Call:
        outputs = {} if self.allocates else self.operands.outputs(copy)
        return resolve(self.config["function"])(self.problem, **self.operands.inputs(copy), **outputs)
