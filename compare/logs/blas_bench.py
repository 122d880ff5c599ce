"""The output of `rocblas-bench` and `hipblaslt-bench`: a header of names, then a line of values."""

import math
import re

from compare.files.value_types import MOST_COUNTED, is_time
from compare.logs.logged import GFX_ARCH, NUMBER, LoggedRun
from compare.records import Cell, Kernel

SIGNATURES = ("-Gflops", "hipblaslt-bench", "rocblas-bench", "hipBLASLt version")

_HEADER = re.compile(r"(?:\w[\w/-]*\s*,\s*)+(rocblas|hipblaslt)-Gflops.*")
_LONGEST_HEADER = 2000  # the search takes the square of its length
_LATER_SOLUTION = re.compile(r"\[[1-9]\d*\]:?$")
_COMMAND = re.compile(r"(rocblas|hipblaslt)-bench(?:\.exe)? +(-.*\S)")
_VARIABLE = re.compile(r"\b[A-Z][A-Z0-9_]+=\S*")
_COMMAND_TYPE = re.compile(r"(?:--a_type|--precision|-r)[ =](\w+)")
_ROTATING = re.compile(r"--rotating[ =]+(\d{1,18})|Rotating buffer (\d{1,18}) MiB")
_FLUSHING = re.compile(r"--flush_(?:batch_count[ =]+(?![01]\b)|memory_size[ =]+(?!0\b))\d+")
_DEVICE = re.compile(r"Device ID \d+ : (.*\S)")
_VERSION = re.compile(r"(rocBLAS|hipBLASLt) version: (\S+)")
_KERNEL = re.compile(r"--kernel name:\s*(\S+)")
_FAILURE = re.compile(
    r"error: .*\S|rocBLAS error.*\S|(?:rocblas_status|HIPBLAS_STATUS)_(?!success|SUCCESS)\w+"
)
PRECISIONS = {
    "f16_r": "fp16", "fp16_r": "fp16", "h": "fp16", "bf16_r": "bf16", "f32_r": "fp32", "fp32_r": "fp32",
    "s": "fp32", "f64_r": "fp64", "d": "fp64", "i8_r": "int8", "f8_r": "fp8", "f8_fnuz_r": "fp8",
}  # fmt: skip
# The columns that say what was asked for. The rest are results, which differ between repeats.
_SETTING = re.compile(r"function|alpha|beta|ld.|stride_.|\w+_type|scale.|bias_vector|grouped_gemm|splitk|wgm")


def _lost_digits(time_ms: float, sizes: dict[str, int], gflops: str) -> bool:
    """The time ends its line, so a cut leaves a number ten or more times too small. The rate gives it away."""
    if len(sizes) < 4 or not re.fullmatch(NUMBER, gflops):
        return False
    return 5 * time_ms * float(gflops) * 1e6 < 2 * math.prod(sizes.values()) and float(gflops) > 0


