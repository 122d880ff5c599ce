"""The limits of this process's control groups, in either version. A group is bound by every group above it."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path

ROOT, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# Each version's files for the limit and the use, and its name for the cache that can be given back.
_MEMORY_FILES = (
    ("memory.max", "memory.current", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


def cpu_quota() -> float:
    """In cores; infinite if there is none."""
    quotas = [math.inf]
    for group in _groups("cpu"):
        for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with contextlib.suppress(OSError, ValueError):  # no such version, or "max"
                quota, period = (int(word) for name in files for word in (group / name).read_text().split())
                quotas.append(quota / period if quota > 0 else math.inf)
    return min(quotas)


def memory_left() -> Iterator[int]:
    """Bytes, under each limit that there is."""
    for group in _groups("memory"):
        for limit, used, cache in _MEMORY_FILES:
            with contextlib.suppress(OSError, ValueError):
                left = int((group / limit).read_text()) - int((group / used).read_text())
                stats = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
                yield left + int(stats.get(cache, 0))


def _groups(controller: str) -> Iterator[Path]:
    """In a container the path may be the host's. Its folders are then missing, and the root is the container's."""
    with contextlib.suppress(OSError):
        for line in MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(path.lstrip("/"))
                yield from (ROOT / (controllers and controller) / part for part in (own, *own.parents))
