"""The top-k providers, from the parent's side."""

import base64
from dataclasses import asdict

from compare.errors import Unsupported
from compare.measure.backend import Job
from compare.measure.context import Context
from compare.measure.spec import Spec
from compare.ops.providers import AmdProvider, OrtProvider, TorchProvider, TritonProvider
from compare.ops.topk.problem import TopkProblem
from compare.ops.topk.worker.triton_plan import MAX_K

_AITER_MAX_K = 2048  # above it, aiter aborts the process


class TorchTopk(TorchProvider[TopkProblem]):
    runner = "TorchTopkRunner"

    def refusal(self, problem: TopkProblem) -> str:
        """Why it cannot run the problem; empty if it can."""
        return ""

    def job(self, spec: Spec, problem: TopkProblem, context: Context) -> Job:
        if reason := self.refusal(problem):
            raise Unsupported(reason)
        runner, config = f"compare.ops.topk.worker.torch_runners:{self.runner}", {"problem": asdict(problem)}
        return self.torch_job(
            runner, spec, context.machine, config, problem.input_bytes + problem.result_bytes
        )


class TritonTopk(TritonProvider[TopkProblem], TorchTopk):
    runner = "TritonTopkRunner"

    def refusal(self, problem: TopkProblem) -> str:
        return f"our kernel takes k up to {MAX_K}" if problem.k > MAX_K else ""


class AiterTopk(AmdProvider[TopkProblem], TorchTopk):
    runner = "AiterTopkRunner"

    def refusal(self, problem: TopkProblem) -> str:
        if problem.k > _AITER_MAX_K:
            return f"aiter takes k up to {_AITER_MAX_K}"
        return "aiter's topk_plain cannot be asked to sort" if problem.sorted else ""


class OrtTopk(OrtProvider[TopkProblem]):
    def job(self, spec: Spec, problem: TopkProblem, context: Context) -> Job:
        if problem.precision == "bf16":
            raise Unsupported("ONNX Runtime has no bf16 top-k on a CPU")
        runner = "compare.ops.topk.worker.ort_runner:OrtTopkRunner"
        config = {"problem": asdict(problem), "model": _encoded_model(problem)}
        return self.ort_job(runner, spec, context.machine, config, problem.input_bytes + problem.result_bytes)


def _encoded_model(problem: TopkProblem) -> str:
    """One TopK node with symbolic sizes, in base 64 to travel in a job."""
    from onnx import TensorProto, helper  # slow to import

    element = TensorProto.FLOAT if problem.precision == "fp32" else TensorProto.FLOAT16
    tensor = helper.make_tensor_value_info
    node = helper.make_node(
        "TopK", ["x", "k"], ["values", "indices"], largest=int(problem.largest), sorted=int(problem.sorted)
    )
    inputs = [tensor("x", element, ["rows", "cols"]), tensor("k", TensorProto.INT64, [1])]
    outputs = [
        tensor("values", element, ["rows", "kept"]),
        tensor("indices", TensorProto.INT64, ["rows", "kept"]),
    ]
    graph = helper.make_graph([node], "topk", inputs, outputs)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
    return base64.b64encode(model.SerializeToString()).decode()
