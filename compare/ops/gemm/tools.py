"""ROCm's own benchmark programs as GEMM back ends: their command lines. tool_runner.py launches them."""

from collections.abc import Mapping
from typing import ClassVar

from compare.errors import Unsupported
from compare.measure.backend import Job
from compare.measure.context import Context
from compare.measure.spec import KeyParser, Spec
from compare.ops.gemm.problem import LAYOUTS, GemmProblem
from compare.ops.gemm.worker import tool_runner
from compare.ops.program_backend import ProgramBackend
from compare.ops.worker.program_runner import ITERATIONS
from compare.records import Cell
from compare.worker.program import ONLY_ROCBLAS, split_flags

_BLAS_TYPES = {"fp32": "f32_r", "fp16": "f16_r", "bf16": "bf16_r", "int8": "i8_r", "int32": "i32_r"}


class Tool(ProgramBackend[GemmProblem]):
    epilogues: ClassVar[tuple[str, ...]] = ("none",)

    def layout(self, problem: GemmProblem) -> str:
        if problem.epilogue not in self.epilogues:
            raise Unsupported(f"{self.program_name} has no {problem.epilogue} epilogue")
        return problem.layout_or("nt")

    def columns(self, problem: GemmProblem) -> dict[str, Cell]:
        return {"layout_used": self.layout(problem)}


class CkProfiler(Tool):
    """Its time is that of the best instance."""

    presets = ("gemm", "universal")
    program_name = "ckProfiler"
    runner = tool_runner.CkProfilerRunner
    _has_warned = False
    _TYPES: ClassVar[Mapping[str, Mapping[str, int]]] = {
        "gemm": {"fp32": 0, "fp16": 1, "bf16": 2, "int8": 3, "fp8": 4},
        "batched_gemm": {"fp32": 0, "fp16": 1, "bf16": 2, "int8": 3},
        "gemm_universal": {"fp16": 1, "bf16": 2, "fp8": 7},
    }

    def arguments(self, spec: Spec, problem: GemmProblem, verify: bool) -> list[object]:
        layout, packed = self.layout(problem), [-1, -1, -1]
        if spec.preset == "universal" and problem.b > 1:
            raise Unsupported("ckprofiler:universal takes no batch; plain ckprofiler does")
        if spec.preset == "universal":
            operation, rest = "gemm_universal", [-1]  # tries several splits of k
        else:
            operation, rest = ("batched_gemm", [*packed, problem.b]) if problem.b > 1 else ("gemm", [])
        if (data_type := self._TYPES[operation].get(problem.precision)) is None:
            raise Unsupported(f"ckProfiler {operation} has no {problem.precision} instances")
        # Small integers sum exactly, which its check needs. Fractions draw the power that real data does.
        values = 1 if verify or problem.precision == "int8" else 2
        settings = [data_type, LAYOUTS.index(layout), int(verify), values, 0, 1]
        return [operation, *settings, problem.m, problem.n, problem.k, *packed, *rest]

    def notes(self, spec: Spec, problem: GemmProblem) -> list[str]:
        notes = ["it writes int8, a quarter of the bytes of the others' int32"] * (
            problem.precision == "int8"
        )
        if _sleeps(spec, problem):
            notes.append("the GPU idles for 2 s before each of its timings; ckprofiler:universal does not")
        return notes

    def job(self, spec: Spec, problem: GemmProblem, context: Context) -> Job:
        job = super().job(spec, problem, context)
        if _sleeps(spec, problem) and not self._has_warned:
            self._has_warned = True
            context.say(
                f"{spec.label} sleeps for 2 s in every round. "
                "For fp16, bf16 and fp8, -b ckprofiler:universal does not."
            )
        return job


def _sleeps(spec: Spec, problem: GemmProblem) -> bool:
    """`ckProfiler gemm` does, between trying its instances and timing the best again."""
    return spec.preset != "universal" and problem.b == 1


class _BlasBench(Tool):
    keys: ClassVar[Mapping[str, KeyParser]] = {**Tool.keys, "args": split_flags}
    runner = tool_runner.BlasBenchRunner

    def blas_arguments(self, problem: GemmProblem, transpose_flag: str) -> list[object]:
        """BLAS is column-major, where our product is its transpose: their A is our B, and their m our n."""
        layout = self.layout(problem)
        if problem.precision not in _BLAS_TYPES or problem.is_scaled:
            raise Unsupported(f"{self.program_name} is not run in fp8, or in int8 with an epilogue")
        b, m, n, k = problem.b, problem.m, problem.n, problem.k
        operand, output = _BLAS_TYPES[problem.precision], _BLAS_TYPES[problem.output_type]
        is_int8 = problem.precision == "int8"
        flags: dict[str, object] = {
            f"{transpose_flag}A": layout[1].upper(), f"{transpose_flag}B": layout[0].upper(),
            "-m": n, "-n": m, "-k": k,
            "--lda": k if layout[1] == "t" else n, "--ldb": m if layout[0] == "t" else k, "--ldc": n, "--ldd": n,
            "--a_type": operand, "--b_type": operand, "--c_type": output, "--d_type": output,
            "--compute_type": "i32_r" if is_int8 else "f32_r", "--alpha": 1, "--beta": 0,
            "--initialization": "rand_int" if is_int8 else "hpl", "-i": ITERATIONS, "-j": ITERATIONS,
        }  # fmt: skip
        if b > 1:
            strides = {"a": n * k, "b": m * k, "c": m * n, "d": m * n}
            flags |= {"--batch_count": b} | {f"--stride_{name}": stride for name, stride in strides.items()}
        return [word for pair in flags.items() for word in pair]


class RocblasBench(_BlasBench):
    program_name = "rocblas-bench"
    # On newer GPUs rocBLAS would hand its GEMMs to hipBLASLt.
    variables: ClassVar[Mapping[str, str]] = ONLY_ROCBLAS

    def arguments(self, spec: Spec, problem: GemmProblem, verify: bool) -> list[object]:
        function = "gemm_strided_batched_ex" if problem.b > 1 else "gemm_ex"
        return ["-f", function, *self.blas_arguments(problem, "--transpose"), *["-v", 1] * verify]


class HipblasltBench(_BlasBench):
    program_name = "hipblaslt-bench"
    epilogues = ("none", "bias", "gelu-tanh")

    def arguments(self, spec: Spec, problem: GemmProblem, verify: bool) -> list[object]:
        return [
            *self.blas_arguments(problem, "--trans"),
            *["--bias_vector"] * problem.has_bias,
            *["--activation_type", "gelu"] * problem.has_gelu,
            *["-v"] * verify,
        ]
