"""A user's ONNX file as a model."""

import math
import re
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from compare import cache
from compare.errors import InputError
from compare.measure.context import Context
from compare.measure.interpreters import lacking
from compare.model import onnx_file
from compare.model.file_model import FileModel
from compare.model.inputs import Use
from compare.model.onnx_uses import find_uses
from compare.model.problem import ModelFile, ModelOptions
from compare.model.signature import Shapes, Signature, Sizes
from compare.model.worker.references import About, Jobs
from compare.plugins import WorkerModule

if TYPE_CHECKING:
    from compare.model.worker import onnx_tasks
else:
    onnx_tasks = WorkerModule("compare.model.worker.onnx_tasks")

PAST_NAME = re.compile(r"past(_|\.|\d|$)", re.I)
_OLDEST_OPSET = 7  # that ONNX Runtime has kernels for
_ALWAYS_READ = (22, 10)  # an opset and an IR version that every supported ONNX Runtime reads
_RANDOM = ("Bernoulli", "Dropout", "Multinomial", "Random")  # how such operators' names start


class OnnxModel(FileModel):
    tools = ("onnxruntime",)

    def __init__(self, path: Path, options: ModelOptions) -> None:
        super().__init__(path, options)
        self._outline, self.companions = onnx_file.read_outline(path)
        self.signature = Signature(path.name, onnx_file.parameters(self._outline, path))
        self.output_names = [output.name for output in self._outline.graph.output]
        self.label_outputs = onnx_file.label_outputs(self._outline)
        self.stored_precision = onnx_file.stored_precision(self._outline)
        self._opset = onnx_file.opset(self._outline) or (_OLDEST_OPSET if self._outline.opset_import else 1)
        self._readable: tuple[int, int] | None = None

    def require_tools(self) -> None:
        """Without ONNX Runtime, ONNX's own evaluator makes the references."""

    def resolve(self, batch: int | None) -> Sizes:
        try:
            return super().resolve(batch)
        except InputError as error:
            if "leaves open" in str(error) and any(map(PAST_NAME.match, self.signature.names)):
                raise InputError(
                    f"{error}, or --phase decode for a cache that a prefill has filled."
                ) from None
            raise

    def onnx(self, context: Context) -> ModelFile:
        opset, ir_version = self._readable_versions(context)
        if (opset, ir_version) == (self._opset, self._outline.ir_version):
            return self.file

        def build(folder: Path) -> None:
            context.task(onnx_tasks.write_converted)(
                model=str(self.file.path),
                opset=opset,
                ir_version=ir_version,
                target=str(folder / "model.onnx"),
            )

        entry = cache.cached("onnx", {"file": self.file.hash, "opset": opset, "ir": ir_version}, build)
        return ModelFile(entry / "model.onnx", cache.key_hash(entry.hashes), self.file.size_bytes)

    def find_uses(self, shapes: Shapes) -> dict[str, Use]:
        return find_uses(self._outline, shapes)

    def least_bytes(self, shapes: Shapes) -> tuple[int, int]:
        """From the declared outputs, in which a size that no input names counts as 1."""
        sizes = {
            dimension: size
            for parameter in self.signature.parameters
            for dimension, size in zip(parameter.shape or [], shapes[parameter.name], strict=False)
            if isinstance(dimension, str)
        }
        total = 0
        for output in self._outline.graph.output:
            dimensions = onnx_file.declared_shape(output) or []
            count = math.prod(d if isinstance(d, int) else sizes.get(d or "", 1) for d in dimensions)
            total += count * np.dtype(onnx_file.plain_dtype(output) or "uint8").itemsize
        return total, total

    def write_references(self, jobs: Jobs, context: Context) -> About:
        may_draw = any(node.op_type.startswith(_RANDOM) for node in onnx_file.all_nodes(self._outline))
        write = context.task(onnx_tasks.write_references, self.helper)
        random = write(model=str(self.onnx(context).path), jobs=jobs, may_draw=may_draw)
        return About(names=self.output_names, random=random, rows={})

    def notes(self, context: Context) -> list[str]:
        notes = []
        if self._opset < _OLDEST_OPSET:
            notes.append(
                f"opset {self._opset} is too old for today's runtimes; converted to {_OLDEST_OPSET} if possible"
            )
        if (opset := self._readable_versions(context)[0]) < self._opset:
            notes.append(
                f"opset {self._opset} is too new for this ONNX Runtime; converted to {opset} if possible"
            )
        return notes

    def _readable_versions(self, context: Context) -> tuple[int, int]:
        """The opset and IR version nearest to the file's that ONNX Runtime reads."""
        opset, ir_version = max(self._opset, _OLDEST_OPSET), self._outline.ir_version
        if opset <= _ALWAYS_READ[0] and ir_version <= _ALWAYS_READ[1]:
            return opset, ir_version
        if self._readable is None:
            newest = _ALWAYS_READ if lacking(self.tools) else context.task(onnx_tasks.newest_versions)()
            self._readable = min(opset, newest[0]), min(ir_version, newest[1])
        return self._readable
