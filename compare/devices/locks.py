"""Lets one run at a time use a device, whoever started the others."""

import contextlib
import fcntl
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from compare.devices.device import Device

# Giving way means starting the workers again, which a sweep cannot afford after every case.
TURN_S = 60.0


class DeviceLocks:
    """The kernel frees them when their process ends, however it ends."""

    def __init__(self, devices: Sequence[Device], say: Callable[[str], None]) -> None:
        # Every run takes them in one order, so no two can wait for each other.
        self._devices = sorted({device.id: device for device in devices}.values(), key=lambda d: d.id)
        self._say = say
        self._held = contextlib.ExitStack()
        self._since: float | None = None

    def acquire(self) -> None:
        if self._since is not None:
            return
        try:
            for device in self._devices:
                # Whoever waits holds the queue, so a run that gives way cannot take the device straight back.
                with _opened(device, "queue") as queue:
                    lock = self._held.enter_context(_opened(device, "lock"))
                    if not (_try(queue) and _try(lock)):
                        self._say(f"Waiting for {device.title}, which another run{_holder(lock)} is using.")
                        fcntl.flock(queue, fcntl.LOCK_EX)
                        fcntl.flock(lock, fcntl.LOCK_EX)
        except OSError as error:
            self._say(
                f"Other runs are not kept off this device: cannot lock a file in {_folder()} ({error.strerror}). "
                "Set COMPARE_LOCKS to a folder that all of them can use."
            )
            self._devices = []
        self._since = time.monotonic()

    def should_give_way(self) -> bool:
        """Whether this turn has been long enough, and another run is waiting."""
        if self._since is None or time.monotonic() - self._since < TURN_S:
            return False
        for device in self._devices:
            with contextlib.suppress(OSError), _opened(device, "queue") as queue:
                if not _try(queue):
                    return True
        return False

    def release(self) -> None:
        self._held.close()
        self._since = None


def _folder() -> Path:
    """Not TMPDIR, which schedulers set for each user or job."""
    return Path(os.environ.get("COMPARE_LOCKS") or "/tmp").expanduser()


@contextlib.contextmanager
def _opened(device: Device, role: str) -> Iterator[int]:
    """Read-only, and without O_CREAT where it exists: either would fail on another user's file."""
    path = _folder() / f"compare-{re.sub(r'[^A-Za-z0-9-]+', '_', device.id)}.{role}"
    if not os.path.lexists(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError), path.open("x") as created:
            os.fchmod(created.fileno(), 0o666)
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _try(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _holder(descriptor: int) -> str:
    with contextlib.suppress(OSError):
        held = rf"^\d+: FLOCK +\w+ +WRITE +([1-9]\d*) \w+:\w+:{os.fstat(descriptor).st_ino} "
        if found := re.search(held, Path("/proc/locks").read_text(), re.MULTILINE):
            return f" (process {found[1]})"
    return ""
