"""A chain of equal GEMMs on the GPU as an op, for verdicts.py. With no links it does nothing, on any machine."""

from functools import cache
from typing import ClassVar

from compare.measure.backend import Backend, Job
from compare.measure.workload import Workload
from compare.records import Case
from compare.worker.runner import Runner

LINKS = 50


@cache
def operands():
    """The same for every side, as for our providers: other values would draw another power."""
    import torch

    torch.manual_seed(0)
    return torch.randn(3, 1536, 1536, device="cuda", dtype=torch.float16)


class ChainRunner(Runner):
    def __init__(self, config):
        super().__init__(config)
        self.links = config["links"]
        if self.links:
            import torch

            self.timer, self.multiply = "graph", torch.mm
            self.graph_per_round = config.get("as_op", False)
            self.a, self.b, self.out = operands()

    def run(self, copy):
        for _ in range(self.links):
            self.multiply(self.a, self.b, out=self.out)


class ChainProvider(Backend):
    keys: ClassVar = {"links": int}

    def uses_gpu(self, spec, machine):
        return spec.options.get("links") != 0

    def job(self, spec, problem, context):
        return Job("chain_workload:ChainRunner", {"links": spec.options.get("links", LINKS), **problem})


class ChainWorkload(Workload):
    kind = name = "chain"
    backends: ClassVar = {"chain": "chain_workload:ChainProvider"}

    def __init__(self, trials, fresh_processes=False):
        self.trials, self.fresh_processes = trials, fresh_processes

    def default_backends(self, machine):
        return ["chain", "chain"]

    def default_budget_s(self, on_gpu):
        return 0.1

    def cases(self, precisions, specs, on_gpu):
        return [Case(f"trial {trial}", self.kind) for trial in range(self.trials)]

    def problem(self, case, spec, context):
        return {"as_op": not self.fresh_processes}

    def error_floor(self, case, precision):
        return 0.0
