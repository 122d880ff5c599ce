"""What a tuned file says about a model's linear layers, for `-b torch:triton,tuned=FILE`."""

from compare.backends.torch.worker.config import Winners, layer_key
from compare.devices.machine import Machine
from compare.measure.spec import Spec
from compare.ops.gemm.problem import BEST_LAYOUT
from compare.ops.gemm.shapes import TUNED
from compare.ops.tuned.backend import entries_here
from compare.ops.tuned.tuned_file import ONLY_SOLUTION


def linear_winners(name: str, spec: Spec, machine: Machine) -> tuple[Winners, str]:
    """And a warning about rows that cannot be read. A model cannot call other back ends, so their rows are left out."""
    entries, _, warning = entries_here(name, TUNED, spec, machine, on_gpu=True)
    winners: Winners = {}
    for entry in sorted(entries.values(), key=lambda entry: -entry.time_us):
        problem = entry.case.columns
        is_usable = entry.sol_type == "triton" or entry.solution == ("torch", ONLY_SOLUTION)
        if is_usable and problem["b"] == 1 and problem["layout"] in (BEST_LAYOUT, "nt"):
            key = layer_key(*(problem[column] for column in ("m", "n", "k", "precision", "epilogue")))
            winners[key] = entry.sol_id if entry.sol_type == "triton" else None
    return winners, warning
