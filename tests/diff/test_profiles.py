import json

import pytest

from compare.analysis.results import analyse_case
from compare.diff.pairing import pair_files
from compare.errors import InputError
from compare.logs import recognise


def event(cat, name, ts, dur, **args):
    return {"ph": "X", "cat": cat, "name": name, "pid": 1, "tid": 1, "ts": ts, "dur": dur, "args": args}


def trace(events):
    return json.dumps(
        {"schemaVersion": 1, "deviceProperties": [{"id": 0, "name": "A GPU"}], "traceEvents": events},
        indent=1,
    )


GPU_STEPS = [
    event("kernel", "warm_up_kernel", 0, 900),
    event("user_annotation", "ProfilerStep#1", 1000, 1000),
    event("gpu_user_annotation", "ProfilerStep#1", 1100, 1500),
    event("cpu_op", "aten::mm", 1010, 50),
    event("kernel", "Cijk_Ailk_Bljk_HHS", 1100, 1500),
    event("user_annotation", "ProfilerStep#2", 2000, 1000),
    event("kernel", "Cijk_Ailk_Bljk_HHS", 2600, 2300),
    event("gpu_memcpy", "Memcpy DtoH", 4900, 100),
]


def test_a_gpu_trace_gives_means_per_step_and_waits_for_the_device(figures, read, monkeypatch):
    monkeypatch.setattr(recognise, "_BLOCK", 200)  # so that events straddle blocks
    assert figures(trace(GPU_STEPS))[:2] == ([2.0], {"Cijk_Ailk_Bljk_HHS": 1.9, "Memcpy DtoH": 0.05})
    assert read(trace(GPU_STEPS))[0].measurement.facts["device"] == "A GPU"


def test_a_profile_may_be_pasted_in_a_fence(figures):
    assert figures(f"Mine:\n```json\n{trace(GPU_STEPS)}\n```\n") == figures(trace(GPU_STEPS))


def test_a_cpu_trace_counts_nested_operators_once_and_invents_no_total(figures):
    events = [
        event("cpu_op", "aten::linear", 0, 1000),
        event("cpu_op", "aten::t", 0, 100),
        event("cpu_op", "aten::addmm", 100, 800),
        event("cpu_op", "aten::relu", 1000, 500),
    ]
    totals, kernels, notes = figures(trace(events))
    assert (totals, kernels) == (
        [],
        {"aten::linear": 0.1, "aten::t": 0.1, "aten::addmm": 0.8, "aten::relu": 0.5},
    )
    assert "no ProfilerStep" in notes


def test_a_cut_trace_gives_what_it_holds_and_a_damaged_one_is_refused(figures):
    text = trace(GPU_STEPS)
    totals, kernels, notes = figures(text[: text.index("Memcpy")])
    assert (totals, kernels) == ([], {"warm_up_kernel": 0.9, "Cijk_Ailk_Bljk_HHS": 3.8})
    assert "cut off" in notes
    for damaged in (
        text.replace('"dur": 50', '"dur": ,'),
        text.replace('"dur": 50', '"dur": "soon"'),
        text.replace("2300", "NaN"),
    ):
        with pytest.raises(InputError, match="damaged"):
            figures(damaged)


ROCPROF = (
    '"Name","Calls","TotalDurationNs","AverageNs","Percentage"\n'
    '"void add<float, 4>(int, float*)",10,7500000,750000.0,75.00\n"Cijk_Alik",5,2.5e+06,500000.0,25.00\n'
)


def test_rocprof_statistics(figures):
    assert figures(ROCPROF)[:2] == ([], {"void add<float, 4>(int, float*)": 7.5, "Cijk_Alik": 2.5})
    assert figures(ROCPROF + "Total,15,10000000,,100\n") == figures(ROCPROF)
    with pytest.raises(InputError, match="API calls"):
        figures(
            ROCPROF.replace("void add<float, 4>(int, float*)", "hipMemcpy").replace("Cijk_Alik", "hipFree")
        )
    _, kernels, notes = figures(ROCPROF[: ROCPROF.index("e+06")])
    assert list(kernels.values()) == [7.5]
    assert "cover 75%" in notes


