"""Objects named by text, so that nothing is imported before it is needed and JSON can name code."""

import importlib
from typing import Any


def resolve(entry: str) -> Any:
    """The object that `package.module:name` names."""
    module, _, name = entry.partition(":")
    return getattr(importlib.import_module(module), name)
