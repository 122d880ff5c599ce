"""The output of OpenVINO's `benchmark_app`, in Python or C++, with or without the layers of `-pc`."""

import re

from compare.files.value_types import is_duration, is_time
from compare.graphs.operator_categories import category_of_layer
from compare.logs.kernel_sums import add_up
from compare.logs.logged import MS_PER, NUMBER, LoggedRun, model_name
from compare.records import Kernel

SIGNATURES = ("/11] ", "layerType: ", "[ INFO ] Latency:")

_TOOL = "benchmark_app"
_COMMAND = re.compile(r"benchmark_app(?:\.exe|\.py)?['\"]? +(-[^|>&]*)")
_LAYER = re.compile(
    rf"EXECUTED\s++layerType: (\S+)\s++execType: (\S*)\s++realTime \(ms\): ({NUMBER})\s++cpuTime"
)
# With -latency_percentile, that percentile takes the median's line.
_LATENCY = re.compile(rf"\b(Median|Average|Latency):\s++({NUMBER}) ?(ms|us)\b")
_BEFORE_LATENCY = re.compile(r"Count: +\d+ iterations|\] Latency:\s*$")
_INPUT = re.compile(r"INFO \] +(\S+) \(node: [^)]*\) : \w+ / \S+ / [\[{]([^\]}]*)")
_PRECISION = re.compile(r"INFERENCE_PRECISION_HINT: (?:<Type: ')?(b)?f(?:loat)?(16|32)\b")
_FACTS = {
    "device": re.compile(r"Execution Devices:[ \[']*+([^\]]*[^\]\s'])"),
    "concurrency": re.compile(r"Start inference (?:synchronously|asynchronously, (\d+) inference requests)"),
}


class BenchmarkAppLog:
    """A `LineParser`. Layers are grouped by type and implementation, since their names are printed cut short."""

    def __init__(self) -> None:
        self.runs: list[LoggedRun] = []
        self._command = ""
        self._reset()

    def _reset(self) -> None:
        self._run = LoggedRun(_TOOL)
        self._layers: list[Kernel] = []  # of a table that has not ended yet
        self._tables = 0  # one for each inference request
        self._inputs: dict[str, str] | None = None  # set while they are being listed
        self._started = self._in_latency = False
        self._error = ""

    def feed(self, lines: list[str]) -> None:
        for line in lines:
            if "layerType: " in line:
                if (layer := _LAYER.search(line)) and is_duration(time_ms := float(layer[3])):
                    name = f"{layer[1]} {layer[2]}".strip()
                    self._layers.append(Kernel(name, category_of_layer(layer[1]), "openvino", 1, time_ms))
            elif "Total time:" in line and self._layers:
                self._run.kernels = add_up([*self._run.kernels, *self._layers])
                self._layers, self._tables = [], self._tables + 1
            elif "benchmark_app" in line and (command := _COMMAND.search(line)):
                self.finish()
                self._command = re.sub(r" +\d$", "", command[1].strip())
            elif "[Step 1/11] Pars" in line:
                self.finish()
                self._started = True
            elif _BEFORE_LATENCY.search(line):
                self._in_latency = True
            elif self._in_latency and (latency := _LATENCY.search(line)):
                self._timed(float(latency[2]) * MS_PER[latency[3]], is_mean=latency[1] == "Average")
            else:
                self._context(line)

    def _context(self, line: str) -> None:
        if "Model inputs:" in line:  # they are listed again once reshaped
            self._inputs = self._run.facts["inputs"] = {}
        elif "Model outputs:" in line:
            self._inputs = None
        elif self._inputs is not None and (listed := _INPUT.search(line)):
            self._inputs[listed[1]] = listed[2].replace(",", "x")
        elif batch := re.search(r"Model batch size: (\d{1,18})\b", line):
            self._run.problem["batch"] = int(batch[1])
        elif hint := _PRECISION.search(line):
            self._run.problem["precision"] = "bf16" if hint[1] else f"fp{hint[2]}"
        elif "[ ERROR ]" in line:
            self._error = self._error or line.partition("[ ERROR ]")[2].strip()[:300]
        for fact, pattern in _FACTS.items():
            if found := pattern.search(line):
                self._run.facts[fact] = (found[1] or "1").replace("'", "")

    def _timed(self, time_ms: float, is_mean: bool) -> None:
        self._started = True
        if is_time(time_ms):
            self._run.total_ms = time_ms
            self._run.notes += ["its time is a mean, as the log has no median"] * is_mean
        else:
            self._error = f"it reported a latency of {time_ms} ms"
        self.finish()

    def finish(self) -> None:
        run = self._run
        run.kernels = add_up(run.kernels or self._layers, share=1 / (self._tables or 1))
        if run.total_ms is None and run.kernels:
            run.notes.append("the log is cut off before its latency, and may lack layers too")
        elif run.total_ms is None:
            run.status, run.notes = "failed", [self._error or "it ends before any time is reported"]
        if self._started or run.kernels:
            run.identity = self._command
            if model := re.search(r"(?:^| )(?:-m|--path_to_model)[ =]+['\"]?([^\s'\"]+)", self._command):
                run.problem = {"model": model_name(model[1]), **run.problem}
            if sizes := re.search(r"-data_shape[ =]+(\S+)", self._command):
                run.facts.setdefault("inputs", {})["data"] = sizes[1].strip("'\"")
            self.runs.append(run)
        self._reset()
