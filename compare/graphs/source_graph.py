"""The nodes of an ONNX file, under the names by which kernels refer to them. Standard library only.

Workers under `python=` have no onnx package, and that package would read gigabytes of weights for a list of
names. So this reads the few fields that it needs straight from the protobuf encoding, and skips the rest.
"""

import mmap
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

# Field numbers in onnx.proto.
_MODEL_GRAPH = 7
_GRAPH_NODE, _GRAPH_INITIALIZER, _GRAPH_INPUT = 1, 5, 11
_NODE_INPUT, _NODE_OUTPUT, _NODE_NAME, _NODE_OP, _NODE_ATTRIBUTE = 1, 2, 3, 4, 5
_ATTRIBUTE_GRAPHS = (6, 11)
_TENSOR_NAME, _VALUE_NAME = 8, 1
_VARINT, _LENGTH_PREFIXED, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}

_Span = tuple[int, int]


@dataclass
class Node:
    name: str
    op: str
    inputs: list[str]  # with whatever its subgraphs read from outside
    outputs: list[str]
    # Source nodes that a derived node is known to compute, where its runtime says so.
    origins: list[str] = field(default_factory=list)


@dataclass
class Graph:
    nodes: list[Node]  # producers before their consumers; an If or a Loop is one node
    inputs: list[str]  # without initializers


def read_graph(path: str | Path) -> Graph:
    """The main graph of a valid ONNX file. Its nodes are in the file's order, each with a name of its own."""
    with Path(path).open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        spans = [span for number, span in _fields(data, (0, len(data))) if number == _MODEL_GRAPH]
        graph = _graph(data, spans[-1]) if spans else Graph([], [])
    uses = Counter(node.name for node in graph.nodes)
    for node in graph.nodes:
        if not node.name or uses[node.name] > 1:
            # Outputs are unique and, unlike positions, stay the same when another part of the file is edited.
            node.name = f"{node.name or node.op}:{next(iter(node.outputs), '')}"
            while uses[node.name]:
                node.name += "'"
            uses[node.name] = 1
    return graph


def _graph(data: mmap.mmap, span: _Span) -> Graph:
    nodes, inputs, initializers = [], [], set()
    for number, part in _fields(data, span):
        if number == _GRAPH_NODE:
            nodes.append(_node(data, part))
        elif number == _GRAPH_INPUT:
            inputs += _texts(data, part, _VALUE_NAME)
        elif number == _GRAPH_INITIALIZER:
            initializers.update(_texts(data, part, _TENSOR_NAME))
    return Graph(nodes, [name for name in inputs if name not in initializers])


def _node(data: mmap.mmap, span: _Span) -> Node:
    node = Node("", "", [], [])
    for number, part in _fields(data, span):
        if number == _NODE_ATTRIBUTE:
            for kind, value in _fields(data, part):
                if kind in _ATTRIBUTE_GRAPHS:
                    node.inputs += _outer_inputs(_graph(data, value))
        elif number == _NODE_NAME:
            node.name = _text(data, part)
        elif number == _NODE_OP:
            node.op = _text(data, part)
        elif number in (_NODE_INPUT, _NODE_OUTPUT) and (tensor := _text(data, part)):
            (node.inputs if number == _NODE_INPUT else node.outputs).append(tensor)
    return node


def _outer_inputs(body: Graph) -> list[str]:
    own = {*body.inputs, *(tensor for node in body.nodes for tensor in node.outputs)}
    return [tensor for node in body.nodes for tensor in node.inputs if tensor not in own]


def _texts(data: mmap.mmap, span: _Span, wanted: int) -> list[str]:
    return [_text(data, part) for number, part in _fields(data, span) if number == wanted]


def _text(data: mmap.mmap, span: _Span) -> str:
    return data[span[0] : span[1]].decode("utf-8", "replace")


def _fields(data: mmap.mmap, span: _Span) -> Iterator[tuple[int, _Span]]:
    """The number and place of each string and nested message in a message."""
    position, end = span
    while position < end:
        tag, position = _varint(data, position)
        if tag & 7 == _LENGTH_PREFIXED:
            length, position = _varint(data, position)
            yield tag >> 3, (position, position + length)
            position += length
        elif tag & 7 == _VARINT:
            _, position = _varint(data, position)
        else:
            position += _FIXED_SIZES[tag & 7]


def _varint(data: mmap.mmap, position: int) -> tuple[int, int]:
    value = shift = 0
    while data[position] & 0x80:
        value |= (data[position] & 0x7F) << shift
        position, shift = position + 1, shift + 7
    return value | data[position] << shift, position + 1
