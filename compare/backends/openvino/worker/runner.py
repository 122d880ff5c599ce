"""The worker's half of `openvino`."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from compare.backends.openvino.worker.counters import Counters, tag_operations
from compare.backends.openvino.worker.library import import_openvino
from compare.errors import StepFailed, Unsupported
from compare.graphs.source_graph import read_graph
from compare.records import Kernel
from compare.worker.model_runner import Arrays, ModelConfig, ModelRunner
from compare.worker.runner import Description

_DEVICE = "CPU"
# An int8 file says itself what is quantized; the rest of it stays in fp32.
_TYPES = {"fp32": "f32", "fp16": "f16", "bf16": "bf16", "int8": "f32"}
_CAPABILITIES = {"fp16": "FP16", "bf16": "BF16"}
_SOURCE_LOCATION = re.compile(r"(Exception from|Check '.*' failed at) \S+:\d+:")


class OpenvinoConfig(ModelConfig):
    model: str
    source: str  # the file whose nodes its kernels are tied to
    quantized: int  # how many products and convolutions `model` was given in int8
    properties: dict[str, str]


def properties_of(precision: str, given: dict[str, str]) -> dict[str, str]:
    return {
        "PERFORMANCE_HINT": "LATENCY",
        # Left alone, it picks bf16 where the CPU has it, and quantizes activations beside int8 weights.
        "INFERENCE_PRECISION_HINT": _TYPES[precision],
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0",
        **given,
    }


class OpenvinoRunner(ModelRunner):
    config: OpenvinoConfig

    def __init__(self, config: OpenvinoConfig) -> None:
        super().__init__(config)
        self._openvino = import_openvino()
        self._core = self._openvino.Core()
        precision = config["precision"]
        capable = self._core.get_property(_DEVICE, "OPTIMIZATION_CAPABILITIES")
        if precision in _CAPABILITIES and _CAPABILITIES[precision] not in capable:
            raise Unsupported(f"OpenVINO has no {precision} kernels for this CPU, and would run fp32 instead")
        self._properties = properties_of(config["precision"], config["properties"])
        with _explained("take this option"):
            self._core.set_property(_DEVICE, self._properties)
        self._source = read_graph(config["source"])
        with _explained("read the model"):
            self._model = self._core.read_model(config["model"])
            self._model.reshape(
                {port: list(self._array(port, self.inputs).shape) for port in self._model.inputs}
            )
        tag_operations(self._model, self._source)
        self._compile(profiled=False)

    def run(self, copy: int) -> None:
        self._infer()

    def infer(self, inputs: Arrays) -> Sequence[np.ndarray]:
        self._bind(inputs)
        self._infer()
        self._bind(self.inputs)
        return [np.array(tensor.data) for tensor in self._request.output_tensors]

    def start_profiling(self) -> None:
        del self._request, self._compiled  # so that two copies of the weights are never held
        self._compile(profiled=True)
        self._infer()
        self._counters = Counters(self._compiled, self._request, self._source)
        self._counters.since_last(1)  # the first call allocates and packs

    def profile(self, calls: int) -> list[Kernel]:
        for _ in range(calls):
            self._infer()
        return self._counters.since_last(calls)

    def describe(self) -> Description:
        precision, types = self.config["precision"], self._counters.product_types
        found = Description()
        found.facts["versions"] = {"openvino": self._openvino.__version__.partition("-")[0]}
        found.facts["threads"] = self._compiled.get_property("INFERENCE_NUM_THREADS")
        if precision == "int8":
            on_integers = [category for category, type_ in types if type_ in ("i8", "u8")]
            found.facts["int8_gemms"] = on_integers.count("gemm")
            found.add_simulated_int8(len(on_integers), self.config["quantized"])
        elif (used := {type_ for _, type_ in types}) and _TYPES[precision] not in used:
            found.notes.append(f"its products ran in {', '.join(sorted(used))}, not in {precision}")
        return found

    def _compile(self, profiled: bool) -> None:
        with _explained("compile the model"):
            self._compiled = self._core.compile_model(self._model, _DEVICE, {"PERF_COUNT": profiled})
        chosen = self._compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        if chosen != self._properties["INFERENCE_PRECISION_HINT"]:
            raise Unsupported(f"OpenVINO would compute in {chosen}, not in {self.config['precision']}")
        self._request = self._compiled.create_infer_request()
        self._bind(self.inputs)

    def _infer(self) -> None:
        self._request.infer(share_outputs=True)

    def _bind(self, inputs: Arrays) -> None:
        for port in self._compiled.inputs:
            self._request.get_tensor(port).data[...] = self._array(port, inputs)

    @staticmethod
    def _array(port: Any, inputs: Arrays) -> np.ndarray:
        for name in port.get_names() & inputs.keys():
            return inputs[name]
        raise StepFailed(f"OpenVINO wants an input {port.any_name!r}, which the model does not list")


@contextmanager
def _explained(step: str) -> Iterator[None]:
    """OpenVINO's errors begin with a trail of its own source files, and end with the cause."""
    try:
        yield
    except Exception as error:
        if not _SOURCE_LOCATION.search(str(error)):
            raise
        cause = " ".join(_SOURCE_LOCATION.sub("", str(error)).split())
        if missing := re.search(r"No conversion rule found for operations: (.+)", str(error)):
            raise Unsupported(f"OpenVINO does not have the operator {missing[1].strip()}") from error
        raise StepFailed(f"OpenVINO cannot {step}: {cause[:400]}") from error
