"""The back ends of MoE, from the parent's side."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

from compare.devices.machine import Machine
from compare.errors import Unsupported
from compare.measure.backend import Job
from compare.measure.spec import KeyParser, Spec
from compare.ops.backends import SOLUTION_KEY, AmdBackend, OrtBackend, TorchBackend, TritonBackend
from compare.ops.moe.onnx_graphs import encoded_models
from compare.ops.moe.problem import MoeProblem
from compare.ops.moe.worker.ck_runner import ROW_TILE, CkMoeRunner
from compare.ops.moe.worker.runner import OrtMoeConfig, require_among
from compare.ops.program_backend import ProgramBackend
from compare.ops.tuned.shipped import shipped_solution
from compare.ops.worker.program_runner import ITERATIONS
from compare.ops.worker.runner import OpConfig
from compare.plugins import WorkerModule
from compare.records import Cell

if TYPE_CHECKING:
    from compare.ops.moe.worker import aiter_runner, ort_runner, torch_runners, triton_runner
else:
    aiter_runner = WorkerModule("compare.ops.moe.worker.aiter_runner")
    ort_runner = WorkerModule("compare.ops.moe.worker.ort_runner")
    torch_runners = WorkerModule("compare.ops.moe.worker.torch_runners")
    triton_runner = WorkerModule("compare.ops.moe.worker.triton_runner")


class TorchMoe(TorchBackend[MoeProblem]):
    runner = torch_runners.TorchMoeRunner
    keys: ClassVar[Mapping[str, KeyParser]] = {**TorchBackend.keys, **SOLUTION_KEY}
    checks_host_memory = False


class TritonMoe(TritonBackend[MoeProblem]):
    runner = triton_runner.TritonMoeRunner
    keys = SOLUTION_KEY

    def solution(self, spec: Spec, problem: MoeProblem, machine: Machine) -> str | None:
        return spec.options.get("sol") or shipped_solution(problem.case(), "triton", machine)


class AiterMoe(AmdBackend[MoeProblem]):
    runner = aiter_runner.AiterMoeRunner
    keys = SOLUTION_KEY


class OrtMoe(OrtBackend[MoeProblem]):
    keys: ClassVar[Mapping[str, KeyParser]] = {"threads": OrtBackend.keys["threads"], **SOLUTION_KEY}
    checks_host_memory = False

    def runner_job(self, problem: MoeProblem, config: OpConfig) -> Job:
        return Job.of(ort_runner.OrtMoeRunner, OrtMoeConfig(**config, models=encoded_models(problem)))


class CkMoe(ProgramBackend[MoeProblem]):
    """Composable Kernel's example."""

    runner = CkMoeRunner
    keys: ClassVar[Mapping[str, KeyParser]] = {**ProgramBackend.keys, **SOLUTION_KEY}
    program_name = "tile_example_fused_moe"
    how_to_get = "Build it from Composable Kernel, and"

    def arguments(self, spec: Spec, problem: MoeProblem, verify: bool) -> list[object]:
        if problem.precision == "fp32" or problem.quant.weights or problem.weight_first:
            raise Unsupported("CK's example runs plain fp16 or bf16 layers only")
        if problem.routing != "uniform":
            raise Unsupported("CK's example draws its own routes, which are uniform")
        require_among(spec.options.get("sol", ROW_TILE), [ROW_TILE])
        # Left alone, it would divide the inter size by 8 and run a gate-only GELU.
        flags = {
            "t": problem.tokens, "e": problem.experts, "k": problem.topk, "h": problem.hidden_size,
            "i": problem.inter_size, "tp": 1, "gate_only": int(problem.gate_only),
            "act": int(problem.activation == "silu"), "api": 0, "bm": ROW_TILE.removeprefix("bm"),
            **dict.fromkeys(("prec_i", "prec_w", "prec_o"), problem.precision),
            "v": int(verify), "kname": 1, "warmup": ITERATIONS, "repeat": ITERATIONS,
        }  # fmt: skip
        return [f"-{name}={value}" for name, value in flags.items()]

    def columns(self, problem: MoeProblem) -> dict[str, Cell]:
        return {"sol_id": ROW_TILE}

    def notes(self, spec: Spec, problem: MoeProblem) -> list[str]:
        return ["it draws uniform routes and weights of its own"]
