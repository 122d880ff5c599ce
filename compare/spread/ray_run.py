"""A run on a Ray cluster. One of its nodes plans it, since this machine may have no GPU at all."""

from collections import Counter
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

from compare import privacy
from compare.devices.visibility import VISIBILITY_VARIABLES
from compare.errors import InputError
from compare.measure.context import Context
from compare.measure.machine import Machine
from compare.measure.run import Options, Say, new_run_info
from compare.measure.workload import Workload
from compare.spread.link import Link
from compare.spread.ray_cluster import Cluster, Node
from compare.spread.run import SpreadRun
from compare.store.records import LAUNCHER_FACT, Case, RunInfo
from compare.store.run_folder import RunFolder


class RayRun(SpreadRun):
    def __init__(self, workload: Workload[Any], options: Options, address: str, most: int | None) -> None:
        super().__init__(workload, options)
        self._cluster = Cluster(address)
        nodes = self._cluster.nodes()
        if not nodes:
            raise InputError(f"no node of the cluster at {address} offers a CPU. Add one with `ray start`.")
        planner = _of_the_commonest_kind(nodes)
        with closing(self._cluster.link_to_node(planner, cpus=0)) as link:
            plan = self.plan_through(link)
            self.cases = [Case(**case) for case in link.ask("cases")]
        workload.adopt_planning(plan["found"])
        self.labels, self.uses_gpu = plan["labels"], plan["on_gpu"]
        theirs, self._here = RunInfo(**plan["info"]), Machine()
        self.info = new_run_info(theirs.settings, self._here, options.tags)
        self.info.machine, self.info.versions = (
            theirs.machine | {LAUNCHER_FACT: self._here.host},
            theirs.versions,
        )
        self._links, self._lanes_in_a_node = self._links_like(planner, nodes)
        self._links = self._links[: most or None]
        self.slots = list(range(len(self._links)))
        self._switches_left_behind = [
            name
            for name, value in privacy.switches({}).items()
            if plan["switches"].get(name) != value and name not in VISIBILITY_VARIABLES
        ]

    def connections(self, count: int, folder: RunFolder, say: Say) -> tuple[list[Callable[[], Link]], int]:
        if names := self._switches_left_behind:
            say(
                f"The nodes do not have this shell's {', '.join(names)}. To set one there, use -b ...,env.NAME=."
            )
        with closing(Context(self._here, folder.logs, self.options.timeout_s, say)) as context:
            self.workload.pack_for_measuring(self.luggage, context)
        # Ray finds free GPUs itself. A link to a CPU is for one node, which may be busy.
        links = self._links[:count] if self.uses_gpu else self._links
        say(f"Measuring on up to {min(count, len(links))} x {self.info.settings['hardware']}.")
        return links, min(count, self._lanes_in_a_node)

    def _links_like(self, planner: Node, nodes: list[Node]) -> tuple[list[Callable[[], Link]], int]:
        if not self.uses_gpu:
            # All of a node's CPUs, so that Ray puts nothing beside the timing.
            return [
                partial(self._cluster.link_to_node, n, n.cpus) for n in nodes if n.cpus == planner.cpus
            ], 1
        if not planner.gpus:
            raise InputError(
                "these back ends need a GPU, and Ray counts none. Start its nodes with --num-gpus."
            )
        gpus = sum(node.gpus for node in nodes if node.gpu_resource == planner.gpu_resource)
        return [partial(self._cluster.link_to_gpu, planner)] * gpus, planner.gpus


def _of_the_commonest_kind(nodes: list[Node]) -> Node:
    """By GPUs where there are any, and otherwise by cores."""
    with_gpus = [node for node in nodes if node.gpus]
    kinds = {node: node.gpu_resource if with_gpus else node.cpus for node in with_gpus or nodes}
    amounts: Counter[object] = Counter()
    for node, kind in kinds.items():
        amounts[kind] += node.gpus or int(node.cpus)
    return max(kinds, key=lambda node: amounts[kinds[node]])
