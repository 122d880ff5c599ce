"""The operator, module, shape and cost of each node of a torch.export archive, read without PyTorch."""

import ast
import json
import math
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from compare.graphs.table import SourceNode, product_cost, shape_text
from compare.records import Json

# Operator -> the position of its left operand; the right one follows.
_PRODUCTS = {"linear": 0, "matmul": 0, "mm": 0, "bmm": 0, "addmm": 1, "baddbmm": 1}
_CONVOLUTIONS = ("conv1d", "conv2d", "conv3d")
_FUNCTIONS: dict[str, Callable[..., int]] = {
    "Integer": int,
    "Add": lambda *terms: sum(terms),
    "Mul": lambda *factors: math.prod(factors),
    "FloorDiv": lambda above, below: above // below,
}


def program_table(path: Path, input_shapes: Sequence[Sequence[int]]) -> list[SourceNode]:
    """Empty for an archive of a layout that we do not know: its kernels are then grouped by name alone."""
    try:
        with zipfile.ZipFile(path) as archive:
            name = next(n for n in archive.namelist() if Path(n).match("models/*.json"))
            module = json.loads(archive.read(name))["graph_module"]
        shapes = _shapes(module, input_shapes)
        return [row for node in module["graph"]["nodes"] if (row := _row(node, shapes))]
    except (zipfile.BadZipFile, StopIteration, KeyError, IndexError, TypeError, ValueError):
        return []


def _row(node: Json, shapes: dict[str, list[int]]) -> SourceNode | None:
    outputs = list(_tensors(node["outputs"]))
    if not outputs:
        return None
    op = node["target"].removeprefix("torch.ops.").split(".")[1 if "." in node["target"] else 0]
    innermost = node["metadata"].get("nn_module_stack", "").rpartition(";")[2].split(",")
    operands = [shapes.get(name) for name in _tensors([entry["arg"] for entry in node["inputs"]])]
    output = shapes.get(outputs[0])
    cost = ("", 0) if output is None or None in operands else _cost(op, operands, output)
    scope = innermost[1] if len(innermost) > 1 else ""
    return SourceNode(node.get("name") or outputs[0], op, scope, shape_text(output), *cost)


def _cost(op: str, operands: list[Any], output: list[int]) -> tuple[str, int]:
    if op in _PRODUCTS:
        left, right = operands[_PRODUCTS[op] : _PRODUCTS[op] + 2]
        return product_cost(output, right, left[-1])
    if op in _CONVOLUTIONS:
        return "", 2 * math.prod(output) * math.prod(operands[1][1:])
    if op == "scaled_dot_product_attention":
        query, key, value = operands[:3]
        return "", 2 * math.prod(query[:-1]) * key[-2] * (query[-1] + value[-1])
    return "", 0


def _tensors(arguments: list[Json]) -> Iterator[str]:
    for argument in arguments:
        if "as_tensor" in argument:
            yield argument["as_tensor"]["name"]
        yield from (tensor["name"] for tensor in argument.get("as_tensors", ()))


def _shapes(module: Json, input_shapes: Sequence[Sequence[int]]) -> dict[str, list[int]]:
    values = module["graph"]["tensor_values"]
    specs = module["signature"]["input_specs"]
    inputs = _tensors([spec["user_input"]["arg"] for spec in specs if "user_input" in spec])
    known = {
        size["as_expr"]["expr_str"]: given
        for name, shape in zip(inputs, input_shapes, strict=False)
        for size, given in zip(values[name]["sizes"], shape, strict=False)
        if "as_expr" in size
    }
    symbols = {ast.unparse(ast.parse(text, mode="eval")): size for text, size in known.items()}
    shapes = {}
    for name, value in values.items():
        try:
            shapes[name] = [_size(size, symbols) for size in value["sizes"]]
        except (KeyError, AttributeError, SyntaxError, ZeroDivisionError):
            continue  # it depends on data, or on a function that we do not know
    return shapes


def _size(size: Json, symbols: dict[str, int]) -> int:
    if "as_int" in size:
        return size["as_int"]
    return _evaluate(ast.parse(size["as_expr"]["expr_str"], mode="eval").body, symbols)


def _evaluate(expression: Any, symbols: dict[str, int]) -> int:
    """A size as sympy writes it: Mul(Integer(12), Symbol('s0', ...))."""
    if not isinstance(expression, ast.Call):
        return ast.literal_eval(expression)
    function = ast.unparse(expression.func)
    if function == "Symbol":
        return symbols[ast.unparse(expression)]
    return _FUNCTIONS[function](*(_evaluate(argument, symbols) for argument in expression.args))
