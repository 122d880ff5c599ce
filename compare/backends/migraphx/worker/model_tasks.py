"""What MIGraphX's C library does for a whole model: calibrate it, and run it for the judge. Worker side."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property

import numpy as np

from compare.backends.migraphx.worker.c_api import Program, ProgramFile, ready_to_run
from compare.records import Json
from compare.worker.model_runner import Arrays, ModelConfig, ModelRunner, load_arrays


def quantize(file: ProgramFile, batches: list[str], out: str) -> None:
    """Saves it uncompiled, for the driver to compile under each side's switches."""
    with Program(file) as program:
        program.quantize_int8(map(load_arrays, batches))
        program.save(out)


def check_outputs(file: ProgramFile, config: ModelConfig) -> Json:
    with ready_to_run(file) as program:
        return asdict(_LoadedModel(config, program).check())


class _LoadedModel(ModelRunner):
    def __init__(self, config: ModelConfig, program: Program) -> None:
        super().__init__(config)
        self._program = program

    def run(self, copy: int) -> None:
        self.infer(self.inputs)

    def infer(self, inputs: Arrays) -> Sequence[np.ndarray]:
        """MIGraphX has no shape without dimensions, and gives a scalar one."""
        return [
            output.reshape(()) if output.shape == (1,) and position in self._scalars else output
            for position, output in enumerate(self._program.run(inputs))
        ]

    @cached_property
    def _scalars(self) -> list[int | None]:
        references = list(load_arrays(self.config["checks"][0]["reference"]).values())
        return [pair["position"] for pair in self.config["outputs"] if not references[pair["reference"]].ndim]
