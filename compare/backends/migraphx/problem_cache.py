"""Keeps the winners that MIGraphX's tuning finds, for other shapes and for a compile that is killed."""

import contextlib
import fcntl
import json
import time
import uuid
from collections.abc import Callable, Iterator
from datetime import timedelta
from pathlib import Path

from compare import cache
from compare.devices.repeating import repeating
from compare.files.whole import write_whole
from compare.records import Json

VARIABLE = "MIGRAPHX_PROBLEM_CACHE"
_KEPT = "kept.json"
REPORT_EVERY_S = 30.0


@contextlib.contextmanager
def lent(key: Json) -> Iterator[Path]:
    """A file for one compile, with all that is known under `key`.

    MIGraphX rewrites it in place, so no two compiles share one. It lies beside the kept file, where the next
    compile finds it if this process is killed too.
    """
    folder = cache.writable_cache_folder(f"migraphx-tuning/{cache.key_hash(key)}")
    own = folder / f"{uuid.uuid4().hex}.json"
    _write(own, list(folder.glob("*.json")))
    try:
        yield own
    finally:
        with (folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            _write(folder / _KEPT, [folder / _KEPT, own])
        own.unlink(missing_ok=True)


def winners(file: Path) -> dict[str, object]:
    """By problem. One that is still pending is null, and a compile that met that would skip it for good."""
    try:
        pairs = json.loads(file.read_bytes())
        return {json.dumps(problem): solution for problem, solution in pairs if solution is not None}
    except (OSError, ValueError, TypeError):  # not there, or cut off by a kill
        return {}


@contextlib.contextmanager
def reporting(step: str, file: Path | None, say: Callable[[str], None]) -> Iterator[None]:
    """Says now and then how far a long compile has come."""
    started, known = time.monotonic(), len(winners(file)) if file else 0

    def report() -> None:
        found = len(winners(file)) - known if file else 0
        spent = timedelta(seconds=round(time.monotonic() - started))
        say(f"{step}: {spent} so far" + (f"; kernels tuned and kept: {found}" if found > 0 else ""))

    with repeating(report, REPORT_EVERY_S):
        yield


def _write(path: Path, sources: list[Path]) -> None:
    merged = {problem: solution for file in sources for problem, solution in winners(file).items()}
    write_whole(path, [json.dumps([[json.loads(problem), solution] for problem, solution in merged.items()])])
