"""The tuned file: for each arch and problem, the solution that won and its time."""

import os
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock

from compare.errors import InputError
from compare.files.table import Aliases, MissingColumns, Row
from compare.files.value_types import is_time
from compare.files.whole import replacing
from compare.ops.tuned.table_text import TableText
from compare.records import Case

RESULT_COLUMNS = ("sol_type", "sol_id", "time_us")
ONLY_SOLUTION = "default"  # of a back end that offers no choice
_NO_RESULT = {"", "null", "none", "nan", "inf", "-1"}
_AS_A_FRACTION = re.compile(r"^(-?\d+)[.,]0$")  # pandas writes ids so once their column has a gap


@dataclass(frozen=True)
class Format:
    """The columns in which a tuned file states one op's problem."""

    op: str
    problem_columns: Sequence[str]
    required: Sequence[str]  # a table without these is of another kind
    case_of: Callable[[Row], Case]
    cells_of: Callable[[Case], Mapping[str, object]]  # may hold further columns, for what is unusual
    aliases: Aliases = field(default_factory=dict)

    @property
    def columns(self) -> list[str]:
        return ["arch", *self.problem_columns, *RESULT_COLUMNS]


@dataclass(frozen=True)
class Entry:
    arch: str  # empty in the older files, which do not say
    case: Case
    sol_type: str
    sol_id: str
    time_us: float
    cu_num: int | None = None  # an AMD GPU's compute units, which older files do not say

    @property
    def solution(self) -> tuple[str, str]:
        return self.sol_type, self.sol_id


class TunedFile:
    def __init__(self, path: str | Path, format_: Format) -> None:
        self.path = Path(os.path.expanduser(path))  # noqa: PTH111 (Path raises on an unknown user)
        self.format = format_
        self._ignored: list[str] = []
        # By header, then by row. A tuner reads the file again for every winner that it records.
        self._cases: dict[tuple[str, ...], dict[tuple[str, ...], Case]] = {}
        self._target = Path(os.path.realpath(self.path))  # replacing a link would leave its file behind

    def entries(self) -> list[Entry]:
        """The rows that hold a solution and a valid time. None, if the file does not exist yet."""
        found = []
        for row, case in self._rows(self._read()):
            try:
                found.append(_entry(row, case))
            except InputError as error:
                self._ignored.append(str(error))
        return [entry for entry in found if entry]

    def tuned_for(self, arch: str, cu_num: int | None = None) -> dict[str, Entry]:
        """By the case's name. A row for that many compute units, or else one that does not say; then the fastest."""
        fitting = [entry for entry in self.entries() if entry.arch == arch and entry.cu_num in (cu_num, None)]
        best: dict[str, Entry] = {}
        for entry in fitting:
            if _rank(entry) <= _rank(best.get(entry.case.name, entry)):
                best[entry.case.name] = entry
        return best

    @property
    def warning(self) -> str:
        """About the rows that the last reading left out."""
        if not self._ignored:
            return ""
        return f"{self._ignored[0]} Rows that cannot be read are kept and ignored: {len(self._ignored):,}."

    def require_writable(self) -> None:
        """Before any long work."""
        try:
            self._target.parent.mkdir(parents=True, exist_ok=True)
            if self._target.exists():
                self._target.open("r+b").close()
            with self._lock():
                tempfile.TemporaryFile(dir=self._target.parent).close()
        except OSError as error:
            raise InputError(
                f"cannot write {self.path}: {error.strerror}. Choose another --tuned-file."
            ) from None

    def record(self, entry: Entry) -> None:
        """Into the rows that this arch, with these compute units, has for the problem, or else a new one."""
        cells = {column: str(value) for column, value in self.format.cells_of(entry.case).items()}
        cells |= {"cu_num": str(entry.cu_num)} if entry.cu_num else {}
        with self._lock():
            text = self._read()  # anew, for what another tuner has written since
            text.add_columns(list(dict.fromkeys([*self.format.columns, *cells])))
            usual_mark = "," if text.table.delimiter == ";" else "."
            time_us = f"{entry.time_us:.4f}".replace(".", text.table.decimal_mark("time_us") or usual_mark)
            result = dict(zip(RESULT_COLUMNS, (*entry.solution, time_us), strict=True))
            key = entry.arch, str(entry.cu_num or ""), entry.case.name
            same = [
                row for row, case in self._rows(text) if (row.text("arch"), _units(row), case.name) == key
            ]
            text.put(result if same else {"arch": entry.arch, **cells, **result}, same)
            with replacing(self._target) as file:
                file.write(text.content())

    def _read(self) -> TableText:
        form = self.format
        try:
            if self._target.exists() and not self._target.is_file():
                raise InputError(f"{self.path} is not a plain file. Name a CSV file with --tuned-file.")
            return TableText(self.path, form.columns, form.required, form.aliases)
        except OSError as error:
            raise InputError(f"cannot read {self.path}: {error.strerror}.") from None
        except MissingColumns as error:
            raise InputError(
                f"{error} So it is no tuned {form.op} file; to use its shapes, give it as --shapes."
            ) from None

    def _rows(self, text: TableText) -> Iterator[tuple[Row, Case]]:
        """A row that states no problem, such as the old tuner's with zero tokens, is kept and means nothing."""
        self._ignored = []
        known = self._cases.setdefault(tuple(text.table.header), {})
        for row in text.table:
            try:
                if (cells := tuple(row.cells)) not in known:
                    known[cells] = self.format.case_of(row)
                yield row, known[cells]
            except InputError as error:
                self._ignored.append(str(error))

    def _lock(self) -> FileLock:
        return FileLock(self._target.with_name(f".{self._target.name}.lock"))


def _entry(row: Row, case: Case) -> Entry | None:
    sol_type, sol_id = row.text("sol_type").lower(), _AS_A_FRACTION.sub(r"\1", row.text("sol_id"))
    if {sol_type, sol_id.lower(), row.text("time_us").lower()} & _NO_RESULT:
        return None
    time_us = row.number("time_us")
    cu_num = row.integer("cu_num", minimum=1) if _units(row) else None
    return (
        Entry(row.text("arch"), case, sol_type, sol_id, time_us, cu_num) if is_time(time_us / 1e3) else None
    )


def _units(row: Row) -> str:
    text = _AS_A_FRACTION.sub(r"\1", row.text("cu_num"))
    return "" if text.lower() in _NO_RESULT else text


def _rank(entry: Entry) -> tuple[bool, float]:
    return entry.cu_num is None, entry.time_us
