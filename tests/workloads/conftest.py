import numpy as np
import onnx
import onnx.parser
import pytest

from compare.devices.machine import Machine
from compare.measure.context import Context
from compare.model.problem import ModelOptions
from compare.model.workload import ModelWorkload
from compare.plugins import resolve
from compare.worker.model_runner import load_arrays


class InThisProcess(Context):
    """Spares each test the seconds that a helper takes to import its runtime."""

    def __init__(self, logs):
        super().__init__(Machine(), logs, 600, lambda text: None)
        self.calls = []

    def call(self, entry, spec=None, /, **arguments):
        self.calls.append(entry.partition(":")[2])
        return resolve(entry)(**arguments)


@pytest.fixture
def context(tmp_path):
    return InThisProcess(tmp_path)


@pytest.fixture
def onnx_file(tmp_path):
    """Saves a model written in ONNX's text syntax."""

    def save(text, name="model.onnx", opset=18, ir_version=10, external=False, **weights):
        domains = f'"": {opset}, "com.microsoft": 1, "local": 1'
        model = onnx.parser.parse_model(f"<ir_version: {ir_version}, opset_import: [{domains}]> {text}")
        for entry in list(model.opset_import):
            if entry.domain and f"{entry.domain}." not in text:
                model.opset_import.remove(entry)
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(np.asarray(a), n) for n, a in weights.items()
        )
        path = tmp_path / name
        onnx.save(model, path, "protobuf", save_as_external_data=external, location="w.bin", size_threshold=0)
        return path

    return save


@pytest.fixture
def plan():
    """The workload of `compare model`, and its first case."""

    def make(name, batch=None, specs=(), precisions=(), on_gpu=False, **options):
        workload = ModelWorkload(str(name), [batch] if batch else [], ModelOptions(**options))
        return workload, workload.cases(precisions, specs, on_gpu)[0]

    return make


@pytest.fixture
def fed(plan, context):
    """The arrays that a model is timed on. The model is run on them too, which proves them valid."""

    def arrays(name, **flags):
        workload, case = plan(name, **flags)
        assert workload.model.references(case, context).checks
        return load_arrays(workload.model.inputs(case, context).path)

    return arrays
