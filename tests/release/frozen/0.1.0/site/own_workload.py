"""A workload of another package."""

from compare.cache import cached
from compare.measure.workload import Workload
from compare.store.records import Case


class Letters(Workload):
    kind = "letters"
    name = "letters"
    backends = {"fixed": "fixed_times:FixedBackend"}
    fresh_processes = False

    def __init__(self, letters):
        self.letters = letters

    def default_backends(self, machine):
        return ["fixed,ms=2,label=old", "fixed,ms=3,label=new"]

    def default_budget_s(self, on_gpu):
        return 0.05

    def cases(self, precisions, specs, on_gpu):
        return [Case(f"{a} {p}", self.kind, {"precision": p}) for a in self.letters for p in precisions]

    def problem(self, case, spec, context):
        entry = cached("letters", {"case": case.name}, lambda folder: (folder / "name").write_text(case.name))
        return (entry.folder / "name").read_text()

    def error_floor(self, case, precision):
        return 0.1
