"""Which source nodes each node of a converted, quantized or fused graph computes. Standard library only."""

import re
from collections import defaultdict

from compare.graphs.source_graph import Graph, Node

# Runtimes put these around a kernel, to give it the layout or type that it wants.
_ADAPTERS = frozenset({
    "Cast", "Convert", "DequantizeLinear", "DynamicQuantizeLinear", "Flatten", "Identity", "MemcpyFromHost",
    "MemcpyToHost", "QuantizeLinear", "Reorder", "ReorderInput", "ReorderOutput", "Reshape", "Squeeze",
    "Transpose", "Unsqueeze",
})  # fmt: skip
_PRODUCT = re.compile("Conv(?!ert)|MatMul|Gemm|FullyConnected|Deconv")
_SUFFIX_START = re.compile(r"[_/:. ]")


def trace_nodes(source: Graph, derived: Graph) -> dict[str, list[str]]:
    """For each derived node's name, the names of its source nodes, in the source's order.

    `derived` may be any number of steps from `source`. A node that only serves another, such as an inserted
    cast, gets that one's source nodes. Work that was folded away, or copied into many kernels, goes to none.
    """
    return _Tracer(source, derived).trace()


def replacements(original: Graph, edited: Graph) -> dict[str, list[str]]:
    """For each node that only `edited` has, the original nodes that were removed or rewired in its favour."""
    kept = {node.name: node.outputs for node in edited.nodes}
    intact = {node.name for node in original.nodes if kept.get(node.name) == node.outputs}
    known = {node.name for node in original.nodes}
    traced = trace_nodes(original, edited)
    found = {
        name: [n for n in nodes if n not in intact] for name, nodes in traced.items() if name not in known
    }
    return {name: nodes for name, nodes in found.items() if nodes}


