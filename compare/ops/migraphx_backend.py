"""An op on MIGraphX, as an ONNX graph. It is timed by the driver and checked through the C library."""

import hashlib
from collections.abc import Callable

from compare import cache
from compare.backends.migraphx.argument_files import argument_paths, choose_fills, write_arguments
from compare.backends.migraphx.driver_backend import DriverBackend, Source
from compare.backends.migraphx.switches import precision_flags
from compare.backends.migraphx.worker.c_api import ProgramFile
from compare.backends.migraphx.worker.elements import element_of
from compare.errors import Unsupported
from compare.files.scratch import ScratchFolder
from compare.measure.backend import Job
from compare.measure.context import Context
from compare.measure.spec import Spec
from compare.ops.backends import require_host_memory
from compare.ops.onnx_graph import Graph
from compare.ops.worker import migraphx_check
from compare.ops.worker.runner import GraphConfig, OperandsMaker, Problem, op_config
from compare.plugins import entry_of
from compare.records import Json


class MigraphxGraph(DriverBackend[Problem]):
    """As OrtGraph: the graph's inputs have the names of the operands, and its outputs their order.

    `graph` may have symbolic sizes, and may raise Unsupported.
    """

    allows_fallback = False
    announces_compiling = False  # a sweep compiles for every shape, and its progress bar says enough

    def __init__(self, operands: OperandsMaker[Problem], graph: Callable[[Problem], Graph]) -> None:
        self._operands, self._graph = operands, graph

    def job(self, spec: Spec, problem: Problem, context: Context) -> Job:
        if problem.precision == "fp8":
            raise Unsupported("MIGraphX's ONNX graphs have no fp8 operands")
        precision_flags(problem.precision, self.driver.version)  # the operands carry the type; this checks it
        self.require_provider(spec, context)
        on_gpu = self.uses_gpu(spec, context.machine)
        source = self._source(problem)
        config = GraphConfig(
            **op_config(problem, on_gpu, 1), operands=entry_of(self._operands), model=source.path
        )

        def judge(program: ProgramFile, switches: dict[str, str]) -> Json:
            return self.library.task(context, migraphx_check.check_op, switches)(file=program, config=config)

        job = self.driver_job(spec, source, context, judge)
        job.facts |= {"clock": "host", "on_gpu": on_gpu}
        return job

    def _source(self, problem: Problem) -> Source:
        graph, name = self._graph(problem), f"{problem.kind}.onnx"
        model = graph.serialized()
        content = hashlib.sha256(model).hexdigest()
        entry = cache.cached(
            "migraphx-op", {name: content}, lambda folder: (folder / name).write_bytes(model)
        )
        require_host_memory(problem.operand_bytes)
        operands = self._operands(migraphx_check.OneCopy(), problem, 1).inputs(0)
        types = {name: element_of(dtype) for name, dtype in graph.input_types().items()}
        inputs = {name: operands[name] for name in types}
        shapes = {name: list(array.shape) for name, array in inputs.items()}
        # The driver's own floats and int8 values are as good to time as ours.
        indices = {
            name: array
            for name, array in inputs.items()
            if array.dtype.kind in "ib" and types[name] != "int8"
        }
        source = Source(problem.case().name, str(entry / name), content, shapes, choose_fills(indices)[0], 1)
        if self.takes_arguments:
            self._scratch = ScratchFolder()  # the last case's goes
            write_arguments(inputs, self._scratch.path, types)
            source.arguments = argument_paths(inputs, self._scratch.path)
        return source
