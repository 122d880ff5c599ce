"""A user's ONNX file as a model."""

from pathlib import Path

from compare import cache
from compare.measure.context import Context
from compare.workloads import onnx_file
from compare.workloads.file_model import FileModel
from compare.workloads.inputs import Use
from compare.workloads.model import ModelFile, ModelOptions
from compare.workloads.onnx_uses import find_uses
from compare.workloads.signature import Shapes, Signature

_OLDEST_OPSET = 7  # that ONNX Runtime has kernels for
_TASKS = "compare.workloads.onnx_tasks"
_RANDOM = {
    "Bernoulli",
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
}


class OnnxModel(FileModel):
    def __init__(self, path: Path, options: ModelOptions) -> None:
        super().__init__(path, options)
        self._outline, self.companions = onnx_file.read_outline(path)
        self.signature = Signature(path.name, onnx_file.parameters(self._outline, path))
        self.output_names = [output.name for output in self._outline.graph.output]
        self.stored_precision = onnx_file.stored_precision(self._outline)
        self._opset = onnx_file.opset(self._outline) or (_OLDEST_OPSET if self._outline.opset_import else 1)

    def onnx(self, context: Context) -> ModelFile:
        if self._opset >= _OLDEST_OPSET:
            return self.file

        def build(folder: Path) -> None:
            arguments = {"model": str(self.file.path), "target": str(folder / "model.onnx")}
            context.call(f"{_TASKS}:write_upgraded", opset=_OLDEST_OPSET, **arguments)

        entry = cache.cached("onnx", {"file": self.file.hash, "opset": _OLDEST_OPSET}, build)
        return ModelFile(entry / "model.onnx", cache.key_hash(entry.hashes), self.file.size_bytes)

    def find_uses(self, shapes: Shapes) -> dict[str, Use]:
        return find_uses(self._outline, shapes)

    def write_references(self, jobs: list[tuple[str, str]], rows: list[int] | None, context: Context) -> None:
        context.call(f"{_TASKS}:write_references", model=str(self.onnx(context).path), jobs=jobs)

    def notes(self, context: Context) -> list[str]:
        notes = []
        if self._opset < _OLDEST_OPSET:
            notes.append(
                f"opset {self._opset} is too old for today's runtimes; converted to {_OLDEST_OPSET} if possible"
            )
        if random := sorted(_RANDOM & {node.op_type for node in onnx_file.all_nodes(self._outline)}):
            notes.append(
                f"it draws random numbers ({', '.join(random)}), so its back ends may need check=off"
            )
        return notes
