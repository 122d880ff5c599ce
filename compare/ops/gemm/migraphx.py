"""The `migraphx` provider of `compare gemm`: one MatMul, as a model of its own."""

import math
from pathlib import Path

import numpy as np

from compare import cache
from compare.backends.migraphx.driver_backend import DriverBackend, Source
from compare.backends.migraphx.switches import precision_flags
from compare.errors import Unsupported
from compare.measure.backend import Job
from compare.measure.context import Context
from compare.measure.spec import Spec
from compare.ops.gemm.problem import GemmProblem

_MODEL = "gemm.onnx"
_RECIPE = 2  # raise it when write_model changes
_MODEL_LAYOUT = "nn"  # how MIGraphX meets a MatMul in an exported model
_OPSET, _IR_VERSION = 13, 7  # old enough for every supported driver


class MigraphxGemm(DriverBackend[GemmProblem]):
    allows_fallback = False

    def job(self, spec: Spec, problem: GemmProblem, context: Context) -> Job:
        if problem.precision == "fp8":
            raise Unsupported("an ONNX MatMul has no fp8 operands")
        precision_flags(problem.precision, self.driver.version)  # the operands carry the type; this checks it
        layout = problem.layout_or(_MODEL_LAYOUT)
        shapes = input_shapes(problem, layout)
        key = {
            "recipe": _RECIPE,
            "shapes": shapes,
            "layout": layout,
            "precision": problem.precision,
            "epilogue": problem.epilogue,
        }
        model = cache.cached(
            "migraphx-gemm", key, lambda folder: write_model(problem, layout, folder / _MODEL)
        )
        source = Source(problem.case().name, str(model / _MODEL), model.hashes[_MODEL], shapes, {}, problem.b)
        job = self.driver_job(spec, source, context)
        job.facts |= {"layout": layout, "on_gpu": self.uses_gpu(spec, context.machine)}
        return job

    def announce(self, context: Context, step: str) -> None:
        """A sweep compiles for every shape, and its progress bar says enough."""


def input_shapes(problem: GemmProblem, layout: str) -> dict[str, list[int]]:
    b, m, n, k = problem.b, problem.m, problem.n, problem.k
    shapes = {
        "a": [b, m, k] if layout[0] == "n" else [b, k, m],
        "b": [b, k, n] if layout[1] == "n" else [b, n, k],
    }
    if problem.is_scaled:
        shapes |= {"a_scale": [m, 1], "b_scale": [n]}
    return shapes | ({"bias": [n]} if problem.has_bias else {})


def write_model(problem: GemmProblem, layout: str, path: Path) -> None:
    import onnx
    from onnx import TensorProto, helper, numpy_helper

    types = {
        "fp32": TensorProto.FLOAT,
        "fp16": TensorProto.FLOAT16,
        "bf16": TensorProto.BFLOAT16,
        "int8": TensorProto.INT8,
        "int32": TensorProto.INT32,
    }
    operand, result = types[problem.precision], types[problem.output_type]
    nodes: list[onnx.NodeProto] = []

    def node(operator: str, *inputs: str, **attributes: object) -> str:
        nodes.append(helper.make_node(operator, inputs, [f"t{len(nodes)}"], **attributes))  # type: ignore[arg-type]
        return nodes[-1].output[0]

    def constant(value: float) -> str:
        # As raw bytes, the only form in which the driver reads bf16.
        return node(
            "Constant",
            value=numpy_helper.from_array(np.array(value, helper.tensor_dtype_to_np_dtype(result))),
        )

    a, b = (
        name if way == "n" else node("Transpose", name, perm=[0, 2, 1])
        for name, way in zip("ab", layout, strict=True)
    )
    out = node("MatMulInteger" if problem.precision == "int8" else "MatMul", a, b)
    if problem.is_scaled:
        scaled = node("Mul", node("Mul", node("Cast", out, to=types["fp32"]), "a_scale"), "b_scale")
        out = node("Cast", scaled, to=result)
    if problem.has_bias:
        out = node("Add", out, "bias")
    if problem.has_gelu:
        if problem.approximates_gelu:
            cube = node("Mul", node("Mul", out, out), out)  # the driver's Pow has no bf16
            cubic = node("Add", out, node("Mul", cube, constant(0.044715)))
            curve = node("Tanh", node("Mul", cubic, constant(math.sqrt(2 / math.pi))))
        else:
            curve = node("Erf", node("Div", out, constant(math.sqrt(2))))
        out = node("Mul", node("Mul", out, node("Add", curve, constant(1.0))), constant(0.5))
    input_types = {
        "a": operand,
        "b": operand,
        "a_scale": types["fp32"],
        "b_scale": types["fp32"],
        "bias": result,
    }
    inputs = [
        helper.make_tensor_value_info(name, input_types[name], shape)
        for name, shape in input_shapes(problem, layout).items()
    ]
    output = helper.make_tensor_value_info(out, result, [problem.b, problem.m, problem.n])
    graph = helper.make_graph(nodes, "gemm", inputs, [output])
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION),
        path,
    )
