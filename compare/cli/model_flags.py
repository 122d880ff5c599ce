"""The flags that name a model, and size and give its inputs."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from compare.cli.measuring import Command, SharedFlags, add_flags, measuring_flags
from compare.cli.types import SIZES
from compare.errors import InputError
from compare.model.phases import DEFAULT_CONTEXT, PHASES, steps_of

if TYPE_CHECKING:
    from compare.model.workload import ModelWorkload

Value = TypeVar("Value")
Workload = TypeVar("Workload", bound="ModelWorkload")


def dim_flag(text: str) -> Any:
    """Reaches the command as `dims`, a size for each name."""
    callback = _by_name(_size, "sequence_length=128")
    return click.option("--dim", "dims", multiple=True, callback=callback, metavar="NAME=N", help=text)


def shape_flag(text: str) -> Any:
    """Reaches the command as `input_shapes`, the sizes of each input."""
    callback = _by_name(_shape, "images=1x3x224x224")
    return click.option(
        "--shape", "input_shapes", multiple=True, callback=callback, metavar="INPUT=2x3", help=text
    )


def phase_flags(command: Any) -> Any:
    """They reach the command as `phases` and `contexts`."""
    phase = click.option(
        "--phase",
        "phases",
        type=click.Choice(PHASES, case_sensitive=False),
        multiple=True,
        help="Of a language model: reading the prompt, or making one token. Repeatable.",
    )
    context = click.option(
        "--context",
        "contexts",
        type=SIZES,
        multiple=True,
        callback=lambda _context, _flag, lists: [size for sizes in lists for size in sizes],
        metavar="LIST",
        help="The tokens that a phase attends to, such as 128,1024.  [default: 128]",
    )
    return phase(context(command))


def _size(text: str) -> int:
    if not re.fullmatch(r"\s*[0-9]{1,18}\s*", text):
        raise ValueError(text)
    return int(text)


def _shape(text: str) -> list[int]:
    sizes = text.strip("[]() ").rstrip(",")
    return [] if sizes == "scalar" else [_size(size) for size in re.split("[xX,\u00d7]", sizes)]


def _by_name(parse: Callable[[str], Value], example: str) -> Callable[..., dict[str, Value]]:
    def read(_context: click.Context, _flag: click.Parameter, texts: tuple[str, ...]) -> dict[str, Value]:
        values: dict[str, Value] = {}
        for text in texts:
            name, _, given = text.rpartition("=")  # a name may hold any character
            try:
                value = parse(given if name else "")
            except ValueError:
                raise click.BadParameter(f"expected something like {example}, not {text!r}.") from None
            if values.setdefault(name, value) != value:
                raise click.BadParameter(f"{name!r} is given twice. Keep one.")
        return values

    return read


class ModelFlags(SharedFlags):
    name: str
    batches: tuple[tuple[int, ...], ...]
    seq: int | None
    phases: tuple[str, ...]
    contexts: list[int]
    dims: dict[str, int]
    input_shapes: dict[str, list[int]]
    inputs: tuple[Path, ...]
    text: Path | None
    tokenizer: str | None
    outputs: tuple[str, ...]
    check_every_row: bool
    random_weights: bool
    no_mask: bool


def model_flags(command: Command) -> Command:
    """With the shared ones. The command takes them as `**flags: Unpack[ModelFlags]`."""
    decorators = [
        click.argument("name", metavar="NAME|FILE.onnx|FILE.pt2|FILE.toml|hf:ID"),
        click.option(
            "--batch",
            "batches",
            type=SIZES,
            multiple=True,
            metavar="LIST",
            help="Batch sizes, such as 1,64.  [default: 1]",
        ),
        click.option(
            "--seq",
            type=click.IntRange(min=1),
            metavar="N",
            help="Sequence length.  [default: the model's own; 384 for bert]",
        ),
        phase_flags,
        dim_flag("The size of a named dimension. Repeatable."),
        shape_flag("The whole shape of an input. Repeatable."),
        click.option(
            "--inputs",
            type=click.Path(path_type=Path),
            multiple=True,
            metavar="FILE.npz",
            help="Real inputs, by name: any number of samples. Repeatable.  [default: seeded, valid ones]",
        ),
        click.option(
            "--text",
            type=click.Path(path_type=Path),
            metavar="FILE",
            help="Real text, a sample on each line.",
        ),
        click.option("--tokenizer", metavar="FOLDER|ID", help="For --text.  [default: the model's own]"),
        click.option(
            "--outputs", multiple=True, metavar="NAME", help="Compare only this output. Repeatable."
        ),
        click.option("--check-every-row", is_flag=True, help="Even where the reference is slow."),
        click.option(
            "--random-weights",
            is_flag=True,
            help="Use seeded weights of the same architecture; download none.",
        ),
        click.option("--no-mask", is_flag=True, help="Export the model without an attention mask."),
        measuring_flags(("fp32", "fp16", "bf16", "int8")),
    ]
    return add_flags(decorators, command)


def open_workload(kind: type[Workload], flags: ModelFlags) -> Workload:
    from compare.model.problem import ModelOptions

    seq, phases, contexts = flags["seq"], flags["phases"], flags["contexts"]
    if seq and contexts:
        raise InputError("--seq and --context both set the length. Keep one.")
    options = ModelOptions(
        seq, flags["random_weights"], not flags["no_mask"], flags["dims"], flags["input_shapes"], flags["inputs"],
        flags["text"], flags["tokenizer"], flags["outputs"], flags["check_every_row"],
    )  # fmt: skip
    steps = steps_of(phases, contexts or [seq or DEFAULT_CONTEXT]) if phases or contexts else []
    return kind(flags["name"], [batch for given in flags["batches"] for batch in given], options, steps=steps)
