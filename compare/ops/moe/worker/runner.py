"""What the runners of every MoE back end share, and all that a tuner needs of one. Worker side."""

from abc import abstractmethod
from collections.abc import Sequence

from compare.errors import Unsupported
from compare.ops.moe.problem import MoeProblem
from compare.ops.moe.worker.operands import Tokens, shared_operands
from compare.ops.worker.arrays import Array
from compare.ops.worker.runner import Call, OpConfig, OpRunner


class OrtMoeConfig(OpConfig):
    models: dict[str, str]  # by solution


def require_among(solution: str, known: Sequence[str]) -> None:
    if solution not in known:
        raise Unsupported(f"{solution!r} is not among its solutions for this problem: {', '.join(known)}")


class MoeRunner(OpRunner[MoeProblem]):
    """A solution is one way to run the problem, named by a text that is enough to run it again."""

    operands: Tokens

    @abstractmethod
    def solutions(self) -> list[str]:
        """Those worth trying, the default first. It allocates nothing, and raises Unsupported if there are none."""

    @abstractmethod
    def layer_call(self, solution: str, ids: Array) -> Call:
        """One whole layer on those routes."""

    def precompile(self, solutions: Sequence[str]) -> None:
        """After `prepare`: build their kernels side by side, so that `select` need not. Failures are left to it."""

    def require_known(self, solution: str) -> None:
        require_among(solution, self.solutions())

    def make_room(self) -> None:
        """Called before new weights are made. Raises Unsupported if they would not fit."""

    def make_operands(self) -> Tokens:
        return shared_operands(self.arrays, self.problem, self.make_room)

    def call(self, copy: int) -> Call:
        return self.layer_call(self._solution, self.operands.ids[copy])

    def prepare(self) -> None:
        solution = self.config["sol"] or self.solutions()[0]
        self.require_known(solution)
        self.operands = self.make_operands()
        self.copies = len(self.operands.ids)
        outgrows_cache = self.problem.bytes(len(self.operands.experts)) > self.arrays.cache_bytes
        self.cache = "rotated" if outgrows_cache else "warm"
        self.select(solution)

    def select(self, solution: str) -> None:
        """After `prepare`: `run` and `check` use this solution from now on, on the same operands."""
        self.require_known(solution)
        self._solution = solution
        self.calls = [self.call(copy) for copy in range(self.copies)]
        self.description.columns |= {"sol_id": solution, "copies": self.copies}

    def close(self) -> None:
        super().close()
        vars(self).pop("operands", None)
