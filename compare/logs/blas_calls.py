"""The GEMMs that a program called, as rocBLAS, hipBLASLt and PyTorch's TunableOp log them: one on a line."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple


class Call(NamedTuple):
    """In the log's own words, and column-major. A size that it lacks is empty."""

    function: str
    transposes: str  # of A and B, such as "tn"
    sizes: tuple[str, ...]  # batch, m, n, k
    data_type: str
    bias: bool = False
    activation: str = "none"


class LoggedCall(NamedTuple):
    line: int  # the first that has it
    call: Call
    times: int | None  # None where the log lists each shape once


_Found = tuple[str, Call, int | None]  # with its library and count

_COUNTED = re.compile(r"\s*(\d{1,18}) +(?:\S*/)?(?:roc|hip)blas")  # by `sort | uniq -c`
_COMMAND = re.compile(r"(rocblas|hipblaslt)-bench(?:\.exe)? +(-.*)")
_OPTION = re.compile(r"(?<!\S)--?([A-Za-z]\w*)(?:[ =]+(?!-[-A-Za-z])(\S+))?")
_PROFILE = re.compile(r"\{ *\"?(rocblas_)?function\"?: ")
_PAIR = re.compile(r"\b(\w++)[\"']?: *[\"']*([\w.-]+)")
_TRACE = re.compile(r"\brocblas_([hsdcz]?gemm\w*),([NTC],[NTC],.*)")
_TUNABLE = re.compile(
    r"\b([A-Za-z]{0,20}Gemm[A-Za-z]{0,20})TunableOp_(\w{1,100})_[NT]{2}\W+([nt]{2})_(\d+)_(\d+)_(\d+)(?:_B_(\d+))?(\w*)",
    re.IGNORECASE,
)
_TUNABLE_ROW = re.compile(r"\W{0,3}[A-Za-z]{0,20}Gemm[A-Za-z]{0,20}TunableOp_", re.IGNORECASE)
_TUNABLE_SIZES = re.compile(r"([^,;\t ]{1,200})[,;\t]\"?[nt]{2}_\d+_\d+_\d")
_TYPED_FUNCTION = re.compile(r"([hsdcz])gemm")
_DEFAULT_TYPES = {"rocblas": "f32_r", "hipblaslt": "f16_r"}  # of the bench programs


def _call(library: str, values: Mapping[str, str]) -> Call:
    def value(*names: str, default: str = "") -> str:
        return next((values[name] for name in names if name in values), default)

    function = value("rocblas_function", "function", "f", default="gemm").removeprefix("rocblas_")
    typed = _TYPED_FUNCTION.match(function)
    is_batched = library == "hipblaslt" or "batched" in function
    return Call(
        "grouped_" * (value("grouped_gemm", default="0") not in ("0", "false")) + function,
        "".join(value(f"trans{side}", f"transpose{side}", default="n") for side in "ab").lower(),
        (value("batch_count", default="1") if is_batched else "1", *(value(n, f"size{n}") for n in "mnk")),
        typed[1] if typed else value("a_type", "precision", "r", default=_DEFAULT_TYPES[library]),
        value("bias_vector", default="0").lower() not in ("0", "false"),
        value("activation_type", default="none"),
    )


def _times_logged(line: str) -> int:
    return int(counted[1]) if (counted := _COUNTED.match(line)) else 1


def _from_profile(line: str) -> _Found | None:
    """ROCBLAS_LAYER=4, HIPBLASLT_LOG_MASK=64."""
    if "function" not in line or not (start := _PROFILE.search(line)):
        return None
    values = {name.lower(): value for name, value in _PAIR.findall(line)}
    library, count = "rocblas" if start[1] else "hipblaslt", values.get("call_count", "")
    return library, _call(library, values), int(count) if re.fullmatch(r"\d{1,18}", count) else None


def _from_command(line: str) -> _Found | None:
    """ROCBLAS_LAYER=2, HIPBLASLT_LOG_MASK=32."""
    if "-bench" not in line or not (command := _COMMAND.search(line)):
        return None
    values = {name.lower(): value.strip("\"',;") for name, value in _OPTION.findall(command[2])}
    return command[1], _call(command[1], values), _times_logged(line)


def _from_trace(line: str) -> _Found | None:
    """ROCBLAS_LAYER=1: the arguments, in order."""
    if "rocblas_" not in line or not (trace := _TRACE.search(line)):
        return None
    cells = trace[2].strip().split(",")
    values = dict(zip(("transa", "transb", "m", "n", "k"), cells, strict=False), function=trace[1])
    types = [at for at, cell in enumerate(cells) if re.fullmatch(r"\w{2,10}_[rc]", cell)]
    if types:
        values["a_type"] = cells[types[0]]
    if "batched" in trace[1]:  # the last number before the compute type, or else of all
        values["batch_count"] = next(filter(str.isdigit, reversed(cells[: max(types, default=None)])), "")
    return "rocblas", _call("rocblas", values), _times_logged(line)


def _from_tunable_op(line: str) -> _Found | None:
    if "unable" not in line.lower() or not (row := _TUNABLE.search(line)):
        # A damaged row is passed on with what it lacks, to be reported.
        if named := _TUNABLE_SIZES.match(line):
            return "torch", Call(named[1], "", ("",) * 4, ""), None
        return ("torch", Call("gemm", "", ("",) * 4, ""), None) if _TUNABLE_ROW.match(line) else None
    operation, types, transposes, m, n, k, batch, rest = row.groups()
    bias = "bias" in operation.lower() or ("_bias_" in rest and "_bias_None" not in rest)
    first_type = re.split(r"_(?=[A-Z])", types)[0]
    return "torch", Call("gemm", transposes.lower(), (batch or "1", m, n, k), first_type, bias), None


# A library can log each call in several forms at once. The first of them that a file has is the one read.
_FORMS: tuple[Callable[[str], _Found | None], ...] = (
    _from_tunable_op,
    _from_profile,
    _from_command,
    _from_trace,
)


def read_calls(lines: Iterable[str]) -> tuple[list[LoggedCall], int]:
    """The different calls in order, and the last line that has any."""
    first_lines: dict[tuple[str, int, Call], int] = {}
    counts: Counter[tuple[str, int, Call]] = Counter()
    seen: dict[str, tuple[int, _Found]] = {}  # most lines repeat
    last = 0
    for number, line in enumerate(lines, 1):
        if not (known := seen.get(line)):
            known = next(((form, found) for form, read in enumerate(_FORMS) if (found := read(line))), None)
        if known:
            form, (library, call, count) = seen[line] = known
            first_lines.setdefault((library, form, call), number)
            counts[library, form, call] += count or 0
            last = number
    read = {library: form for library, form, _ in sorted(first_lines, key=lambda key: -key[1])}
    return [
        LoggedCall(line, key[2], counts[key] or None)
        for key, line in first_lines.items()
        if read[key[0]] == key[1]
    ], last
