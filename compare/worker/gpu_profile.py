"""Kernel times from the device events of PyTorch's profiler. Worker side."""

from collections.abc import Callable

import torch
from torch.autograd import DeviceType, profiler

from compare.records import Kernel
from compare.worker import gpu_cupti
from compare.worker.gpu_events import DeviceEvent, mean_kernels, own_times_ms

RANGE_PREFIX = "compare::"


def scope(name: str) -> profiler.record_function:
    return profiler.record_function(RANGE_PREFIX + name)


def device_events(work: Callable[[], object], scopes: bool = False) -> list[DeviceEvent]:
    """The kernels and copies that `work` puts on the GPU, in the order in which they ran."""
    torch.cuda.synchronize()
    with profiler.profile(use_device="cuda", use_cpu=scopes, use_kineto=True) as recording:
        work()
        torch.cuda.synchronize()
    assert recording.kineto_results is not None
    events = recording.kineto_results.events()
    on_device = sorted((e for e in events if e.device_type() == DeviceType.CUDA), key=lambda e: e.start_ns())
    # The profiler repeats each scope on the device's timeline, from its first kernel to its last.
    spans = [e for e in on_device if e.name().startswith(RANGE_PREFIX)]
    ran = [e for e in on_device if not e.is_user_annotation() and not e.name().startswith(RANGE_PREFIX)]
    times_ms = own_times_ms((e.start_ns(), e.end_ns(), e.device_resource_id()) for e in ran)
    found, position = [], 0
    for event, time_ms in zip(ran, times_ms, strict=True):
        middle = event.end_ns() - round(time_ms * 1e6 / 2)
        while position < len(spans) and spans[position].end_ns() < middle:
            position += 1
        is_inside = position < len(spans) and spans[position].start_ns() <= middle
        name = spans[position].name().removeprefix(RANGE_PREFIX) if is_inside else ""
        found.append(DeviceEvent(event.name(), time_ms, name))
    return found


def profile_kernels(run: Callable[[int], object], calls: int, copies: int = 1) -> list[Kernel]:
    """The kernels of one call of `run`, averaged over `calls` of them."""

    def work() -> None:
        for call in range(calls):
            run(call % copies)

    # PyTorch's profiler takes longer to start and stop than a sweep has for a whole case.
    events = (
        device_events(work) if torch.version.hip else gpu_cupti.device_events(work, torch.cuda.synchronize)
    )
    return [kernel for _, kernel in mean_kernels(events, calls)]
