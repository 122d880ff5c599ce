"""What the tuner asks of a worker, beyond the engine's own requests. Worker side."""

from collections.abc import Mapping
from contextlib import closing
from typing import Any

from compare.plugins import resolve


def list_solutions(runner: str, config: Mapping[str, Any]) -> list[str]:
    with closing(resolve(runner)(config)) as made:
        return made.solutions()


def compile_solutions(runner: str, config: Mapping[str, Any], solutions: list[str]) -> None:
    with closing(resolve(runner)(config)) as made:
        if hasattr(made, "precompile"):
            made.prepare()
            made.precompile(solutions)
