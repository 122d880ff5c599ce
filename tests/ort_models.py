"""Small ONNX models, and a way to put one through the `ort` back end's steps in this process."""

import json
from dataclasses import asdict, dataclass

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from closeness import relative_error

from compare.backends.ort.worker.derive import derive
from compare.backends.ort.worker.node_map import write_node_map
from compare.backends.ort.worker.runner import OrtRunner
from compare.backends.ort.worker.session import Settings
from compare.model.worker.onnx_tasks import observe_ranges
from compare.model.worker.rewrite.lower import write_observer


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def parse(text, opset=18, ir_version=10, named=True, **weights):
    """A model from ONNX's text syntax. Nodes are named `to_` and their first output."""
    model = onnx.parser.parse_model(f'<ir_version: {ir_version}, opset_import: ["": {opset}]> {text}')
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items()
    )
    for node in model.graph.node if named else ():
        node.name = f"to_{node.output[0]}"
    return model


@dataclass
class Outcome:
    outputs: list
    kernels: list
    notes: list
    facts: dict

    def operators(self):
        return [kernel.name for kernel in self.kernels]

    def only(self, operator):
        (kernel,) = (kernel for kernel in self.kernels if kernel.name == operator)
        return kernel

    def error(self, model, inputs):
        """Against the untouched model, run without optimisations."""
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        expected = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)
        assert [(a.shape, a.dtype) for a in self.outputs] == [(a.shape, a.dtype) for a in expected]
        return np.max([relative_error(*pair) for pair in zip(self.outputs, expected, strict=True)])


def derive_file(folder, model, inputs, convert="", fuse=True, **lowering):
    """`model` is a ModelProto, or the path of one. Returns the source's path and the report."""
    if isinstance(model, onnx.ModelProto):
        (folder / "source.onnx").write_bytes(model.SerializeToString())
        model = folder / "source.onnx"
    recipe = {"fed": list(inputs), "convert": convert, "fuse": fuse, "weight_bits": 7, "mask_batches": []}
    recipe |= {"keep_float": [], "scheme": "dynamic", "ranges": {}} | lowering
    if recipe["scheme"] != "dynamic":
        np.savez(folder / "batch.npz", **inputs)
        names = write_observer(str(model), str(folder / "observer.onnx"), list(inputs))
        recipe["ranges"] = observe_ranges(str(folder / "observer.onnx"), names, [folder / "batch.npz"])
    derive(str(model), str(folder / "derived.onnx"), str(folder / "report.json"), recipe)
    return model, json.loads((folder / "report.json").read_text())


def make_runner(folder, model, inputs, convert="", fuse=True, **lowering):
    source, report = derive_file(folder, model, inputs, convert, fuse, **lowering)
    config = {
        "model": str(folder / "derived.onnx"),
        "node_map": str(folder / "nodes.json"),
        "inputs": str(folder / "inputs.npz"),
        "settings": asdict(Settings(threads=1)),
        "precision": convert or "fp32",
        "quantized": len(report["lowered"]),
        "fuse": fuse,
        "sites": report["sites"],
    }
    write_node_map(str(source), config["model"], config["settings"], config["node_map"])
    np.savez(config["inputs"], **inputs)
    runner = OrtRunner(config)
    runner.prepare()
    return runner, report["notes"]


def run(folder, model, inputs, convert="", fuse=True, **lowering):
    runner, notes = make_runner(folder, model, inputs, convert, fuse, **lowering)
    outputs = runner.infer(runner.inputs)
    runner.start_profiling()
    runner.profile(2)
    (kernels,) = runner.deferred_profiles()
    described = runner.describe()
    return Outcome(outputs, kernels, notes + described.notes, described.facts)
