"""The command of an op, and the parts from which an op with flags of its own builds one."""

from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any, Unpack

import click

from compare.cli.measuring import add_flags, measure, measuring_flags
from compare.cli.op_flags import (
    Decorator,
    FromModelFlags,
    OpFlags,
    field_flags,
    flag_of,
    from_model_flags,
    shapes_flag,
)
from compare.devices.machine import Machine
from compare.errors import InputError
from compare.measure.registry import choose_backends
from compare.ops.registry import workload_of
from compare.ops.shape_files import Shape, shape_file
from compare.ops.tuned.backend import Tuned
from compare.ops.tuned.tuned_file import TunedFile
from compare.ops.workload import Choices, OpWorkload
from compare.plugins import resolve

Op = type[OpWorkload[Any]]


def command_of(kind: str) -> click.Command:
    """`command` in compare.cli.<kind> if there is one, or else what the problem's fields give."""
    if find_spec(f"compare.cli.{kind}"):
        return resolve(f"compare.cli.{kind}:command")
    op = workload_of(kind)

    def command(**flags: Unpack[FromModelFlags]) -> int:
        choices = dict(overriding(op, flags["choices"]))
        if flags.get("from_model") is None:
            refuse_model_sizes(flags)
            return measure(op(shapes_of(op, flags), choices), flags)
        # `batch` and `seq` then size the model, and other grids would stand beside it.
        grid = [flag for flag in grid_flags(op, flags["choices"]) if flag != "--seq"]
        require_one_source([*grid[:1], *["--shapes"] * bool(flags["shapes"]), "--from-model"])
        shapes = model_shapes(op, flags, choices.pop("batch", ()), flags["choices"].get("seq", [None]))
        return measure(op(shapes, choices), flags)

    decorators: list[Decorator] = [
        field_flags(op.problem_type),
        shapes_flag(op.problem_type),
        *[from_model_flags(op.has_phases)] * bool(op.model_reader),
        measuring_flags(op.problem_type.precisions().among),
    ]
    return click.command(help=help_of(op))(add_flags(decorators, command))


def help_of(op: Op, more: str = "") -> str:
    backends = ", ".join(op.backends)
    on_gpu = op.problem_type.precisions().on_gpu
    precision = "fp32" if on_gpu == "fp32" else f"fp32 on a CPU and {on_gpu} on a GPU"
    return f"{op.__doc__}\n\nBack ends: {backends}. The default precision is {precision}. {more}"


def grid_flags(op: Op, choices: Choices) -> list[str]:
    """Those of the given flags that choose the shapes."""
    return [flag_of(op.problem_type, name) for name in op.problem_type.grid_sizes() if name in choices]


def overriding(op: Op, choices: Choices) -> Choices:
    """The others, which are laid over every shape."""
    return {name: values for name, values in choices.items() if name not in op.problem_type.grid_sizes()}


def require_one_source(flags: list[str]) -> None:
    if len(flags) > 1:
        raise InputError(f"{flags[0]} and {flags[1]} both choose the shapes. Keep one.")


def refuse_model_sizes(
    flags: FromModelFlags, seq: int | None = None, named: str = "--dim and --shape"
) -> None:
    """For a command line without --from-model."""
    if seq or flags.get("dims") or flags.get("input_shapes"):
        raise InputError(f"{named} size a model. Add --from-model; for a table of shapes, use --shapes.")
    if flags.get("phases") or flags.get("contexts"):
        raise InputError("--phase and --context size a model. Add --from-model.")


def model_shapes(
    op: Op, flags: FromModelFlags, batches: Sequence[int], seqs: Sequence[int | None]
) -> list[Shape]:
    from compare.model.problem import ModelOptions
    from compare.ops.from_model import ModelQuery
    from compare.render.terminal import new_console, say

    shapes, tell = [], partial(say, new_console(stderr=True))
    for seq in dict.fromkeys(seqs):
        options = ModelOptions(seq=seq, dims=flags["dims"], shapes=flags["input_shapes"])
        phases, contexts = flags.get("phases", ()), flags.get("contexts", ())
        query = ModelQuery(
            str(flags["from_model"]), batches, options, flags["timeout"], tell, phases, contexts
        )
        shapes += resolve(op.model_reader)(query)
    return shapes


def shapes_of(op: Op, flags: OpFlags) -> list[Shape]:
    """Those of --shapes, or else the grid."""
    if not flags["shapes"]:
        return op.grid(flags["choices"])
    require_one_source([*grid_flags(op, flags["choices"])[:1], "--shapes"])
    overridden = any(flags.get(name) for name in op.problem_type.precisions().among)
    return [shape for name in flags["shapes"] for shape in op.read_shapes(name, not overridden)]


def tuned_shapes(op: Op, tuned_file: str, flags: OpFlags) -> list[Shape]:
    """The problems that the file has for this machine. For a cluster, whose GPU is not yet known, all of them."""
    if flags["ray"] is not None:
        entries = TunedFile(shape_file("tuned", tuned_file), op.tuned_format).entries()
    else:
        backend = choose_backends(tuned_backends(tuned_file), op.backends, Machine())[0].backend
        assert isinstance(backend, Tuned)
        entries = list(backend.entries.values())
    return [vars(op.problem_type.of(entry.case)) for entry in entries]


def tuned_backends(tuned_file: str | None) -> list[str]:
    """`--tuned-file` is short for one more `-b`."""
    return [] if tuned_file is None else [f"tuned,file={tuned_file},label=tuned"]
