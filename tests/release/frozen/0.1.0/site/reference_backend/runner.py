"""The worker's half: it loads and runs. Checking, timing and statistics are done for it."""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from compare.backends.model_runner import Arrays, ModelRunner
from compare.measure.runner import Description
from compare.store.records import Json


class ReferenceRunner(ModelRunner):
    def __init__(self, config: Json) -> None:
        super().__init__(config)
        self._evaluator = ReferenceEvaluator(onnx.load(config["model"]))

    def run(self, copy: int) -> None:
        self.infer(self.inputs)

    def infer(self, inputs: Arrays) -> Sequence[np.ndarray]:
        return list(self._evaluator.run(None, inputs))

    def describe(self) -> Description:
        return Description(facts={"versions": {"onnx": onnx.__version__}})
