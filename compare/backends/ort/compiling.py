"""The options of the providers that compile a model: where they keep the result, and their precision."""

from dataclasses import replace
from pathlib import Path

from compare.backends.ort.worker.session import CACHE_OPTIONS, Settings
from compare.measure.backend import Job
from compare.model.workload import ERROR_FLOORS

_SWITCH_PREFIXES = {"tensorrt": "trt", "migraphx": "migraphx"}


def with_defaults(settings: Settings, precision: str, folder: Path) -> Settings:
    """A side's first process then builds into `folder`, and its others load from there."""
    options = dict.fromkeys(CACHE_OPTIONS[settings.provider], str(folder))
    if settings.provider == "tensorrt":
        # Without its switch, it computes an fp16 file in fp32 and refuses a quantized one.
        switches = ["engine_cache", "timing_cache", *[precision] * (precision != "fp32")]
        options |= {f"trt_{name}_enable": "True" for name in switches}
    return replace(settings, provider_options=options | settings.provider_options)


def record_precision(job: Job, settings: Settings, asked: str) -> None:
    """An option of the user's may let the provider compute in a coarser one than the file's."""
    prefix = _SWITCH_PREFIXES.get(settings.provider)
    allowed = [name for name in ERROR_FLOORS if prefix and settings.is_on(f"{prefix}_{name}_enable")]
    if (precision := max([asked, *allowed], key=ERROR_FLOORS.__getitem__)) != asked:
        job.facts["precision"], job.error_floor = precision, ERROR_FLOORS[precision]
        job.notes.append(
            f"option.{prefix}_{precision}_enable lowers it from {asked}, so it is judged as {precision}"
        )
