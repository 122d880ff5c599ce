"""Long work on a user's torch.export archive. Runs in a helper process."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.export.graph_signature import ConstantArgument, InputKind
from torch.export.passes import move_to_device_pass
from torch.utils import _pytree as pytree

from compare.errors import StepFailed
from compare.model.worker.references import About, Jobs, write_each
from compare.worker.model_runner import Arrays, load_arrays, save_arrays

OPSET = 18
_ONNX_SINGLE_FILE_BYTES = 1_900_000_000


def write_examples(program: str, names: list[str], target: str) -> None:
    """Less those that are only placeholders, such as torch.zeros, on which a wrong kernel could pass the check."""
    leaves = pytree.tree_leaves(_load(program).example_inputs)
    examples = [leaf.detach().cpu().numpy() for leaf in leaves if isinstance(leaf, torch.Tensor)]
    useful = {
        name: array
        for name, array in zip(names, examples, strict=False)
        if array.size and (array.dtype.kind != "f" or _holds_data(array))
    }
    save_arrays(target, useful)


def write_references(program: str, jobs: Jobs) -> About:
    loaded = _load(program)
    module = loaded.module()
    fed = [spec.arg for spec in loaded.graph_signature.input_specs if spec.kind == InputKind.USER_INPUT]

    def infer(inputs: Arrays) -> list[np.ndarray]:
        tensors = map(torch.from_numpy, inputs.values())
        leaves = [arg.value if isinstance(arg, ConstantArgument) else next(tensors) for arg in fed]
        args, kwargs = pytree.tree_unflatten(leaves, loaded.call_spec.in_spec)
        try:
            with torch.no_grad():
                outputs = pytree.tree_leaves(module(*args, **kwargs))
        except (RuntimeError, IndexError, AssertionError) as error:
            raise StepFailed(
                f"the program does not run on these inputs: {_first_line(error)} (check --shape, or give --inputs)"
            ) from error
        return [_to_array(output) for output in outputs if isinstance(output, torch.Tensor)]

    state = torch.get_rng_state()
    random = write_each(jobs, infer, lambda: not torch.equal(state, torch.get_rng_state()))
    return About(
        names=[f"output_{index}" for index in range(len(load_arrays(jobs[0][1])))], random=random, rows={}
    )


def export_onnx(program: str, target: str) -> None:
    loaded = _load(program)
    _forget_derived_ranges(loaded)
    try:
        exported = torch.onnx.export(loaded, opset_version=OPSET, verbose=False)
    except torch.onnx.OnnxExporterError as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise StepFailed(f"the program cannot be exported to ONNX: {_first_line(cause)}") from error
    assert exported is not None
    save_onnx(exported, loaded, target)


def save_onnx(exported: torch.onnx.ONNXProgram, program: torch.export.ExportedProgram, target: str) -> None:
    for node in exported.model.graph.all_nodes():
        node.metadata_props.pop("pkg.torch.onnx.stack_trace", None)  # it holds paths of this machine
    size = sum(tensor.nbytes for tensor in program.state_dict.values())
    exported.save(target, external_data=size > _ONNX_SINGLE_FILE_BYTES)


@lru_cache(maxsize=1)
def _load(path: str) -> Any:
    try:
        with Path(path).open("rb") as file:  # given a path, torch insists on a lower-case suffix
            return move_to_device_pass(torch.export.load(file), "cpu")
    except Exception as error:  # whatever its unpickler or its operators' lookup raises
        raise StepFailed(
            f"torch {torch.__version__} cannot load the program: {_first_line(error)}"
        ) from error


def _forget_derived_ranges(program: torch.export.ExportedProgram) -> None:
    """Loading files a size such as 2*batch among the symbols, which the exporter then trips over."""
    for node in program.graph.find_nodes(op="placeholder"):
        for size in getattr(node.meta.get("val"), "shape", ()):
            if isinstance(size, torch.SymInt) and not size.node.expr.is_Symbol:
                size.node.shape_env.var_to_range.pop(size.node.expr, None)


def _holds_data(array: np.ndarray) -> bool:
    return not np.isnan(array).any() and (array.size == 1 or array.min() != array.max())


def _to_array(tensor: torch.Tensor) -> np.ndarray:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).detach().numpy()


def _first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)[:300]
