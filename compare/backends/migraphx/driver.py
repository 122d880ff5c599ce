"""Find a `migraphx-driver`, and learn which one it is."""

import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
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


@dataclass(frozen=True)
class Driver:
    path: str
    version_text: str
    version: Version
    # The sizes and times of its files. A developer's rebuild changes these and often not the version.
    build: tuple[tuple[str, int, int], ...]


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
            log = folder / "version.log"
            output = plain(
                run_program([path, "--version"], log, _VERSION_TIMEOUT_S, inherited=environment).output
            )
        except StepFailed as error:
            raise InputError(
                f"cannot use {path}: {str(error).partition(';')[0]}. Name a working {_NAME}."
            ) from None
    match = _VERSION.search(output)
    if match is None:
        said = output.strip().partition("\n")[0][:300] or "nothing"
        raise InputError(
            f"{path} --version gave no MIGraphX version. It said: {said}. Name a working {_NAME}."
        )
    version = int(match[2]), int(match[3])
    if version < ROCM_5_7:
        raise InputError(f"{path} is MIGraphX {match[1]}. Use 2.7 (ROCm 5.7) or later.")
    return Driver(path, match[1], version, _build_files(Path(path).resolve(), environment))


def _build_files(program: Path, environment: Mapping[str, str]) -> tuple[tuple[str, int, int], ...]:
    prefix = program.parent.parent
    folders = [prefix / "lib", prefix / "lib/migraphx/lib"]
    folders += [Path(folder) for folder in environment.get("LD_LIBRARY_PATH", "").split(os.pathsep) if folder]
    libraries = {
        file.resolve() for folder in folders for file in folder.glob("libmigraphx*.so*") if file.exists()
    }
    return tuple(
        (str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in (program, *sorted(libraries))
    )
