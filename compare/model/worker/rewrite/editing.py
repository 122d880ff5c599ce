"""Small tools for rewriting an ONNX graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

CONTRIB = "com.microsoft"


class Builder:
    """Adds nodes to a graph, just before `anchor` or just after. They are named after it, with `purpose`."""

    def __init__(self, anchor: ir.Node, purpose: str, after: bool = False) -> None:
        assert anchor.graph is not None
        self._graph = anchor.graph
        self._anchor, self._after = anchor, after
        # A name that began as the anchor's does would be traced as the kernel that computes it.
        self._prefix = f"{purpose}~{anchor.name}~"
        self._count = 0

    def node(
        self, operator: str, *inputs: ir.Value | None, domain: str = "", outputs: int = 1, **attributes: Any
    ) -> Sequence[ir.Value]:
        name = self._name()
        values = [ir.Value(name=f"{name}.{index}") for index in range(outputs)]
        node = ir.node(operator, inputs, attributes, domain=domain, outputs=values, name=name)
        if self._after:
            self._graph.insert_after(self._anchor, node)
            self._anchor = node
        else:
            self._graph.insert_before(self._anchor, node)
        return values

    def add(self, operator: str, *inputs: ir.Value | None, **attributes: Any) -> ir.Value:
        return self.node(operator, *inputs, **attributes)[0]

    def constant(self, array: np.ndarray) -> ir.Value:
        tensor = ir.tensor(array, name=self._name())
        value = ir.Value(
            name=tensor.name,
            shape=ir.Shape(array.shape),
            type=ir.TensorType(tensor.dtype),
            const_value=tensor,
        )
        self._graph.register_initializer(value)
        return value

    def integers(self, *numbers: int) -> ir.Value:
        return self.constant(np.array(numbers, np.int64))

    def _name(self) -> str:
        self._count += 1
        return f"{self._prefix}{self._count}"


def block_of(name: str) -> str:
    """The same for the names of all nodes of one Builder."""
    return name.rpartition("~")[0] if name.count("~") > 1 else name


def take_over(old: ir.Value, new: ir.Value) -> None:
    """`new` gets the name and the readers of `old`. Tensor names are what ties a kernel to the source graph."""
    name = old.name
    old.name = f"{new.name}~old"
    new.name, new.type, new.shape = name, old.type, old.shape
    old.replace_all_uses_with(new, replace_graph_outputs=True)


def made_by(value: ir.Value | None, *operators: str) -> ir.Node | None:
    """The node that computes `value`, if it is one of these standard operators."""
    node = value.producer() if value is not None else None
    return node if node is not None and node.domain == "" and node.op_type in operators else None


def only_reader(value: ir.Value, *operators: str) -> ir.Node | None:
    """The one node that needs `value`, if it is one of these standard operators."""
    readers = value.consumers()
    if len(readers) != 1 or value.is_graph_output() or readers[0].graph is not value.graph:
        return None
    return readers[0] if readers[0].domain == "" and readers[0].op_type in operators else None


def operand(node: ir.Node, index: int) -> ir.Value:
    value = node.inputs[index]
    assert value is not None
    return value


def constant_of(value: ir.Value | None) -> np.ndarray | None:
    while copy := made_by(value, "Identity"):
        value = copy.inputs[0]
    tensor = None if value is None or value.is_graph_input() else ir.convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy()


def scalar_of(value: ir.Value | None) -> float | None:
    array = constant_of(value)
    return float(array.item()) if array is not None and array.size == 1 else None


def size_of(value: ir.Value, axis: int) -> int | str | None:
    """A number, the name of a symbolic dimension, or None if it is unknown."""
    if value.shape is None or not -len(value.shape) <= axis < len(value.shape):
        return None
    size = value.shape[axis]
    return size if isinstance(size, int) else size.value
