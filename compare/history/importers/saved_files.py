"""Tell by its content which importer reads a file."""

from collections.abc import Callable, Iterable
from pathlib import Path

from compare.files.limits import HISTORY_CSV, HISTORY_JSON
from compare.files.text import read_lines
from compare.history.importers import benchmark_json
from compare.history.importers.csv_files import csv_readings
from compare.history.records import Reading


def read_history_file(
    path: Path, date_order: str | None = None, say: Callable[[str], None] = print
) -> Iterable[Reading]:
    # The name only lets a file over the smaller limit be refused unread.
    lines = read_lines(path, HISTORY_JSON if {".js", ".json"} & set(path.suffixes[-1:]) else HISTORY_CSV)
    if start := benchmark_json.START.search("".join(lines[:20]), endpos=2000):
        HISTORY_JSON.check_size(path, sum(map(len, lines)))
        return benchmark_json.read_benchmark_json("".join(lines)[start.end() :], str(path), say)
    return csv_readings(lines, str(path), date_order)
