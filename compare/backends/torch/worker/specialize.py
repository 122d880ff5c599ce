"""Turns a program from torch.export into a Graph for given input shapes, device and precision. Worker side.

Sizes become numbers, all that does not depend on the inputs is computed once, and guards and dropout go.
"""

import math
import operator
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import torch
from torch import fx
from torch.export.graph_signature import InputKind, OutputKind

from compare.backends.torch.worker.graph import Graph, Origin, arguments_of
from compare.errors import Unsupported

aten = torch.ops.aten
_GUARDS = ("_assert", "sym_constrain_range")
# Rewrites change strides, which `view` may refuse; `reshape` is the same view wherever one exists.
_FOR_ANY_STRIDES: dict[object, Any] = {
    aten.view.default: aten.reshape.default,
    aten.view_as.default: aten.reshape_as.default,
}


def specialize(
    program: torch.export.ExportedProgram,
    shapes: Sequence[Sequence[int]],
    device: torch.device,
    dtype: torch.dtype,
    kept: Collection[str] = (),
) -> Graph:
    """The nodes that `kept` names compute in fp32, between casts."""
    return _Specializer(program, shapes, Graph(device, dtype), kept).run()


def cast(value: Any, old: torch.dtype, new: torch.dtype) -> Any:
    if isinstance(value, tuple | list):
        return [cast(each, old, new) for each in value]
    return value.to(new) if isinstance(value, torch.Tensor) and value.dtype == old else value


class _Specializer:
    def __init__(
        self,
        program: torch.export.ExportedProgram,
        shapes: Sequence[Sequence[int]],
        graph: Graph,
        kept: Collection[str],
    ) -> None:
        self._program = program
        self._shapes = list(shapes)
        self._graph = graph
        self._symbols: dict[Any, int] = {}
        self._known: dict[fx.Node, Any] = {}
        self._nodes: dict[fx.Node, fx.Node] = {}
        self._overwritten = _overwritten_nodes(program.graph)
        self._pinned = _pinned_nodes(program.graph, self._overwritten)
        self._kept = {node for node in program.graph.nodes if node.name in kept} - _aliased(self._overwritten)
        self._casts: dict[tuple[fx.Node, bool], fx.Node] = {}

    def run(self) -> Graph:
        self._bind_placeholders()
        for node in self._program.graph.nodes:
            if node.op == "get_attr":
                self._known[node] = self._program.graph_module.get_submodule(node.target)
            elif node.op == "call_function":
                self._translate(node)
            elif node.op == "output":
                outputs = zip(node.args[0], self._program.graph_signature.output_specs, strict=True)
                kept = [value for value, spec in outputs if spec.kind == OutputKind.USER_OUTPUT]
                self._graph.fx.output(
                    tuple(
                        self._convert(value, value in self._kept)
                        for value in kept
                        if isinstance(value, fx.Node)
                    )
                )
        return self._graph

    def _bind_placeholders(self) -> None:
        program = self._program
        stored = {**program.state_dict, **program.constants}
        placeholders = program.graph.find_nodes(op="placeholder")
        for node, spec in zip(placeholders, program.graph_signature.input_specs, strict=True):
            if spec.kind != InputKind.USER_INPUT:
                self._known[node] = stored[str(spec.target)]
            elif not isinstance(node.meta["val"], torch.Tensor):
                self._known[node] = node.meta["val"]
            else:
                self._bind_sizes(node, self._shapes.pop(0))
                self._adopt(node, self._graph.fx.placeholder(node.name))

    def _bind_sizes(self, node: fx.Node, shape: Sequence[int]) -> None:
        exported = node.meta["val"].shape
        for size, given in zip(exported, shape, strict=False):
            if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol:
                self._symbols.setdefault(size.node.expr, given)
        expected = [self._number(size) for size in exported]
        if len(expected) != len(shape) or any(
            e not in (None, s) for e, s in zip(expected, shape, strict=True)
        ):
            raise Unsupported(f"the program's input {node.name} has the shape {expected}, not {list(shape)}")

    def _translate(self, node: fx.Node) -> None:
        if any(guard in str(node.target) for guard in _GUARDS):
            return
        value = node.meta.get("val")
        if isinstance(value, torch.SymInt) and (number := self._number(value)) is not None:
            self._known[node] = number
        elif self._is_constant(node):
            args, kwargs = fx.map_arg((node.args, node.kwargs), self._known.__getitem__)
            self._known[node] = node.target(*args, **kwargs)  # type: ignore[operator]
        elif node.target == aten.dropout.default and not arguments_of(node)["train"]:
            self._nodes[node] = self._convert(node.args[0], node in self._kept)
        else:
            convert = partial(self._convert, in_fp32=node in self._kept)
            args, kwargs = fx.node.map_aggregate((node.args, node.kwargs), convert)
            target = _FOR_ANY_STRIDES.get(node.target, node.target)
            self._adopt(node, self._graph.fx.create_node("call_function", target, args, kwargs, node.name))

    def _is_constant(self, node: fx.Node) -> bool:
        is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        changes = node in self._overwritten or any(
            source in self._overwritten for source in node.all_input_nodes
        )
        return not (is_random or changes) and all(source in self._known for source in node.all_input_nodes)

    def _adopt(self, old: fx.Node, new: fx.Node) -> None:
        self._nodes[old] = new
        new.meta |= {"origin": Origin([old.name]), "kept": old in self._kept, "pinned": old in self._pinned}
        value = old.meta.get("val")
        if isinstance(value, torch.Tensor):
            shape = tuple(self._number(size) for size in value.shape)
            new.meta |= {"dtype": value.dtype} | ({} if None in shape else {"shape": shape})

    def _convert(self, argument: Any, in_fp32: bool) -> Any:
        graph, dtype = self._graph, torch.float32 if in_fp32 else self._graph.dtype
        if isinstance(argument, fx.Node):
            if argument not in self._known:
                return self._in_type(argument, in_fp32)
            value = self._known[argument]
            if isinstance(value, torch.Tensor | torch.nn.Module):
                if (argument, in_fp32) not in self._casts:
                    self._casts[argument, in_fp32] = graph.constant(value, in_fp32)
                return self._casts[argument, in_fp32]
            return fx.node.map_aggregate(value, partial(self._convert, in_fp32=in_fp32))
        if isinstance(argument, torch.Tensor):
            return graph.constant(argument, in_fp32)
        if isinstance(argument, torch.device):
            return graph.device
        if isinstance(argument, float) and math.isfinite(argument):
            limit = torch.finfo(dtype).max
            return max(-limit, min(argument, limit))
        return dtype if argument is torch.float32 else argument

    def _in_type(self, argument: fx.Node, in_fp32: bool) -> fx.Node:
        node, short = self._nodes[argument], self._graph.dtype
        is_float = isinstance(node, fx.Node) and node.meta.get("dtype", torch.float32) == torch.float32
        # What is kept may still give the short type, which is the default one.
        if not is_float or not (in_fp32 or argument in self._kept):
            return node
        if (argument, in_fp32) not in self._casts:
            types = (short, torch.float32) if in_fp32 else (torch.float32, short)
            origin = Origin([argument.name], "memory")
            self._casts[argument, in_fp32] = self._graph.call(cast, node, *types, origin=origin, like=node)
        return self._casts[argument, in_fp32]

    def _number(self, size: int | torch.SymInt) -> int | None:
        if isinstance(size, int):
            return size
        expression = size.node.expr
        value = (
            self._symbols[expression] if expression in self._symbols else expression.xreplace(self._symbols)
        )
        return int(value) if isinstance(value, int) or value.is_Integer else None


