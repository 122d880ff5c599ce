"""A user's torch.export archive as a model. Its signature is read without PyTorch."""

import ast
import json
import math
import zipfile
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from compare import cache
from compare.errors import InputError
from compare.files.limits import PROGRAM_GRAPH
from compare.files.value_types import Count, require_types
from compare.measure.context import Context
from compare.measure.interpreters import require
from compare.model.file_model import FileModel
from compare.model.files import require_content
from compare.model.inputs import SEED, Use
from compare.model.problem import ModelFile, ModelOptions
from compare.model.signature import Dimension, Parameter, Shapes, Signature
from compare.model.worker.references import About, Jobs
from compare.plugins import WorkerModule
from compare.records import Case, Cell, Json
from compare.worker.model_runner import Arrays, load_arrays

if TYPE_CHECKING:
    from compare.model.worker import program_tasks
else:
    program_tasks = WorkerModule("compare.model.worker.program_tasks")

_SAVE = "Write it with torch.export.save(torch.export.export(model, inputs), FILE)."
# The archive's numbers for types.
_DTYPES = {
    1: "uint8", 2: "int8", 3: "int16", 4: "int32", 5: "int64", 6: "float16", 7: "float32", 8: "float64", 12: "bool",
}  # fmt: skip
_PRECISIONS = {6: "fp16", 7: "fp32", 8: "fp32", 13: "bf16"}
_OPERATORS = {"Add": " + ", "Mul": "*"}
_ALWAYS_ALLOWED_BELOW = 2  # export records 2 as the least size of a dimension that also takes 1


