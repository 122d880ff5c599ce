"""Loads MIGraphX's C library. It imports no numpy, which might bring an older C++ runtime first. Worker side."""

import ctypes
import os
import re
from pathlib import Path

from compare.errors import StepFailed

CORE = re.compile(r"libmigraphx\.so")
_loaded: list[ctypes.CDLL] = []


def load(path: str, first: list[str], core: str | None, switches: dict[str, str]) -> str:
    """Why it cannot be used; empty if it can. `core` is the libmigraphx that the driver runs on, if known."""
    for name in [name for name in os.environ if name.startswith("MIGRAPHX_")]:
        del os.environ[name]
    os.environ.update(switches)
    try:
        *_, library = map(ctypes.CDLL, (*first, path))
    except OSError as error:
        return str(error)
    if not hasattr(library, "migraphx_program_run"):
        return f"{path} is not libmigraphx_c"
    if core and (own := mapped(CORE)) and not own.samefile(core):
        return f"{path} runs on {own}, and the driver on {core}"
    _loaded[:] = [library]
    return ""


def loaded() -> ctypes.CDLL:
    if not _loaded:
        raise StepFailed("MIGraphX's C library is not loaded")
    return _loaded[0]


def mapped(name: re.Pattern[str]) -> Path | None:
    """The library of that name which this process has loaded."""
    lines = Path("/proc/self/maps").read_text(errors="surrogateescape").splitlines()
    files = (Path(line.split(maxsplit=5)[-1]) for line in lines)
    return next((file for file in files if name.match(file.name)), None)
