"""An exported program as a graph for one input shape, ready to be rewritten. Worker side."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx

from compare.records import Category


@dataclass
class Origin:
    """What a node of the rewritten graph stands for."""

    nodes: list[str] = field(default_factory=list)  # in the exported program
    category: Category | None = None  # where the kernel's name would not tell
    shape: str = ""


class Graph:
    """Constants stay on the CPU in their exported precision until `finish`, so that rewrites see exact weights."""

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self.device = device
        self.dtype = dtype  # what the program's fp32 becomes
        self.fx = fx.Graph()
        self._constants: dict[str, Any] = {}
        self._keep_precision: set[str] = set()

    def calls(self, *targets: object) -> list[fx.Node]:
        return [node for node in self.fx.nodes if node.op == "call_function" and node.target in targets]

    def constant(self, value: Any, keep_precision: bool = False) -> fx.Node:
        name = f"constant_{len(self._constants)}"
        self._constants[name] = value
        if keep_precision:
            self._keep_precision.add(name)
        node = self.fx.create_node("get_attr", name)
        if isinstance(value, torch.Tensor):
            node.meta |= {"shape": tuple(value.shape), "dtype": value.dtype}
        return node

    def value_of(self, argument: object) -> torch.Tensor | None:
        """The tensor, if the argument is a constant."""
        if isinstance(argument, fx.Node) and argument.op == "get_attr":
            value = self._constants[str(argument.target)]
            return value if isinstance(value, torch.Tensor) else None
        return None

    def call(
        self,
        function: Callable[..., Any],
        *args: Any,
        origin: Origin | None = None,
        like: fx.Node | None = None,
    ) -> fx.Node:
        """A new node at the insertion point, with the shape of `like`."""
        node = self.fx.call_function(function, args)
        node.meta["origin"] = origin or Origin()
        if like is not None:
            node.meta |= {key: like.meta[key] for key in ("shape", "dtype") if key in like.meta}
        return node

    def replace(self, old: fx.Node, new: fx.Node) -> None:
        new.meta["pinned"] = is_pinned(old) or is_pinned(new)
        old.replace_all_uses_with(new)
        self.fx.erase_node(old)

    def finish(self) -> fx.GraphModule:
        self.fx.eliminate_dead_code()
        used = {str(node.target) for node in self.fx.nodes if node.op == "get_attr"}
        module = fx.GraphModule({name: self._on_device(name) for name in used}, self.fx)
        self._constants.clear()
        return module

    def _on_device(self, name: str) -> Any:
        value = self._constants[name]
        if not isinstance(value, torch.Tensor):
            return value
        value = value.detach().to(self.device)
        if value.dtype != torch.float32 or self.dtype == torch.float32 or name in self._keep_precision:
            return value
        # fp32's lowest value, the usual score of a masked token, must not become -inf.
        limit = torch.finfo(self.dtype).max
        return torch.where(value.isfinite(), value.clamp(-limit, limit), value).to(self.dtype)


def origin_of(node: fx.Node) -> Origin:
    return node.meta.get("origin") or Origin()


def is_in_fp32(node: fx.Node) -> bool:
    """Whether it was kept so, in a graph of a shorter type."""
    return node.meta.get("kept", False)


def is_pinned(node: object) -> bool:
    """A rewrite must keep its strides, and read it exactly where the program does."""
    return isinstance(node, fx.Node) and node.meta.get("pinned", False)


def sources_of(nodes: Iterable[fx.Node]) -> list[str]:
    return [name for node in nodes for name in origin_of(node).nodes]


def shape_of(node: object) -> Sequence[int] | None:
    """None for what is no tensor, or has a size that depends on the data."""
    return node.meta.get("shape") if isinstance(node, fx.Node) else None


def arguments_of(node: fx.Node) -> dict[str, Any]:
    """The arguments of an ATen call by name, defaults included."""
    parameters = node.target._schema.arguments  # type: ignore[union-attr]
    defaults = {p.name: p.default_value for p in parameters if p.has_default_value()}
    return defaults | dict(zip((p.name for p in parameters), node.args, strict=False)) | dict(node.kwargs)
