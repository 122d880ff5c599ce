"""The output of `ckProfiler`, and of Composable Kernel's example programs."""

import re

from compare.files.value_types import is_time
from compare.logs.logged import NUMBER, LoggedRun, sizes_in
from compare.records import Cell, Kernel

SIGNATURES = (" TFlops, ", "does not support this problem", "ckProfiler ")

_TIME = re.compile(rf"(?<!\d)({NUMBER}) ms, {NUMBER} TFlops, {NUMBER} GB/s(?:, (.*\S))?")
_COMMAND = re.compile(r"(?:ckProfiler|\bexample_\w+) .*\S")
_TENSOR = re.compile(r"\b([abce])((?:_[gmnk]){2,3}): dim \d, lengths \{([\d, ]+)\}")
_BEST_SIZE = re.compile(r"\b(M|N|K|BatchCount) = (\d+)")
_DATA_TYPE = re.compile(r"datatype = (\w+)")
_LAYOUT = re.compile(r"[AB]Layout = +(Row|Col)")
_WRONG = re.compile(r"Incorrect results|max err: ")
_PRECISIONS = {"f16": "fp16", "f32": "fp32", "f8": "fp8"}


class CkProfilerLog:
    """A `LineParser`. A run's time is its `Best Perf` line; an example program has one `Perf` line instead."""

    def __init__(self) -> None:
        self.runs: list[LoggedRun] = []
        self._reset()

    def _reset(self) -> None:
        self._command = ""
        self._sizes: dict[str, int] = {}
        self._instances: list[tuple[float, str]] = []
        self._searching = False  # it tries many instances, so a best line must follow
        self._wrong = False

    def feed(self, lines: list[str]) -> None:
        for line in lines:
            if " TFlops" in line and (timed := _TIME.search(line)):
                if "Best Perf" in line:
                    self._best(line, float(timed[1]), timed[2] or "")
                else:
                    self._instances.append((float(timed[1]), timed[2] or ""))
            elif "lengths" in line and (tensor := _TENSOR.search(line)):
                if tensor[1] == "a" and (self._instances or self._searching):
                    self._end_without_best()
                axes = tensor[2].replace("g", "b").split("_")[1:]
                self._sizes.update(zip(axes, sizes_in(tensor[3]), strict=False))
            elif "does not support this problem" in line or line.rstrip().endswith(" instances"):
                self._searching = True
            elif ("ckProfiler" in line or "example_" in line) and (command := _COMMAND.search(line)):
                self._end_without_best()
                self._command = command[0]
            elif "rr" in line and _WRONG.search(line):
                self._wrong = True

    def finish(self) -> None:
        self._end_without_best()

    def _best(self, line: str, time_ms: float, instance: str) -> None:
        self._sizes.update((name[0].lower(), sizes_in(size)[0]) for name, size in _BEST_SIZE.findall(line))
        data_type = _DATA_TYPE.search(line)
        run = self._add("ckProfiler", time_ms, instance)
        run.variant = "".join(layout[0] for layout in _LAYOUT.findall(line))
        if data_type:
            run.problem["precision"] = _PRECISIONS.get(data_type[1], data_type[1])
            run.identity = run.identity or data_type[1]

    def _end_without_best(self) -> None:
        times = [instance for instance in self._instances if is_time(instance[0])]
        if not times:
            if self._searching or self._instances:
                self._add("ckProfiler", 0.0, "")
        elif self._searching or "ckProfiler" in self._command or len({name for _, name in times}) > 1:
            run = self._add("ckProfiler", *min(times))
            run.total_ms = None
            run.notes.append("the log is cut off before `Best Perf`; the kernel is the fastest up to there")
        else:
            command, sizes, wrong = self._command, self._sizes, self._wrong
            for time_ms, instance in times:
                self._command, self._sizes, self._wrong = command, sizes, wrong
                self._add("CK example", time_ms, instance)
        self._reset()

    def _add(self, tool: str, time_ms: float, instance: str) -> LoggedRun:
        sizes = {"b": 1, **self._sizes} if self._sizes else {}
        problem: dict[str, Cell] = {name: sizes[name] for name in "bmnk" if name in sizes}
        run = LoggedRun(tool, problem=problem, identity=self._command, facts={"layout": "row-major"})
        if not is_time(time_ms):
            run.status, run.notes = "failed", ["no CK instance ran this problem, or timing was switched off"]
        else:
            shape = "x".join(str(sizes[name]) for name in "mnk" if name in sizes)
            run.total_ms, run.kernels = time_ms, [Kernel("gemm", "gemm", "ck", 1, time_ms, shape=shape)]
            if instance:
                run.facts["kernel"] = instance
            if self._wrong:
                run.status = "wrong"
                run.notes = ["an instance failed CK's own check, and the log does not rule out the winner"]
        self.runs.append(run)
        self._reset()
        return run
