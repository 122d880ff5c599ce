"""What a tuned file says about a model's linear layers, for `-b torch:triton,tuned=FILE`."""

from compare.backends.torch.worker.config import layer_key
from compare.devices.machine import Machine
from compare.measure.spec import Spec
from compare.ops.gemm.problem import BEST_LAYOUT
from compare.ops.gemm.shapes import TUNED
from compare.ops.tuned.backend import entries_here


def linear_rows(name: str, spec: Spec, machine: Machine) -> tuple[list[tuple[str, str, str]], str]:
    """Each a layer's key, a back end and its solution, the fastest last; and a warning about unread rows."""
    entries, _, warning = entries_here(name, TUNED, spec, machine, on_gpu=True)
    rows = []
    for entry in sorted(entries.values(), key=lambda entry: -entry.time_us):
        problem = entry.case.columns
        if problem["b"] == 1 and problem["layout"] in (BEST_LAYOUT, "nt"):
            key = layer_key(*(problem[column] for column in ("m", "n", "k", "precision", "epilogue")))
            rows.append((key, *entry.solution))
    return rows, warning
