"""Lines up two sides' kernels in the smallest groups on which both agree. docs/alignment.md has the rules."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from compare.analysis import graph_ties
from compare.graphs.table import SourceNode, form_of, scope_in_name, stored_graph, stored_replacements
from compare.records import CaseResult, Kernel, Measurement

SIDES = (0, 1)  # the baseline and the candidate


@dataclass
class Group:
    matched_by: str  # nodes, shape, name or category
    places: tuple[list[int], list[int]] = field(default_factory=lambda: ([], []))  # each side's kernels
    nodes: list[SourceNode] = field(default_factory=list)  # in the graph's order
    key: str = ""  # the shape, name or category that its kernels share


class _Nodes:
    """The nodes of both sides' graphs under one numbering, and the sets into which they have been joined."""

    def __init__(self) -> None:
        self.nodes: list[SourceNode] = []
        self._parents: list[int] = []

    def add(self, node: SourceNode) -> int:
        self.nodes.append(node)
        self._parents.append(len(self._parents))
        return self._parents[-1]

    def root(self, number: int) -> int:
        parents = self._parents
        while parents[number] != number:
            parents[number] = parents[parents[number]]
            number = parents[number]
        return number

    def join(self, numbers: Sequence[int]) -> None:
        for number in numbers[1:]:
            self._parents[self.root(number)] = self.root(numbers[0])


