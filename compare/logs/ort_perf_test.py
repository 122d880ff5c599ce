"""The output of `onnxruntime_perf_test`."""

import re

from compare.files.value_types import is_time
from compare.logs.logged import MS_PER, NUMBER, LoggedRun, model_name

SIGNATURES = ("Average inference time cost", "Session creation time cost", "P50 Latency")

_TOOL = "onnxruntime_perf_test"
_COMMAND = re.compile(r"onnxruntime_perf_test(?:\.exe)?['\"]? +([^|>&]*\.(?:onnx|ort)\b[^>&]*)")
_MEAN = re.compile(rf"Average inference time cost(?: total)?: ?({NUMBER}) ?(ms)\b")
_MEDIAN = re.compile(rf"P50 Latency(?: is|:) ?({NUMBER}) ?(s)")
_NO_PROVIDER = re.compile(r"Failed to create (\w+)ExecutionProvider")
_TARGETS = dict.fromkeys(("cpu", "dnnl", "xnnpack", "acl", "armnn"), "cpu")
_TARGETS |= dict.fromkeys(("cuda", "tensorrt", "nvtensorrtrtx", "rocm", "migraphx", "dml", "webgpu"), "gpu")
_IS_MEAN = "its time is a mean; -s adds the median"


class OrtPerfTestLog:
    """A `LineParser`. The time is the median where it is printed, and otherwise the mean."""

    def __init__(self) -> None:
        self.runs: list[LoggedRun] = []
        self._command = self._lost_provider = self._error = ""
        self._started = False  # and has no time yet

    def feed(self, lines: list[str]) -> None:
        for line in lines:
            if "_perf_test" in line and (command := _COMMAND.search(line)):
                self.finish()
                self._command, self._started = re.sub(r" +\d$", "", command[1].strip()), True
            elif "Session creation time cost" in line:
                self._started = True
            elif mean := _MEAN.search(line):
                self._add(mean).notes.append(_IS_MEAN)
            elif median := _MEDIAN.search(line):
                if not self._started and self.runs and self.runs[-1].notes == [_IS_MEAN]:
                    mean_run = self.runs.pop()
                    self._add(median).facts = mean_run.facts
                else:
                    self._add(median)
            elif lost := _NO_PROVIDER.search(line):
                self._lost_provider = lost[1]
            elif "Run failed:" in line:
                self._error, self._started = line[line.index("Run failed:") :].strip()[:300], True
                self.finish()

    def finish(self) -> None:
        if self._started:
            reason = self._error or "it ends before any time is reported"
            self.runs.append(LoggedRun(_TOOL, identity=self._command, status="failed", notes=[reason]))
        self._started, self._error = False, ""

    def _add(self, time: re.Match[str]) -> LoggedRun:
        run = LoggedRun(_TOOL, float(time[1]) * MS_PER[time[2]], identity=self._command)
        if not is_time(run.total_ms or 0):
            run.total_ms, run.status, run.notes = None, "failed", [f"it reported {time[1][:40]} {time[2]}"]
        if self._command:
            words = f" {self._command} "
            provider, callers = re.search(r" -e +(\w+)", words), re.search(r" -c +(\d+)", words)
            model = re.search(r"[^\s'\"]{1,500}\.(?:onnx|ort)\b", words)
            run.problem = {"model": model_name(model[0])} if model else {}
            run.variant = run.facts["backend"] = provider[1].lower() if provider else "cpu"
            if target := _TARGETS.get(run.variant):
                run.facts["target"] = target
            run.facts["concurrency"] = callers[1] if callers else "1"
            run.facts["inputs"] = dict(re.findall(r" -[fF] +['\"]?([^\s:]+):(\d+)", words))
        if self._lost_provider:
            run.facts["fell_back"] = {f"all that was meant for {self._lost_provider}": 1.0}
        self.runs.append(run)
        self._started, self._lost_provider = False, ""
        return run
