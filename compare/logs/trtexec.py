"""TensorRT's `trtexec`: its printed log, with or without `--dumpProfile`, and its `--exportProfile` file."""

import re
from pathlib import PureWindowsPath

from compare.files.json_items import JsonItems
from compare.files.value_types import is_time
from compare.logs.kernel_names import NameRules, category_by
from compare.logs.logged import NUMBER, LoggedRun
from compare.records import Kernel

SIGNATURES = ("TensorRT.trtexec", "GPU Compute Time: min", "Avg.")

_TOOL = "trtexec"
_PREFIX = re.compile(r"^.*?\[I\] ")
_BANNER = re.compile(r"&&&& (RUNNING|FAILED) TensorRT\.trtexec(?: \[TensorRT v(\d+)\])?[^#]*# *\S+ *(.*)")
_COMPUTE_TIME = re.compile(rf"GPU Compute Time: min = .* median = ({NUMBER}) ms")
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


def _layer(name: str, average_ms: float) -> Kernel:
    return Kernel(name, category_by(_CATEGORIES, name.lower()), "tensorrt", 1, average_ms)


def read_export(items: JsonItems) -> list[LoggedRun]:
    run = LoggedRun(
        _TOOL, kernels=[_layer(item["name"], float(item["averageMs"])) for item in items if "name" in item]
    )
    if not items.complete:
        run.notes.append("the profile is cut off, so layers are missing")
    return [run]


class TrtexecLog:
    """A `LineParser`. The total is the median GPU compute time; a profile's `Total` only adds up its layers."""

    def __init__(self) -> None:
        self.runs = [LoggedRun(_TOOL)]
        self._row: re.Pattern[str] | None = None  # set while inside a profile's table
        self._error = ""

    def feed(self, lines: list[str]) -> None:
        for line in lines:
            run = self.runs[-1]
            if self._row and (row := self._row.search(_PREFIX.sub("", line))):
                if row["name"] == "Total":
                    self._row = None
                else:
                    run.kernels.append(_layer(row["name"], float(row["average"])))
            elif "Avg." in line and "Layer" in line:
                self._next_run(bool(run.kernels))
                self._row = _NAME_LAST if line.rstrip().endswith("Layer") else _NAME_FIRST
            elif (
                "GPU Compute Time" in line
                and (total := _COMPUTE_TIME.search(line))
                and is_time(float(total[1]))
            ):
                self._next_run(run.total_ms is not None).total_ms = float(total[1])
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
        self._row, self._error = None, ""
        if not (run.kernels or run.total_ms or run.identity):
            self.runs.pop()
        self.runs.append(LoggedRun(_TOOL))
        return self.runs[-1]

    def _banner(self, event: str, version: str | None, arguments: str) -> None:
        run = self._next_run(event == "RUNNING")
        run.identity = arguments
        if event == "FAILED":
            run.status, run.notes = "failed", [f"trtexec failed: {self._error or 'it gave no reason'}"]
        if version:
            run.facts["versions"] = {"tensorrt": version}
        if model := _MODEL.search(arguments):
            run.problem["model"] = PureWindowsPath(model[1]).stem  # reads either kind of slash
        if precisions := _PRECISION.findall(arguments):
            run.problem["precision"] = "+".join(sorted(precisions))
