"""The command of an op, and the parts from which an op with flags of its own builds one."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any, Unpack

import click

from compare.cli.measuring import measure, measuring_flags
from compare.cli.op_flags import OpFlags, field_flags, flag_of, shapes_flag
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

    @click.command(help=help_of(op))
    @field_flags(op.problem_type)
    @shapes_flag(op.problem_type)
    @measuring_flags(op.problem_type.precisions().among)
    def command(**flags: Unpack[OpFlags]) -> int:
        return measure(op(shapes_of(op, flags), overriding(op, flags["choices"])), flags)

    return command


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


def refuse_phases(phases: Sequence[str], contexts: Sequence[int]) -> None:
    if phases or contexts:
        raise InputError("--phase and --context size a model. Add --from-model.")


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
