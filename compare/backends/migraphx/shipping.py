"""The lines that load a shipped program with MIGraphX's own Python module."""

from compare.backends.migraphx.worker.commands import Commands
from compare.measure.backend import Shipment

_LOADER = """
def load():
    import migraphx
    import numpy

    program = migraphx.load(str(HERE / "model.mxr"))

    def run(inputs):
        given = {{name: migraphx.argument(values) for name, values in inputs.items()}}{body}

    return run
"""
_ON_HOST = """
        return [numpy.array(output) for output in program.run(given)]"""
_ON_DEVICE = """
        parameters = {  # its outputs are parameters too
            name: migraphx.to_gpu(given[name]) if name in given else migraphx.allocate_gpu(shape)
            for name, shape in program.get_parameter_shapes().items()
        }
        outputs = program.run(parameters)
        migraphx.gpu_sync()
        return [numpy.array(migraphx.from_gpu(output)) for output in outputs]"""
_COMPILED = (
    "`model.mxr` is the very program that was measured, for these shapes alone. `model.onnx` is what it was "
    "compiled from, for another release or GPU."
)


def shipment(commands: Commands, version: str, arch: str) -> Shipment:
    flags = commands.common_flags
    on_device = "--gpu" in flags and "--enable-offload-copy" not in flags
    needs = f"MIGraphX {version} with its Python module" + f", on {arch}" * bool(arch)
    loader = _LOADER.format(body=_ON_DEVICE if on_device else _ON_HOST)
    return Shipment(loader, needs, commands.switches, [_COMPILED])
