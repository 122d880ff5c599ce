"""An ONNX graph on ONNX Runtime, and proof of the operators that it was turned into. Worker side."""

import base64
from functools import cache
from tempfile import TemporaryDirectory

from compare.backends.ort.worker.session import Settings, open_session
from compare.graphs.source_graph import read_graph
from compare.ops.worker.ort_runner import GraphRunner
from compare.ops.worker.runner import Problem
from compare.worker.runner import Description, scratch_folder


class ProvenGraphRunner(GraphRunner[Problem]):
    def describe(self) -> Description:
        if not self.config["on_gpu"]:  # there, its trace is the proof
            operators = _operators(self.config["model"])
            self.description.columns["operator"] = "+".join(operators)
            if "Cast" in operators:
                self.description.notes.append("it has no 16-bit kernel here, and converts to fp32 and back")
        return super().describe()


@cache
def _operators(model: str) -> list[str]:
    with TemporaryDirectory(dir=scratch_folder()) as folder:
        optimized = f"{folder}/optimized.onnx"
        open_session(base64.b64decode(model), Settings(threads=1), optimized_model_filepath=optimized)
        return list(dict.fromkeys(node.op for node in read_graph(optimized).nodes))
