"""Find a `migraphx-driver`, and learn which one it is."""

import os
import re
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from compare.devices.rocm import find_tool
from compare.errors import InputError, StepFailed
from compare.files.scratch import ScratchFolder
from compare.logs.logged import plain
from compare.worker.program import run_program

Version = tuple[int, int]

# The MIGraphX version that each ROCm release ships, where behaviour changed.
ROCM_5_7, ROCM_6_0, ROCM_6_1, ROCM_6_3, ROCM_6_4, ROCM_7_0 = (2, 7), (2, 8), (2, 9), (2, 11), (2, 12), (2, 13)

_NAME = "migraphx-driver"
_VERSION = re.compile(r"MIGraphX Version: ((\d+)\.(\d+)\S*)")
_VERSION_TIMEOUT_S = 60
_FLAG = re.compile(r"--[a-z][\w-]*")
_INITIALISED = re.compile(r"calling init: (.+)")
_LIBRARY_STEM = "libmigraphx"


@dataclass(frozen=True)
class Driver:
    path: str
    version_text: str
    version: Version
    flags: frozenset[str]  # of `compile`, as its help lists them
    libraries: list[str]  # that it was seen to load, its loader among them
    folders: list[Path]  # where its libraries should be, if none was seen

    def library(self, name: re.Pattern[str]) -> str | None:
        return next((file for file in self.libraries if name.match(Path(file).name)), None)

    @cached_property
    def build(self) -> list[tuple[str, int, int]]:
        """The sizes and times of its files. A developer's rebuild changes these and often not the version."""
        seen = (Path(file).parent for file in self.libraries if Path(file).name.startswith(_LIBRARY_STEM))
        found = (file for folder in {*seen, *self.folders} for file in folder.glob(f"{_LIBRARY_STEM}*.so*"))
        files = sorted({file.resolve() for file in (Path(self.path), *found) if file.exists()})
        return [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]


def driver_path(environment: Mapping[str, str] = os.environ) -> str | None:
    """The driver that a spec without `driver=` would use."""
    if chosen := environment.get("MIGRAPHX_DRIVER"):
        found = shutil.which(os.path.expanduser(chosen), path=environment.get("PATH"))  # noqa: PTH111
        if found is None:
            raise InputError(
                f"MIGRAPHX_DRIVER is {chosen!r}, which is not a program. Correct it or unset it."
            )
        return str(Path(found).absolute())
    return find_tool(_NAME, environment)


def find_driver(chosen: str | None, environment: Mapping[str, str]) -> Driver:
    path = chosen or driver_path(environment)
    if path is None:
        raise InputError(
            f"{_NAME} is not on PATH or under the ROCm prefix. Install MIGraphX, or name the driver with "
            "driver=PATH or MIGRAPHX_DRIVER."
        )
    with ScratchFolder() as folder:
        try:
            log, tracing = folder / "version.log", {"LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": str(folder / "ld")}
            output, usage = (
                plain(run_program([path, *words], log, _VERSION_TIMEOUT_S, tracing, environment).output)
                for words in (["--version"], ["compile", "--help"])
            )
        except StepFailed as error:
            raise InputError(
                f"cannot use {path}: {str(error).partition(';')[0]}. Name a working {_NAME}."
            ) from None
        libraries = _libraries_in(folder.glob("ld.*"))
    match = _VERSION.search(output)
    if match is None:
        said = output.strip().partition("\n")[0][:300] or "nothing"
        raise InputError(
            f"{path} --version gave no MIGraphX version. It said: {said}. Name a working {_NAME}."
        )
    version = int(match[2]), int(match[3])
    if version < ROCM_5_7:
        raise InputError(f"{path} is MIGraphX {match[1]}. Use 2.7 (ROCm 5.7) or later.")
    prefix = Path(path).resolve().parent.parent
    folders = [prefix / "lib", prefix / "lib/migraphx/lib"]
    folders += [Path(folder) for folder in environment.get("LD_LIBRARY_PATH", "").split(os.pathsep) if folder]
    return Driver(path, match[1], version, frozenset(_FLAG.findall(usage)), libraries, folders)


def _libraries_in(traces: Iterable[Path]) -> list[str]:
    """glibc's loader lists the libraries of each program that it starts, and a wrapper is a program too."""
    for trace in traces:
        for program in trace.read_text(errors="surrogateescape").split("transferring control:"):
            libraries = [str(Path(file).absolute()) for file in _INITIALISED.findall(program)]
            if any(Path(file).name.startswith(_LIBRARY_STEM) for file in libraries):
                return libraries
    return []
