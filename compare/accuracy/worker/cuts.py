"""Cuts parts out of an ONNX file, by the names of their tensors."""

from collections.abc import Iterator
from typing import TypedDict

import onnx_ir as ir

from compare.model.worker.onnx_tasks import plain_session
from compare.model.worker.rewrite.loading import infer_shapes, open_for_editing, save_model
from compare.worker.model_runner import load_arrays, save_arrays


class Step(TypedDict):
    """A node that depends on the model's inputs."""

    name: str
    op: str
    reads: list[str]
    writes: dict[str, bool]  # its tensors of a known type, and whether each is a float


def list_steps(source: str, fed: list[str]) -> tuple[list[Step], list[str]]:
    """In an order in which they can run, and the model's outputs."""
    model, steps = _typed(source, fed), []
    varying = set(fed)
    for node in model.graph:
        if reads := [name for name in _reads(node) if name in varying]:
            varying.update(value.name or "" for value in node.outputs)
            typed = (value for value in node.outputs if isinstance(value.type, ir.TensorType))
            writes = {v.name: v.dtype.is_floating_point() for v in typed if v.name and v.dtype}
            steps.append(Step(name=node.name or "", op=node.op_type, reads=reads, writes=writes))
    return steps, [value.name or "" for value in model.graph.outputs]


def write_cut(source: str, fed: list[str], batch: str, outputs: list[str], target: str) -> None:
    """What computes `outputs` from the arrays in `batch`, which are tensors of the model by name."""
    model, arrays = _typed(source, fed), load_arrays(batch)
    graph = model.graph
    values = {value.name: value for value in (*graph.inputs, *(v for node in graph for v in node.outputs))}
    wanted, needed = set(outputs), []
    for node in reversed(graph):
        if any(value.name in wanted and value.name not in arrays for value in node.outputs):
            needed.append(node)
            wanted.update(_reads(node))
    graph.inputs.clear()
    graph.outputs.clear()
    for name in [name for name in arrays if name in wanted]:
        given = ir.Value(name=name, type=values[name].type, shape=ir.Shape(arrays[name].shape))
        values[name].replace_all_uses_with(given)
        values[name].name = f"{name}~cut"
        graph.inputs.append(given)
    graph.outputs.extend(values[name] for name in outputs)
    graph.remove([node for node in graph if node not in set(needed)])
    save_model(model, target)


def write_values(source: str, batch: str, names: list[str], model: str, target: str) -> None:
    """The batch, and beside it the reference's values of these tensors. `model` is a path for what gives them."""
    inputs = load_arrays(batch)
    if inner := [name for name in names if name not in inputs]:
        write_cut(source, list(inputs), batch, inner, model)
        session = plain_session(model)
        found = session.run(None, {each.name: inputs[each.name] for each in session.get_inputs()})
        inputs |= dict(zip(inner, found, strict=True))
    save_arrays(target, inputs)


def _typed(source: str, fed: list[str]) -> ir.Model:
    model, _ = open_for_editing(source, fed)
    infer_shapes(model)
    return model


def _reads(node: ir.Node) -> Iterator[str]:
    """Also what its subgraphs take from outside."""
    yield from (value.name for value in node.inputs if value and value.name)
    for attribute in node.attributes.values():
        if attribute.type == ir.AttributeType.GRAPH:
            for inner in attribute.as_graph():
                yield from _reads(inner)
