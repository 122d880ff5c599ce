"""A run on a Ray cluster. One of its nodes plans it, since this machine may have no GPU at all."""

from collections import Counter
from contextlib import closing
from functools import partial
from typing import Any

from compare import privacy
from compare.devices.machine import Machine
from compare.devices.visibility import VISIBILITY_VARIABLES
from compare.errors import InputError
from compare.measure.context import Context
from compare.measure.run import Options, Say, new_run_info
from compare.measure.workload import Workload
from compare.records import LAUNCHER_FACT
from compare.spread.agent import Agent
from compare.spread.link import Connect, Link
from compare.spread.ray_cluster import Cluster, Node, RayLink
from compare.spread.run import SpreadRun
from compare.store.run_folder import RunFolder


class RayRun(SpreadRun):
    def __init__(self, workload: Workload[Any], options: Options, address: str, most: int | None) -> None:
        super().__init__(workload, options)
        self._cluster = Cluster(address)
        nodes = self._cluster.nodes()
        if not nodes:
            raise InputError(f"no node of the cluster at {address} offers a CPU. Add one with `ray start`.")
        planner = _of_the_commonest_kind(nodes)
        with closing(self._cluster.link_for_planning(planner)) as link:
            plan = self.plan_through(link)
            self.cases = link.ask(Agent.cases)
        workload.adopt_planning(plan.found)
        self.labels, self.uses_gpu = plan.labels, plan.uses_gpu
        theirs, self._here = plan.info, Machine()
        self.info = new_run_info(theirs.settings, self._here, options.tags)
        self.info.machine = theirs.machine | {LAUNCHER_FACT: self._here.host}
        self.info.versions = theirs.versions
        alike = [node for node in nodes if self._kind_of(node) == self._kind_of(planner)]
        self._unlike = [node.name for node in nodes if node not in alike and (node.gpus or not self.uses_gpu)]
        self._cluster.left_out |= {node.id for node in nodes if node not in alike}
        self._links, self._most_in_a_node = self._links_to(alike)
        self.slots = list(range(len(self._links)))[: most or None]
        self._switches_left_behind = [
            name
            for name, value in privacy.switches({}).items()
            if plan.switches.get(name) != value and name not in VISIBILITY_VARIABLES
        ]

    def connections(self, count: int, folder: RunFolder, say: Say) -> tuple[list[Connect], int]:
        if names := self._switches_left_behind:
            say(
                f"The nodes do not have this shell's {', '.join(names)}. To set one there, use -b ...,env.NAME=."
            )
        with closing(Context(self._here, folder.logs, self.options.timeout_s, say)) as context:
            self.workload.pack_for_measuring(self.run_files, context)
        if self._unlike:
            cause = "another kind of GPU" if self.uses_gpu else "another number of CPUs"
            say(f"Leaving out {', '.join(self._unlike)}: {cause} than the run's first device.")
        count = min(count, len(self.slots))
        say(f"Measuring on up to {count} x {self.info.settings['hardware']}.")
        self.spares = self._links[count:]
        return self._links[:count], min(count, self._most_in_a_node)

    def set_up(self, link: Link, at_once: int) -> None:
        try:
            super().set_up(link, at_once)
        except Exception:
            if isinstance(link, RayLink) and link.node_id:
                self._cluster.left_out.add(link.node_id)
            raise

    def _kind_of(self, node: Node) -> object:
        return (bool(node.gpus), node.gpu_resource) if self.uses_gpu else node.cpus

    def _links_to(self, nodes: list[Node]) -> tuple[list[Connect], int]:
        """Ray gives each link whichever device is free."""
        if not self.uses_gpu:
            return [partial(self._cluster.link_to_node, nodes[0])] * len(nodes), 1
        if not nodes[0].gpus:
            raise InputError(
                "these back ends need a GPU, and Ray counts none. Start its nodes with --num-gpus."
            )
        # The node with the fewest CPUs for each GPU must also be able to fill its GPUs.
        link = partial(self._cluster.link_to_gpu, min(nodes, key=lambda node: node.cpus / node.gpus))
        return [link] * sum(node.gpus for node in nodes), max(node.gpus for node in nodes)


def _of_the_commonest_kind(nodes: list[Node]) -> Node:
    """By GPUs where there are any, and otherwise by cores."""
    with_gpus = [node for node in nodes if node.gpus]
    kinds = {node: node.gpu_resource if with_gpus else node.cpus for node in with_gpus or nodes}
    amounts: Counter[object] = Counter()
    for node, kind in kinds.items():
        amounts[kind] += node.gpus or int(node.cpus)
    return max(kinds, key=lambda node: amounts[kinds[node]])
