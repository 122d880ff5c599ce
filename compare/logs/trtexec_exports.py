"""The JSON files of TensorRT's `trtexec`: `--exportProfile` and `--exportTimes`."""

from statistics import median

from compare.files.json_items import JsonItems
from compare.files.value_types import Duration, type_check
from compare.logs.logged import LoggedRun
from compare.logs.trtexec import TOOL, layer_kernel

_check_times = type_check({"computeMs": Duration})


def read_layers(items: JsonItems) -> list[LoggedRun]:
    layers = [layer_kernel(item["name"], float(item["averageMs"])) for item in items if "name" in item]
    notes = [] if items.complete else ["the profile is cut off, so layers are missing"]
    return [LoggedRun(TOOL, kernels=layers, notes=notes)]


def read_times(items: JsonItems) -> list[LoggedRun]:
    """Its inferences shared a process, so they are one run."""
    times_ms = [item["computeMs"] for item in items if _check_times(item)]
    if not times_ms:
        return [LoggedRun(TOOL, status="failed", notes=["it is cut off before its first inference ends"])]
    notes = [f"its time is the median of {len(times_ms):,} inferences in one process"]
    notes += [] if items.complete else ["the file is cut off; its whole inferences were read"]
    return [LoggedRun(TOOL, float(median(times_ms)), notes=notes)]