class Alignment:
    """Every kernel of either side is in exactly one of `groups`."""

    def __init__(
        self, result: CaseResult, measurements: Sequence[Measurement], kernels: Sequence[list[Kernel]]
    ) -> None:
        self.kernels = kernels
        stored = [stored_graph(result, measurement) for measurement in measurements]
        graphs = [stored[side] or _nodes_named_by(kernels[side]) for side in SIDES]
        self.graphs = [{node.name: node for node in graph} for graph in graphs]
        self._sets = _Nodes()
        self._numbers: list[dict[str, int]] = [{}, {}]  # of the nodes through which kernels can be matched
        self._hidden: set[int] = set()  # nodes that the other graph's stand for in the table
        forms = [form_of(measurement) for measurement in measurements]
        if all(any(kernel.nodes for kernel in side) for side in kernels):
            if forms[0] == forms[1] and not all(stored):
                self._number_shared_names(graphs)
            elif forms[0] == forms[1] and graph_ties.names_agree(*graphs):
                self._number_by_name(graphs, stored_replacements(result, *measurements))
            else:
                self._number_by_scope(graphs, shown=1 if forms == ["program", "onnx"] else 0)
        self._left = [list(range(len(side))) for side in kernels]
        self.groups = [*self._by_nodes(), *self._by_shape(), *self._by_name(), *self._by_category()]

    def shape_of(self, side: int, kernel: Kernel) -> str:
        """Its own word, or that of its one product."""
        if kernel.shape or kernel.category != "gemm":
            return kernel.shape
        nodes = (self.graphs[side].get(name) for name in kernel.nodes)
        shapes = [node.gemm for node in nodes if node and node.gemm]
        return shapes[0] if len(shapes) == 1 else ""

    def _number_shared_names(self, graphs: list[list[SourceNode]]) -> None:
        """Without the graphs, a node that one side lacks may only have been renamed by a fusion."""
        for node in graphs[0]:
            if node.name in self.graphs[1]:
                self._numbers[0][node.name] = self._numbers[1][node.name] = self._sets.add(node)

    def _number_by_name(self, graphs: list[list[SourceNode]], replaced: dict[str, list[str]]) -> None:
        numbers: dict[str, int] = {}
        for node in (*graphs[0], *graphs[1]):
            if node.name not in numbers:
                numbers[node.name] = self._sets.add(node)
        self._numbers = [numbers, numbers]
        for name, originals in replaced.items():
            self._sets.join([numbers[name], *(numbers[original] for original in originals)])
        accounted = {*replaced, *(name for originals in replaced.values() for name in originals)}
        for side in SIDES:
            for run in graph_ties.unshared_runs(graphs[side], graphs[1 - side]):
                self._sets.join([numbers[name] for name in run if name not in accounted])

    def _number_by_scope(self, graphs: list[list[SourceNode]], shown: int) -> None:
        for tie in graph_ties.ties_by_scope(*graphs):
            numbers = [
                {name: self._sets.add(self.graphs[side][name]) for name in tie[side]} for side in SIDES
            ]
            self._sets.join([*numbers[0].values(), *numbers[1].values()])
            self._hidden.update(numbers[1 - shown].values())
            for side in SIDES:
                self._numbers[side] |= numbers[side]

    def _by_nodes(self) -> list[Group]:
        placed = []
        for side in SIDES:
            numbers, left, copied = self._numbers[side], [], self._copied_nodes(side)
            for place, kernel in enumerate(self.kernels[side]):
                names = [name for name in kernel.nodes if name not in copied] or kernel.nodes
                if own := [numbers[name] for name in names if name in numbers]:
                    self._sets.join(own)
                    placed.append((side, place, own[0]))
                else:
                    left.append(place)
            self._left[side] = left
        groups: dict[int, Group] = defaultdict(lambda: Group("nodes"))
        for side, place, number in placed:
            groups[self._sets.root(number)].places[side].append(place)
        for number, node in enumerate(self._sets.nodes):
            if (root := self._sets.root(number)) in groups and number not in self._hidden:
                groups[root].nodes.append(node)
        return list(groups.values())

    def _copied_nodes(self, side: int) -> set[str]:
        """A cheap node that every layer computes again, such as a mask, would join them all into one group."""
        fusions = {tuple(kernel.nodes) for kernel in self.kernels[side] if len(kernel.nodes) > 1}
        uses, graph = Counter(name for nodes in fusions for name in nodes), self.graphs[side]
        return {name for name, count in uses.items() if count > 2 and name in graph and not graph[name].flops}

    def _by_shape(self) -> Iterator[Group]:
        products = defaultdict(list)
        for node in (self.graphs[0] or self.graphs[1]).values():
            products[_batch_in_rows(node.gemm)].append(node)
        alike = self._sort("shape", lambda side, kernel: _batch_in_rows(self.shape_of(side, kernel)))
        for group in self._take([group for group in alike if self._as_many_products(group)]):
            group.nodes = products.get(group.key, [])
            yield group

    def _as_many_products(self, group: Group) -> bool:
        """A side that merged three products into a wider one has not made the shape faster."""
        kernels = ((self.kernels[side][place] for place in group.places[side]) for side in SIDES)
        calls = [[kernel.calls for kernel in side if kernel.category == "gemm"] for side in kernels]
        return None in calls[0] + calls[1] or len({round(sum(filter(None, side))) for side in calls}) == 1

    def _by_name(self) -> list[Group]:
        return self._take(self._sort("name", lambda _, kernel: kernel.name))

    def _by_category(self) -> Iterator[Group]:
        """Kernels whose category the other side has no more of stand alone, under their names."""
        yield from self._take(self._sort("category", lambda _, kernel: kernel.category))
        yield from self._sort("name", lambda _, kernel: kernel.name)

    def _take(self, offered: list[Group]) -> list[Group]:
        """Those with kernels of both sides, which are then no longer left."""
        groups = [group for group in offered if group.key and all(group.places)]
        for side in SIDES:
            taken = {place for group in groups for place in group.places[side]}
            self._left[side] = [place for place in self._left[side] if place not in taken]
        return groups

    def _sort(self, matched_by: str, key: Callable[[int, Kernel], str]) -> list[Group]:
        keys = [{place: key(side, self.kernels[side][place]) for place in self._left[side]} for side in SIDES]
        return sort_kernels(matched_by, keys)


def sort_kernels(matched_by: str, keys: Sequence[Mapping[int, str]]) -> list[Group]:
    """One group for each key. `keys` has, for each side, that of each place."""
    groups: dict[str, Group] = {}
    for side in SIDES:
        for place, key in keys[side].items():
            if key not in groups:
                groups[key] = Group(matched_by, key=key)
            groups[key].places[side].append(place)
    return list(groups.values())


def _nodes_named_by(kernels: list[Kernel]) -> list[SourceNode]:
    """All that is known of the graph behind an imported profile."""
    nodes = {
        name: SourceNode(name, kernel.name, scope_in_name(name), gemm=kernel.shape)
        for kernel in kernels
        for name in kernel.nodes
    }
    return list(nodes.values())


def _batch_in_rows(shape: str) -> str:
    """MxNxK, as tools that do not tell a batch of products from one tall product would write it."""
    sizes = shape.split("x")
    if len(sizes) != 4 or not all(map(str.isdecimal, sizes)):
        return shape
    return "x".join([str(int(sizes[0]) * int(sizes[1])), *sizes[2:]])
