"""A phase of an ONNX file that takes `past_key_values`."""

import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from compare.errors import InputError
from compare.measure.context import Context
from compare.measure.interpreters import require
from compare.model.inputs import Use
from compare.model.onnx_model import PAST_NAME, OnnxModel
from compare.model.phased_model import IDS, PhasedModel, token_signature
from compare.model.phases import DECODE, PREFILL
from compare.model.problem import ModelOptions
from compare.model.signature import Parameter, Shapes, shape_text
from compare.model.worker import cached_onnx
from compare.model.worker.cached_onnx import CachedFile, Past, Role
from compare.model.worker.references import About, Jobs
from compare.records import Json
from compare.worker.model_check import MASK_NAMES

_ROLES: dict[str, Role] = {
    IDS: "tokens", "position_ids": "positions", "token_type_ids": "zeros", "use_cache_branch": "has past",
    **dict.fromkeys(MASK_NAMES, "mask"),
}  # fmt: skip
_BY_HAND = "Leave out --phase and --context, and give every input with --inputs FILE.npz."


def onnx_model_of(path: Path, options: ModelOptions) -> OnnxModel:
    return (CachedOnnxModel if options.phase else OnnxModel)(path, options)


class CachedOnnxModel(PhasedModel, OnnxModel):
    def __init__(self, path: Path, options: ModelOptions) -> None:
        # --dim is for the cache's shape, which the samples' signature lacks.
        super().__init__(path, replace(options, dims={}))
        self._parameters = {parameter.name: parameter for parameter in self.signature.parameters}
        past = [p for p in self.signature.parameters if PAST_NAME.match(p.name) and len(p.shape or []) > 2]
        if not past:
            raise InputError(
                f"{path} takes no past_key_values. Export it with them, or leave out --phase and --context."
            )
        for parameter in self.signature.parameters:
            is_known = _ROLES.get(parameter.name) == "has past" or len(parameter.shape or []) == 2
            if parameter not in past and not (is_known and parameter.name in _ROLES):
                raise InputError(f"cannot make the input {parameter.name!r} of {path}. {_BY_HAND}")
        if IDS not in self._parameters:
            raise InputError(f"{path} takes no {IDS}. {_BY_HAND}")
        self._batch, length = self._parameters[IDS].shape or [None, None]
        self._takes_one_token = length == 1
        if isinstance(length, int) and (length > 1 or self.step.phase == PREFILL):
            advice = "Add --phase decode." if length == 1 else _BY_HAND
            raise InputError(f"{path} takes exactly {length} of {IDS} at a time, and so no prompt. {advice}")
        presents = [
            index for index, name in enumerate(self.output_names) if re.search("present|past|new", name)
        ]
        presents = presents or list(range(1, len(self.output_names)))
        if len(presents) != len(past):
            raise InputError(
                f"{path} takes {len(past)} cache tensors, and returns {len(presents)}. {_BY_HAND}"
            )
        self._past = {p.name: self._layout(p, at, options) for p, at in zip(past, presents, strict=True)}
        self.signature = token_signature(path.name, self._batch if isinstance(self._batch, int) else "batch")

    def require_tools(self) -> None:
        require(self.tools, f"filling the cache of {self.name}", self.helper)

    def cache_bytes(self, batch: int) -> int:
        return sum(
            math.prod(self._shape(name, batch, self.step.context))
            * np.dtype(self._parameters[name].dtype).itemsize
            for name in self._past
        )

    def find_uses(self, shapes: Shapes) -> dict[str, Use]:
        batch, length = shapes[IDS]
        whole = {
            name: [batch, length] if len(p.shape or []) == 2 else [1] for name, p in self._parameters.items()
        }
        uses = super().find_uses(whole | {name: self._shape(name, batch, 0) for name in self._past})
        return {name: use for name, use in uses.items() if name == IDS}

    def write_step_inputs(self, tokens: Path, target: Path, context: Context) -> None:
        write = context.task(cached_onnx.write_step_inputs, self.helper)
        write(file=self._described(context), phase=self.step.phase, tokens=str(tokens), target=str(target))

    def write_references(self, jobs: Jobs, context: Context) -> About:
        write = context.task(cached_onnx.write_references, self.helper)
        write(file=self._described(context), phase=self.step.phase, jobs=jobs)
        return About(names=self.output_names, random=[], rows={})

    def reference_key(self, context: Context) -> Json:
        return super().reference_key(context) | {"phase": self.step.phase, "past": self._past}

    def notes(self, context: Context) -> list[str]:
        own = "the file takes one token at a time, so its reference is its own step, and no uncached call"
        return super().notes(context) + [own] * (self._takes_one_token and self.step.phase == DECODE)

    def _described(self, context: Context) -> CachedFile:
        inputs = [(name, p.dtype, _ROLES.get(name, "past")) for name, p in self._parameters.items()]
        path = str(self.onnx(context).path)
        return CachedFile(path=path, inputs=inputs, past=self._past, takes_one_token=self._takes_one_token)

    def _shape(self, name: str, batch: int, length: int) -> list[int]:
        return [batch if size < 0 else size or length for size in self._past[name]["shape"]]

    def _layout(self, parameter: Parameter, present: int, options: ModelOptions) -> Past:
        shape = [options.dims.get(str(size), size) for size in parameter.shape or []]
        free = [axis for axis, size in enumerate(shape) if not isinstance(size, int)]
        if not isinstance(self._batch, int) and free:
            named = (axis for axis in free if shape[axis] == self._batch or "batch" in str(shape[axis]))
            free.remove(batch_axis := next(named, free[0]))
            shape[batch_axis] = -1
        if len(free) != 1:
            raise InputError(
                f"cannot make {parameter.name!r}, which is {shape_text(parameter.shape or [])}: beside the batch, "
                f"just its length must be free. Set the others with --dim. Or else: {_BY_HAND}"
            )
        sizes = [size if isinstance(size, int) else 0 for size in shape]
        return Past(shape=sizes, axis=free[0], present=present)
