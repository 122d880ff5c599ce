"""What an op gives its back ends: one problem's arrays, and the judge of their outputs. Worker side."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self

from compare.ops.worker.arrays import Array
from compare.worker.buffers import Buffers
from compare.worker.runner import Check


class Operands(ABC):
    """Arrays by name, in several copies. Only the first copy is checked."""

    positional: ClassVar[int | None] = None  # how many of `arguments` a user's function gets by position; all
    # Where it decides them itself: the number of copies, and the bytes that all of them span.
    rotation: tuple[int, int] | None = None
    judge: Callable[..., Check]  # takes the outputs in their order

    @abstractmethod
    def inputs(self, copy: int) -> dict[str, Array]: ...

    @abstractmethod
    def outputs(self, copy: int) -> dict[str, Array]: ...

    def arguments(self, copy: int) -> dict[str, Any]:
        """Of a user's function. None is a tensor that this problem lacks."""
        return self.inputs(copy)

    def buffers(self) -> Buffers:
        """The first copy's inputs that the second check gives fresh values."""
        return list(self.inputs(0).items())

    def provoke(self) -> None:
        """Write values into `buffers` under which a fault that is usually small shows. The caller restores them."""

    def anew(self) -> Self:
        """The same arrays, with no `reference` remembered of their values."""
        other = copy.copy(self)
        vars(other).pop("reference", None)
        return other
