"""The MoE providers that run inside a worker, from the parent's side."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import ClassVar

from compare.measure.backend import Job
from compare.measure.context import Context
from compare.measure.spec import KeyParser, Spec, nonempty
from compare.ops.moe.problem import MoeProblem
from compare.ops.providers import AmdProvider, OrtProvider, TorchProvider, TritonProvider
from compare.records import Json
from compare.tuning.shipped import shipped_solution

SOLUTION_KEY: Mapping[str, KeyParser] = {"sol": nonempty}


def runner_config(spec: Spec, problem: MoeProblem) -> Json:
    """What every MoeRunner is given."""
    solution = spec.options.get("sol")
    return {"problem": asdict(problem), "sol": solution, "error_floor": spec.error_floor, "profile": True}


class TorchMoe(TorchProvider[MoeProblem]):
    keys: ClassVar[Mapping[str, KeyParser]] = {**TorchProvider.keys, **SOLUTION_KEY}

    def job(self, spec: Spec, problem: MoeProblem, context: Context) -> Job:
        runner = "compare.ops.moe.worker.torch_runners:TorchMoeRunner"
        return self.torch_job(runner, spec, context.machine, runner_config(spec, problem), call_bytes=0)


class TritonMoe(TritonProvider[MoeProblem]):
    keys: ClassVar[Mapping[str, KeyParser]] = SOLUTION_KEY

    def job(self, spec: Spec, problem: MoeProblem, context: Context) -> Job:
        config = runner_config(spec, problem)
        config["sol"] = config["sol"] or shipped_solution(problem.case(), "triton", context.machine)
        runner = "compare.ops.moe.worker.triton_runner:TritonMoeRunner"
        return self.torch_job(runner, spec, context.machine, config, call_bytes=0)


class AiterMoe(AmdProvider[MoeProblem]):
    keys: ClassVar[Mapping[str, KeyParser]] = SOLUTION_KEY

    def job(self, spec: Spec, problem: MoeProblem, context: Context) -> Job:
        runner = "compare.ops.moe.worker.aiter_runner:AiterMoeRunner"
        return self.torch_job(runner, spec, context.machine, runner_config(spec, problem), call_bytes=0)


class OrtMoe(OrtProvider[MoeProblem]):
    keys: ClassVar[Mapping[str, KeyParser]] = {**OrtProvider.keys, **SOLUTION_KEY}

    def job(self, spec: Spec, problem: MoeProblem, context: Context) -> Job:
        from compare.ops.moe.onnx_graphs import encoded_models  # onnx is slow to import

        runner = "compare.ops.moe.worker.ort_runner:OrtMoeRunner"
        config = runner_config(spec, problem) | {"models": encoded_models(problem)}
        return self.ort_job(runner, spec, context.machine, config, call_bytes=0)
