import pytest

from compare.backends.ort.worker import runner
from compare.devices.machine import Machine
from compare.measure.context import Context
from compare.measure.registry import choose_backends
from compare.model.problem import ModelOptions
from compare.model.workload import ModelWorkload


@pytest.mark.parametrize(("threshold_s", "keeps_session"), [(0.0, True), (1e9, False)])
def test_only_very_long_calls_are_profiled_in_the_timed_session(
    tmp_path, monkeypatch, threshold_s, keeps_session
):
    monkeypatch.setattr(runner, "ALWAYS_PROFILED_S", threshold_s)
    workload, context = (
        ModelWorkload("bert-tiny", [3], ModelOptions()),
        Context(Machine(), tmp_path, 600, print),
    )
    (side,) = choose_backends(["ort"], workload.backends, context.machine)
    (case,) = workload.cases(["fp32"], [side.spec], on_gpu=False)
    try:
        ort = runner.OrtRunner(
            side.backend.job(side.spec, workload.problem(case, side.spec, context), context).config
        )
    finally:
        context.close()
    ort.prepare()
    ort.infer({name: array[:1] for name, array in ort.inputs.items()})  # as where the reference is slow
    ort.infer(ort.inputs)
    ort.run(0)
    timed_session = ort._session
    ort.start_profiling()
    assert (ort._session is timed_session) == keeps_session
    assert ort._recording.warm_ups == (
        2 if keeps_session else 1
    )  # the checked and the timed call are left out
    ort.profile(1)
    (kernels,) = ort.deferred_profiles()
    assert sum(kernel.calls for kernel in kernels if kernel.category == "attention") == 2
