"""A kernel with its arguments. Worker side."""

from collections.abc import Callable
from functools import partial
from typing import Any


class Launch:
    """Calls after the first skip Triton's look-up of the compiled kernel, which is most of a launch's cost."""

    def __init__(self, kernel: Any, grid: tuple[int, int, int], *arguments: Any, **options: Any) -> None:
        """`arguments` are all of the kernel's, its constants too."""
        self._run = partial(kernel.run, *arguments, grid=grid, **options)
        self._grid, self._arguments = grid, arguments
        self.first: Callable[[], object] | None = None  # sets up the kernel's work space
        self._again: Callable[[], object] | None = None

    def compile(self) -> Any:
        return self._run(warmup=True)

    def __call__(self) -> None:
        if self.first:
            self.first()
        if self._again:
            self._again()
        elif compiled := self._run(warmup=False):  # the interpreter has none
            self._again = partial(compiled[self._grid], *self._arguments)
