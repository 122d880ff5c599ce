"""A GEMM as an ONNX model with symbolic sizes, for the `ort` provider."""

import base64
from functools import cache

from onnx import TensorProto, helper

from compare.errors import Unsupported
from compare.ops.gemm.problem import GemmProblem
from compare.worker.runner import cpu_has_vnni

_TYPES = {
    "fp32": TensorProto.FLOAT,
    "fp16": TensorProto.FLOAT16,
    "int8": TensorProto.INT8,
    "int32": TensorProto.INT32,
}


def encoded_model(problem: GemmProblem) -> str:
    """In base 64, to travel in a job."""
    if problem.precision not in _TYPES:
        raise Unsupported(f"ONNX Runtime has no {problem.precision} product on a CPU")
    is_int8, batch = problem.precision == "int8", ["batch"] if problem.b > 1 else []
    operand_type, output_type = _TYPES[problem.precision], _TYPES[problem.output_type]
    unsigned = _unsigned_operands() if is_int8 else ""
    inputs, nodes, factors, constants = [], [], [], []
    for name, sizes, order in zip("ab", ("mk", "kn"), problem.layout_or("nn"), strict=True):
        element = TensorProto.UINT8 if name in unsigned else operand_type
        inputs.append(
            helper.make_tensor_value_info(name, element, [*batch, *(sizes[::-1] if order == "t" else sizes)])
        )
        if order == "t":
            nodes.append(
                helper.make_node("Transpose", [name], [f"{name}_t"], perm=[0, 2, 1] if batch else [1, 0])
            )
        factors.append(f"{name}_t" if order == "t" else name)

    def then(op: str, *more: str, to: int | None = None, approximate: str | None = None) -> None:
        nodes.append(
            helper.make_node(
                op, [nodes[-1].output[0], *more], [f"step{len(nodes)}"], to=to, approximate=approximate
            )
        )

    if is_int8:
        constants.append(helper.make_tensor("zero_point", TensorProto.UINT8, [], [128]))
        factors += ["zero_point"] * len(unsigned)
    nodes.append(helper.make_node("MatMulInteger" if is_int8 else "MatMul", factors, ["product"]))
    if problem.is_scaled:
        inputs.append(helper.make_tensor_value_info("scale", TensorProto.FLOAT, ["n"]))
        then("Cast", to=TensorProto.FLOAT)
        then("Mul", "scale")
        then("Cast", to=output_type)
    if problem.has_bias:
        inputs.append(helper.make_tensor_value_info("bias", output_type, ["n"]))
        then("Add", "bias")
    if problem.has_gelu:
        then("Gelu", approximate="tanh" if problem.approximates_gelu else "none")
    nodes[-1].output[0] = "out"
    output = helper.make_tensor_value_info("out", output_type, [*batch, "m", "n"])
    graph = helper.make_graph(nodes, "gemm", inputs, [output], constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
    return base64.b64encode(model.SerializeToString()).decode()


@cache
def _unsigned_operands() -> str:
    """Those to feed as uint8 around 128, which is the same product in the form that ORT's kernels are for.

    Unsigned by signed is the fastest, but without VNNI it saturates at 16 bits and gives wrong sums.
    """
    return "a" if cpu_has_vnni() else "ab"
