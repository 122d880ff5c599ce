"""The `custom` back end of every op: a function in a file of the user's. Worker side."""

import inspect
import sys
import traceback
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

import torch

from compare.errors import InputError, unknown
from compare.ops.worker.operands import Operands
from compare.ops.worker.runner import Call, CustomConfig, Problem
from compare.ops.worker.torch_device import TorchRunner
from compare.plugins import resolve
from compare.worker.buffers import Buffers, Snapshot
from compare.worker.fair_play import WatchedRunner
from compare.worker.runner import Check

_MODULE = "compare_custom"


class CustomRunner(WatchedRunner, TorchRunner[Problem]):
    """It has a worker to itself."""

    config: CustomConfig
    allocates = True
    # Cases share their operands' memory, and only the first copy of them can be put back.
    _has_spoiled_operands: ClassVar[bool] = False

    def __init__(self, config: CustomConfig) -> None:
        super().__init__(config)
        self.timer, self.on_gpu = config["timer"], config["on_gpu"]
        self._function = _function_in(config["file"], config["function"])

    def make_operands(self) -> Operands:
        operands = resolve(self.config["operands"])(self.arrays, self.problem, self.copies)
        given = operands.arguments(0).items()
        self.as_made = Snapshot([(name, each) for name, each in given if isinstance(each, torch.Tensor)])
        return operands

    def call(self, copy: int) -> Call:
        arguments, count = list(self.operands.arguments(copy).items()), self.operands.positional
        leading, named = dict(arguments[:count]), dict(arguments[count:] if count else ())
        signature = _signature(self._function)
        fields = {name: getattr(self.problem, name) for name in self.problem.axes() if name not in leading}
        own = list(signature.parameters.values())
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in own)
        asked = {parameter.name for parameter in own[len(leading) :]}
        keywords = {name: value for name, value in (fields | named).items() if takes_any or name in asked}
        try:
            signature.bind(*leading, **keywords)
            if lacking := [
                name for name, value in named.items() if value is not None and name not in keywords
            ]:
                raise TypeError(f"it has no parameter {lacking[0]!r}")
        except TypeError as error:
            raise InputError(
                f"{self.config['function']} cannot be called for {self.problem.kind}: {error}. It gets "
                f"({', '.join(leading)}), and by name any of {', '.join(named | fields)}."
            ) from None
        return partial(self._function, *leading.values(), **keywords)

    def first_call(self) -> None:
        """Left to the check, which watches it."""

    def check(self) -> Check:
        if self._has_spoiled_operands:
            return Check(fault="it changed its inputs while an earlier case was timed")
        return super().check()

    def recheck(self) -> Check:
        CustomRunner._has_spoiled_operands |= bool(self.as_made.changed())
        return super().recheck()

    def buffers(self) -> Buffers:
        return self.operands.buffers()

    def write_fresh(self, old: Snapshot, seed: int) -> None:
        super().write_fresh(old, seed)
        self.operands.provoke()

    def judge_call(self, call: Call, is_fresh: bool) -> Check:
        return self.judged(call, self.operands.anew() if is_fresh else self.operands)

    def close(self) -> None:
        vars(self).pop("as_made", None)
        super().close()


@cache
def _signature(function: Callable[..., Any]) -> inspect.Signature:
    """One of PyTorch's own, such as `f = torch.mm`, tells none."""
    try:
        return inspect.signature(function)
    except ValueError:
        return inspect.signature(lambda *_: None)


@cache
def _function_in(file: str, name: str) -> Callable[..., Any]:
    """From the source, as compiled files would hide an edit that is under a second old."""
    path, module = Path(file), ModuleType(_MODULE)
    module.__file__, sys.modules[_MODULE] = file, module
    sys.path.append(str(path.parent))
    try:
        exec(compile(path.read_bytes(), file, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file
        ]
        where = f"{path.name}, line {lines[-1]}" if lines else path.name
        raise InputError(
            f"cannot load {where}: {type(error).__name__}: {error}. Correct the file."
        ) from error
    functions = {key: value for key, value in vars(module).items() if callable(value)}
    if name not in functions:
        raise unknown(f"function of {path.name}", name, functions)
    return functions[name]
