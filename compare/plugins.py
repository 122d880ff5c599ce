"""Objects named by text, so that nothing is imported before it is needed and JSON can name code."""

import importlib
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any


def resolve(entry: str) -> Any:
    """The object that `package.module:name` names."""
    module, _, name = entry.partition(":")
    return getattr(importlib.import_module(module), name)


def entry_of(code: Callable[..., Any]) -> str:
    """The text that `resolve` turns back into this function or class."""
    return f"{code.__module__}:{code.__qualname__}"


class WorkerModule:
    """Stands in the parent for a module that imports a runtime. mypy sees the real one, and so checks each use:

    if TYPE_CHECKING:
        from compare.model.worker import export
    else:
        export = WorkerModule("compare.model.worker.export")
    """

    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> SimpleNamespace:
        return SimpleNamespace(__module__=self._module, __qualname__=name)