def _overwritten_nodes(graph: fx.Graph) -> set[fx.Node]:
    """The tensors that some call changes in place, and those that they are views of. None is a constant."""
    found: set[fx.Node] = set()
    for node in reversed(graph.nodes):
        schema = getattr(node.target, "_schema", None)
        if schema is None:
            continue
        for parameter, argument in zip(schema.arguments, node.args, strict=False):
            alias = parameter.alias_info
            if alias is not None and isinstance(argument, fx.Node) and (alias.is_write or node in found):
                found.add(argument)
    return found


def _pinned_nodes(graph: fx.Graph, overwritten: set[fx.Node]) -> set[fx.Node]:
    """All that share their memory with a tensor that is changed in place, or read by its strides."""
    bases: dict[fx.Node, fx.Node] = {}
    for node in graph.nodes:
        parameters = getattr(getattr(node.target, "_schema", None), "arguments", None)
        is_alias = node.target in (operator.getitem, aten.dropout.default) or (
            parameters and parameters[0].alias_info
        )
        bases[node] = bases[node.all_input_nodes[0]] if is_alias and node.all_input_nodes else node
    strided = graph.find_nodes(op="call_function", target=aten.as_strided.default)
    pinned = {bases[node] for node in (*overwritten, *strided)}
    return {node for node, base in bases.items() if base in pinned}


def _aliased(overwritten: set[fx.Node]) -> set[fx.Node]:
    """Views that are written to, with their bases and writers. A cast between them would lose the write."""
    views = [
        node
        for node in overwritten
        if overwritten.intersection(node.all_input_nodes)
        and not getattr(getattr(node.target, "_schema", None), "is_mutable", True)
    ]
    return {each for view in views for each in (view, *view.all_input_nodes, *view.users)}
