"""Which libraries a side's interpreter has, found without importing them."""

import functools
import importlib.metadata
import importlib.util
import json
import os
import subprocess
import sys
from collections.abc import Sequence

from compare.errors import InputError
from compare.measure.context import environment_of
from compare.measure.spec import Spec

_TIMEOUT_S = 120
# It must run where numpy is missing, and so is no worker. A bare folder has no origin, and is no library.
_SURVEY = """
import sys
sys.path[:] = [entry for entry in sys.path if entry]
import importlib.metadata, importlib.util, json
def version(name):
    if getattr(importlib.util.find_spec(name), "origin", None):
        return next((found.version for found in importlib.metadata.distributions(name=name)), "")
print(json.dumps(version(sys.argv[1])))
"""
_HOW_TO_GET = {
    "onnxruntime": "`pip install onnxruntime` (or, in its place, its build for your GPU)",
    "timm": "`pip install --no-deps timm` (compare needs no torchvision)",
    "aiter": "the install of ROCm's aiter",
}


def module_version(module: str, spec: Spec | None = None) -> str | None:
    """In the interpreter of `spec`, or ours. None if it is missing; empty if no package of that name holds it."""
    if spec and (spec.python or "PYTHONPATH" in spec.env):
        return _ask(module, *environment_of(spec))
    if getattr(importlib.util.find_spec(module), "origin", None):
        return next((found.version for found in importlib.metadata.distributions(name=module)), "")
    return None


def lacking(modules: Sequence[str], spec: Spec | None = None) -> list[str]:
    return [module for module in modules if module_version(module, spec) is None]


def require(modules: Sequence[str], purpose: str, spec: Spec | None = None) -> None:
    if missing := lacking(modules, spec):
        where = spec and spec.python
        ending = " there" if where else ", or name another interpreter with python=" if spec else ""
        raise InputError(
            f"{purpose} needs {' and '.join(missing)}, which {where or 'this environment'} lacks. "
            f"Run {install_command(missing)}{ending}."
        )


def install_command(modules: Sequence[str]) -> str:
    return _HOW_TO_GET.get(" ".join(modules), f"`pip install {' '.join(modules)}`")


def interpreter_with(modules: Sequence[str], sides: Sequence[Spec]) -> Spec | None:
    """For work that is no side's own: ours (None), unless it lacks some of `modules` and a side's lacks fewer."""
    others = [spec for spec in sides if spec.python] if lacking(modules) else []
    candidates: list[Spec | None] = [None, *others]
    return min(candidates, key=lambda spec: len(lacking(modules, spec)))


@functools.cache
def _ask(module: str, python: str | None, env: tuple[tuple[str, str], ...]) -> str | None:
    command = [python or sys.executable, "-c", _SURVEY, module]
    try:
        done = subprocess.run(
            command, env=os.environ | dict(env), input=b"", capture_output=True, timeout=_TIMEOUT_S
        )
        return json.loads(done.stdout.splitlines()[-1])
    except (OSError, subprocess.SubprocessError, ValueError, IndexError):
        raise InputError(
            f"{command[0]} does not run as Python. Give python= a working interpreter."
        ) from None
