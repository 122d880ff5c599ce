"""Find the C library that belongs to a driver, and start a helper in which it loads as it does for the driver."""

import os
import re
import shlex
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from compare import cache
from compare.backends.migraphx.driver import Driver
from compare.backends.migraphx.worker import loading
from compare.errors import StepFailed
from compare.measure.context import Context
from compare.measure.spec import Spec
from compare.worker.messages import Arguments, Reply

_LOADER, _LIBC, _CXX = map(re.compile, (r"ld(-linux.*|64)\.so", r"libc\.so", r"libstdc\+\+\.so"))
_SCRIPT = "python"


class Library:
    """One side's. Helpers are told apart by interpreter and environment, so two libraries never share one."""

    def __init__(self, driver: Driver, spec: Spec) -> None:
        self._driver, self._spec = driver, spec
        self.path: str | None = spec.options.get("library") or _beside(driver)
        self._python: str | None = None
        self._refusal = "" if self.path else f"no libmigraphx_c.so was found beside {driver.path}"

    def refusal(self, context: Context) -> str:
        """Why it cannot be loaded; empty if it can."""
        if not self._python and not self._refusal:
            reasons = []
            for python in self._interpreters():
                try:
                    reasons.append(self._load(context, self._helper(python, {}), {}))
                except StepFailed as error:
                    reasons.append(str(error))
                if not reasons[-1]:
                    self._python = python
                    return ""
            self._refusal = reasons[0]
        return self._refusal and (
            f"MIGraphX's C library cannot be loaded: {self._refusal} (library=FILE names it)"
        )

    def task(
        self, context: Context, function: Callable[Arguments, Reply], switches: dict[str, str]
    ) -> Callable[Arguments, Reply]:
        """`function`, in a helper that has the library loaded under these switches."""
        helper = self._helper(self._python, switches)
        if reason := self._load(context, helper, switches):
            raise StepFailed(reason)
        return context.task(function, helper)

    def _helper(self, python: str | None, switches: dict[str, str]) -> Spec:
        return replace(self._spec, python=python, env=self._spec.env | switches)

    def _load(self, context: Context, helper: Spec, switches: dict[str, str]) -> str:
        assert self.path
        first = list(filter(None, [self._driver.library(_CXX)]))
        core = self._driver.library(loading.CORE)
        return context.task(loading.load, helper)(path=self.path, first=first, core=core, switches=switches)

    def _interpreters(self) -> Iterator[str]:
        """Python under the driver's loader, where it has a libc of its own; then Python as it is."""
        driver, python = self._driver, self._spec.python or sys.executable
        loader, libc = driver.library(_LOADER), driver.library(_LIBC)
        folders = list(dict.fromkeys(Path(file).parent for file in driver.libraries))
        if loader and not _is_the_systems(loader):
            path = os.pathsep.join(map(str, folders))
            yield self._script(shlex.join([loader, "--library-path", path, sys.executable]))
        # A libc works only under its own loader.
        path = os.pathsep.join(str(folder) for folder in folders if not libc or folder != Path(libc).parent)
        search = f'env LD_LIBRARY_PATH={shlex.quote(path)}"${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}" '
        yield self._script((search if path else "") + shlex.quote(python))

    def _script(self, command: str) -> str:
        text = f'#!/bin/sh\nexec {command} "$@"\n'

        def write(folder: Path) -> None:
            (folder / _SCRIPT).write_bytes(os.fsencode(text))
            (folder / _SCRIPT).chmod(0o755)

        return str(cache.cached("migraphx-python", {"text": text, "library": self.path}, write) / _SCRIPT)


def _is_the_systems(loader: str) -> bool:
    return Path(loader).parent in (Path("/lib"), Path("/lib64"))


def _beside(driver: Driver) -> str | None:
    """ROCm keeps it in lib/ and the others in lib/migraphx/lib/; a build tree has all in one folder."""
    core = driver.library(loading.CORE)
    folders = [*Path(core).resolve().parents[:3], *Path(core).parents[:3]] if core else driver.folders
    found = (file for folder in folders for file in sorted(folder.glob("libmigraphx_c.so*")) if file.exists())
    return next(map(str, found), None)
