"""The flags of ops, most of which follow from the fields of a problem."""

from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any, NotRequired

import click

from compare.cli.measuring import SharedFlags, add_flags
from compare.cli.model_flags import dim_flag, phase_flags, shape_flag
from compare.cli.types import SIZES
from compare.ops.problem import Choice, Number, OpProblem, Size, Switch
from compare.ops.shape_files import required_columns
from compare.ops.workload import Choices

Decorator = Callable[[Any], Any]


class OpFlags(SharedFlags):
    choices: Choices  # all that `field_flags` were given
    shapes: tuple[str, ...]


class FromModelFlags(OpFlags):
    """An op has those that its `model_reader` can use."""

    from_model: NotRequired[str | None]
    phases: NotRequired[tuple[str, ...]]
    contexts: NotRequired[list[int]]
    dims: NotRequired[dict[str, int]]
    input_shapes: NotRequired[dict[str, list[int]]]


def from_model_flags(has_phases: bool) -> Decorator:
    text = "Take the shapes from a model: a name, a file, a config.json or hf:ID."
    flags = [
        click.option("--from-model", metavar="MODEL", help=text),
        *[phase_flags] * has_phases,
        dim_flag("With --from-model: a named dimension."),
        shape_flag("With --from-model: an input's shape."),
    ]
    return partial(add_flags, flags)


tuned_file_flag = click.option(
    "--tuned-file",
    "--tuned_file",
    "tuned_file",
    metavar="FILE|SET",
    help="Also run the solutions that `compare tune` recorded; unless shapes are given, on its problems.",
)


def shapes_flag(problem_type: type[OpProblem], *spellings: str) -> Decorator:
    columns = ", ".join(required_columns(problem_type))
    text = f"A table with the columns {columns}, or a named set. Other flags override it. Repeatable."
    return click.option("--shapes", *spellings, "shapes", multiple=True, metavar="FILE|SET", help=text)


def sizes_flag(*names: str, text: str) -> Decorator:
    """A repeatable LIST, which reaches the command as one list of numbers."""
    return _option(
        names,
        text,
        lambda lists: [n for each in lists for n in each],
        type=SIZES,
        multiple=True,
        metavar="LIST",
    )


def flag_of(problem_type: type[OpProblem], name: str) -> str:
    return [*problem_type.axes()[name].flags, f"--{name.replace('_', '-')}"][0]


def field_flags(problem_type: type[OpProblem]) -> Decorator:
    """A flag for each field but the precision. The command gets them together, as `choices`."""
    names = [name for name in problem_type.axes() if name != "precision"]

    def decorate(command: Callable[..., int]) -> Callable[..., int]:
        @wraps(command)
        def gathered(**flags: Any) -> int:
            choices = {name: values for name in names if (values := flags.pop(name))}
            return command(choices=choices, **flags)

        return add_flags([_field_flag(problem_type, name) for name in names], gathered)

    return decorate


def _field_flag(problem_type: type[OpProblem], name: str) -> Decorator:
    """Its value is the list of what was given."""
    axis, default = problem_type.axes()[name], problem_type.default_of(name)
    names = [*(axis.flags or [flag_of(problem_type, name)]), name]
    described = partial(_with_default, axis.help)
    match axis:
        case Size():
            return sizes_flag(*names, text=described(",".join(map(str, axis.grid or [default]))))
        case Number():
            numbers = click.IntRange(axis.least, axis.most)
            return _option(
                names, described(default), lambda n: [] if n is None else [n], type=numbers, metavar="N"
            )
        case Choice():
            words = click.Choice([*axis.among, *axis.synonyms], case_sensitive=False)
            text = _with_default(f"{axis.help} Repeatable.".lstrip(), default)
            return _option(
                names, text, lambda given: [axis.synonyms.get(w, w) for w in given], type=words, multiple=True
            )
        case Switch(usual=""):
            return _option(
                [f"--{axis.unusual}", name], axis.help, lambda on: [not default] * on, is_flag=True
            )
        case Switch():
            pair = [f"--{axis.unusual}/--{axis.usual}", name]
            return _option(
                pair, described(axis.usual), lambda on: [] if on is None else [on != default], default=None
            )
    raise TypeError(f"{name} has no kind of flag")


def _with_default(text: str, default: object) -> str:
    return text if "[default" in text else f"{text}  [default: {default}]"


def _option(
    names: Sequence[str], text: str, listed: Callable[[Any], list[Any]], **settings: Any
) -> Decorator:
    return click.option(*names, help=text, callback=lambda _context, _flag, value: listed(value), **settings)
