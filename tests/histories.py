"""Made-up histories for tests. None of these numbers is a measurement."""

import numpy as np

from compare.history.records import KernelTime, Reading, RunRecord, SeriesKey

DAY = 86400
START = 1767225600  # 2026-01-01


def noisy(count, seed=0, noise=0.01, carried=0.3, one_offs=0.0):
    """Times near 10 ms."""
    random = np.random.default_rng(seed)
    logs = random.normal(size=count) * noise
    for at in range(1, count):
        logs[at] = carried * logs[at - 1] + logs[at] * np.sqrt(1 - carried**2)
    return 10 * np.exp(logs) * (1 + (random.random(count) < one_offs) * random.uniform(0.05, 0.4, count))


def stepped(times, at, pct):
    return times * np.where(np.arange(len(times)) >= at, 1 + pct / 100, 1)


def night(number, **fields):
    return RunRecord(f"night {number}", START + number * DAY, commit=f"c{number:03}", **fields)


def readings(times, case="bert", backend="ort", device="cpu", first=0):
    """A text in `times` is a status without a time."""
    key = SeriesKey(case, backend, device, "host")
    return [
        Reading(night(number), key, time, None, note="it broke")
        if isinstance(time, str)
        else Reading(night(number), key, "ok", float(time), time * 0.99, time * 1.01, {"rel_error": 1e-6})
        for number, time in enumerate(times, first)
    ]


def upgrade_that_unfuses(case="bert", backend="ort", kernel="MatMul"):
    """40 nights. On night 30 a new runtime slows `kernel` by 1.5 ms, and swaps Gelu for Erf."""
    found = []
    for number, reading in enumerate(readings(stepped(noisy(40, noise=0.005), 30, 20), case, backend)):
        late, wobble = number >= 30, 1 + 0.01 * (-1) ** number
        times = {kernel: 7.5 if late else 6, "Softmax": 3, "Erf" if late else "Gelu": 1.5 if late else 1}
        kernels = [KernelTime(name, "other", "ort", 12, time * wobble) for name, time in times.items()]
        kernels[0] = kernels[0]._replace(node_ms={"query": 4.0, "output": kernels[0].time_ms - 4})
        environment = {"onnxruntime": "1.31" if late else "1.30", "python": "3.12"}
        found.append(reading._replace(kernels=kernels, environment=environment))
    return found
