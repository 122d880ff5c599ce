"""How much of the host's memory is free. Without psutil, which a worker's interpreter may lack."""

from pathlib import Path


def free_memory_bytes() -> int:
    """What a new process could take, within a container's limit where there is one."""
    free = 1024 * int(Path("/proc/meminfo").read_text().partition("MemAvailable:")[2].split()[0])
    group = Path("/sys/fs/cgroup")
    try:
        limit, used = (int((group / name).read_text()) for name in ("memory.max", "memory.current"))
        stats = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
        return min(free, limit - used + int(stats.get("inactive_file", 0)))
    except (OSError, ValueError):
        return free
