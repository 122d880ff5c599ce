"""Puts a race into a folder. It runs in the user's own process, and so may import PyTorch."""

import json
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from compare import privacy
from compare.errors import InputError
from compare.race.config import ENTRY_FILE, Entry
from compare.race.worker.packing import pack
from compare.race.worker.values import as_arguments, buffers_of, precision_of
from compare.worker.buffers import Buffers

_NAMED_SHAPES = 4


def enter(
    functions: Mapping[str, Callable[..., Any]], inputs: object, fresh: object, name: str, folder: Path
) -> None:
    if not isinstance(functions, Mapping) or not functions:
        raise InputError(
            'give the functions by name, the baseline first: race({"old": f, "new": g}, inputs).'
        )
    for label, function in functions.items():
        if not (isinstance(label, str) and label.strip()):
            raise InputError(f"{label!r} is no name for a function. Give each one some text.")
        if not callable(function):
            raise InputError(
                f"{label} is a {type(function).__name__}. Give the function, without calling it."
            )
    arguments, others = as_arguments(inputs), None if fresh is None else as_arguments(fresh)
    buffers = buffers_of(arguments)
    if not buffers:
        raise InputError("the inputs hold no tensor or array, which the checks need. Pass them as inputs.")
    if others and _layout(buffers_of(others)) != _layout(buffers):
        raise InputError("fresh= must have the order, shapes, types and devices of the inputs.")
    gpus = {array.device.index for _, array in buffers if getattr(array, "is_cuda", False)}
    if len(gpus) > 1:
        raise InputError("the inputs lie on several GPUs, and only one is timed. Move them to one.")
    _pack("the inputs", (arguments, others), folder / "inputs.pt")
    for position, (label, function) in enumerate(functions.items()):
        _pack(label, function, folder / f"{position}.pt")
    baseline = next(iter(functions.values()))
    weights = list(baseline.parameters()) if isinstance(baseline, torch.nn.Module) else []
    is_script = hasattr(sys.modules["__main__"], "__file__")
    entry = Entry(
        name=name,
        labels=list(functions),
        shapes=["x".join(map(str, array.shape)) or "1" for _, array in buffers[:_NAMED_SHAPES]],
        precision=precision_of([arguments, weights]),
        gpu=next(iter(gpus), None),
        has_fresh=others is not None,
        script=["python", *map(privacy.safe_argument, sys.orig_argv[1:])] if is_script else [],
    )
    (folder / ENTRY_FILE).write_text(json.dumps(entry))


def _layout(buffers: Buffers) -> list[object]:
    return [(name, array.shape, array.dtype, array.device) for name, array in buffers]


def _pack(what: str, value: object, path: Path) -> None:
    try:
        pack(value, path)
    except OSError:
        raise
    except Exception as error:
        raise InputError(
            f"{what} cannot be sent to another process: {str(error).rstrip('.')}. "
            "Make that object inside the function, on its first call, or import it from a module."
        ) from error
