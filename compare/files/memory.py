"""How much of the host's memory is free. Without psutil, which a worker's interpreter may lack."""

from pathlib import Path

from compare.files.cgroup import memory_left


def free_memory_bytes() -> int:
    """What a new process could take, within a container's limit where there is one."""
    free = 1024 * int(Path("/proc/meminfo").read_text().partition("MemAvailable:")[2].split()[0])
    return min([free, *memory_left()])
