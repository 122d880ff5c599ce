"""What the workloads of single ops share."""

from abc import abstractmethod
from collections.abc import Sequence

from compare.devices.machine import Machine
from compare.errors import InputError
from compare.measure.backend import Problem
from compare.measure.context import Context
from compare.measure.spec import Spec
from compare.measure.workload import Workload
from compare.ops.ceilings import Ceilings
from compare.records import Case, CaseResult

# Timing time for a whole sweep, and the least and most for one of its cases. A GPU's times scatter far less.
_SWEEP_S = {True: 20.0, False: 80.0}
_CASE_S = {True: (0.04, 0.5), False: (0.16, 2.0)}


class OpWorkload(Workload[Problem]):
    """Gives each measurement the facts `flops`, `bytes` and `ceilings`, from which its rates follow."""

    fresh_processes = False

    def __init__(self, shape_count: int) -> None:
        self._shape_count = shape_count
        self._ceilings = Ceilings()
        self.specs: Sequence[Spec] = ()

    @abstractmethod
    def op_cases(self, precisions: Sequence[str], on_gpu: bool) -> list[Case]: ...

    @abstractmethod
    def work(self, case: Case, precision: str) -> tuple[int, int]:
        """The operations of one call (0 if only memory bounds it), and the bytes that it must move at the least."""

    def default_backends(self, machine: Machine) -> list[str]:
        return ["torch", "triton" if machine.torch_has_gpu else "ort"]

    def default_budget_s(self, on_gpu: bool) -> float:
        least, most = _CASE_S[on_gpu]
        return round(min(max(_SWEEP_S[on_gpu] / self._shape_count, least), most), 2)

    def cases(self, precisions: Sequence[str], specs: Sequence[Spec], on_gpu: bool) -> list[Case]:
        for spec in specs:
            if spec.model is not None:
                raise InputError(f"-b {spec.text}: model= is for whole models. Remove it.")
        self.specs = specs
        return self.op_cases(precisions, on_gpu)

    def annotate(self, result: CaseResult, context: Context) -> None:
        for spec, measurement in zip(self.specs, result.measurements, strict=True):
            facts = measurement.facts
            facts["flops"], facts["bytes"] = self.work(result.case, facts["precision"])
            if measurement.status == "ok":
                on_gpu = facts.get("on_gpu", context.machine.has_gpu)
                precision = facts["precision"] if facts["flops"] else None
                facts["ceilings"] = self._ceilings.of(spec, on_gpu, precision, context)
