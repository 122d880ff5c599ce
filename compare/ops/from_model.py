"""`--from-model`: the two places where an op finds its shapes, a model's config and its ONNX graph."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from compare.devices.machine import Machine
from compare.errors import InputError, StepFailed, Unsupported
from compare.files.scratch import ScratchFolder
from compare.graphs.table import Layer
from compare.measure.context import Context
from compare.model.configs import find_config, names_config
from compare.model.dimensions import Dimensions, is_decoder, read_dimensions
from compare.model.phases import Step
from compare.model.problem import ModelOptions
from compare.model.workload import open_model
from compare.ops.problem import OpProblem
from compare.ops.shape_files import Shape
from compare.records import Case

_LAYERS = "compare.graphs.onnx_table:onnx_layers"


@dataclass(frozen=True)
class SizedGraph:
    """A model's graph at one batch size."""

    source: str  # its name and sizes
    path: Path
    rows: list[Any]  # one for each node
    precision: str  # of a file that is stored in 16 bits; else empty
    has_program: bool

    @property
    def layers(self) -> list[Layer]:
        return [Layer(*row) for row in self.rows]


@dataclass(frozen=True)
class ModelQuery:
    name: str
    batches: Sequence[int]
    options: ModelOptions
    timeout_s: float
    say: Callable[[str], None]
    phases: Sequence[str] = ()
    contexts: Sequence[int] = ()

    @property
    def is_phased(self) -> bool:
        """A language model's shapes come from its config, with no export."""
        if self.phases or self.contexts:
            return True
        return names_config(self.name) and is_decoder(find_config(self.name).config)

    def steps(self) -> Iterator[tuple[Dimensions, Step, int]]:
        """Each call of the model, with its batch size."""
        options = self.options
        if options.dims or options.shapes or (self.contexts and options.seq):
            raise InputError(
                f"--context alone sizes the phases of {self.name}. Leave out --seq, --dim and --shape."
            )
        sizes = read_dimensions(self.name)
        steps = sizes.steps(self.phases, [options.seq] if options.seq else self.contexts)
        return ((sizes, step, batch) for batch in dict.fromkeys(self.batches or [1]) for step in steps)

    def graphs(self, wanted: str, reader: str = _LAYERS) -> Iterator[SizedGraph]:
        """`wanted` names the op in messages, and `reader` makes the rows in a helper."""
        model = open_model(self.name, replace(self.options, random_weights=names_config(self.name)))
        model.require_tools()
        precision = "" if model.stored_precision in ("fp32", "int8") else model.stored_precision
        scratch = ScratchFolder()
        context = Context(Machine(), scratch.path, self.timeout_s, self.say)
        try:
            for batch in dict.fromkeys(self.batches) or [None]:
                columns, words = model.case_traits(batch)
                source = " ".join(
                    [model.name, *(f"{key}={size}" for key, size in columns.items() if size), *words]
                )
                path, inputs = model.onnx(context).path, model.shapes(Case(source, "model", columns))
                rows = context.call(reader, path=str(path), input_shapes=inputs)
                yield SizedGraph(source, path, rows, precision, model.has_program)
        except (StepFailed, Unsupported) as error:
            if keep_logs := isinstance(error, StepFailed):
                scratch.leave()
            where = f" (in {scratch.path.parent})" * keep_logs
            raise InputError(f"cannot list the {wanted} of {self.name}: {error}{where}.") from error
        finally:
            context.close()

    def require_sizes(self, known: int, total: int, wanted: str, nodes: str, why_not: str) -> None:
        """`known` of the graph's `total` such nodes became problems."""
        name = self.name
        if not total:
            raise InputError(f"{name} has no {nodes} in its main graph. Give another model, or --shapes.")
        if not known:
            raise InputError(
                f"the sizes of the {total} {wanted} of {name} do not follow from its inputs: they are "
                f"{why_not}. Use --shapes."
            )
        if known < total:
            self.say(f"note: {total - known} of the {total} {wanted} of {name} are left out: {why_not}")


def counted(problems: Iterable[OpProblem], source: str) -> list[Shape]:
    """With how often one call of the model runs each. An empty precision is left to the flags."""
    return [
        {name: getattr(problem, name) for name in problem.axes() if getattr(problem, name) != ""}
        | {"count": count, "source": source}
        for problem, count in Counter(problems).items()
    ]
