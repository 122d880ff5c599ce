"""How large inputs may be. docs/limits.md states the same figures."""

from dataclasses import dataclass
from pathlib import Path

from compare.errors import InputError
from compare.files import memory

MAX_CASES = 100_000
MB, GB = 10**6, 10**9
_ALWAYS_FITS_BYTES = 256 * MB


@dataclass(frozen=True)
class FileLimit:
    kind: str
    most_bytes: int  # after unpacking
    fix: str
    most_lines: int | None = None
    memory_per_byte: int = 0  # the least that reading takes; 0 for a file that is streamed

    def check_size(self, path: str | Path, size: int) -> None:
        """Before anything is read."""
        if size > self.most_bytes:
            raise self.too_large(path)
        require_memory(path, size * self.memory_per_byte, self.fix)

    def check_lines(self, path: str | Path, count: int) -> None:
        if self.most_lines is not None and count > self.most_lines:
            raise InputError(
                f"{path} has more lines than the limit of {self.most_lines:,} for {self.kind}. {self.fix}"
            )

    def too_large(self, path: str | Path) -> InputError:
        limit = size_text(self.most_bytes)
        return InputError(f"{path} holds more than the limit of {limit} for {self.kind}. {self.fix}")


SETTINGS = FileLimit("a file of settings", 10 * MB, "Check that it is the right file.")
TABLE = FileLimit("a table", 100 * MB, "Split it.", most_lines=1_000_000)
TEXTS = FileLimit("a file of samples", 10 * MB, "Give fewer.")
HISTORY_CSV = FileLimit("a history CSV", 2 * GB, "Import it in parts.", 10_000_000, memory_per_byte=1)
HISTORY_JSON = FileLimit("a benchmark's JSON", 200 * MB, "Import it in parts.", memory_per_byte=5)
LOG = FileLimit("a log or profile", 10 * GB, "Cut it down to the runs to compare, or profile fewer steps.")
RECORDS = FileLimit("a run's records", 10 * GB, "Split the run.", memory_per_byte=2)
PROGRAM_GRAPH = FileLimit("a program's graph", 1 * GB, "Export a part of the model.", memory_per_byte=2)


def refuse_too_many(count: int) -> None:
    """Sweeps also ask before they build their cases, which for a mistyped grid would take all the memory."""
    if count > MAX_CASES:
        raise InputError(f"{count:,} cases are more than the limit of {MAX_CASES:,}. Split the run.")


def require_memory(path: str | Path, needed_bytes: int, fix: str) -> None:
    if needed_bytes <= _ALWAYS_FITS_BYTES:
        return
    if needed_bytes > (free := memory.free_memory_bytes()):
        raise InputError(
            f"reading {path} takes at least {size_text(needed_bytes)} of memory, and {size_text(free)} are free. {fix}"
        )


def size_text(size: int) -> str:
    unit, name = (GB, "GB") if size >= GB else (MB, "MB")
    return f"{size / unit:,.1f}".removesuffix(".0") + f" {name}"