class BlasBenchLog:
    """A `LineParser`. Sizes are as the tools print them, which is column-major."""

    def __init__(self) -> None:
        self.runs: list[LoggedRun] = []
        self._library = "rocblas"
        self._names: list[str] = []  # of a header whose values are still to come
        self._command = ""
        self._rotating_mb = ""  # as announced for the values to come
        self._facts: dict[str, object] = {}
        self._is_alternative = False  # the values to come are another solution to the last run's problem
        self._is_winner = False
        self._last: LoggedRun | None = None

    def feed(self, lines: list[str]) -> None:
        for line in lines:
            if "-Gflops" in line and (header := _HEADER.search(line, len(line) - _LONGEST_HEADER)):
                self._library = header[1]
                self._names = [name.strip().lower() for name in header[0].split(",")]
                self._is_alternative = bool(_LATER_SOLUTION.search(line[: header.start()]))
            elif self._names and line.count(",") >= len(self._names) - 1:
                self._add(line)
            elif line.strip():
                self._context(line)

    def finish(self) -> None:
        if self._names:
            self._fail("the log is cut off between a header and the end of its values")

    def _fail(self, reason: str) -> None:
        run = LoggedRun(f"{self._library}-bench", identity=self._command, status="failed", notes=[reason])
        self.runs.append(run)
        self._names = []

    def _context(self, line: str) -> None:
        if "Winner:" in line:
            self._is_winner = True
        elif "-bench" in line and (command := _COMMAND.search(line)):
            self._library, self._rotating_mb = command[1], ""
            self._command = " ".join([*_VARIABLE.findall(line[: command.start()]), command[2]])
        elif "Device ID" in line and (device := _DEVICE.search(line)):
            arch = GFX_ARCH.search(line)
            self._facts.setdefault("device", arch[0] if arch else device[1])
            # One arch has GPUs of several sizes. Some drivers call them all Radeon Graphics.
            if (
                arch
                and (product := line[device.start(1) : arch.start()].strip())
                and "Graphics" not in product
            ):
                self._facts.setdefault("product", product)
        elif "Rotating buffer" in line and (rotating := _ROTATING.search(line)):
            self._rotating_mb = rotating[2]
        elif "version" in line and (version := _VERSION.search(line)):
            self._library, self._rotating_mb = version[1].lower(), ""
            self._facts["versions"] = {self._library: version[2]}
        elif "--kernel" in line and (kernel := _KERNEL.search(line)) and self._last:
            self._last.facts["kernel"] = kernel[1]
        elif ("error" in line or "tatus_" in line or "STATUS_" in line) and (
            failure := _FAILURE.search(line)
        ):
            self._fail(f"{self._library}-bench said: {failure[0]}")

    def _add(self, line: str) -> None:
        cells = [cell.strip() for cell in line.split(",")[-len(self._names) :]]
        cells[0] = re.split(r"[\s:]", cells[0])[-1]  # drops a log prefix
        values = dict(zip(self._names, cells, strict=True))
        try:
            time_ms = float(values["us"]) / 1000
            sizes = {"b": int(values.get("batch_count", 1))} | {
                n: int(values[n]) for n in "mnk" if n in values
            }
        except (KeyError, ValueError):
            return self._fail(f"no time and sizes can be read from {line.strip()!r}")
        if not all(0 <= size < MOST_COUNTED for size in sizes.values()):
            return self._fail(f"no sizes can be read from {line.strip()[:300]!r}")
        if not is_time(time_ms):
            return self._fail(f"{self._library}-bench reported {values['us']} us")
        gflops = next((cell for name, cell in values.items() if name.endswith("-gflops")), "")
        if _lost_digits(time_ms, sizes, gflops):
            return self._fail(
                f"the log is cut off inside its time: {values['us']} us does not fit its Gflops"
            )
        run = self._last = self._run(values, sizes, time_ms)
        if not (
            (self._is_alternative or self._is_winner) and self.runs and self.runs[-1].problem == run.problem
        ):
            self.runs.append(run)
        elif self._is_winner or time_ms < (self.runs[-1].total_ms or 0):
            self.runs[-1] = run
        self._names, self._is_winner = [], False
        return None

    def _cache(self, values: dict[str, str]) -> str:
        """Whether each call found its operands in the cache. Empty if the log does not show."""
        asked = _ROTATING.search(self._command)
        megabytes = values.get("rotating_buffer") or self._rotating_mb or (asked[1] if asked else "")
        if megabytes and megabytes != "0":
            return f"rotated {megabytes} MB"
        if _FLUSHING.search(self._command) or values.get("flush_batch_count", "1") not in ("0", "1"):
            return "rotated"
        return "warm" if megabytes or self._command or "flush_batch_count" in values else ""

    def _run(self, values: dict[str, str], sizes: dict[str, int], time_ms: float) -> LoggedRun:
        asked = _COMMAND_TYPE.search(self._command)
        # Without a_type, d_type is the only type that old hipblaslt-bench prints.
        data_type = values.get("a_type") or (asked[1] if asked else values.get("d_type", ""))
        problem: dict[str, Cell] = {**sizes}
        if data_type:
            problem["precision"] = PRECISIONS.get(data_type, data_type)
        shape = "x".join(str(sizes[name]) for name in "mnk" if name in sizes)
        settings = " ".join(f"{name}={value}" for name, value in values.items() if _SETTING.fullmatch(name))
        run = LoggedRun(
            f"{self._library}-bench",
            time_ms,
            [Kernel("gemm", "gemm", self._library, 1, time_ms, shape=shape)],
            problem,
            variant=values.get("transa", "") + values.get("transb", ""),
            # rocblas-bench prints no types, so equal sizes alone do not prove a repeat.
            identity=f"{self._command} {settings}" if self._command or data_type else "",
            facts={**self._facts, "layout": "column-major", "settings": settings},
        )
        if cache := self._cache(values):
            run.facts["cache"] = cache
        if "failed" in (values.get("atol"), values.get("rtol")):
            run.status, run.notes = "wrong", [f"{run.tool}'s own check of the result failed"]
        elif "atol" in values:
            run.checked = "self-checked"
        return run