class _Tracer:
    """Nodes are known by their positions. A tensor `survives` if both graphs have one of its name."""

    def __init__(self, source: Graph, derived: Graph) -> None:
        self.source, self.derived = source.nodes, _in_order(derived.nodes)
        self.by_name = {node.name: index for index, node in enumerate(self.source)}
        self.producer, self.consumers = _wiring(self.source)
        self.derived_producer, self.derived_consumers = _wiring(self.derived)
        self.static = _static_nodes(source)
        self.claims: list[set[int]] = [set() for _ in self.derived]
        self.owner: dict[int, int] = {}
        self.open_ended: set[int] = set()  # derived nodes with no surviving output to say where they stop

    def trace(self) -> dict[str, list[str]]:
        self._claim_by_outputs()
        self._claim_by_names()
        self._claim_inner_nodes()
        self._claim_epilogues()
        self._attach_helpers()
        return {
            node.name: [self.source[index].name for index in sorted(claimed)]
            for node, claimed in zip(self.derived, self.claims, strict=True)
        }

    def _claim(self, kernel: int, node: int) -> None:
        self.claims[kernel].add(node)
        self.owner.setdefault(node, kernel)

    def _claim_by_outputs(self) -> None:
        for kernel, node in enumerate(self.derived):
            for made in (self.producer[tensor] for tensor in node.outputs if tensor in self.producer):
                self._claim(self._behind_adapters(kernel, self.source[made].op), made)

    def _behind_adapters(self, kernel: int, op: str) -> int:
        """A runtime's closing reshape or cast inherits the name of a tensor that the kernel before it made."""
        while (node := self.derived[kernel]).op in _ADAPTERS and op not in _ADAPTERS and node.inputs:
            if node.inputs[0] in self.producer or node.inputs[0] not in self.derived_producer:
                break
            kernel = self.derived_producer[node.inputs[0]]
        return kernel

    def _claim_by_names(self) -> None:
        for kernel, node in enumerate(self.derived):
            named = [self.by_name[name] for name in node.origins if name in self.by_name]
            if self.claims[kernel] and not named:
                continue
            if not named and (found := self._namesake(node)) is not None:
                named = [found]
            if named and not (self.claims[kernel] or node.origins):
                self.open_ended.add(kernel)
            for index in named:
                self._claim(kernel, index)
            if named and _PRODUCT.search(node.op):
                self._claim_back_to_product(kernel)

    def _namesake(self, node: Node) -> int | None:
        """The source node that gave `node` its name or, for a product, its weights."""
        if (same := self.by_name.get(node.name)) is not None and self.source[same].op == node.op:
            return same
        if node.op in _ADAPTERS:
            return None
        for stem in _stems(node.name):
            if (found := self.by_name.get(stem, self.producer.get(stem))) is not None:
                return found
        weights = node.inputs[1:] if _PRODUCT.search(node.op) else []
        for stem in (stem for tensor in weights for stem in _stems(tensor)):
            if stem not in self.producer and len(self.consumers.get(stem, ())) == 1:
                return self.consumers[stem][0]
        return None

    def _claim_back_to_product(self, kernel: int) -> None:
        """A fused convolution is often named after its activation."""
        if any(_PRODUCT.search(self.source[index].op) for index in self.claims[kernel]):
            return
        chain, index = [], min(self.claims[kernel])
        while not _PRODUCT.search(self.source[index].op):
            free = [made for made in self._feeders(index) if made not in self.owner]
            if not free:
                return
            index = free[0]
            chain.append(index)
        for index in chain:
            self._claim(kernel, index)

    def _claim_inner_nodes(self) -> None:
        """A node whose result only one kernel needs, and that has vanished, is inside that kernel."""
        for index in reversed(range(len(self.source))):
            if index in self.owner or index in self.static:
                continue
            readers = {r for tensor in self.source[index].outputs for r in self.consumers.get(tensor, ())}
            kernels = {self.owner.get(reader) for reader in readers - self.static}
            kernel = kernels.pop() if len(kernels) == 1 else None
            if kernel is not None and self._reaches_back(kernel, index):
                self._claim(kernel, index)

    def _reaches_back(self, kernel: int, index: int) -> bool:
        """A kernel that follows an open-ended one leaves it the nodes between them, unless it is a fusion."""
        node = self.derived[kernel]
        if not any(self.derived_producer.get(tensor) in self.open_ended for tensor in node.inputs):
            return True
        claimed = self.claims[kernel]
        if index > min(claimed):
            return True
        is_whole = _PRODUCT.search(node.op) or any(self.source[other].op == node.op for other in claimed)
        return not ((is_whole and kernel in self.open_ended) or self.source[min(claimed)].op == node.op)

    def _claim_epilogues(self) -> None:
        """What vanished after an open-ended kernel was fused into it; of two, into the one that runs later."""
        for index in range(len(self.source)):
            if index not in self.owner and index not in self.static:
                kernels = {self.owner.get(made, -1) for made in self._feeders(index)} & self.open_ended
                if kernels:
                    self._claim(max(kernels), index)

    def _attach_helpers(self) -> None:
        """An inserted node that finishes a kernel's result joins it. Any other joins the first that it feeds."""
        for kernel, node in enumerate(self.derived):
            finishes = node.op not in _ADAPTERS or any(tensor in self.producer for tensor in node.outputs)
            if not self.claims[kernel] and finishes:
                self._share(kernel, self._before([t for t in node.inputs if t not in self.producer]))
        for kernel in reversed(range(len(self.derived))):
            if not self.claims[kernel]:
                outputs = self.derived[kernel].outputs
                self._share(kernel, sorted(r for t in outputs for r in self.derived_consumers.get(t, ())))
        for kernel, node in enumerate(self.derived):
            if not self.claims[kernel]:
                self._share(kernel, self._before(node.inputs))

    def _share(self, kernel: int, neighbours: list[int]) -> None:
        self.claims[kernel] = next((self.claims[other] for other in neighbours if self.claims[other]), set())

    def _before(self, tensors: list[str]) -> list[int]:
        return [self.derived_producer[tensor] for tensor in tensors if tensor in self.derived_producer]

    def _feeders(self, index: int) -> list[int]:
        made = (self.producer.get(tensor) for tensor in self.source[index].inputs)
        return [other for other in made if other is not None and other not in self.static]


def _wiring(nodes: list[Node]) -> tuple[dict[str, int], dict[str, list[int]]]:
    consumers = defaultdict(list)
    for index, node in enumerate(nodes):
        for tensor in dict.fromkeys(node.inputs):
            consumers[tensor].append(index)
    return {tensor: index for index, node in enumerate(nodes) for tensor in node.outputs}, dict(consumers)


def _static_nodes(graph: Graph) -> set[int]:
    """Those that depend only on weights and shapes, which a runtime may work out once."""
    varying, static = set(graph.inputs), set()
    for index, node in enumerate(graph.nodes):
        if node.op in ("Shape", "Size") or varying.isdisjoint(node.inputs):
            static.add(index)
        else:
            varying.update(node.outputs)
    return static


def _in_order(nodes: list[Node]) -> list[Node]:
    """Producers first: converters append their casts wherever they like."""
    producer, _ = _wiring(nodes)
    ordered, entered, done = [], set(), set()
    stack = list(reversed(range(len(nodes))))
    while stack:
        index = stack[-1]
        if index not in entered:
            entered.add(index)
            stack += [producer[t] for t in nodes[index].inputs if producer.get(t, index) not in entered]
        elif stack.pop() not in done:
            done.add(index)
            ordered.append(nodes[index])
    return ordered


def _stems(name: str) -> list[str]:
    """The name, and what is left as its suffixes are taken off one by one."""
    return [name, *(name[: found.start()] for found in reversed(list(_SUFFIX_START.finditer(name))))]
