"""Opens ONNX Runtime sessions that run where they were asked to, or say why not. Worker side."""

import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from compare.errors import InputError, StepFailed, Unsupported, unknown
from compare.logs.ort_errors import cause_of
from compare.logs.ort_profile import provider_word
from compare.records import Json

LEVELS = {
    "all": "ORT_ENABLE_ALL",
    "extended": "ORT_ENABLE_EXTENDED",
    "basic": "ORT_ENABLE_BASIC",
    "off": "ORT_DISABLE_ALL",
}
# They compile many nodes into one, and do their own fusion.
COMPILING_PROVIDERS = {
    "tensorrt",
    "nvtensorrtrtx",
    "migraphx",
    "openvino",
    "coreml",
    "qnn",
    "dnnl",
    "vitisai",
}
CUDA_PROVIDERS = ("cuda", "tensorrt", "nvtensorrtrtx")
# By provider, the options that name a folder in which it keeps what it compiled.
CACHE_OPTIONS = {
    "tensorrt": ("trt_engine_cache_path", "trt_timing_cache_path"),
    "migraphx": ("migraphx_model_cache_dir",),
}
_ERRORS_ONLY = 3
_NO_KERNEL = re.compile(r"NOT_IMPLEMENTED|No Op registered|is not a registered function")


@dataclass(frozen=True)
class Settings:
    """How a session is set up. It travels as JSON."""

    provider: str = "cpu"
    provider_options: dict[str, str] = field(default_factory=dict)
    config: dict[str, str] = field(default_factory=dict)
    threads: int | None = None
    optimize: str = "all"
    # With it, the second run takes a new block for all activations and keeps the first run's as well. That
    # doubles their memory, and puts page faults into a run that should be warm.
    memory_pattern: bool = False

    @property
    def uses_tf32(self) -> bool:
        """Only when asked, though it is the default of CUDA's provider and of TensorRT."""
        return self.provider_options.get("use_tf32", "0").strip().lower() not in ("0", "false")

    def is_on(self, option: str) -> bool:
        return self.provider_options.get(option, "").lower() in ("1", "true")


def on_stream(settings: Settings, address: int) -> Settings:
    """For one of CUDA_PROVIDERS, which then queues its work on that stream."""
    options = {"has_user_compute_stream": "1", "user_compute_stream": str(address)}
    return replace(settings, provider_options=settings.provider_options | options)


def without_waiting() -> Any:
    """The options of a run that returns once its work is queued."""
    options = runtime().RunOptions()
    options.add_run_config_entry("disable_synchronize_execution_providers", "1")
    return options


def runtime() -> Any:
    try:
        import onnxruntime
    except ImportError as error:
        raise InputError(
            f"this interpreter cannot import onnxruntime ({error}). Install it there."
        ) from error
    onnxruntime.disable_telemetry_events()
    return onnxruntime


def open_session(model: str | bytes, settings: Settings, **attributes: object) -> Any:
    """`attributes` are set on its SessionOptions. A provider that does not start is an InputError."""
    ort = runtime()
    providers = _providers(settings)
    options = ort.SessionOptions()
    options.log_severity_level = _ERRORS_ONLY
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, LEVELS[settings.optimize])
    options.intra_op_num_threads = settings.threads or 0
    options.enable_mem_pattern = settings.memory_pattern
    for name, value in settings.config.items():
        options.add_session_config_entry(name, value)
    for name, attribute in attributes.items():
        setattr(options, name, attribute)
    try:
        session = ort.InferenceSession(model, options, providers=providers, enable_fallback=False)
    except Exception as error:
        kind = Unsupported if _NO_KERNEL.search(str(error)) else StepFailed
        raise kind(f"ONNX Runtime {ort.__version__} cannot load the model: {cause_of(error)}") from error
    session.disable_fallback()
    if providers[0][0] not in session.get_providers():
        raise InputError(
            f"{providers[0][0]} is installed but did not start. Check its driver and libraries, and its options."
        )
    return session


def example_model() -> str:
    """One Sigmoid of a 3x4x5 input `x`, which comes with the runtime."""
    return str(Path(runtime().__file__).parent / "datasets" / "sigmoid.onnx")


def probe(settings: Json) -> None:
    """Raise InputError unless a session starts with these settings."""
    try:
        open_session(example_model(), Settings(**settings))
    except (StepFailed, Unsupported) as error:
        cause = str(error).partition(": ")[2].rstrip(".")
        raise InputError(
            f"the {settings['provider']} provider did not start: {cause}. Check its options."
        ) from error


def providers(settings: Json) -> dict[str, dict[str, str]]:
    """The options of each provider that a session gets, by the runtime's name for it."""
    return dict(_providers(Settings(**settings)))


def version() -> str:
    return str(runtime().__version__)


def _providers(settings: Settings) -> list[tuple[str, dict[str, str]]]:
    ort = runtime()
    # Azure's provider is in every build, but only calls remote endpoints.
    installed = {provider_word(name): name for name in ort.get_available_providers() if "Azure" not in name}
    if settings.provider not in installed:
        known = {provider_word(name) for name in ort.get_all_providers()} - {"azure"}
        if settings.provider not in known:
            raise unknown("ort provider", settings.provider, sorted(known))
        raise InputError(
            f"ONNX Runtime {ort.__version__} has no {settings.provider} provider here, only {', '.join(installed)}. "
            "Install a build that has it, or name that build's interpreter with python=."
        )
    if not settings.uses_tf32:
        os.environ.setdefault("NVIDIA_TF32_OVERRIDE", "0")  # TensorRT's provider has no option for it
    if "cuda" in installed and settings.provider != "cpu" and hasattr(ort, "preload_dlls"):
        ort.preload_dlls()  # finds the CUDA libraries that came as Python packages
    defaults = {"cuda": {"use_tf32": "0"}}
    if settings.threads:
        defaults["openvino"] = {"num_of_threads": str(settings.threads)}  # it has a pool of its own
    chosen = [(installed[settings.provider], defaults.get(settings.provider, {}) | settings.provider_options)]
    if settings.provider == "tensorrt" and "cuda" in installed:
        shared = ("device_id", "has_user_compute_stream", "user_compute_stream")
        options = {name: value for name, value in settings.provider_options.items() if name in shared}
        chosen.append((installed["cuda"], defaults["cuda"] | options))  # for the nodes that it leaves
    return chosen
