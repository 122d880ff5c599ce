"""One side's profiles as a table: a row for each profiled round, a column for each place in the graph."""

from dataclasses import dataclass, field, replace

import numpy as np

from compare.records import Kernel, Measurement

_STALL = 2.0  # times the median
_ROUNDS_TO_TELL_A_STALL = 5


@dataclass
class Places:
    kernels: list[Kernel] = field(default_factory=list)  # with their mean times and calls
    times_ms: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))
    rounds: list[tuple[int, int]] = field(default_factory=list)  # each row's process and index


def places_of(measurement: Measurement, cap_stalls: bool = False) -> Places:
    """With `cap_stalls`, no kernel counts for more than twice its median round.

    When the system takes a core away, the whole wait is charged to the kernel that was running. The timed
    rounds shed such calls by taking medians; uncapped, one of them could head the table.
    """
    profiles = measurement.profiles
    columns: dict[tuple[str, str, str, str, tuple[str, ...]], int] = {}
    kernels: list[Kernel] = []
    rows, cells, times = [], [], []
    for row, profile in enumerate(profiles):
        for kernel in profile.kernels:
            key = kernel.name, kernel.category, kernel.provider, kernel.shape, tuple(kernel.nodes)
            column = columns.setdefault(key, len(kernels))
            if column == len(kernels):
                kernels.append(replace(kernel, calls=0.0))
            calls = kernels[column].calls
            kernels[column].calls = None if calls is None or kernel.calls is None else calls + kernel.calls
            rows.append(row)
            cells.append(column)
            times.append(kernel.time_ms)
    table = np.zeros((len(profiles), len(kernels)))
    np.add.at(table, (np.array(rows, dtype=int), np.array(cells, dtype=int)), times)
    if cap_stalls and len(profiles) >= _ROUNDS_TO_TELL_A_STALL:
        medians = np.median(table, axis=0)
        table = np.minimum(table, np.where(medians > 0, _STALL * medians, np.inf))
    for kernel, total_ms in zip(kernels, table.sum(axis=0).tolist(), strict=True):
        kernel.time_ms = total_ms / len(profiles)
        kernel.calls = None if kernel.calls is None else kernel.calls / len(profiles)
    return Places(kernels, table, [(profile.process, profile.index) for profile in profiles])
