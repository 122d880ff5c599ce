"""Finds the first node at which a wrong back end parts from the reference, and a small model that shows it."""

import shutil
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

from compare.accuracy.study import checked
from compare.errors import InputError
from compare.files.scratch import ScratchFolder
from compare.measure.context import Context
from compare.measure.registry import ChosenBackend
from compare.measure.spec import given_keys
from compare.model.problem import ModelOptions
from compare.model.workload import ModelWorkload
from compare.plugins import WorkerModule
from compare.records import Case

if TYPE_CHECKING:
    from compare.accuracy.worker import cuts
else:
    cuts = WorkerModule("compare.accuracy.worker.cuts")

FOLDER = "repro"
_MODEL, _OTHER, _INPUTS = "model.onnx", "other.onnx", "inputs.npz"
_MOST_BATCHES = 8


class Fault(TypedDict):
    node: str
    op: str
    finding: str  # of the check, on the small model
    nodes: int  # in that model
    command: list[str]  # shows it, in the folder


class FaultFinder:
    """Each trial cuts the graph across, so that only the tensors at the cut lose their fusions."""

    def __init__(
        self,
        model: ModelWorkload,
        case: Case,
        chosen: ChosenBackend,
        context: Context,
        doing: Callable[[str], None],
    ) -> None:
        self._chosen, self._context, self._doing = chosen, context, doing
        self._precision, self._stored = model.side_precision(case, chosen.spec), model.model.stored_precision
        self._limit = chosen.spec.error_floor or model.error_floor(case, self._precision)
        model.judged_on = "all"
        own = model.problem(case, replace(chosen.spec, model=None), context)
        theirs = model.problem(case, chosen.spec, context) if chosen.spec.model else None
        self._batches = [check["inputs"] for check in own.checks[:_MOST_BATCHES]]
        self._fed = list(own.inputs.shapes)
        self._sources = {_MODEL: str(own.model.onnx(context).path)}
        self._sources |= {_OTHER: str(theirs.model.onnx(context).path)} if theirs else {}
        self._steps, self._outputs = context.task(cuts.list_steps)(
            source=self._sources[_MODEL], fed=self._fed
        )

    def find(self, run_folder: Path) -> Fault | None:
        """None if no part of the graph shows it."""
        count = len(self._steps)
        batch = next((batch for batch in self._batches if self._finding(batch, 0, count)), None)
        if batch is None:
            return None
        end = bisect_left(range(count), True, 1, key=lambda end: bool(self._finding(batch, 0, end)))
        size = 1
        while not (finding := self._finding(batch, max(end - size, 0), end, run_folder / FOLDER)):
            if size >= end:
                return None
            size *= 2
        step = self._steps[end - 1]
        return Fault(
            node=step["name"], op=step["op"], finding=finding, nodes=min(size, end), command=self._command()
        )

    @cached_property
    def _shared(self) -> set[str]:
        """The tensors that can be cut at: those of a known type, in both files if there are two."""
        listed = [self._steps]
        if _OTHER in self._sources:
            listed.append(self._context.task(cuts.list_steps)(source=self._sources[_OTHER], fed=self._fed)[0])
        return set.intersection(
            *({*self._fed, *(n for step in steps for n in step["writes"])} for steps in listed)
        )

    def _finding(self, batch: str, start: int, end: int, keep_in: Path | None = None) -> str:
        """Why the steps from `start` up to `end` are wrong; empty if they are not, or cannot be run alone."""
        steps, context = self._steps[start:end], self._context
        made = {name: is_float for step in steps for name, is_float in step["writes"].items()}
        later = {name for step in self._steps[end:] for name in step["reads"]}
        # Quantized values may round the other way, and are judged once they are floats again.
        outputs = [
            name
            for name, is_float in made.items()
            if name in self._shared
            and (name in self._outputs or (name in later and (is_float or self._stored != "int8")))
        ]
        if not outputs:
            return ""
        self._doing(f"checking nodes {start + 1:,} to {end:,}")
        inputs = list(
            dict.fromkeys(n for step in steps for n in step["reads"] if n not in made and n in self._shared)
        )
        with ScratchFolder() as scratch:
            (folder := scratch / FOLDER).mkdir()
            given = str(folder / _INPUTS)
            context.task(cuts.write_values)(
                source=self._sources[_MODEL],
                batch=batch,
                names=inputs,
                model=str(scratch / _MODEL),
                target=given,
            )
            for name, source in self._sources.items():
                context.task(cuts.write_cut)(
                    source=source, fed=self._fed, batch=given, outputs=outputs, target=str(folder / name)
                )
            if (finding := self._check(folder)) and keep_in:
                shutil.copytree(folder, keep_in, dirs_exist_ok=True)
        return finding

    def _check(self, folder: Path) -> str:
        other = str(folder / _OTHER) if _OTHER in self._sources else None
        spec = replace(self._chosen.spec, model=other, precision=None, error_floor=self._limit)
        try:
            part = ModelWorkload(str(folder / _MODEL), [], ModelOptions(inputs=[folder / _INPUTS]))
            (case,) = part.cases(self._converted_to, [spec], on_gpu=False)
            side = checked(part, case, replace(self._chosen, spec=spec), self._context).measurement
        except InputError:
            return ""
        return side.notes[0] if side.status == "wrong" else ""

    @property
    def _converted_to(self) -> list[str]:
        return [self._precision] if self._stored == "fp32" and _OTHER not in self._sources else []

    def _command(self) -> list[str]:
        text = self._chosen.spec.text
        keys = {key: value for key, value in given_keys(text) if key not in ("precision", "label")}
        keys |= {"check": f"{self._limit:g}"} | ({"model": _OTHER} if _OTHER in self._sources else {})
        side = ",".join([text.partition(",")[0], *(f"{key}={value}" for key, value in keys.items())])
        return [
            "compare",
            _MODEL,
            "--inputs",
            _INPUTS,
            *(f"--{name}" for name in self._converted_to),
            "-b",
            side,
        ]