@pytest.mark.parametrize(
    "table",
    [
        "   Time(ms)     Avg.(ms)   Median(ms)   Time(%)   Layer\n  30.00  0.3000  0.2900  75.0   Conv 1.5 + Relu\n"
        "  10.00  0.1000  0.1100  25.0   MatMul_3\n  40.00  0.4000  0.4000  100.0   Total",
        "   Layer   Time (ms)   Avg. Time (ms)   Time %\n  Conv 1.5 + Relu  30.00  0.3000  75.0\n"
        "  MatMul_3  10.00  0.1000  25.0\n  Total  40.00  0.4000  100.0",
        "   Layer   Time (ms)   Avg. Time (ms)   Median Time (ms)   Time %\n"
        "  Conv 1.5 + Relu  30.00  0.3000  0.2900  75.0\n"
        "  MatMul_3  10.00  0.1000  0.1100  25.0\n  Total  40.00  0.4000  0.4000  100.0",
    ],
)
def test_trtexec_tables_of_each_version(figures, table):
    def stamped(text):
        return "".join(f"[01/02/2026-03:04:05] [I] {line}\n" for line in text.splitlines())

    profile, layers = (
        stamped(f"=== Profile (100 iterations ) ===\n{table}"),
        {"Conv 1.5 + Relu": 0.3, "MatMul_3": 0.1},
    )
    assert figures(profile) == ([], layers, "")
    summary = stamped("GPU Compute Time: min = 0.3 ms, max = 0.5 ms, mean = 0.36 ms, median = 0.35 ms")
    assert figures(summary + profile) == ([0.35], layers, "")


def test_trtexec_export_and_failure(figures):
    assert figures(json.dumps([{"count": 9}, {"name": "fc1", "timeMs": 4.5, "averageMs": 0.5}])) == (
        [],
        {"fc1": 0.5},
        "",
    )
    banner = "&&&& {} TensorRT.trtexec [TensorRT v8601] # trtexec --onnx=a.onnx\n"
    with pytest.raises(InputError, match="Failed to parse onnx file"):
        figures(
            banner.format("RUNNING") + "[01/02] [E] Failed to parse onnx file\n" + banner.format("FAILED")
        )


def ort_profile(*gemm_us):
    events, now = [event("Session", "session_initialization", 0, 50_000)], 50_000
    for time_us in gemm_us:
        events += [
            event(
                "Node",
                f"fc{n}_kernel_time",
                now + n * time_us,
                time_us,
                op_name="MatMul",
                provider="CPUExecutionProvider",
            )
            for n in (0, 1)
        ]
        events.append(event("Session", "model_run", now, 2 * time_us + 100))
        now += 2 * time_us + 200
    return json.dumps(events, indent=0)


def test_an_onnx_runtime_profile_is_one_run_without_its_warm_up(figures):
    assert figures(ort_profile(9000, 400, 8000, 500, 700))[:2] == (
        [pytest.approx(1.3)],
        {"MatMul": pytest.approx(1.2)},
    )
    totals, _, notes = figures(ort_profile(9000, 400, 500)[:-40])
    assert totals == [0.9]
    assert "cut off" in notes
    with pytest.raises(InputError, match="never ran"):
        figures(ort_profile())


def ort_profile_at(*batches):
    events = []
    for index, batch in enumerate(batches):
        made = {"op_name": "Relu", "output_type_shape": [{"float": [batch, 8]}]}
        events += [
            event("Node", "act_kernel_time", 100 * index, 10, **made),
            event("Session", "model_run", 100 * index, 20),
        ]
    return json.dumps(events)


@pytest.mark.parametrize(
    ("batches", "warning"),
    [((1, 1, 1), ""), ((4, 4, 4), "Relu act makes 4x8, not 1x8"), ((1, 1, 4), "2 different sets of shapes")],
)
def test_ort_profiles_of_other_or_mixed_batch_sizes_draw_a_warning(read, batches, warning):
    (result,) = pair_files(["a", "b"], [read(ort_profile_at(1, 1, 1)), read(ort_profile_at(*batches))])
    warnings = [note for note in analyse_case(result, 1).summaries[1].notes if note.startswith("warning")]
    assert [warning in note for note in warnings] == [True] * bool(warning)


def test_an_operator_that_only_dispatches_is_no_gemm(read):
    events = [event("cpu_op", "aten::linear", 0, 1000), event("cpu_op", "aten::addmm", 100, 800)]
    kernels = read(trace(events))[0].measurement.profiles[0].kernels
    assert {k.name: k.category for k in kernels} == {"aten::linear": "overhead", "aten::addmm": "gemm"}
