"""`model=`: another model, fed the inputs of the case's own and checked against its outputs."""

from dataclasses import replace
from pathlib import Path

from compare import cache
from compare.errors import InputError
from compare.model import inputs as input_files
from compare.model.calibration import Calibration
from compare.model.files import identify
from compare.model.given_inputs import convert
from compare.model.opened_model import OpenedModel
from compare.model.problem import Inputs
from compare.model.signature import Shapes, fits, shape_text
from compare.worker.model_check import OutputCheck
from compare.worker.model_runner import load_arrays, save_arrays


class Substitute:
    def __init__(self, model: OpenedModel, original: OpenedModel) -> None:
        self.model = model
        self._original = original
        self._sources = _pair_inputs(model, original)

    def notes(self) -> list[str]:
        fed = set(self._sources.values())
        unused = [name for name in self._original.signature.names if name not in fed]
        renamed = [
            f"its {name!r} gets {source!r}" for name, source in self._sources.items() if name != source
        ]
        return [*renamed, *(f"it does not take {name!r}" for name in unused)]

    def require_fit(self, shapes: Shapes) -> None:
        for parameter in self.model.signature.parameters:
            shape = shapes[self._sources[parameter.name]]
            if not fits(parameter, shape):
                raise InputError(
                    f"model={self.model.signature.model} takes {parameter.name!r} as "
                    f"{shape_text(parameter.shape or [])}, but the case has {shape_text(shape)}. "
                    "Choose sizes that both models take."
                )

    def inputs(self, original: Inputs) -> Inputs:
        path = self._adapt_inputs(original.path)
        return original if path == original.path else input_files.describe(path)

    def checks(self, originals: list[OutputCheck]) -> list[OutputCheck]:
        has_mask = input_files.MASK in self._sources.values()
        return [
            {**check, "inputs": str(self._adapt_inputs(Path(check["inputs"])))}
            for check in originals
            if check["name"] != "padded" or has_mask
        ]

    def calibration(self, original: Calibration) -> Calibration:
        return replace(original, batches=[self._adapt_inputs(batch) for batch in original.batches])

    def _adapt_inputs(self, path: Path) -> Path:
        wanted = [(p.name, p.dtype) for p in self.model.signature.parameters]
        if wanted == [(p.name, p.dtype) for p in self._original.signature.parameters]:
            return path

        def build(folder: Path) -> None:
            arrays = load_arrays(path)
            adapted = {
                name: convert(arrays[self._sources[name]], dtype, f"for model={self.model.name}, {name!r}")
                for name, dtype in wanted
            }
            save_arrays(folder / path.name, adapted)

        key = {"from": identify(path).hash, "name": path.name, "as": wanted, "sources": self._sources}
        return cache.cached("inputs", key, build) / path.name


def _pair_inputs(model: OpenedModel, original: OpenedModel) -> dict[str, str]:
    """Each input's name in the original: the same name, or else the next one left over."""
    ours, theirs = model.signature.names, original.signature.names
    renamed = [name for name in ours if name not in theirs]
    left_over = [name for name in theirs if name not in ours]
    if renamed and len(renamed) != len(left_over):
        raise InputError(
            f"model={model.signature.model} takes the inputs {', '.join(ours)}, which cannot be paired with those "
            f"of {original.signature.model}: {', '.join(theirs) or 'none'}. Measure it in a run of its own."
        )
    return {name: name for name in ours} | dict(zip(renamed, left_over, strict=False))