class ProgramModel(FileModel):
    has_program = True
    has_examples = True
    tools = ("torch",)

    def __init__(self, path: Path, options: ModelOptions) -> None:
        super().__init__(path, options)
        self.output_names = []
        require_content(path, "a torch.export archive")
        try:
            with zipfile.ZipFile(path) as archive:
                graphs = [name for name in archive.namelist() if Path(name).match("models/*.json")]
                if not graphs:
                    raise InputError(f"{path} holds no program of torch.export 2.8 or later. {_SAVE}")
                PROGRAM_GRAPH.check_size(path, archive.getinfo(graphs[0]).file_size)
                self._read(json.loads(archive.read(graphs[0])))
        except InputError:
            raise
        except Exception as error:  # zipfile, json and ast have a dozen kinds for damage
            raise InputError(
                f"{path} is corrupt, cut short or not a torch.export archive. {_SAVE}"
            ) from error

    def case_traits(self, batch: int | None) -> tuple[dict[str, Cell], list[str]]:
        for name, shape in self.resolve(batch).shapes.items():
            for axis, size in enumerate(shape):
                bounds = self._bounds.get((name, axis), {})
                least, most = bounds.get("min_val") or 0, bounds.get("max_val") or math.inf
                if size > most or _ALWAYS_ALLOWED_BELOW < least > size:
                    raise InputError(
                        f"{self.path} was exported for sizes of {least} to {most} on axis {axis} of {name!r}, "
                        f"not {size}. Choose one of those, or export it again."
                    )
        return super().case_traits(batch)

    def program(self, context: Context) -> ModelFile:
        return self.file

    def onnx(self, context: Context) -> ModelFile:
        def build(folder: Path) -> None:
            require(["onnxscript"], f"exporting {self.name}", self.helper)
            context.say(f"Exporting {self.name} to ONNX; later runs will reuse it.")
            context.task(program_tasks.export_onnx, self.helper)(
                program=str(self.file.path), target=str(folder / "model.onnx")
            )

        entry = self.build_once("onnx", {"program": self.file.hash}, build)
        return ModelFile(entry / "model.onnx", cache.key_hash(entry.hashes), self.file.size_bytes)

    def find_uses(self, shapes: Shapes) -> dict[str, Use]:
        return {}

    def input_notes(self, case: Case, context: Context) -> list[str]:
        return super().input_notes(case, context) if self.data else []

    def generation_key(self, case: Case) -> Json:
        return {"examples": self.file.hash}

    def generate(self, case: Case, context: Context, seed: int = SEED) -> Arrays:
        """The program's own examples, which are valid where no rule of ours could know, repeated to the shape."""
        names = self.signature.names

        def build(folder: Path) -> None:
            target = str(folder / "examples.npz")
            context.task(program_tasks.write_examples, self.helper)(
                program=str(self.file.path), names=names, target=target
            )

        examples = load_arrays(
            self.build_once("inputs", {"examples": self.file.hash}, build) / "examples.npz"
        )
        arrays = super().generate(case, context, seed)
        for name, example in examples.items():
            for axis, size in enumerate(arrays[name].shape):
                example = example.take(range(size), axis, mode="wrap")
            arrays[name] = example
        return arrays

    def write_references(self, jobs: Jobs, context: Context) -> About:
        return context.task(program_tasks.write_references, self.helper)(
            program=str(self.file.path), jobs=jobs
        )

    def _read(self, stored: Json) -> None:
        module = stored["graph_module"]
        tensors, specs = module["graph"]["tensor_values"], module["signature"]["input_specs"]
        arguments = [spec["user_input"]["arg"] for spec in specs if "user_input" in spec]
        names = [argument["as_tensor"]["name"] for argument in arguments if "as_tensor" in argument]
        if len(names) < len(arguments) or any(tensors[name]["dtype"] not in _DTYPES for name in names):
            raise InputError(
                f"{self.path} has an input that is not a tensor of booleans, integers, float16, float32 or "
                "float64. Export it with such inputs."
            )
        symbolic = {
            (name, axis): size["as_expr"]
            for name in names
            for axis, size in enumerate(tensors[name]["sizes"])
            if "as_expr" in size
        }
        trees = {place: ast.parse(size["expr_str"], mode="eval").body for place, size in symbolic.items()}
        # The archive keeps no names of dimensions. The first one that leads an input is taken for the batch.
        leading = (_formula(tree, "") for (_, axis), tree in trees.items() if axis == 0)
        batch = next((symbol for symbol in leading if symbol.isidentifier()), "")
        dimensions = {place: _formula(tree, batch) for place, tree in trees.items()}
        ranges = stored["range_constraints"]
        self._bounds = {place: ranges.get(_formula(tree, ""), {}) for place, tree in trees.items()}

        def shape(name: str) -> list[Dimension]:
            sizes = enumerate(tensors[name]["sizes"])
            return [dimensions.get((name, axis)) or size["as_int"] for axis, size in sizes]

        defaults = {
            dimensions[place]: size["hint"]["as_int"]
            for place, size in symbolic.items()
            if size.get("hint") and dimensions[place].isidentifier()
        }
        parameters = [Parameter(name, _DTYPES[tensors[name]["dtype"]], shape(name)) for name in names]
        for bounds in self._bounds.values():
            require_types(bounds, {"min_val": int | None, "max_val": int | None})
        for parameter in parameters:
            require_types(vars(parameter), {"shape": list[Count | str]})
        require_types(defaults, dict.fromkeys(defaults, Count))
        self.signature = Signature(self.path.name, parameters, defaults)
        weights = [tensors[spec["parameter"]["arg"]["name"]] for spec in specs if "parameter" in spec]
        kinds = Counter(_PRECISIONS.get(t["dtype"]) for t in weights or [tensors[name] for name in names])
        self.stored_precision = next((kind for kind, _ in kinds.most_common() if kind), "fp32")


def _formula(size: ast.expr, batch: str) -> str:
    """From sympy's Mul(Integer(2), Symbol('s0', ...)) to "2*s0". An input's size is at most a*symbol + b."""
    if not isinstance(size, ast.Call):
        value = str(ast.literal_eval(size))
        return "batch" if value == batch else value
    return _OPERATORS.get(ast.unparse(size.func), "").join(_formula(part, batch) for part in size.args)
