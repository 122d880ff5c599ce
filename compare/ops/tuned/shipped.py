"""The tuned tables in kernels/tuned/, which a back end uses where it is given no solution."""

from functools import cache

from compare.devices.machine import Machine
from compare.files.shipped import data_folder
from compare.ops.registry import workload_of
from compare.ops.tuned.arch import arch_of, compute_units_of
from compare.ops.tuned.tuned_file import Entry, TunedFile
from compare.records import Case


def shipped_solution(case: Case, sol_type: str, machine: Machine) -> str | None:
    """The id that won on exactly this problem and this model of GPU, if it is that back end's."""
    entry = _entries(case.kind, machine).get(case.name)
    return entry.sol_id if entry and entry.sol_type == sol_type else None


@cache
def _entries(op: str, machine: Machine) -> dict[str, Entry]:
    """A table's name starts with its op."""
    paths = sorted((data_folder("kernels") / "tuned").glob(f"{op}-*.csv"))
    arch = arch_of(machine, on_gpu=True) if paths and machine.torch_has_gpu else None
    if arch is None:
        return {}
    files = [TunedFile(path, workload_of(op).tuned_format) for path in paths]
    return {name: row for file in files for name, row in file.tuned_for(arch, compute_units_of(arch)).items()}
