import pytest
from ort_models import make_runner, normal, parse

from compare.backends.ort.worker import evidence, profiling
from compare.errors import StepFailed
from compare.graphs.operator_categories import category_of
from compare.logs.ort_profile import profiled_runs
from compare.worker.runner import SCRATCH_VARIABLE


def node(name, operator, start, duration, provider="CPU", inputs=(), output=()):
    arguments = {
        "op_name": operator,
        "provider": f"{provider}ExecutionProvider",
        "input_type_shape": [{"float": list(sizes)} for sizes in inputs],
        "output_type_shape": [{"float": list(output)}],
    }
    return {
        "cat": "Node",
        "name": f"{name}_kernel_time",
        "tid": 1,
        "ts": start,
        "dur": duration,
        "args": arguments,
    }


def end(duration):
    return {"cat": "Session", "name": "model_run", "dur": duration}


def describe(events, provider):
    config = {"settings": {"provider": provider}, "fuse": False, "precision": "fp32"}
    return evidence.describe(list(profiled_runs(events)), config)


def test_a_run_that_the_cap_cut_off_is_left_out():
    fence = {"cat": "Node", "name": "a_fence_before", "ts": 0, "dur": 9}
    (run,) = profiled_runs([fence, node("a", "Relu", 10, 500), end(600), node("a", "Relu", 700, 400)])
    assert run.total_ms == 0.6
    assert [(k.name, k.provider, k.calls, k.time_ms) for k in run.kernels()] == [("Relu", "cpu", 1, 0.5)]


def test_nested_control_flow_keeps_only_its_own_time():
    events = [
        node("before", "Relu", 0, 10),
        node("body", "Add", 22, 30),
        node("if", "If", 21, 35),
        node("body", "Add", 61, 30),
        node("if", "If", 60, 35),
        node("loop", "Loop", 20, 80),
        end(110),
    ]
    (run,) = profiled_runs(events)
    assert [(n.name, n.calls, n.host_us, n.within) for n in run.nodes] == [
        ("before", 1, 10, ""),
        ("body", 2, 60, "if"),
        ("if", 2, 10, "loop"),
        ("loop", 1, 10, ""),
    ]


@pytest.mark.parametrize(
    ("operator", "inputs", "output", "shape"),
    [
        ("MatMul", [(2, 384, 768)], (2, 384, 3072), "768x3072x768"),
        ("FusedMatMul", [(12, 384, 64), (12, 384, 64)], (12, 384, 384), "4608x384x64"),
        ("Gemm", [(32, 8), (32, 16)], (8, 16), "8x16x32"),
        ("MatMul", [(8, 32), (32,)], (8,), "8x1x32"),
        ("Add", [(8, 32), (8, 32)], (8, 32), ""),
    ],
)
def test_gemm_shapes(operator, inputs, output, shape):
    (run,) = profiled_runs([node("a", operator, 0, 1, inputs=inputs, output=output), end(2)])
    assert run.kernels()[0].shape == shape


def test_categories():
    operators = ["MatMulIntegerToFloat", "QAttention", "SkipLayerNormalization", "ReorderInput", "Frobnicate"]
    assert list(map(category_of, operators)) == ["gemm", "attention", "norm", "memory", "other"]


def test_on_a_gpu_kernel_times_come_from_device_events():
    device = {"cat": "Kernel", "name": "sgemm", "dur": 400, "args": {"parent_name": "a_kernel_time"}}
    events = [node("a", "MatMul", 0, 7, "CUDA"), device, device, node("b", "Gather", 10, 50), end(1000)]
    kernels = profiling.mean_kernels(list(profiled_runs(events)), {"a": ["source"]})
    assert [(k.provider, k.time_ms, k.nodes) for k in kernels] == [
        ("cuda", 0.8, ["source"]),
        ("cpu", 0.05, []),
    ]


def test_launch_times_are_not_kernel_times_and_a_fallback_has_its_share():
    events = [node("a", "MatMul", 0, 7, "CUDA"), node("b", "NonZero", 10, 250), end(1000)]
    assert profiling.mean_kernels(list(profiled_runs(events)), {}) == []
    assert evidence.without_kernel_times(list(profiled_runs(events))) + describe(events, "cuda").notes == [
        "no kernel times: this build of ONNX Runtime profiles GPU launches, not kernels",
        "1 of 2 nodes fell back to the CPU and took 25.0% of the time (NonZero)",
    ]


def test_a_provider_that_took_nothing_fails():
    with pytest.raises(StepFailed, match="all of it ran on the CPU"):
        describe([node("a", "Relu", 0, 7), end(10)], "cuda")


@pytest.mark.parametrize("name", ['a"b', "a\\b", "two\nlines"])
def test_names_that_an_older_runtime_did_not_escape(name):
    text = (
        f'[\n{{"cat" : "Node","dur" :3,"name" :"{name}_kernel_time","args" : {{"op_name" : "Relu"}}}},\n]\n'
    )
    (event,) = profiling.read_events(text.splitlines(keepends=True), {name})
    assert (event["name"], event["args"]) == (f"{name}_kernel_time", {"op_name": "Relu"})


def rounds_under_a_cap(tmp_path, monkeypatch, whole_runs):
    """The real profile, cut as the runtime cuts it, but after a few runs and not a million events."""
    model = parse("g (float[8] x) => (float[8] y) { h = Sin(x) y = Cos(h) }")
    runner, _ = make_runner(tmp_path, model, {"x": normal(8)})
    read = profiling.read_events

    def capped(file, names):
        seen = 0
        for event in read(file, names):
            yield event
            seen += event["name"] == "model_run"
            if seen == whole_runs and names:
                return

    monkeypatch.setattr(profiling, "read_events", capped)
    runner.start_profiling()
    for _ in range(3):
        runner.profile(2)
    return runner.deferred_profiles(), runner.describe().notes


def test_rounds_past_the_event_cap_are_profiled_again(tmp_path, monkeypatch):
    rounds, _ = rounds_under_a_cap(tmp_path, monkeypatch, whole_runs=2)
    assert [[(k.name, k.calls) for k in kernels] for kernels in rounds] == [[("Sin", 1), ("Cos", 1)]] * 3


def test_a_warm_up_is_never_given_as_kernel_times(tmp_path, monkeypatch):
    rounds, notes = rounds_under_a_cap(tmp_path, monkeypatch, whole_runs=1)
    assert rounds == [[], [], []]
    assert notes[0].startswith("no kernel times")


def test_an_unfinished_profile_lies_in_the_folder_that_the_parent_removes(tmp_path, monkeypatch):
    monkeypatch.setenv(SCRATCH_VARIABLE, str(tmp_path / "scratch"))
    runner, _ = make_runner(
        tmp_path, parse("g (float[8] x) => (float[8] y) { y = Sin(x) }"), {"x": normal(8)}
    )
    runner.start_profiling()
    assert list(tmp_path.glob("scratch/compare-ort-*/profile*"))
