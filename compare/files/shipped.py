"""Where the shipped models/ and kernels/ folders are."""

from pathlib import Path
from typing import Literal

PACKAGE = Path(__file__).resolve().parents[1]


def data_folder(name: Literal["models", "kernels"]) -> Path:
    """A wheel holds these inside the package; a checkout holds them beside it."""
    inside = PACKAGE / name
    return inside if inside.is_dir() else PACKAGE.parent / name
