"""TensorRT's `trtexec`: its printed log, with or without `--dumpProfile`."""

import re

from compare.files.value_types import is_time
from compare.logs.kernel_names import NameRules, category_by
from compare.logs.logged import NUMBER, LoggedRun, model_name
from compare.records import Kernel

SIGNATURES = ("TensorRT.trtexec", "GPU Compute Time: min", "Avg.", "] GPU Compute")

TOOL = "trtexec"
_PREFIX = re.compile(r"^.*?\[I\] ")
_BANNER = re.compile(r"&&&& (RUNNING|FAILED) TensorRT\.trtexec(?: \[TensorRT v(\d+)\])?[^#]*# *\S+ *(.*)")
_COMPUTE_TIME = re.compile(rf"GPU Compute Time: min = .* median = ({NUMBER}) ms")
_OLD_MEDIAN = re.compile(rf"median: ({NUMBER}) ms")  # before version 8, under the heading GPU Compute
_SIZES = r"(?P<sizes>\d+(?:x\d+)*)"
# In the order of a log, from what was asked for to what ran.
_INPUTS = [
    re.compile(pattern)
    for pattern in (
        rf"Input inference shape ?: (?P<name>\S+)={_SIZES}",
        rf"required for input: (?P<name>\S+), but no shapes .* shape to: {_SIZES}",
        rf"input with dynamic shape: (?P<name>\S+?) ?Automatically setting shape to: {_SIZES}",
        rf"[Ii]nput binding for (?P<name>\S+) with dimensions {_SIZES}",
    )
]
_ASKED_INPUT = re.compile(rf"(?:^|,)['\"]*(?P<name>[^,'\"]+)['\"]*:{_SIZES}")
_MODEL = re.compile(r"--(?:onnx|loadEngine)=(\S+)")
_PRECISION = re.compile(r"--(int8|fp8|bf16|fp16)\b")
# Columns: all iterations' time, the average, the median (from 8.4) and the share. From 8.6 the name is last.
_FIGURES = r"\d+\.\d+\s+(?P<average>\d{1,12}\.\d+)\s+(?:\d+\.\d+\s+)?\d+\.\d"
_NAME_LAST = re.compile(rf"(?:^|\s){_FIGURES}\s+(?P<name>\S(?:.*\S)?)")
_NAME_FIRST = re.compile(rf"^\s*+(?P<name>\S.*?)(?<=\S)\s++{_FIGURES}\s*$")
# A layer is named after the graph's nodes, so this is a guess; the first match wins.
_CATEGORIES: NameRules = (
    ("memory", r"reformat"),
    ("other", r"^\{"),  # a whole subgraph, compiled as one
    ("attention", r"mha|attention_?plugin"),
    ("convolution", r"conv(?!ert)"),
    ("gemm", r"matmul|gemm|(^|[_/ ])fc"),
    ("norm", r"norm"),
    ("softmax", r"softmax"),
    ("quantize", r"quantize"),
    ("pointwise", r"^pwn\("),
    ("memory", r"copy|transpose|shuffle|concat|gather|scatter|slice"),
)


def layer_kernel(name: str, average_ms: float) -> Kernel:
    return Kernel(name, category_by(_CATEGORIES, name.lower()), "tensorrt", 1, average_ms)


class TrtexecLog:
    """A `LineParser`. The total is the median GPU compute time; a profile's `Total` only adds up its layers."""

    def __init__(self) -> None:
        self.runs = [LoggedRun(TOOL)]
        self._row: re.Pattern[str] | None = None  # set while inside a profile's table
        self._in_compute = False  # under the heading GPU Compute
        self._error = ""

    def feed(self, lines: list[str]) -> None:
        for line in lines:
            run = self.runs[-1]
            if self._row and (row := self._row.search(_PREFIX.sub("", line))):
                if row["name"] == "Total":
                    self._row = None
                else:
                    run.kernels.append(layer_kernel(row["name"], float(row["average"])))
            elif "Avg." in line and "Layer" in line:
                self._next_run(bool(run.kernels))
                self._row = _NAME_LAST if line.rstrip().endswith("Layer") else _NAME_FIRST
            elif line.rstrip().endswith("GPU Compute"):
                self._in_compute = True
            elif "median" in line and (
                total := (_OLD_MEDIAN if self._in_compute else _COMPUTE_TIME).search(line)
            ):
                self._in_compute = False
                if is_time(float(total[1])):
                    self._next_run(run.total_ms is not None).total_ms = float(total[1])
            elif "nput" in line and (sized := next(filter(None, (p.search(line) for p in _INPUTS)), None)):
                run = self._next_run(run.total_ms is not None)
                run.facts.setdefault("inputs", {})[sized["name"]] = sized["sizes"]
            elif "&&&&" in line and (banner := _BANNER.search(line)):
                self._banner(*banner.groups())
            elif "Selected Device: " in line:
                run.facts["device"] = line.partition("Selected Device: ")[2].strip()
            elif "[E] " in line:
                self._error = self._error or line.partition("[E] ")[2].strip()

    def finish(self) -> None:
        self._next_run(True)
        self.runs.pop()

    def _next_run(self, is_over: bool) -> LoggedRun:
        run = self.runs[-1]
        if not is_over:
            return run
        if self._row:
            run.notes.append("the profile is cut off before its `Total` row, so layers are missing")
        if run.status == "ok" and not run.kernels and run.total_ms is None:
            run.status, run.notes = "failed", [self._error or "it ends before any time is reported"]
        self._row, self._error, self._in_compute = None, "", False
        if not (run.kernels or run.total_ms or run.identity):
            self.runs.pop()
        self.runs.append(LoggedRun(TOOL))
        return self.runs[-1]

    def _banner(self, event: str, version: str | None, arguments: str) -> None:
        run = self._next_run(event == "RUNNING")
        run.identity = arguments
        if event == "FAILED":
            run.status, run.notes = "failed", [f"trtexec failed: {self._error or 'it gave no reason'}"]
        if version:
            run.facts["versions"] = {"tensorrt": version}
        if model := _MODEL.search(arguments):
            run.problem["model"] = model_name(model[1])
        if event == "RUNNING":
            streams = re.search(r"--(?:streams|infStreams)=(\d+)", arguments)
            run.facts["concurrency"] = streams[1] if streams else "1"
            if asked := re.search(r"--shapes=(\S+)", arguments) or re.search(r"--optShapes=(\S+)", arguments):
                run.facts["inputs"] = dict(_ASKED_INPUT.findall(asked[1]))
        if batch := re.search(r"--batch=(\d{1,18})\b", arguments):
            run.problem["batch"] = int(batch[1])
        if precisions := _PRECISION.findall(arguments):
            run.problem["precision"] = "+".join(sorted(precisions))
