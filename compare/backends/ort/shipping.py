"""The lines that open a shipped model as `session.open_session` opened the measured one."""

from compare.backends.ort.worker.session import CACHE_OPTIONS, CUDA_PROVIDERS, LEVELS, Settings
from compare.measure.backend import Shipment
from compare.model.shipping import shown

_LOADER = """
def load():
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.{level}
    options.intra_op_num_threads = {threads}
    options.enable_mem_pattern = {memory_pattern}{more}
    session = ort.InferenceSession(HERE / "model.onnx", options, providers={providers!r})
    return lambda inputs: session.run(None, inputs)
"""
_ON_DEVICE = (
    "It was timed with inputs and outputs on the GPU, replayed from a CUDA graph where the model allows. "
    "`load.py` also copies them: use the session's `io_binding` and the provider's graph option to avoid that."
)


def shipment(settings: Settings, providers: dict[str, dict[str, str]]) -> Shipment:
    scratch = CACHE_OPTIONS.get(settings.provider, ())  # folders that end with the run
    more = [f"options.add_session_config_entry({k!r}, {v!r})" for k, v in shown(settings.config).items()]
    on_cuda = settings.provider in CUDA_PROVIDERS
    loader = _LOADER.format(
        level=LEVELS[settings.optimize],
        threads=settings.threads or 0,
        memory_pattern=settings.memory_pattern,
        more="".join(f"\n    {line}" for line in more + ["ort.preload_dlls()"] * on_cuda),
        providers=[
            (name, shown({key: "." if key in scratch else value for key, value in options.items()}))
            for name, options in providers.items()
        ],
    )
    no_tf32 = {"NVIDIA_TF32_OVERRIDE": "0"} if on_cuda and not settings.uses_tf32 else {}
    return Shipment(loader, f"ONNX Runtime with its {next(iter(providers))}", no_tf32, [_ON_DEVICE] * on_cuda)
